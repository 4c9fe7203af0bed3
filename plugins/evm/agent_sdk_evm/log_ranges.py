"""`eth_getLogs` over any number of blocks, in ranges that the endpoint accepts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from typing import Any, NamedTuple

from agent_sdk_core import DeadlineExceededError, RateLimitError, RpcError, ServiceError
from agent_sdk_evm.dialects import is_passing, quoted
from agent_sdk_evm.node import Node
from agent_sdk_evm.replies import quantity

MAX_RANGES_PER_PAGE = 10
# A response that is too slow or too large looks like an outage, so it shrinks the range only twice.
MAX_TRANSPORT_FAILURES = 2

# No smaller range helps with these. Providers' codes and statuses do not tell them apart.
_UNRELATED_TO_RANGE = re.compile(
    r"archive|pruned|history|specify an address|not whitelisted|does not exist|not found",
    re.IGNORECASE,
)
_BLOCK_LIMIT = re.compile(r"range|too many blocks", re.IGNORECASE)
_RESULT_LIMIT = re.compile(r"results|response|logs matched", re.IGNORECASE)
_STATED_BLOCK_COUNT = re.compile(r"\b([1-9][0-9]{0,8}) (?:block )?range")


class LogPage(NamedTuple):
    """All matching logs up to `last_block`, in chain order. Resume from `last_block + 1`."""

    last_block: int
    logs: list[dict[str, Any]]


def scan_logs(
    node: Node, filters: Sequence[Mapping[str, Any]], first_block: int, last_block: int
) -> Iterator[LogPage]:
    """Yield the logs that match any of `filters` (`address` and `topics`), in consecutive pages.

    The scan ends at `last_block` or at the node's head, past which a node returns no logs and no
    error. No block is skipped: a range that cannot be read raises `ServiceError`.
    """
    if last_block > node.highest:
        node.saw(quantity(node.batch([("eth_blockNumber", ())])[0]))
        last_block = min(last_block, node.highest)
    block_count, range_count = node.max_log_range, 1
    transport_failure_count = endpoint_failure_count = 0
    while first_block <= last_block:
        starts = range(first_block, last_block + 1, block_count)[:range_count]
        ranges = [(start, min(start + block_count - 1, last_block)) for start in starts]
        attempted_count = ranges[0][1] - first_block + 1
        try:
            page, error = _read_page(node, filters, ranges)
        except DeadlineExceededError, RateLimitError:
            raise
        except ServiceError:
            if (transport_failure_count := transport_failure_count + 1) > MAX_TRANSPORT_FAILURES:
                raise
            block_count, range_count = max(attempted_count // 10, 1), 1
            continue
        if page:
            yield page
            first_block = page.last_block + 1
            transport_failure_count = endpoint_failure_count = 0
        if error is None:
            # Only a limit on results lets the range grow again, once the logs are sparser.
            range_count = MAX_RANGES_PER_PAGE if block_count == node.max_log_range else 1
            block_count = min(2 * block_count, node.max_log_range)
        elif attempted_count > 1 and not _UNRELATED_TO_RANGE.search(error.message):
            block_count, range_count = _shrink_range(node, attempted_count, error), 1
        elif (endpoint_failure_count := endpoint_failure_count + 1) < node.endpoint_count:
            node.try_another()
            block_count = node.max_log_range
        else:
            raise ServiceError(
                f"The node does not return the logs of block {first_block}: {quoted(error)}. Set "
                f"{node.setting} to an endpoint that serves eth_getLogs for that block.",
                code="logs_unavailable",
                retryable=is_passing(error),
                next_block=first_block,
            )


def _read_page(
    node: Node, filters: Sequence[Mapping[str, Any]], ranges: Sequence[tuple[int, int]]
) -> tuple[LogPage | None, RpcError | None]:
    """The logs of the ranges before the first that failed, and that range's error."""
    calls = [
        ("eth_getLogs", [{**log_filter, "fromBlock": hex(first), "toBlock": hex(last)}])
        for first, last in ranges
        for log_filter in filters
    ]
    results = node.read(
        calls, is_transient=lambda each: is_passing(each) and not _is_result_limit(each)
    )
    logs, last_block, error = list[Any](), None, None
    for (_, last), lists in zip(ranges, batched(results, len(filters), strict=True), strict=True):
        if error := next((each for each in lists if isinstance(each, RpcError)), None):
            break
        logs += lists
        last_block = last
    return None if last_block is None else LogPage(last_block, _merge_logs(logs)), error


def _merge_logs(lists: Sequence[Any]) -> list[dict[str, Any]]:
    """Sort the logs, and keep one copy of a log that matches several filters."""
    try:
        if not all(isinstance(logs, list) for logs in lists):
            raise TypeError
        by_position = {
            (int(log["blockNumber"], 16), int(log["logIndex"], 16), log["transactionHash"]): log
            for logs in lists
            for log in logs
        }
    except KeyError, TypeError, ValueError:
        raise ServiceError("The node's logs are malformed. Try again.", code="node_error") from None
    return [by_position[position] for position in sorted(by_position)]


def _is_result_limit(error: RpcError) -> bool:
    return bool(_RESULT_LIMIT.search(error.message))


def _shrink_range(node: Node, block_count: int, error: RpcError) -> int:
    """The next block count to try. A limit on blocks, unlike one on results, is remembered."""
    stated = _STATED_BLOCK_COUNT.search(error.message)
    if _is_result_limit(error) or not _BLOCK_LIMIT.search(error.message) or is_passing(error):
        return block_count // 2
    node.max_log_range = (
        int(stated[1]) if stated and int(stated[1]) < block_count else block_count // 2
    )
    return node.max_log_range
