"""A transaction's bytes: legacy (EIP-155) and EIP-1559."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from agent_sdk_core import ConfigurationError, Signer
from agent_sdk_evm.crypto import keccak, recover_address

# Where RLP's prefixes start.
_STRING, _LIST = 0x80, 0xC0

type _Item = int | bytes | list[_Item]
type AccessList = tuple[tuple[str, tuple[str, ...]], ...]


class Signed(NamedTuple):
    """Both are hex with 0x."""

    raw: str
    hash: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Transaction:
    """With `tip` None it is a legacy transaction, and `max_fee` is its gas price."""

    chain_id: int
    nonce: int
    to: str | None
    value: int = 0
    data: bytes = b""
    gas: int
    max_fee: int
    tip: int | None = None
    access_list: AccessList = ()

    def unsigned(self) -> bytes:
        """The bytes whose hash is signed."""
        return self._unsigned(self._fields())

    def sign(self, signer: Signer) -> Signed:
        fields = self._fields()
        signature = signer.sign(keccak(self._unsigned(fields)))
        if len(signature) != 65 or signature[64] > 1:
            raise ConfigurationError(
                "The wallet's signer must return 65 bytes: r, s and a recovery byte of 0 or 1.",
                code="bad_signature",
            )
        v = signature[64] + (35 + 2 * self.chain_id if self.tip is None else 0)
        r, s = int.from_bytes(signature[:32]), int.from_bytes(signature[32:64])
        raw = self._envelope(fields + _joined([v, r, s]))
        return Signed("0x" + raw.hex(), "0x" + keccak(raw).hex())

    def _unsigned(self, fields: bytes) -> bytes:
        return self._envelope(fields + _joined([self.chain_id, 0, 0] if self.tip is None else []))

    def _envelope(self, fields: bytes) -> bytes:
        return (b"" if self.tip is None else b"\x02") + _prefixed(fields, _LIST)

    def _fields(self) -> bytes:
        call: list[_Item] = [self.gas, from_hex(self.to or "0x"), self.value, self.data]
        if self.tip is None:
            return _joined([self.nonce, self.max_fee, *call])
        accesses: list[_Item] = [
            [from_hex(address), [from_hex(slot) for slot in slots]]
            for address, slots in self.access_list
        ]
        return _joined([self.chain_id, self.nonce, self.tip, self.max_fee, *call, accesses])


def authority_of(grant: Mapping[str, str]) -> str | None:
    """Who signed an EIP-7702 authorisation, as a node writes it. None if nobody did."""
    try:
        chain_id, nonce, parity, r, s = (
            int(grant[name], 16) for name in ("chainId", "nonce", "yParity", "r", "s")
        )
        digest = keccak(b"\x05" + _rlp([chain_id, from_hex(grant["address"]), nonce]))
        return recover_address(digest, r.to_bytes(32) + s.to_bytes(32) + bytes([parity]))
    except ValueError:
        return None


def from_hex(text: str) -> bytes:
    return bytes.fromhex(text[2:])


def _rlp(item: _Item) -> bytes:
    """The `rlp` package takes longer to import than a whole send takes to run."""
    if isinstance(item, list):
        return _prefixed(_joined(item), _LIST)
    body = _shortest(item) if isinstance(item, int) else item
    return body if len(body) == 1 and body[0] < _STRING else _prefixed(body, _STRING)


def _joined(items: list[_Item]) -> bytes:
    return b"".join([_rlp(each) for each in items])


def _prefixed(body: bytes, offset: int) -> bytes:
    if len(body) < 56:
        return bytes([offset + len(body)]) + body
    length = _shortest(len(body))
    return bytes([offset + 55 + len(length)]) + length + body


def _shortest(number: int) -> bytes:
    return number.to_bytes((number.bit_length() + 7) // 8)
