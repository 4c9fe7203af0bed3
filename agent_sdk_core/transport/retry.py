"""Delays between attempts, which never pass the caller's deadline."""

from collections.abc import Callable, Iterable

from agent_sdk_core.session import Clock
from agent_sdk_core.transport.deadline import get_remaining_time

# The delays for a node that lags behind the chain.
CATCH_UP_DELAYS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 2.0)


def sleep_before_retry(clock: Clock, delay: float) -> bool:
    """Sleep `delay` seconds and return True, or return False if that would pass the deadline."""
    if delay >= get_remaining_time(clock):
        return False
    clock.sleep(delay)
    return True


def retry_while[T](
    clock: Clock,
    request: Callable[[], T],
    should_retry: Callable[[T], bool],
    delays: Iterable[float] = CATCH_UP_DELAYS,
) -> T:
    """Repeat `request` after each of `delays` while `should_retry`, and return its last result."""
    remaining_delays = iter(delays)
    while should_retry(result := request()):
        delay = next(remaining_delays, None)
        if delay is None or not sleep_before_retry(clock, delay):
            break
    return result
