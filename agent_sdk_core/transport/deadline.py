"""The caller's `timeout`, held in a context variable so that every layer below obeys it."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Annotated

from pydantic import Field

from agent_sdk_core.session import Clock
from agent_sdk_core.transport.errors import DeadlineExceededError

# An action's `timeout` parameter of this type is enforced for the whole action.
Timeout = Annotated[float, Field(ge=0, le=86_400)]

# I/O may outlast a timeout by this much, so that a status check at the deadline can complete.
IO_GRACE_SECONDS = 1.0

_current_deadline: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


class Deadline:
    """The end of `timeout` seconds from now, or of the enclosing `enforce_timeout` if sooner.

    Delays are measured on `clock`, which may be virtual. I/O always takes real time, so it has a
    separate expiry on the system's monotonic clock.
    """

    def __init__(self, clock: Clock, timeout: float) -> None:
        self._clock = clock
        self.timeout = timeout
        self.expires_at = clock.monotonic() + timeout
        self.io_expires_at = time.monotonic() + timeout + IO_GRACE_SECONDS
        if outer := _current_deadline.get():
            self.timeout = min(timeout, outer.timeout)
            self.io_expires_at = min(self.io_expires_at, outer.io_expires_at)
            if outer.is_comparable(clock):
                self.expires_at = min(self.expires_at, outer.expires_at)

    def is_comparable(self, clock: Clock) -> bool:
        """Whether `expires_at` is a time on `clock`. An action's deadline is on the real one."""
        return type(clock) is type(self._clock)

    @property
    def remaining(self) -> float:
        return max(self.expires_at - self._clock.monotonic(), 0)


@contextmanager
def enforce_timeout(clock: Clock, timeout: float) -> Iterator[Deadline]:
    """Limit the requests and delays in the block, and in its `at_once` threads, to `timeout` s.

    A `timeout` of 0 means one attempt without waiting, so requests keep their own timeouts.
    """
    deadline = Deadline(clock, timeout)
    with _current_deadline.set(deadline if timeout else _current_deadline.get()):
        yield deadline


def get_remaining_time(clock: Clock, default: float = math.inf) -> float:
    """The seconds on `clock` until the caller's deadline, or `default` if there is none."""
    deadline = _current_deadline.get()
    return deadline.remaining if deadline and deadline.is_comparable(clock) else default


def get_io_timeout(default: float = math.inf) -> float:
    """The real seconds that I/O may block: `default`, or less near the caller's deadline."""
    deadline = _current_deadline.get()
    return max(min(default, deadline.io_expires_at - time.monotonic()), 0) if deadline else default


def check_deadline(awaited: str) -> None:
    """Raise `DeadlineExceededError` if no time is left for I/O. `awaited` is for its message."""
    if (deadline := _current_deadline.get()) and not get_io_timeout():
        raise DeadlineExceededError(
            f"timeout={deadline.timeout:g} s expired while waiting for {awaited}."
        )


@contextmanager
def hold_lock(lock: threading.Lock) -> Iterator[None]:
    """Hold a lock that other threads hold during I/O, waiting no longer than the deadline."""
    while not lock.acquire(timeout=get_io_timeout(threading.TIMEOUT_MAX)):
        check_deadline("another thread's request")
    try:
        yield
    finally:
        lock.release()
