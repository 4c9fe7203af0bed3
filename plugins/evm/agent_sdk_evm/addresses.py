"""EVM addresses, as people write them and as we return them: checksummed."""

import re

from agent_sdk_core import InvalidRequestError
from agent_sdk_evm.crypto import checksum
from agent_sdk_evm.networks import NATIVE

__all__ = ["NATIVE", "NATIVE_ALIAS", "checksum", "parse_address"]

# How some services spell the native token's address.
NATIVE_ALIAS = "0x" + "ee" * 20

_ADDRESS = re.compile(r"0[xX][0-9a-fA-F]{40}")


def parse_address(text: object, name: str = "The address") -> str:
    """Return the checksummed address. A bad one is not quoted, since it may be a key."""
    if not isinstance(text, str) or not _ADDRESS.fullmatch(text := text.strip()):
        found = f"it has {len(text)} characters" if isinstance(text, str) else "it is not a string"
        raise InvalidRequestError(
            f"{name} must be an EVM address: 0x and 40 hex digits, but {found}"
            f"{', not all of that form' if isinstance(text, str) and len(text) == 42 else ''}.",
            code="bad_address",
        )
    address, digits = checksum(text), text[2:]
    if digits not in (address[2:], digits.lower(), digits.upper()):
        raise InvalidRequestError(
            f"{name} {text} has a wrong checksum, so a digit may be mistyped. "
            "Copy it again from its source.",
            code="bad_checksum",
        )
    return address
