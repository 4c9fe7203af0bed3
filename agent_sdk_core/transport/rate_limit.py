"""A sliding-window rate limiter that learns an endpoint's limit from its rejections."""

import math
import threading
from collections import deque
from dataclasses import dataclass

from agent_sdk_core.session import Clock
from agent_sdk_core.transport.errors import RateLimitError

# Requests do not arrive with the spacing that they left with, so our window is slightly longer.
WINDOW_MARGIN = 1.03
# A slow response may mean a late arrival, which extends its window by at most this many seconds.
MAX_JITTER_SECONDS = 0.1
MIN_BACKOFF_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 5.0
FIRST_PROBE_FRACTION = 1 / 16
PROBE_BACKOFF_FACTOR = 4
MAX_PROBE_DELAY_SECONDS = 30.0
# A learned limit is spent in several requests, since some endpoints reject a batch as a whole.
MAX_PART_COUNT = 8
FEW_REQUESTS = 3
# A learned limit is dropped after this long without a rejection.
LEARNED_LIMIT_SECONDS = 60.0
# A token bucket accepts up to twice its rate in one window, so a smaller ratio proves nothing.
REQUEST_LIMIT_RATIO = 2.1


@dataclass(frozen=True, slots=True)
class RateLimit:
    """A quota of `max_weight` in any `window` seconds. If `max_weight` is None, it is learned.

    Requests to one origin with equal `RateLimit`s share a limiter. `name` separates the quotas of
    one origin, such as one for each path.
    """

    name: str = ""
    max_weight: int | None = None
    window: float = 1.0


@dataclass(slots=True)
class Permit:
    """Permission to send `weight` now. It must be passed to `RateLimiter.release`."""

    weight: int
    # What it takes of the limit: its weight, or 1 where requests are counted, less any rejected.
    cost: int
    issued_at: float
    expires_at: float
    # It exceeds the learned limit, to test whether the real one is higher.
    is_probe: bool
    # The number of backoffs before it was issued. Concurrent rejections cause only one.
    backoff_count: int


class _QuotaUnit:
    """Infers whether an endpoint's quota counts weight or requests.

    It counts requests if it rejects less weight in a window than it has accepted in one request, or
    far less than in another window. That is disproved for good once it rejects a part of a request,
    or one size for longer than a window.
    """

    def __init__(self, window: float, *, is_weight: bool) -> None:
        self.is_request = False
        self._is_weight = is_weight
        self._window = window * WINDOW_MARGIN
        self._accepted: deque[tuple[float, int]] = deque()
        self._accepted_weight = self._peak_weight = self._largest_accepted = 0
        # The first rejection since a request of at least that weight was accepted.
        self._rejected_at, self._rejected_weight = math.inf, 0

    def record_response(self, now: float, accepted_weight: int, rejected_weight: int) -> None:
        while self._accepted and self._accepted[0][0] <= now - self._window:
            self._accepted_weight -= self._accepted.popleft()[1]
        self._accepted.append((now, accepted_weight))
        self._accepted_weight += accepted_weight
        self._peak_weight = max(self._peak_weight, self._accepted_weight)
        self._largest_accepted = max(self._largest_accepted, accepted_weight)
        if accepted_weight >= self._rejected_weight:
            self._rejected_at, self._rejected_weight = math.inf, 0
        if not rejected_weight:
            return
        if accepted_weight or now - self._rejected_at > self._window:
            self._is_weight, self.is_request = True, False
        elif self.is_request:
            self._rejected_at = min(self._rejected_at, now)
            self._rejected_weight = max(self._rejected_weight, rejected_weight)
        elif self._largest_accepted > 1 and not self._is_weight:
            proven_weight = max(self._largest_accepted, self._peak_weight / REQUEST_LIMIT_RATIO)
            self.is_request = self._accepted_weight + rejected_weight < proven_weight


class RateLimiter:
    """Admits the requests of all threads to one quota, first come, first served.

    Nothing is delayed until `max_weight` is reached or the endpoint rejects a request. A rejection
    lowers the limit to the weight accepted in the current window. Probes raise it again: each
    accepted one doubles the next, and each rejected one delays the next for longer.
    """

    def __init__(self, host: str, rate_limit: RateLimit, clock: Clock) -> None:
        self._host = host
        self._clock = clock
        self._window = rate_limit.window
        self._max_weight = rate_limit.max_weight or math.inf
        self._limit = self._max_weight
        self._unit = _QuotaUnit(self._window, is_weight=rate_limit.max_weight is not None)
        self._condition = threading.Condition()
        self._waiters: deque[object] = deque()
        self._permits: deque[Permit] = deque()
        self._used_weight = self._in_flight_count = self._backoff_count = 0
        self._paused_until = self._rejected_at = self._probe_at = -math.inf
        self._backoff = self._probe_delay = self._min_probe_delay = MIN_BACKOFF_SECONDS
        self._min_latency = math.inf
        self._probe_weight = self._part_count = self._largest_accepted = 1

    @property
    def has_been_rejected(self) -> bool:
        return self._rejected_at > -math.inf

    def acquire(self, weight: int, max_wait: float, *, is_divisible: bool = False) -> Permit:
        """Wait for a permit, or raise `RateLimitError` if that takes over `max_wait` seconds.

        If `is_divisible`, the permit may be for only a part of `weight`.
        """
        deadline, waiter = self._clock.monotonic() + max_wait, object()
        with self._condition:
            self._waiters.append(waiter)
            try:
                while True:
                    now, is_first = self._clock.monotonic(), self._waiters[0] is waiter
                    if is_first and (permit := self._issue_permit(now, weight, is_divisible)):
                        return permit
                    ready_at = self._get_ready_time(
                        now, 1 if is_divisible else self._get_cost(weight)
                    )
                    if max(ready_at, now) >= deadline:
                        raise self._build_error(max(ready_at - now, 0))
                    if not is_first:
                        self._condition.wait(min(deadline - now, self._window))
                    else:
                        self._sleep(ready_at - now)
            finally:
                self._waiters.remove(waiter)
                self._condition.notify_all()

    def try_acquire(self, weight: int) -> Permit | None:
        """A permit for up to `weight` if one is free now and no thread is waiting, else None."""
        with self._condition:
            now = self._clock.monotonic()
            return None if self._waiters else self._issue_permit(now, weight, is_divisible=True)

    def release(
        self,
        permit: Permit,
        accepted_weight: int,
        rejected_weight: int = 0,
        retry_after: float | None = None,
    ) -> None:
        """Report how much of a request the rate limit accepted and rejected. Both may be 0."""
        with self._condition:
            self._in_flight_count -= 1
            if accepted_weight:
                latency = self._clock.monotonic() - permit.issued_at
                self._min_latency = min(self._min_latency, latency)
                permit.expires_at += min(latency - self._min_latency, MAX_JITTER_SECONDS)
            self._update_unit(accepted_weight, rejected_weight)
            accepted_weight, rejected_weight = map(
                self._get_cost, (accepted_weight, rejected_weight)
            )
            if accepted_weight:
                self._backoff = MIN_BACKOFF_SECONDS
                # An endpoint that rejects part of a request counts weight, so this bound is moot.
                largest = max(self._largest_accepted, accepted_weight)
                self._largest_accepted = 1 if rejected_weight else largest
            if rejected_weight:
                self._record_rejection(permit, rejected_weight, retry_after or 0)
            elif permit.is_probe and accepted_weight:
                self._limit = min(self._limit + accepted_weight, self._max_weight)
                self._probe_weight = max(self._probe_weight, 2 * accepted_weight)
                self._probe_delay = self._min_probe_delay
            self._condition.notify_all()

    def _get_cost(self, weight: int) -> int:
        return min(weight, 1) if self._unit.is_request else weight

    def _update_unit(self, accepted_weight: int, rejected_weight: int) -> None:
        """Only a rejection changes the unit, and it then sets the limit in the new one."""
        was_request = self._unit.is_request
        self._unit.record_response(self._clock.monotonic(), accepted_weight, rejected_weight)
        if self._unit.is_request != was_request:
            for permit in self._permits:
                permit.cost = self._get_cost(permit.weight) if permit.cost else 0
            self._used_weight = sum(permit.cost for permit in self._permits)
            self._largest_accepted = 1

    def _record_rejection(self, permit: Permit, rejected_weight: int, retry_after: float) -> None:
        now = self._rejected_at = self._clock.monotonic()
        self._expire_permits(now)
        if permit.expires_at > now:
            permit.cost -= rejected_weight
            self._used_weight -= rejected_weight
        was_near_limit = self._limit > 1 and self._used_weight > self._limit / 2
        self._lower_limit()
        delay = retry_after
        if permit.is_probe:
            self._probe_delay = _increase_probe_delay(self._probe_delay)
        elif permit.backoff_count == self._backoff_count:
            delay = max(delay, self._backoff)
            self._backoff_count += 1
            self._backoff = min(2 * self._backoff, MAX_BACKOFF_SECONDS)
            # Near the limit, accepted probes only took this window's quota, so they become rarer.
            self._probe_delay = self._min_probe_delay = (
                _increase_probe_delay(self._min_probe_delay)
                if was_near_limit
                else MIN_BACKOFF_SECONDS
            )
        self._paused_until = max(self._paused_until, now + delay)
        self._probe_at = now + self._probe_delay

    def _lower_limit(self) -> None:
        """Lower the limit to the weight in the window.

        The endpoint may count requests and not their weight. So the limit stays near the largest
        request that it accepted, and is split into no more requests than it accepted.
        """
        request_count = sum(each.cost > 0 for each in self._permits)
        # With few requests in the window, their count may be the cause, and not their weight.
        if self._used_weight < self._largest_accepted and not 0 < request_count <= FEW_REQUESTS:
            self._largest_accepted = max(self._largest_accepted // 2, 1)
        self._limit = min(max(self._used_weight, self._largest_accepted), self._max_weight)
        self._part_count = min(max(request_count, 1), MAX_PART_COUNT)
        self._probe_weight = max(int(self._used_weight * FIRST_PROBE_FRACTION), 1)

    def _expire_permits(self, now: float) -> None:
        while self._permits and self._permits[0].expires_at <= now:
            self._used_weight -= self._permits.popleft().cost
        if now - self._rejected_at > LEARNED_LIMIT_SECONDS:
            self._limit = self._max_weight

    def _can_probe(self, weight: int) -> bool:
        # Beside another request, a probe could take its quota and have it rejected instead.
        return not self._in_flight_count and self._used_weight + weight <= self._max_weight

    def _issue_permit(self, now: float, weight: int, is_divisible: bool) -> Permit | None:
        self._expire_permits(now)
        if now < self._paused_until:
            return None
        min_weight = 1 if is_divisible else self._get_cost(weight)
        free_weight = self._limit - self._used_weight
        # A weight above the whole limit is admitted to an empty window.
        is_probe = free_weight < min_weight and self._used_weight > 0
        if is_probe:
            if now < self._probe_at or not self._can_probe(min_weight):
                return None
            free_weight = min(self._probe_weight, self._max_weight - self._used_weight)
        elif self._limit < self._max_weight:
            free_weight = min(free_weight, math.ceil(self._limit / self._part_count))
        if not self._unit.is_request:
            weight = int(min(weight, max(free_weight, min_weight)))
        permit = Permit(
            weight,
            self._get_cost(weight),
            now,
            now + self._window * WINDOW_MARGIN,
            is_probe,
            self._backoff_count,
        )
        self._permits.append(permit)
        self._used_weight += permit.cost
        self._in_flight_count += 1
        return permit

    def _get_ready_time(self, now: float, weight: int) -> float:
        """When a permit for `weight` is free, if no other request is issued or released."""
        ready_at, used_weight = now, self._used_weight
        for permit in self._permits:
            if not used_weight or used_weight + weight <= self._limit:
                break
            ready_at, used_weight = max(ready_at, permit.expires_at), used_weight - permit.cost
        if self._can_probe(weight):
            ready_at = min(ready_at, self._probe_at)
        return max(ready_at, self._paused_until)

    def _sleep(self, seconds: float) -> None:
        """Wait without the lock. Only the first waiter moves a virtual clock."""
        if self._in_flight_count:
            self._condition.wait(seconds)
            return
        self._condition.release()
        try:
            # The minimum keeps rounding from stopping a virtual clock short of the time.
            self._clock.sleep(max(seconds, 0.001))
        finally:
            self._condition.acquire()

    def _build_error(self, retry_after: float) -> RateLimitError:
        return RateLimitError(
            f"The rate limit of {self._host} admits no more requests within the timeout.",
            retry_after=retry_after,
        )


def _increase_probe_delay(delay: float) -> float:
    return min(delay * PROBE_BACKOFF_FACTOR, MAX_PROBE_DELAY_SECONDS)
