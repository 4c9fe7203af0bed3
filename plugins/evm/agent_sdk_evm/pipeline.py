"""Shares round trips between reads whose next call depends on an earlier result."""

from collections.abc import Generator

from agent_sdk_core import AgentError
from agent_sdk_evm.node import Batch, Node

# A generator that adds calls to `BatchPipeline.batch`, and yields to wait for their results.
type Coroutine[T] = Generator[None, None, T]


class Task[T]:
    """A coroutine and, once it has finished, its result or error."""

    def __init__(self, coroutine: Coroutine[T]) -> None:
        self._coroutine = coroutine
        self._result: T
        self._error: AgentError | None = None
        self.is_done = False

    def resume_coroutine(self) -> None:
        try:
            next(self._coroutine)
        except StopIteration as stop:
            self._result, self.is_done = stop.value, True
        except AgentError as error:
            self._error, self.is_done = error, True

    def get_result(self) -> T:
        if self._error:
            raise self._error
        return self._result

    def await_result(self) -> Coroutine[T]:
        """For `yield from`, in a task that was started after this one."""
        while not self.is_done:
            yield
        return self.get_result()


class BatchPipeline:
    """Runs `batch`, then one follow-up batch for each further step that any task needs."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._tasks: list[Task[object]] = []
        self.batch = Batch(node)

    def start_task[T](self, coroutine: Coroutine[T]) -> Task[T]:
        task = Task(coroutine)
        task.resume_coroutine()
        self._tasks.append(task)
        return task

    def run_batches(self, *, pinned: bool = False) -> None:
        self.batch.run(pinned=pinned)
        while tasks := [task for task in self._tasks if not task.is_done]:
            self.batch = Batch(self._node)
            for task in tasks:
                task.resume_coroutine()
            self.batch.run(pinned=pinned)
