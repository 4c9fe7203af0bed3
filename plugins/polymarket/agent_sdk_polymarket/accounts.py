"""The wallets that Polymarket derives from a key."""

from dataclasses import dataclass
from typing import Literal

from agent_sdk_evm.crypto import checksum, keccak

type Kind = Literal["eoa", "proxy", "safe", "deposit"]

DEPOSIT_FACTORY = "0x00000000000Fb5C9ADea0298D729A0CB3823Cc07"
PROXY_FACTORY = "0xaB45c5A4B0c941a2F231C04C3f49182e1A254052"
SAFE_FACTORY = "0xaacFeEa03eb1561C4e67d661e40682Bd20E3541b"
PROXY_CODE_HASH = "d21df8dc65880a8606f09fe0ce3df9b8869287ab0b058be05aa9e8af6330a00b"
SAFE_CODE_HASH = "2bce2127ff07fb632d16c8347c4ebf501f4841168bed00d9e6ef715ddb6fcecf"
BEACON_CODE = (
    "6100923d8160233d39737a18edfe055488a3128f01f563e5b479d92ffc3a60195155f3363d3d373d3d363d6020"
    "36600436635c60da1b60e01b36527fa3f0ad74e5423aebfd80d3ef4346578335a9a72aeaee59ff6cb3582b3513"
    "3d50545afa5036515af43d6000803e604d573d6000fd5b3d6000f3"
)
LEGACY_CODE = (
    "61007d3d8160233d397358ca52ebe0dadfdf531cde7062e76746de4db1eb60095155f3363d3d373d3d363d7f36"
    "0894a13ba1a3210667c828492db98dca3e2076cc3735a920a3ca505d382bbc545af43d6000803e6038573d6000"
    "fd5b3d6000f3"
)
SIGNATURE_TYPES = {"eoa": 0, "proxy": 1, "safe": 2, "deposit": 3}


@dataclass(frozen=True, slots=True)
class Account:
    """Funds and shares sit at `wallet`. `key` is the address that signs for it."""

    kind: Kind
    key: str
    wallet: str

    @property
    def signature_type(self) -> int:
        return SIGNATURE_TYPES[self.kind]


def _create2(factory: str, salt: bytes, code_hash: bytes) -> str:
    digest = keccak(b"\xff" + bytes.fromhex(factory[2:]) + keccak(salt) + code_hash)
    return checksum("0x" + digest[12:].hex())


def accounts_of(key: str) -> dict[str, Account]:
    """Every account that the key can own. "deposit_legacy" is an older deposit wallet."""
    owner = bytes.fromhex(key[2:])
    padded = owner.rjust(32, b"\0")
    arguments = bytes.fromhex(DEPOSIT_FACTORY[2:]).rjust(32, b"\0") + padded

    def deposit(code: str) -> Account:
        code_hash = keccak(bytes.fromhex(code) + arguments)
        return Account("deposit", key, _create2(DEPOSIT_FACTORY, arguments, code_hash))

    proxy = _create2(PROXY_FACTORY, owner, bytes.fromhex(PROXY_CODE_HASH))
    safe = _create2(SAFE_FACTORY, padded, bytes.fromhex(SAFE_CODE_HASH))
    return {
        "deposit": deposit(BEACON_CODE),
        "deposit_legacy": deposit(LEGACY_CODE),
        "eoa": Account("eoa", key, key),
        "proxy": Account("proxy", key, proxy),
        "safe": Account("safe", key, safe),
    }
