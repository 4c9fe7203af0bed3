"""JSON-RPC 2.0 over `Http`, with batches, rate limits, failover, and a check of the network."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from agent_sdk_core.errors import AgentError, ConfigurationError
from agent_sdk_core.transport.deadline import get_io_timeout, get_remaining_time
from agent_sdk_core.transport.endpoints import Endpoints
from agent_sdk_core.transport.errors import DeadlineExceededError, RateLimitError, ServiceError
from agent_sdk_core.transport.http import TIMEOUT_SECONDS, Http
from agent_sdk_core.transport.rpc_endpoint import Call, Exchange, RpcEndpoint
from agent_sdk_core.transport.rpc_responses import RpcError, format_reason

# An endpoint whose rate limit admits nothing for this long is passed over, if there is another.
FAILOVER_SECONDS = 2.0
# An endpoint that could not serve a method in place of another is not asked for it for this long.
SKIPPED_METHOD_SECONDS = 300


class Results(list[Any]):
    """A result or `RpcError` for each call. A rate limit is never among the errors.

    `repeated` is true if the calls may have reached a node more than once. An error may then
    describe our own earlier copy, and proves no refusal.
    """

    repeated = False


class JsonRpc:
    """A client for one network's endpoints.

    `greeting` is sent to each endpoint once, and `verify` raises `ConfigurationError` if the
    results show another network, or `ServiceError` if they show nothing.
    """

    def __init__(
        self,
        http: Http,
        endpoints: Endpoints,
        greeting: Sequence[Call],
        verify: Callable[[list[Any]], None],
    ) -> None:
        self._clock = http.clock
        self._endpoints = endpoints
        # Negative indexes put it before the caller's calls.
        self._handshake = dict(enumerate(greeting, -len(greeting)))
        self._verify = verify
        self._by_url = {url: RpcEndpoint(http, endpoints.setting, url) for url in endpoints.urls}
        # By URL and method.
        self._skipped_until: dict[tuple[str, str], float] = {}

    def batch(
        self, calls: Sequence[Call], *, writes: bool = False, timeout: float = TIMEOUT_SECONDS
    ) -> Results:
        """Make the calls in one round trip where the endpoint allows, or raise `ServiceError`.

        Set `writes` for signed bytes, which go to no endpoint before it is verified. `timeout`
        limits each request. A rate limit is waited for until the caller's deadline or, if there
        is none, until no call has been answered for `timeout` seconds.
        """
        exchanges = {url: Exchange(dict(enumerate(calls))) for url in self._by_url}
        progress = _ProgressTimer(self._clock.monotonic, list(exchanges.values()))
        rejections: list[list[Any]] = []
        untried_urls: set[str] = set()

        def get_max_wait() -> float:
            return get_remaining_time(self._clock, timeout - progress.get_idle_time())

        def call_endpoint(url: str) -> list[Any]:
            # A hung endpoint must leave a share of the caller's time to the others.
            request_timeout = timeout
            if len(untried_urls) > 1:
                request_timeout = min(timeout, get_io_timeout() / len(untried_urls))
            untried_urls.discard(url)
            timer = _ProgressTimer(self._clock.monotonic, [exchanges[url]])
            max_idle_time = FAILOVER_SECONDS if len(exchanges) > 1 else math.inf
            results = self._run_exchange(
                self._by_url[url],
                exchanges[url],
                request_timeout,
                lambda: min(get_max_wait(), max_idle_time - timer.get_idle_time()),
                writes=writes,
            )
            if results and all(isinstance(r, RpcError) and r.is_endpoint_failure for r in results):
                rejections.append(results)
                exchanges[url].results.clear()
                raise ServiceError(f"An endpoint rejected it{format_reason(results)}.")
            return results

        may_retry = not writes
        while True:
            untried_urls.update(exchanges)
            try:
                results = Results(self._endpoints.attempt(call_endpoint))
                break
            except DeadlineExceededError:
                raise
            except RateLimitError as error:
                if error.retry_after >= get_max_wait():
                    raise
                self._clock.sleep(error.retry_after)
            except ServiceError as error:
                if rejections:
                    results = Results(rejections[-1])
                    break
                if not (may_retry and error.retryable):
                    raise
                may_retry = False
        # Signed bytes stay with the preferred endpoint, which may be a private one.
        for url in [] if writes else [each for each in self._by_url if each in untried_urls]:
            results = self._retry_unsupported(url, exchanges[url], results, timeout)
        results.repeated = sum(each.sent_count for each in exchanges.values()) > len(calls)
        return results

    def _retry_unsupported(
        self, url: str, exchange: Exchange, results: Results, timeout: float
    ) -> Results:
        """`url`'s results if it lacks fewer of the methods than `results` show, else `results`.

        The whole batch is repeated, so that its results still describe one node's state.
        """
        methods, now = _find_unsupported_methods(exchange, results), self._clock.monotonic()
        if all(now < self._skipped_until.get((url, method), -math.inf) for method in methods):
            return results
        timer, lacking = _ProgressTimer(self._clock.monotonic, [exchange]), methods
        with suppress(ServiceError, ConfigurationError):
            others = self._run_exchange(
                self._by_url[url],
                exchange,
                min(timeout, get_io_timeout() / 2),
                lambda: min(
                    get_remaining_time(self._clock), FAILOVER_SECONDS - timer.get_idle_time()
                ),
                writes=False,
            )
            if (still_lacking := _find_unsupported_methods(exchange, others)) < methods:
                results, lacking = Results(others), still_lacking
        for method in lacking:
            self._skipped_until[url, method] = now + SKIPPED_METHOD_SECONDS
        return results

    def _run_exchange(
        self,
        endpoint: RpcEndpoint,
        exchange: Exchange,
        timeout: float,
        get_max_wait: Callable[[], float],
        *,
        writes: bool,
    ) -> list[Any]:
        if not endpoint.is_verified:
            handshake = Exchange({}) if writes else exchange
            handshake.calls |= self._handshake
            endpoint.run_exchange(handshake, timeout, get_max_wait)
            try:
                if self._handshake:
                    self._verify([handshake.results[index] for index in self._handshake])
            except AgentError:
                handshake.results.clear()
                raise
            endpoint.is_verified = True
        endpoint.run_exchange(exchange, timeout, get_max_wait)
        return [exchange.results[index] for index in exchange.calls if index >= 0]


def _find_unsupported_methods(exchange: Exchange, results: Sequence[Any]) -> set[str]:
    return {
        exchange.calls[index][0]
        for index, result in enumerate(results)
        if isinstance(result, RpcError)
        and (result.is_unsupported_method or result.http_status in (402, 403))
    }


class _ProgressTimer:
    """Measures the time since one of `exchanges` was last seen to gain a result."""

    def __init__(self, get_time: Callable[[], float], exchanges: Sequence[Exchange]) -> None:
        self._get_time = get_time
        self._exchanges = exchanges
        self._result_count, self._progressed_at = 0, get_time()

    def get_idle_time(self) -> float:
        now, result_count = self._get_time(), sum(len(each.results) for each in self._exchanges)
        if result_count > self._result_count:
            self._result_count, self._progressed_at = result_count, now
        return now - self._progressed_at
