"""A node's replies as values. One of the wrong shape is a `ServiceError`, and decides nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

from agent_sdk_core import MAX_UNITS, RpcError, ServiceError
from agent_sdk_evm.dialects import call_error, failed_in_execution
from agent_sdk_evm.transactions import from_hex

_MALFORMED = (AttributeError, KeyError, TypeError, ValueError)


def _unusable(answer: object) -> NoReturn:
    if isinstance(answer, RpcError):
        raise call_error(answer)
    raise ServiceError("The node's reply has the wrong form. Try again.", code="node_error")


def quantity(answer: Any) -> int:
    """A hex quantity. Some nodes give a few of them as JSON numbers."""
    try:
        number = answer if type(answer) is int else int(answer, 16)
    except _MALFORMED:
        _unusable(answer)
    return number if 0 <= number <= MAX_UNITS else _unusable(answer)


def returned(answer: Any) -> bytes:
    """What an `eth_call` returned. A contract that failed returned nothing."""
    if isinstance(answer, RpcError) and failed_in_execution(answer):
        return b""
    try:
        return from_hex(answer)
    except _MALFORMED:
        _unusable(answer)


@dataclass(frozen=True, slots=True)
class Block:
    number: int
    hash: str
    timestamp: int
    base_fee: int | None
    # EIP-7928's header field, which shows that the Amsterdam fork is active.
    has_access_list: bool = False

    @classmethod
    def of(cls, answer: Any) -> Self:
        try:
            base_fee = answer.get("baseFeePerGas")
            return cls(
                quantity(answer["number"]),
                answer["hash"].lower(),
                quantity(answer["timestamp"]),
                None if base_fee is None else quantity(base_fee),
                answer.get("blockAccessListHash") is not None,
            )
        except _MALFORMED:
            _unusable(answer)

    @classmethod
    def if_any(cls, answer: Any) -> Self | None:
        return cls.of(answer) if isinstance(answer, dict) else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Receipt:
    hash: str
    block: int
    block_hash: str
    # The block's, where the node adds it.
    timestamp: int | None
    succeeded: bool
    gas_used: int
    # None on the older nodes that leave it out.
    gas_price: int | None
    # What a rollup charged on top of gas.
    surcharge: int
    logs: Sequence[Any]

    @classmethod
    def if_mined(cls, answer: Any, tx_hash: str) -> Self | None:
        """None unless `answer` is a whole receipt for that hash, from a block."""
        try:
            # Base answers with a zero block hash before the block is sealed.
            if answer["transactionHash"].lower() != tx_hash or not int(answer["blockHash"], 16):
                return None
            logs, price = answer["logs"] or [], answer.get("effectiveGasPrice")
            stamps = (each.get("blockTimestamp") for each in (answer, *logs[:1]))
            return cls(
                hash=tx_hash,
                block=quantity(answer["blockNumber"]),
                block_hash=answer["blockHash"].lower(),
                timestamp=next(filter(None, (quantity(each or 0) for each in stamps)), None),
                succeeded={0: False, 1: True}[quantity(answer["status"])],
                gas_used=quantity(answer["gasUsed"]),
                gas_price=None if price is None else quantity(price),
                surcharge=_surcharge(answer),
                logs=logs,
            )
        except (*_MALFORMED, ServiceError):
            return None


def _surcharge(receipt: Mapping[str, Any]) -> int:
    """The OP Stack's L1 fee and operator fee. Arbitrum's L1 cost is inside `gasUsed`."""
    l1_fee, scalar, constant = (
        quantity(receipt.get(name) or 0)
        for name in ("l1Fee", "operatorFeeScalar", "operatorFeeConstant")
    )
    scaled = quantity(receipt["gasUsed"]) * scalar
    # The Jovian upgrade changed the formula, and added this field to receipts.
    is_jovian = receipt.get("daFootprintGasScalar") is not None
    return l1_fee + constant + (scaled * 100 if is_jovian else scaled // 10**6)
