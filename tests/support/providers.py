"""Imitations of hosted RPC providers, as faults for `tests.support.proxy`.

    provider = Provider(PROFILES["drpc"], clock.now)
    proxy.inject(provider, times=None)

Statuses and codes follow each provider's source, documentation or users' recorded responses.
Where a provider publishes no rate, the profile has a low one. None was compared with the service.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tests.support.proxy import Reply

# The index of the block parameter of each method that reads state.
BLOCK_PARAMETER_INDEXES = {
    "debug_traceCall": 1,
    "eth_call": 1,
    "eth_estimateGas": 1,
    "eth_getBalance": 1,
    "eth_getCode": 1,
    "eth_getStorageAt": 2,
    "eth_getTransactionCount": 1,
    "eth_simulateV1": 1,
}


class Rejection(NamedTuple):
    """A JSON-RPC error. `status` is the HTTP status when it is the response to a whole request."""

    status: int
    code: int
    message: str

    def format(self, call_id=None):
        error = {"code": self.code, "message": self.message}
        return {"jsonrpc": "2.0", "id": call_id, "error": error}


METHOD_NOT_FOUND = Rejection(200, -32601, "the method does not exist/is not available")
ARCHIVE_ONLY = Rejection(403, -32602, "Archive requests require a personal token")
TOO_MANY_REQUESTS = Rejection(429, 429, "Too many requests")


def reject_each_call(rejection):
    return lambda calls: Reply.of([rejection.format(c["id"]) for c in calls], rejection.status)


def reject_with_one_object(rejection):
    return lambda calls: Reply.of(rejection.format(), rejection.status)


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The limits of one provider. None means unlimited."""

    families: tuple[str, ...] = ("ethereum", "solana")
    max_batch_size: int | None = None
    reject_batch: Callable[[list], Reply] | None = None
    calls_per_second: int | None = None
    rate_rejection: Rejection = TOO_MANY_REQUESTS
    # With a capacity, a token bucket admits or rejects whole requests. Without one, each second
    # admits the first `calls_per_second` calls, even from the middle of a batch.
    bucket_capacity: int | None = None
    retry_after: int | None = None
    # Prefixes of method names.
    missing_methods: tuple[str, ...] = ()
    method_rejection: Rejection = METHOD_NOT_FOUND
    # A request that reads older state is rejected as a whole, which is the worst case.
    state_history_blocks: int | None = None
    max_log_range: int | None = None
    range_rejection: Rejection | None = None
    # How far the `pending` transaction count is below the `latest` one.
    pending_count_lag: int = 0


PROFILES = {
    "drpc": Profile(
        max_batch_size=3,
        reject_batch=reject_each_call(
            Rejection(500, 31, "Batch of more than 3 requests are not allowed on free tier")
        ),
    ),
    "helius": Profile(
        families=("solana",),
        max_batch_size=0,
        reject_batch=reject_with_one_object(
            Rejection(403, -32403, "Batch requests are only available for paid plans")
        ),
        calls_per_second=10,
        bucket_capacity=10,
        rate_rejection=Rejection(429, -32429, "rate limited"),
    ),
    "proxyd": Profile(
        families=("ethereum",),
        max_batch_size=10,
        reject_batch=reject_with_one_object(
            Rejection(200, -32014, "too many RPC calls in batch request")
        ),
        calls_per_second=10,
        rate_rejection=Rejection(429, -32016, "over rate limit"),
        missing_methods=("debug_", "eth_sendRawTransactionSync"),
        method_rejection=Rejection(403, -32601, "rpc method is not whitelisted"),
        max_log_range=500,
        range_rejection=Rejection(413, -32614, "eth_getLogs is limited to a 500 range"),
    ),
    "alchemy": Profile(
        calls_per_second=25,
        rate_rejection=Rejection(
            429, 429, "Your app has exceeded its compute units per second capacity."
        ),
        max_log_range=10,
        range_rejection=Rejection(
            400, -32600, "You can make eth_getLogs requests with up to a 10 block range."
        ),
    ),
    "publicnode": Profile(
        families=("ethereum",),
        missing_methods=("debug_",),
        state_history_blocks=100,
        max_log_range=10_000,
        range_rejection=Rejection(200, -32701, "exceed maximum block range: 10000"),
    ),
    "avalanche": Profile(
        families=("ethereum",),
        missing_methods=("eth_simulateV1", "eth_sendRawTransactionSync"),
        max_log_range=2048,
        range_rejection=Rejection(200, -32000, "requested too many blocks, maximum is set to 2048"),
    ),
    "batch-http-500": Profile(
        max_batch_size=5,
        reject_batch=lambda calls: Reply(b"Internal Server Error", 500, "text/plain"),
    ),
    "batch-error-object": Profile(
        max_batch_size=20,
        reject_batch=reject_with_one_object(Rejection(200, -32000, "batch limit 20 exceeded")),
    ),
    "token-bucket": Profile(calls_per_second=50, bucket_capacity=50, retry_after=1),
    "stale-pending-count": Profile(families=("ethereum",), pending_count_lag=2),
}


def list_profile_names(family):
    return [name for name, profile in PROFILES.items() if family in profile.families]


class Provider:
    """Applies a `Profile` to each request. `get_time` is the clock of its rate limit.

    `accepted_count` and `throttled_count` count the calls that it admitted and rejected.
    """

    def __init__(self, profile, get_time=time.monotonic):
        self.profile, self._get_time = profile, get_time
        self.accepted_count = self.throttled_count = 0
        self._tokens, self._updated_at = 0, float("-inf")
        self._lock = threading.Lock()

    def __call__(self, request):
        profile, calls, is_batch = self.profile, request.calls, isinstance(request.json, list)
        if is_batch and profile.max_batch_size is not None and len(calls) > profile.max_batch_size:
            return profile.reject_batch(calls)
        admitted_count = self.admit_calls(len(calls))
        if not admitted_count and (profile.bucket_capacity or not is_batch):
            headers = {"Retry-After": profile.retry_after} if profile.retry_after else None
            body = profile.rate_rejection.format(None if is_batch else calls[0]["id"])
            return Reply.of(body, profile.rate_rejection.status, headers)
        if self._reads_pruned_state(request):
            body = ARCHIVE_ONLY.format(None if is_batch else calls[0]["id"])
            return Reply.of(body, ARCHIVE_ONLY.status)
        rejections = {
            call["id"]: rejection
            for index, call in enumerate(calls)
            if (rejection := self._find_rejection(call, is_admitted=index < admitted_count))
        }
        if not is_batch and rejections:
            [(call_id, rejection)] = rejections.items()
            return Reply.of(rejection.format(call_id), rejection.status)
        if not rejections and not profile.pending_count_lag:
            return request.forward()
        items = self._forward_calls(request, [c for c in calls if c["id"] not in rejections])
        items += [rejection.format(call_id) for call_id, rejection in rejections.items()]
        return Reply.of(items if is_batch else items[0])

    def admit_calls(self, call_count):
        """Charge the rate limit, and return how many of `call_count` calls it admits."""
        rate, capacity = self.profile.calls_per_second, self.profile.bucket_capacity
        with self._lock:
            now = self._get_time()
            if rate is None:
                self._tokens = call_count
            elif capacity:
                self._tokens = min(capacity, self._tokens + (now - self._updated_at) * rate)
            elif now // 1 != self._updated_at // 1:
                self._tokens = rate
            self._updated_at = now
            admitted_count = min(call_count, int(self._tokens))
            if capacity and admitted_count < call_count:
                admitted_count = 0
            self._tokens -= admitted_count
            self.accepted_count += admitted_count
            self.throttled_count += call_count - admitted_count
            return admitted_count

    def _find_rejection(self, call, *, is_admitted):
        profile = self.profile
        if not is_admitted:
            return profile.rate_rejection
        if call["method"].startswith(profile.missing_methods):
            return profile.method_rejection
        if call["method"] == "eth_getLogs" and profile.max_log_range:
            first, last = (int(call["params"][0][key], 16) for key in ("fromBlock", "toBlock"))
            if last - first >= profile.max_log_range:
                return profile.range_rejection
        return None

    def _reads_pruned_state(self, request):
        if self.profile.state_history_blocks is None:
            return False
        numbers = [int(block, 16) for block in map(_get_block_number, request.calls) if block]
        if not numbers:
            return False
        head = request.forward({"jsonrpc": "2.0", "id": 0, "method": "eth_blockNumber"}).json()
        return min(numbers) < int(head["result"], 16) - self.profile.state_history_blocks

    def _forward_calls(self, request, calls):
        stale_ids = set()
        if self.profile.pending_count_lag:
            stale_ids = {call["id"] for call in calls if _is_pending_count(call)}
            calls = [
                call | {"params": [call["params"][0], "latest"]}
                if call["id"] in stale_ids
                else call
                for call in calls
            ]
        items = request.forward(calls).json() if calls else []
        for item in items:
            if item["id"] in stale_ids:
                count = int(item["result"], 16)
                item["result"] = hex(max(count - self.profile.pending_count_lag, 0))
        return items


def _is_pending_count(call):
    return call["method"] == "eth_getTransactionCount" and call["params"][1] == "pending"


def _get_block_number(call):
    """The hex number of the block whose state or logs `call` reads, or None for a tag."""
    params, index = call.get("params") or [], BLOCK_PARAMETER_INDEXES.get(call["method"])
    if call["method"] == "eth_getLogs":
        block = params[0].get("fromBlock")
    else:
        block = params[index] if index is not None and index < len(params) else None
    return block if isinstance(block, str) and block.startswith("0x") else None
