"""Sends JSON-RPC calls to one URL, within its batch size and its rate limit."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from agent_sdk_core.amounts import parse_decimal
from agent_sdk_core.concurrency import MAX_THREADS, at_once
from agent_sdk_core.errors import ConfigurationError
from agent_sdk_core.transport.errors import RateLimitError, ServiceError
from agent_sdk_core.transport.http import PERMANENT_STATUSES, TIMEOUT_SECONDS, Http, split_origin
from agent_sdk_core.transport.rate_limit import Permit, RateLimit
from agent_sdk_core.transport.rpc_responses import (
    RpcError,
    RpcResponse,
    format_reason,
    parse_response,
)

type Call = tuple[str, Sequence[Any]]

DEFAULT_BATCH_SIZE = 100
# The sizes to try after a rejected batch.
SMALLER_BATCH_SIZES = (10, 3, 1)
# A transient HTTP 500 looks like a size limit, so a learned size expires.
LEARNED_BATCH_SIZE_SECONDS = 300


@dataclass(slots=True)
class Exchange:
    """One caller's calls to one endpoint, by index. It keeps its results across retries."""

    calls: dict[int, Call]
    results: dict[int, Any] = field(default_factory=dict)
    # Calls sent so far, repeats included. Those with a negative index are not counted.
    sent_count: int = 0


class RpcEndpoint:
    """One URL of the variable `setting`, and what has been learned about it."""

    def __init__(self, http: Http, setting: str, url: str) -> None:
        self._http = http
        self._url = url
        _, self._host = split_origin(url)
        self.max_batch_size = int(
            _read_limit(http.config, "MAX_BATCH_SIZE", setting, is_integer=True)
            or DEFAULT_BATCH_SIZE
        )
        rate_limit = RateLimit(url)
        if rate := _read_limit(http.config, "MAX_CALLS_PER_SECOND", setting, is_integer=False):
            rate_limit = RateLimit(url, max(int(rate), 1), max(1 / rate, 1))
            self.max_batch_size = min(self.max_batch_size, max(int(rate), 1))
        self._limiter = http.get_rate_limiter(url, rate_limit)
        self._learned_size, self._learned_until = self.max_batch_size, -math.inf
        self._rate_limit_reason = ""
        self._has_answered = self.is_verified = False

    def run_exchange(
        self, exchange: Exchange, timeout: float, get_max_wait: Callable[[], float]
    ) -> None:
        """Send each call until it has a result. `get_max_wait` limits each rate-limit delay."""
        clock, results = self._http.clock, exchange.results
        pending = deque(index for index in sorted(exchange.calls) if index not in results)
        is_learned = clock.monotonic() < self._learned_until
        batch_size = initial_size = self._learned_size if is_learned else self.max_batch_size
        max_requests, is_call_at_fault = MAX_THREADS, False
        first_index = min(exchange.calls, default=0)

        def post(part: tuple[Permit, list[int]]) -> RpcResponse | ServiceError:
            return self._post(part[0], [exchange.calls[index] for index in part[1]], timeout)

        while pending:
            parts = self._take_parts(pending, batch_size, max_requests, get_max_wait())
            exchange.sent_count += sum(index >= 0 for _, part in parts for index in part)
            responses = at_once(post, parts)
            failures = [each for each in responses if isinstance(each, ServiceError)]
            if len(failures) == len(parts):
                raise failures[0]
            max_requests = MAX_THREADS
            for (_, part), response in zip(parts, responses, strict=True):
                if isinstance(response, ServiceError):
                    continue
                results.update((part[i], result) for i, result in response.results.items())
                is_call_at_fault |= any(map(_is_rejected, response.results.values()))
                answered_count = len(response.results) + len(response.rate_limited_ids)
                if not answered_count:
                    smaller_size = next(size for size in SMALLER_BATCH_SIZES if size < len(part))
                    # One request tests the new size, so a broken endpoint gets only a few.
                    batch_size, max_requests = min(batch_size, smaller_size), 1
                elif answered_count < len(part) / 2:
                    # The endpoint truncates batches.
                    batch_size = min(batch_size, answered_count)
            # An endpoint that rejects the first call of the handshake serves no other either.
            if _is_rejected(error := results.get(first_index)) and first_index < 0:
                del results[first_index]
                # A 403 with a JSON-RPC code is from the provider, and not from a firewall.
                is_permanent = error.http_status in PERMANENT_STATUSES or (
                    error.http_status == 403 and error.code
                )
                raise ServiceError(
                    f"{self._host} answered HTTP {error.http_status}{format_reason([error])}.",
                    retryable=not is_permanent,
                )
            unanswered = [index for _, part in parts for index in part if index not in results]
            pending.extendleft(reversed(unanswered))
        if batch_size < initial_size and not is_call_at_fault:
            self._learned_size = batch_size
            self._learned_until = clock.monotonic() + LEARNED_BATCH_SIZE_SECONDS

    def send_batch(self, calls: Sequence[Call]) -> RpcResponse:
        """Send `calls` in one request, with no splitting and no retry."""
        permit = self._limiter.acquire(len(calls), TIMEOUT_SECONDS)
        if isinstance(response := self._post(permit, calls, TIMEOUT_SECONDS), ServiceError):
            raise response
        return response

    @property
    def has_been_rate_limited(self) -> bool:
        return self._limiter.has_been_rejected

    def _take_parts(
        self, pending: deque[int], batch_size: int, max_requests: int, max_wait: float
    ) -> list[tuple[Permit, list[int]]]:
        """Wait for one request's permit, and add as many as the limiter admits at once."""
        try:
            permit: Permit | None = self._limiter.acquire(
                min(batch_size, len(pending)), max_wait, is_divisible=True
            )
        except RateLimitError as error:
            message = f"{error.message.rstrip('.')}{self._rate_limit_reason}."
            # An endpoint that has answered nothing may have an exhausted quota instead.
            if self._has_answered:
                message += (
                    f" Calls still to send: {len(pending):,}. A long list needs a longer timeout."
                )
            raise RateLimitError(message, retry_after=error.retry_after) from None
        parts = []
        while permit:
            parts.append((permit, [pending.popleft() for _ in range(permit.weight)]))
            if not pending or len(parts) == max_requests:
                break
            permit = self._limiter.try_acquire(min(batch_size, len(pending)))
        return parts

    def _post(
        self, permit: Permit, calls: Sequence[Call], timeout: float
    ) -> RpcResponse | ServiceError:
        body = [
            {"jsonrpc": "2.0", "id": index, "method": method, "params": params}
            for index, (method, params) in enumerate(calls)
        ]
        response = RpcResponse()
        try:
            options = {"json": body if len(calls) > 1 else body[0]}
            response = parse_response(
                self._http.send("POST", self._url, timeout, options), len(calls)
            )
            self._rate_limit_reason = response.reason or self._rate_limit_reason
            self._has_answered |= bool(response.results)
            return response
        except ServiceError as error:
            return error
        finally:
            self._limiter.release(
                permit, len(response.results), len(response.rate_limited_ids), response.retry_after
            )


def _is_rejected(result: object) -> TypeGuard[RpcError]:
    return isinstance(result, RpcError) and result.http_status != 200


def _read_limit(
    config: Mapping[str, str], prefix: str, setting: str, *, is_integer: bool
) -> float | None:
    """The limit for the endpoints in `AGENT_SDK_RPC_<network>`: the network's, else the general."""
    network = setting.removeprefix("AGENT_SDK_RPC_")
    name = next((each for each in (f"{prefix}_{network}", prefix) if config.get(each)), None)
    if name is None or network == setting:
        return None
    try:
        value = parse_decimal(config[name])
    except ValueError:
        value = None
    if not value or not 1e-6 < value < 10**9 or (is_integer and value % 1):
        raise ConfigurationError(
            f"AGENT_SDK_{name} is {config[name][:40]!r}. Set it to a positive "
            f"{'integer' if is_integer else 'number'}, such as 10, or unset it to have it learned."
        )
    return float(value)
