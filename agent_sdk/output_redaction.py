"""Redacts the text that an agent's code writes to standard output and standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from agent_sdk_core import redact


@contextmanager
def redact_standard_streams() -> Iterator[None]:
    """Redact each `write` to `sys.stdout` and `sys.stderr`, from any thread.

    The method is overridden on the stream objects themselves, because a logging handler that was
    created earlier keeps its reference to them when `sys.stderr` is reassigned.
    """
    with ExitStack() as restore:
        for stream in (sys.stdout, sys.stderr):
            attributes = getattr(stream, "__dict__", None)
            if attributes is not None and "write" not in attributes:
                attributes["write"] = _wrap_write(stream.write)
                restore.callback(attributes.pop, "write", None)
        yield


def _wrap_write(write: Callable[[str], int]) -> Callable[[str], int]:
    def write_redacted(text: str) -> int:
        # click writes bytes, and identifies a text stream by the resulting TypeError.
        if not isinstance(text, str):
            return write(text)
        write(redact(text))
        return len(text)

    return write_redacted
