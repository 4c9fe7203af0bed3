"""`agent.log`: every line goes to the terminal, and all but debug lines to the user's log."""

import reprlib
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext

from pydantic_core import to_json

from agent_sdk_core.errors import as_agent_error
from agent_sdk_core.forking import ForkGuard
from agent_sdk_core.models import check_size
from agent_sdk_core.redaction import printable, redact
from agent_sdk_core.response import Status

USER_LOG_CHARACTERS = 4_000
TERMINAL_CHARACTERS = 100_000

type LogSink = Callable[[str, bool], None]


def _render(message: object) -> str:
    if isinstance(message, BaseException):
        return f"{type(message).__name__}: {message}"
    if not isinstance(message, dict | list | tuple) and not hasattr(message, "model_dump"):
        return str(message)
    try:
        check_size(message)
        return to_json(message, indent=2, fallback=str, bytes_mode="hex").decode()
    except ValueError:
        return _Outline().repr(message)


class _Outline(reprlib.Repr):
    """The first few items of a value that is too large, too deep or circular."""

    def repr_str(self, x: str, level: int) -> str:
        # Half of a secret would no longer match, so redact before the cut.
        return super().repr_str(redact(x), level)

    def repr_instance(self, x: object, level: int) -> str:
        return f"<{type(x).__name__}>"


def _cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    mark = f"… [truncated from {len(text):,} characters]"
    return text[: limit - len(mark)] + mark


class Log:
    """Writes redacted lines to the terminal and to `sink`, which keeps the user's log."""

    def __init__(self, sink: LogSink) -> None:
        self._sink = sink
        self._terminal = threading.Lock()
        self._fork_guard = ForkGuard()

    def __call__(
        self,
        message: object = "",
        *values: object,
        error: bool | None = None,
        debug: bool | None = None,
    ) -> Status:
        """Log any values, separated by spaces.

        Errors go to stderr; debug lines never reach the user's log. If `values` are only one or
        two booleans, they are `error` and `debug`, unless those are also given by keyword.
        """
        if values and error is None and all(isinstance(value, bool) for value in values):
            if len(values) == 1:
                error, values = bool(values[0]), ()
            elif len(values) == 2 and debug is None:
                error, debug, values = bool(values[0]), bool(values[1]), ()
        try:
            line = " ".join(map(_render, (message, *values)))
            text = printable(_cut(redact(line), TERMINAL_CHARACTERS))
            try:
                # A forked child may have inherited the lock while another thread held it.
                with nullcontext() if self._fork_guard.is_forked else self._terminal:
                    print(text, file=sys.stderr if error else sys.stdout, flush=True)
            finally:
                if not debug:
                    self._sink(_cut(text, USER_LOG_CHARACTERS), bool(error))
        except Exception as failure:
            return Status.failed(as_agent_error(failure))
        return Status(success=True)
