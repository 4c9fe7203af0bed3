"""The paper chain's blocks: one for each change, final at once, and forgotten when old."""

import json
from typing import Any

from agent_sdk_core import RpcError
from agent_sdk_evm.crypto import keccak
from agent_sdk_evm.paper.world import BASE_FEE, COINBASE, GAS_LIMIT, Surroundings, World

KEPT_BLOCKS = 1_024
NO_HASH = "0x" + "00" * 32
NO_BLOOM = "0x" + "00" * 256
HEAD_TAGS = ("latest", "pending", "safe", "finalized")


class Refusal(Exception):
    """Ends a call with the error that a node would give."""

    def __init__(self, message: str, code: int = -32000, data: object = None) -> None:
        self.error = RpcError(code, message, data)


def load(world: World, key: str) -> Any:
    return json.loads(world.get(key) or "null")


def save(world: World, key: str, record: Any) -> None:
    world.writes[key] = json.dumps(record, separators=(",", ":")).encode()


class Blocks:
    """The chain on one snapshot. Blocks before `keep_from` may be forgotten."""

    def __init__(self, world: World, chain_id: int, now: int, keep_from: int) -> None:
        self.world = world
        self.chain_id = chain_id
        self._now = now
        self._keep_from = keep_from
        stored: list[int] = load(world, "head") or [0, 0, 1]
        self.head, self._timestamp, self._oldest = stored

    def upcoming(self) -> Surroundings:
        """The next block. Its time follows the clock, but never goes back."""
        timestamp = max(self._timestamp, self._now)
        return Surroundings(self.chain_id, self.head + 1, timestamp, self.hash_of)

    def hash_of(self, number: int) -> bytes:
        """It ends with the number, so that a block is found by its hash with no index."""
        return keccak(f"paper/{self.chain_id}/{number}".encode())[:24] + number.to_bytes(8)

    def number_of(self, tag: Any) -> int:
        """Read a block's tag, number or hash. An unknown hash is past the head."""
        if isinstance(tag, dict):
            tag = tag.get("blockNumber") or tag["blockHash"]
        if tag in HEAD_TAGS:
            return self.head
        if len(tag) != len(NO_HASH):
            return 0 if tag == "earliest" else int(tag, 16)
        number = int(tag[-16:], 16)
        return number if self.hash_of(number).hex() == tag[2:].lower() else self.head + 1

    def record(self, number: int) -> Any:
        if number > self.head:
            raise Refusal("header not found")
        if number and not self.world.get(f"block/{number}"):
            raise Refusal(
                f"pruned history unavailable: paper keeps the latest {KEPT_BLOCKS:,} blocks", 4444
            )
        return load(self.world, f"block/{number}") or {"transactions": [], "undo": {}}

    def state_at(self, tag: Any) -> World:
        """A scratch copy of the state after that block."""
        past, number = self.world.branch(), self.number_of(tag)
        if number > self.head:
            raise Refusal("header not found")
        for later in range(self.head, number, -1):
            undo = self.record(later)["undo"]
            past.writes.update({key: bytes.fromhex(value) for key, value in undo.items()})
        return past

    def surroundings_at(self, tag: Any) -> Surroundings:
        """Where a call runs: in the next block, or in the past one that it names."""
        upcoming, number = self.upcoming(), self.number_of(tag)
        if number == self.head:
            return upcoming
        return upcoming._replace(number=number, timestamp=self.record(number).get("timestamp", 0))

    def header(self, tag: Any) -> dict[str, Any] | None:
        """The head, asked for by a tag, shows the clock's time: deadlines are counted from it."""
        if (number := self.number_of(tag)) > self.head:
            return None
        record = load(self.world, f"block/{number}") or {}
        now = self.upcoming().timestamp
        return {
            "number": hex(number),
            "hash": "0x" + self.hash_of(number).hex(),
            "parentHash": "0x" + self.hash_of(number - 1).hex() if number else NO_HASH,
            "timestamp": hex(now if tag in HEAD_TAGS else record.get("timestamp", 0)),
            "baseFeePerGas": hex(BASE_FEE),
            "gasLimit": hex(GAS_LIMIT),
            "gasUsed": hex(record.get("gasUsed", 0)),
            "miner": COINBASE,
            "difficulty": "0x0",
            "extraData": "0x",
            "logsBloom": NO_BLOOM,
            "transactions": record.get("transactions", []),
            "uncles": [],
        }

    def mine(
        self, writes: dict[str, bytes], transactions: tuple[str, ...] = (), gas_used: int = 0
    ) -> None:
        """Apply `writes` as the next block, and note what they replace."""
        world, block = self.world, self.upcoming()
        undo = {key: old.hex() for key, new in writes.items() if (old := world.get(key)) != new}
        world.writes.update({key: writes[key] for key in undo})
        record = {
            "timestamp": block.timestamp,
            "transactions": transactions,
            "gasUsed": gas_used,
            "undo": undo,
        }
        save(world, f"block/{block.number}", record)
        self.head, self._timestamp = block.number, block.timestamp
        self._prune()
        save(world, "head", (self.head, self._timestamp, self._oldest))

    def _prune(self) -> None:
        """Forget two blocks for each new one, so that no send pays for a backlog."""
        for number in range(self._oldest, min(self._oldest + 2, self._keep_from)):
            for transaction in self.record(number)["transactions"]:
                self.world.writes[f"transaction/{transaction}"] = b""
            self.world.writes[f"block/{number}"] = b""
            self._oldest = number + 1
