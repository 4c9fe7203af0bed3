"""Decodes the output of `callTracer`."""

from collections.abc import Iterator
from typing import Any

from agent_sdk_core import ServiceError
from agent_sdk_evm.addresses import NATIVE_ALIAS
from agent_sdk_evm.calldata import topic
from agent_sdk_evm.replies import quantity

# The frames that can carry value. A DELEGATECALL only repeats its caller's.
_PAYABLE_TYPES = frozenset({"CALL", "CREATE", "CREATE2", "SELFDESTRUCT"})
_TRANSFER_TOPIC = topic("Transfer(address,address,uint256)")


def extract_logs(trace: Any, *, include_root_value: bool) -> list[Any] | None:
    """The logs of the frames that did not revert, or None if `trace` is malformed.

    Each native transfer is added as a log, in the format of `eth_simulateV1`.
    """
    logs = []
    try:
        for frame in _iterate_successful_frames(trace):
            is_payable = frame["type"].upper() in _PAYABLE_TYPES
            value = quantity(frame.get("value") or 0) if is_payable else 0
            if value and (include_root_value or frame is not trace):
                topics = [_TRANSFER_TOPIC, frame["from"], frame["to"]]
                logs.append({"address": NATIVE_ALIAS, "topics": topics, "data": f"0x{value:064x}"})
            logs += frame.get("logs") or ()
    except AttributeError, KeyError, TypeError, ServiceError:
        return None
    return logs


def _iterate_successful_frames(root: Any) -> Iterator[Any]:
    stack = [root]
    while stack:
        frame = stack.pop()
        if not frame.get("error"):
            yield frame
            stack += reversed(frame.get("calls") or ())
