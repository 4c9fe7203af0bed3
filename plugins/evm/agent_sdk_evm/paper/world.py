"""Accounts as a flat map. There is no trie, so old states leave nothing behind."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from agent_sdk_evm.calldata import topic

BASE_FEE = 100_000_000
TIP = 10_000_000
GAS_LIMIT = 30_000_000
# A storage write fails unless more than this is left, though it may cost less.
STIPEND = 2_300
# Not the zero address, which is warm for a coinbase, and so would cost less gas than elsewhere.
COINBASE = "0x" + "c0" * 20
# The address under which `eth_simulateV1` logs moves of the native token.
NATIVE_LOGGER = "0x" + "ee" * 20


def balance_key(address: str) -> str:
    return f"balance/{address.lower()}"


def nonce_key(address: str) -> str:
    return f"nonce/{address.lower()}"


def code_key(address: str) -> str:
    return f"code/{address.lower()}"


def slot_key(address: str, slot: int) -> str:
    return f"slot/{address.lower()}/{slot:x}"


def packed(number: int) -> bytes:
    """A number as it is stored. Zero is empty, as is everything that was never written."""
    return number.to_bytes((number.bit_length() + 7) // 8)


def account(address: str, code: bytes, storage: Mapping[int, int]) -> dict[str, bytes]:
    """The writes that put a contract at an address."""
    return {code_key(address): code, nonce_key(address): packed(1), **slots(address, storage)}


def slots(address: str, storage: Mapping[int, int]) -> dict[str, bytes]:
    return {slot_key(address, slot): packed(value) for slot, value in storage.items()}


class World:
    """Writes on top of another state, which they leave untouched."""

    def __init__(self, below: Callable[[str], bytes]) -> None:
        self.below = below
        self.writes: dict[str, bytes] = {}

    def get(self, key: str) -> bytes:
        value = self.writes.get(key)
        return self.below(key) if value is None else value

    def number(self, key: str) -> int:
        return int.from_bytes(self.get(key))

    def put(self, key: str, number: int) -> None:
        self.writes[key] = packed(number)

    def add(self, key: str, amount: int) -> None:
        self.put(key, self.number(key) + amount)

    def branch(self) -> World:
        return World(self.get)


class Message(NamedTuple):
    """A transaction or a call. With `to` None it creates a contract."""

    sender: str
    to: str | None
    value: int = 0
    data: bytes = b""
    gas: int = GAS_LIMIT
    gas_price: int = 0
    access_list: tuple[tuple[str, tuple[int, ...]], ...] = ()

    @property
    def _data_units(self) -> int:
        return 4 * len(self.data) - 3 * self.data.count(0)

    @property
    def intrinsic_gas(self) -> int:
        accesses = sum(2_400 + 1_900 * len(slots) for _, slots in self.access_list)
        return (21_000 if self.to else 53_000) + 4 * self._data_units + accesses

    @property
    def floor_gas(self) -> int:
        """The least that its data costs, by EIP-7623."""
        return 21_000 + 10 * self._data_units


class Surroundings(NamedTuple):
    """The block that a message runs in."""

    chain_id: int
    number: int
    timestamp: int
    block_hash: Callable[[int], bytes]


class Log(NamedTuple):
    address: str
    topics: tuple[int, ...]
    data: bytes


def native_log(sender: str, recipient: str, amount: int) -> Log:
    topics = topic("Transfer(address,address,uint256)"), sender, recipient
    return Log(NATIVE_LOGGER, tuple(int(each, 16) for each in topics), amount.to_bytes(32))


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """What came of a message. Its `writes` have not been applied."""

    writes: dict[str, bytes]
    gas_used: int
    # Before refunds, which come too late to be spent.
    gas_spent: int
    # None if it succeeded.
    error: str | None = None
    found_no_code: bool = False
    output: bytes = b""
    # With one from `NATIVE_LOGGER` for each move of the native token.
    logs: tuple[Log, ...] = ()
    created: str | None = None
    # With another gas limit it might take another path.
    minds_gas: bool = False
    slots_read: tuple[str, ...] = ()
