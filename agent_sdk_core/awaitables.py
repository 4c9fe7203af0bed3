"""Results that tolerate `await`. Calls block, so a `TypeError` would come after the payment."""

from collections.abc import Generator
from typing import Any, NoReturn, Self


class CompletedAwaitable:
    """`await value` returns `value` without suspending."""

    def __await__(self) -> Generator[Any, None, Self]:
        yield from ()
        return self


class CompletedCoroutine(CompletedAwaitable):
    """Also satisfies `asyncio.create_task`, `asyncio.run` and `asyncio.gather`."""

    # `gather` uses its arguments as dictionary keys, and must not merge equal results.
    def __hash__(self) -> int:
        return id(self)

    def send(self, value: object, /) -> NoReturn:
        raise StopIteration(self)

    def throw(self, error: BaseException, /, *_: object) -> NoReturn:
        raise error

    def close(self) -> None:
        """Do nothing: the call has already returned."""


class AwaitableList[T](CompletedCoroutine, list[T]):  # type: ignore[misc]
    """The responses of a list action."""
