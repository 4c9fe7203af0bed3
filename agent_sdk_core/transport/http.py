"""`services.http`: timeouts, size limits, rate limits and retries."""

import json as jsonlib
import re
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from agent_sdk_core.errors import RefusedError
from agent_sdk_core.forking import ForkGuard
from agent_sdk_core.session import Clock
from agent_sdk_core.transport.deadline import Deadline, check_deadline, get_io_timeout
from agent_sdk_core.transport.errors import RateLimitError, ServiceError
from agent_sdk_core.transport.rate_limit import Permit, RateLimit, RateLimiter
from agent_sdk_core.transport.retry import sleep_before_retry

if TYPE_CHECKING:
    import requests

MAX_REPLY_BYTES = 32 * 2**20
TIMEOUT_SECONDS = 15.0
FIRST_RETRY_DELAY_SECONDS = 0.1
MAX_RETRY_AFTER_SECONDS = 7200
LEARNED_RATE_LIMIT = RateLimit()
PERMANENT_STATUSES = frozenset({301, 308, 400, 401, 402, 404, 405, 410})

_SECONDS = re.compile(r"[0-9]+(\.[0-9]+)?")


@dataclass(frozen=True, slots=True)
class Reply:
    """An HTTP response of any status. `host` is safe to show; the rest of a URL is not."""

    host: str
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> Any:
        """Parse the body, with fractions as Decimal."""
        try:
            return jsonlib.loads(self.body, parse_float=Decimal)
        except ValueError, RecursionError:
            raise ServiceError(f"{self.host} answered HTTP {self.status} with no JSON.") from None

    @property
    def is_transient(self) -> bool:
        return self.status == 429 or self.status >= 500

    @property
    def is_permanent_failure(self) -> bool:
        """Whether the URL, its key or the request is wrong. A firewall's 403 may be temporary."""
        return self.status in PERMANENT_STATUSES

    @property
    def is_rate_limited(self) -> bool:
        """Whether the server asks us to slow down."""
        return self.status == 429 or (self.status >= 500 and "Retry-After" in self.headers)

    @property
    def retry_after(self) -> float | None:
        """The seconds in `Retry-After` or else `RateLimit-Reset`. None if neither is valid."""
        value = (self.headers.get("Retry-After") or self.headers.get("RateLimit-Reset", "")).strip()
        if _SECONDS.fullmatch(value):
            seconds = float(value)
        elif (retry_at := _parse_http_date(value)) is not None:
            # The server's own time, where it gives it, makes our clock's error irrelevant.
            seconds = retry_at - (_parse_http_date(self.headers.get("Date", "")) or time.time())
        else:
            return None
        return min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS)


def _parse_http_date(text: str) -> float | None:
    from email.utils import parsedate_to_datetime

    try:
        return parsedate_to_datetime(text).timestamp()
    except ValueError, OverflowError:
        return None


def split_origin(url: str) -> tuple[str, str]:
    """The origin and the host of `url`, without credentials."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    return f"{parts.scheme}://{host}", host


class Http:
    """An HTTP client that keeps connections open, follows no redirect, and never shows a URL.

    `config` holds the `AGENT_SDK_` variables, without that prefix.
    """

    def __init__(
        self, *, offline: bool, clock: Clock | None = None, config: Mapping[str, str] | None = None
    ) -> None:
        self.clock = clock or Clock()
        self.config = config or {}
        self._offline = offline
        self._fork_guard = ForkGuard()
        self._lock = threading.Lock()
        self._sessions: dict[str, requests.Session] = {}
        self._rate_limiters: dict[tuple[str, RateLimit], RateLimiter] = {}

    def request(
        self,
        method: str,
        url: str,
        *,
        params: Mapping[str, Any] | Sequence[tuple[str, Any]] | None = None,
        json: Any = None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT_SECONDS,
        retries: int = 0,
        rate_limit: RateLimit = LEARNED_RATE_LIMIT,
        weight: int = 1,
    ) -> Reply:
        """Send a request that costs `weight` of `rate_limit`, or raise `ServiceError`.

        `timeout` limits each attempt, and also the total wait for the rate limit. Ask for
        `retries` only if repeating is safe. A rate-limited attempt then uses none of them.
        """
        options = {"params": params, "json": json, "data": body, "headers": headers}
        limiter, deadline = self.get_rate_limiter(url, rate_limit), Deadline(self.clock, timeout)

        def attempt(permit: Permit) -> Reply | ServiceError:
            response = None
            try:
                return (response := self.send(method, url, timeout, options))
            except ServiceError as error:
                return error
            finally:
                if response and response.is_rate_limited:
                    limiter.release(permit, 0, weight, response.retry_after)
                else:
                    limiter.release(permit, weight if response else 0)

        def prepare_retry(outcome: Reply | ServiceError) -> bool:
            if isinstance(outcome, Reply) and (outcome.is_rate_limited or not outcome.is_transient):
                return outcome.is_rate_limited
            delay = next(delays, None)
            return delay is not None and sleep_before_retry(self.clock, delay)

        delays = (FIRST_RETRY_DELAY_SECONDS * 2**index for index in range(retries))
        outcome = attempt(limiter.acquire(weight, deadline.remaining))
        with suppress(RateLimitError):
            while retries and prepare_retry(outcome):
                outcome = attempt(limiter.acquire(weight, deadline.remaining))
        if isinstance(outcome, ServiceError):
            raise outcome
        return outcome

    def get_rate_limiter(self, url: str, rate_limit: RateLimit) -> RateLimiter:
        """The limiter that all of this job's plugins and threads share for that quota."""
        self._fork_guard.ensure_not_forked()
        origin, host = split_origin(url)
        with self._lock:
            if (origin, rate_limit) not in self._rate_limiters:
                self._rate_limiters[origin, rate_limit] = RateLimiter(host, rate_limit, self.clock)
            return self._rate_limiters[origin, rate_limit]

    def send(self, method: str, url: str, timeout: float, options: Mapping[str, Any]) -> Reply:
        """Make one attempt, outside any rate limit. `options` are arguments for `requests`."""
        self._fork_guard.ensure_not_forked()
        if self._offline:
            raise RefusedError(
                "Paper mode opens no connection. Use --mode shadow for real prices and quotes.",
                code="paper_is_offline",
            )
        from requests import RequestException
        from urllib3.exceptions import HTTPError

        from agent_sdk_core.transport.connections import request_expiry

        origin, host = split_origin(url)
        session, body = self._get_session(origin), bytearray()
        expires_at = time.monotonic() + get_io_timeout(timeout)
        check_deadline(host)
        try:
            with (
                request_expiry.set(expires_at),
                session.request(
                    method, url, timeout=timeout, stream=True, allow_redirects=False, **options
                ) as response,
            ):
                while chunk := response.raw.read1(2**18, decode_content=True):
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise ServiceError(f"{host} sent a response over the limit of 32 MiB.")
        except (RequestException, HTTPError) as error:
            check_deadline(host)
            # The library's own message holds the URL, and so any key in it.
            is_timeout = time.monotonic() >= expires_at
            cause = f"within {timeout:.3g} s" if is_timeout else f"({type(error).__name__})"
            raise ServiceError(f"{host} gave no response {cause}.") from None
        return Reply(host, response.status_code, response.headers, bytes(body))

    def _get_session(self, origin: str) -> requests.Session:
        from agent_sdk_core.transport.connections import create_session

        with self._lock:
            if origin not in self._sessions:
                self._sessions[origin] = create_session(origin)
            return self._sessions[origin]

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()
