"""A step's call: what to send, as JSON, with no nonce or fee that we choose."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from agent_sdk_core import BaseUnits, InvalidRequestError, Request, explain
from agent_sdk_evm.addresses import parse_address

# Nodes refuse a larger transaction.
MAX_DATA_BYTES = 128 * 1024
MAX_GAS = 2**63 - 1

_HEX = re.compile(r"[0-9a-f]*")


def _parse_data(value: object) -> str:
    text = value.hex() if isinstance(value, bytes) else value
    if not isinstance(text, str):
        raise ValueError("must be hex digits, such as '0xa9059cbb...'")
    digits = text.strip().lower().removeprefix("0x")
    if len(digits) > 2 * MAX_DATA_BYTES:
        raise ValueError("is over the limit of 128 KiB")
    if len(digits) % 2 or not _HEX.fullmatch(digits):
        raise ValueError("must be an even number of hex digits, such as '0xa9059cbb...'")
    return "0x" + digits


class EvmRequest(Request):
    """The `request` of `sign_and_send` on an EVM network."""

    to_address: str = Field(strict=True)
    data: Annotated[str, PlainValidator(_parse_data, json_schema_input_type=str)] | None = None
    value: BaseUnits | None = None
    gas: BaseUnits | None = None
    max_fee_per_gas: BaseUnits | None = None
    max_priority_fee_per_gas: BaseUnits | None = None
    nonce: BaseUnits | None = None


def make_call(to: str, data: str = "0x", value: int = 0) -> dict[str, Any]:
    return {"to": to, "data": data, "value": str(value)}


def parse_call(request: Mapping[str, Any]) -> dict[str, Any]:
    try:
        given = EvmRequest.model_validate(request)
    except ValueError as error:
        raise InvalidRequestError(explain(error, "request")) from None
    limits = {
        "gas": given.gas,
        "max_fee": given.max_fee_per_gas,
        "tip": given.max_priority_fee_per_gas,
        "nonce": given.nonce,
    }
    fixed = {name: number for name, number in limits.items() if number is not None}
    if any(number > MAX_GAS for number in fixed.values()):
        raise InvalidRequestError("The request's gas, fees and nonce must be below 2**63.")
    if fixed.get("tip", 0) > fixed.get("max_fee", MAX_GAS):
        raise InvalidRequestError(
            "request.max_priority_fee_per_gas cannot be more than request.max_fee_per_gas."
        )
    to = parse_address(given.to_address, "request.to_address")
    return make_call(to, given.data or "0x", given.value or 0) | fixed


def message_of(call: Mapping[str, Any], sender: str) -> dict[str, str]:
    """The call as `eth_call` and `eth_estimateGas` take it."""
    return {
        "from": sender,
        "to": call["to"],
        "data": call["data"],
        "value": hex(int(call["value"])),
    }
