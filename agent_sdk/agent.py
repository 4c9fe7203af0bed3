"""`Agent`: an author's run and stop functions, and the ways to start them."""

import importlib.util
import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_sdk_core import ConfigurationError

if TYPE_CHECKING:
    from agent_sdk.agent_context import AgentContext

type Function = Callable[..., Any]

_importing = ContextVar("importing", default=False)


class Agent:
    """Pairs the function of each run with the one that unwinds. Either may be `async`."""

    def __init__(
        self,
        run: Function | None = None,
        stop: Function | None = None,
        *,
        run_function: Function | None = None,
        unwind: Function | None = None,
        stop_function: Function | None = None,
        unwind_function: Function | None = None,
    ) -> None:
        runs = {each for each in (run, run_function) if each is not None}
        stops = {
            each for each in (stop, unwind, stop_function, unwind_function) if each is not None
        }
        if len(runs) != 1 or len(stops) > 1 or not all(map(callable, runs | stops)):
            raise ConfigurationError(
                "Agent takes one run function and at most one stop function: "
                "Agent(run=run, stop=stop)."
            )
        self._run, self._stop = runs.pop(), next(iter(stops), None)
        self._file: str | None = sys._getframe(1).f_globals.get("__file__")

    def run(self) -> None:
        """Do what `agent-sdk run` does for this file, with the flags on the command line."""
        if _importing.get():
            return
        from agent_sdk.cli.main import run_from_script

        run_from_script(self, self._path(getattr(sys.modules["__main__"], "__file__", None)))

    def get_handler(self) -> Callable[[Any, Any], dict[str, Any]]:
        """Return `handler(event, context)` for AWS Lambda."""

        def handler(event: Any, context: Any = None) -> dict[str, Any]:
            from agent_sdk.handler import handle

            return handle(self, self._path(None), event, context)

        return handler

    def _path(self, fallback: str | None) -> Path:
        if not (file := self._file or fallback):
            raise ConfigurationError(
                "This agent is in no file. In a notebook, call run(AgentContext())."
            )
        return Path(file)

    def call(self, command: str, context: AgentContext) -> None:
        """Call the author's function for a "run" or "stop" job."""
        if (function := self._run if command == "run" else self._stop) is None:
            return
        wants_positions = command == "stop" and len(inspect.signature(function).parameters) > 1
        result = (
            function(context, context.currentPositions) if wants_positions else function(context)
        )
        if inspect.iscoroutine(result):
            import asyncio

            asyncio.run(result)


def load_agent(file: Path) -> Agent:
    """Import an agent's file, and find its `Agent`, or its top-level functions."""
    # Not the file's own name, which may be that of a library: main.py is fine, token.py is not.
    loader = SourceFileLoader("__agent__", str(file))
    spec = importlib.util.spec_from_file_location(loader.name, file, loader=loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    # An agent.run() with no `if __name__` guard must not start a second job.
    token = _importing.set(True)
    try:
        loader.exec_module(module)
    finally:
        _importing.reset(token)
    names = vars(module)
    agents = {each for each in names.values() if isinstance(each, Agent)}
    if len(agents) == 1:
        return agents.pop()
    if agents or not callable(names.get("run")):
        raise ConfigurationError(
            f"{file} must define one Agent(run=...), or a function run(agent)."
        )
    return Agent(names["run"], names.get("stop") or names.get("unwind"))
