"""What a signature over typed data lets someone take."""

from collections.abc import Mapping
from typing import Any

from agent_sdk_core import MAX_UNITS, Asset, Effects, Flow
from agent_sdk_evm.abi import parse_integer
from agent_sdk_evm.addresses import parse_address
from agent_sdk_evm.typed_data import Schema

PERMIT2 = "0x000000000022D473030F116dDEE9F6B43aC78BA3"

_EIP_2612 = "Permit(address owner,address spender,uint256 value,uint256 nonce,uint256 deadline)"
_DAI = "Permit(address holder,address spender,uint256 nonce,uint256 expiry,bool allowed)"
_EIP_3009 = tuple(
    f"{name}WithAuthorization(address from,address to,uint256 value,uint256 validAfter,"
    "uint256 validBefore,bytes32 nonce)"
    for name in ("Transfer", "Receive")
)
_PERMIT2_ALLOWANCES = tuple(
    f"{start} details,address spender,uint256 sigDeadline)"
    "PermitDetails(address token,uint160 amount,uint48 expiration,uint48 nonce)"
    for start in ("PermitSingle(PermitDetails", "PermitBatch(PermitDetails[]")
)
# A witness follows the deadline, and its type is the spender's choice.
_PERMIT2_TRANSFERS = tuple(
    f"Permit{batch}{witness}TransferFrom(TokenPermissions{array} permitted,address spender,"
    f"uint256 nonce,uint256 deadline{end}"
    for batch, array in (("", ""), ("Batch", "[]"))
    for witness, end in (("", ")"), ("Witness", ","))
)
_TOKEN_PERMISSIONS = "TokenPermissions(address token,uint256 amount)"

type _Grant = tuple[str, Any, str]


def is_one_payment(schema: Schema, primary_type: str) -> bool:
    """Whether it pays once under a nonce of the signer's choice, so that another pays again."""
    return schema.encode_type(primary_type).startswith(_EIP_3009 + _PERMIT2_TRANSFERS)


def effects_of(
    network: str,
    domain: Mapping[str, Any],
    schema: Schema,
    primary_type: str,
    message: Mapping[str, Any],
) -> Effects:
    """Read typed data that `schema` has hashed. A permit is known by its whole type."""
    contract = "verifyingContract" in domain and parse_address(domain["verifyingContract"])
    own = _token_grants(schema.encode_type(primary_type), contract, message) if contract else []
    shared = _permit2_grants(schema, primary_type, message)
    unknown = None
    if not (own or shared):
        unknown = f"it signs a {primary_type} message, which is no known permit"
    elif shared and contract != PERMIT2:
        unknown = "it has the form of a Permit2 permit, but is for another contract"
    elif "chainId" not in domain:
        unknown = "its domain names no chain, so it may be valid on another"
    flows = tuple(
        Flow(Asset(network, parse_address(token)), parse_integer(n), parse_address(to), "approval")
        for token, n, to in own + shared
    )
    return Effects(outflows=flows, unknown=unknown)


def _token_grants(encoded_type: str, token: str, message: Mapping[str, Any]) -> list[_Grant]:
    if encoded_type == _EIP_2612:
        return [(token, message["value"], message["spender"])]
    if encoded_type == _DAI:
        return [(token, MAX_UNITS if message["allowed"] else 0, message["spender"])]
    if encoded_type in _EIP_3009:
        return [(token, message["value"], message["to"])]
    return []


def _permit2_grants(schema: Schema, primary_type: str, message: Mapping[str, Any]) -> list[_Grant]:
    encoded_type = schema.encode_type(primary_type)
    if encoded_type in _PERMIT2_ALLOWANCES:
        given = message["details"]
    elif (
        encoded_type.startswith(_PERMIT2_TRANSFERS)
        and schema.declaration("TokenPermissions") == _TOKEN_PERMISSIONS
    ):
        given = message["permitted"]
    else:
        return []
    rows = [given] if isinstance(given, Mapping) else given
    return [(row["token"], row["amount"], message["spender"]) for row in rows]
