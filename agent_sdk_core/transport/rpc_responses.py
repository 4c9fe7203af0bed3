"""Sorts a JSON-RPC response into results, rate-limited calls and a rejected batch."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from agent_sdk_core.redaction import printable, redact
from agent_sdk_core.transport.errors import ServiceError
from agent_sdk_core.transport.http import Reply

MAX_MESSAGE_CHARACTERS = 1000
METHOD_NOT_FOUND = -32601
# Providers use these for a batch that is too large and for a request with a call that they forbid.
REJECTION_STATUSES = frozenset({400, 402, 403, 405, 413, 422, 500})

# Providers share no code for it: -32016 is proxyd's rate limit, and a lagging node elsewhere.
_RATE_LIMITED = re.compile(
    r"rate.?limit|too many requests|request (limit|rate|count)|(units|credits|requests) per second"
    r"|over capacity",
    re.IGNORECASE,
)
_UNSUPPORTED = re.compile(
    r"not.?(supported|whitelisted|allowed)|unsupported|method.?not.?found|unknown.?method"
    r"|method.*does.?not.?exist",
    re.IGNORECASE,
)
# A contract or program may have a rate limit or a batch size of its own.
_EXECUTION_FAILED = re.compile(r"revert|simulation failed", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class RpcError:
    """An error that a node returned for one call. It stands in a batch's results."""

    code: int
    message: str
    data: Any = None
    http_status: int = field(default=200, compare=False)

    @property
    def is_endpoint_failure(self) -> bool:
        """Whether the endpoint forbade the call or failed, so that another may serve it."""
        return self.http_status in (402, 403, 500)

    @property
    def is_unsupported_method(self) -> bool:
        """Whether the endpoint or its plan lacks the call's method."""
        if self.code == METHOD_NOT_FOUND or (not self.code and self.http_status == 403):
            return True
        return bool(_UNSUPPORTED.search(self.message)) and not _is_from_execution(self)


@dataclass(slots=True)
class RpcResponse:
    """The outcome of one request. Calls that are in neither collection must be sent again."""

    results: dict[int, Any] = field(default_factory=dict)
    rate_limited_ids: set[int] = field(default_factory=set)
    retry_after: float | None = None
    # The endpoint's own words for a rate limit.
    reason: str = ""


def parse_response(response: Reply, call_count: int) -> RpcResponse:
    """Parse the response to calls with the ids 0 to `call_count` - 1, or raise `ServiceError`."""
    ids, status, is_batch = range(call_count), response.status, call_count > 1
    items = _parse_items(response)
    results = {item_id: result for item_id, result in items if item_id in ids}
    errors = [result for _, result in items if isinstance(result, RpcError)]
    # One error, with no id or the first call's, is for the whole request.
    is_whole = len(errors) == len(items) == 1
    is_size_error = is_batch and len(errors) == len(items) > 0 and all(map(_names_batch, errors))
    if response.is_rate_limited or (is_whole and not is_size_error and _is_rate_limited(errors[0])):
        results = _drop_errors(results)
        limited_ids = set(ids) - results.keys()
        return RpcResponse(results, limited_ids, response.retry_after, format_reason(errors))
    is_rejected = status in REJECTION_STATUSES
    if is_rejected and not is_batch and (is_whole or status < 500):
        error = errors[0] if errors else RpcError(0, f"HTTP {status}", http_status=status)
        return RpcResponse({0: error})
    if (
        status == 401
        or status > 500
        or not (results or (is_batch and (is_rejected or status == 200)))
    ):
        detail = format_reason(errors) or (" with no JSON-RPC result" if status == 200 else "")
        raise ServiceError(
            f"{response.host} answered HTTP {status}{detail}.",
            retryable=not response.is_permanent_failure,
        )
    if is_batch and (is_whole or is_size_error):
        return RpcResponse()
    limited = {index: result for index, result in results.items() if _is_rate_limited(result)}
    results = {index: result for index, result in results.items() if index not in limited}
    if is_batch and status != 200:
        # The error of one call may be the fault of another, so its call is sent again.
        results = _drop_errors(results)
    retry_after = response.retry_after if limited else None
    return RpcResponse(results, set(limited), retry_after, format_reason(limited.values()))


def format_reason(errors: Iterable[RpcError]) -> str:
    """The first error's message in parentheses, after a space. Empty if there is none."""
    error = next(iter(errors), None)
    return f" ({printable(redact(error.message))[:200].rstrip('.')})" if error else ""


def _drop_errors(results: dict[int, Any]) -> dict[int, Any]:
    return {index: each for index, each in results.items() if not isinstance(each, RpcError)}


def _parse_items(response: Reply) -> list[tuple[Any, Any]]:
    """The id and the result or `RpcError` of each well-formed item."""
    try:
        body = response.json()
    except ServiceError:
        if response.status == 200:
            raise
        return []
    return [
        (item.get("id"), _parse_result(item, response.status))
        for item in (body if isinstance(body, list) else [body])
        if isinstance(item, dict) and ("result" in item or isinstance(item.get("error"), dict))
    ]


def _parse_result(item: dict[str, Any], http_status: int) -> Any:
    if not isinstance(error := item.get("error"), dict):
        return item["result"]
    code = error.get("code")
    message = str(error.get("message", ""))[:MAX_MESSAGE_CHARACTERS]
    return RpcError(code if isinstance(code, int) else 0, message, error.get("data"), http_status)


def _is_from_execution(error: RpcError) -> bool:
    return error.code == 3 or bool(_EXECUTION_FAILED.search(error.message))


def _is_rate_limited(result: object) -> bool:
    return (
        isinstance(result, RpcError)
        and (result.code == 429 or bool(_RATE_LIMITED.search(result.message)))
        and not _is_from_execution(result)
    )


def _names_batch(error: RpcError) -> bool:
    return "batch" in error.message.lower() and not _is_from_execution(error)
