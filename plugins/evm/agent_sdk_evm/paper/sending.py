"""Signed transactions: decoded, queued until their nonce is due, and mined one to a block."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agent_sdk_evm.crypto import keccak, recover_address
from agent_sdk_evm.paper.blocks import NO_BLOOM, Blocks, Refusal, load, save
from agent_sdk_evm.paper.calls import format_log, run
from agent_sdk_evm.paper.rehearsal import Rehearsal
from agent_sdk_evm.paper.world import BASE_FEE, NATIVE_LOGGER, Message, balance_key, nonce_key
from agent_sdk_evm.transactions import Transaction, from_hex

LONGEST_TRANSACTION = 128 * 1024


@dataclass(frozen=True, slots=True)
class Received:
    """A signed transaction, and the address that it runs as."""

    transaction: Transaction
    sender: str
    hash: str

    @property
    def message(self) -> Message:
        sent = self.transaction
        price = sent.max_fee if sent.tip is None else min(sent.max_fee, BASE_FEE + sent.tip)
        accesses = tuple(
            (address, tuple(int(slot, 16) for slot in slots)) for address, slots in sent.access_list
        )
        return Message(self.sender, sent.to, sent.value, sent.data, sent.gas, price, accesses)

    def describe(self) -> dict[str, Any]:
        """As `eth_getTransactionByHash` gives it, before it is mined."""
        sent = self.transaction
        fees = (
            {"type": "0x0"}
            if sent.tip is None
            else {
                "type": "0x2",
                "maxFeePerGas": hex(sent.max_fee),
                "maxPriorityFeePerGas": hex(sent.tip),
            }
        )
        return {
            "hash": self.hash,
            "chainId": hex(sent.chain_id),
            "from": self.sender,
            "to": sent.to,
            "nonce": hex(sent.nonce),
            "value": hex(sent.value),
            "input": "0x" + sent.data.hex(),
            "gas": hex(sent.gas),
            "gasPrice": hex(self.message.gas_price),
            **fees,
            **dict.fromkeys(("blockHash", "blockNumber", "transactionIndex")),
        }


def receive(raw: str, runs_as: Callable[[str], str]) -> Received:
    """Decode a legacy (EIP-155) or EIP-1559 transaction, and check its signature."""
    import rlp  # type: ignore[import-untyped]  # Slow to import.

    payload = from_hex(raw)
    if len(payload) > LONGEST_TRANSACTION:
        raise Refusal("oversized data")
    try:
        if payload[0] == 2:
            chain, nonce, tip, fee, gas, to, value, data, accesses, v, r, s = rlp.decode(
                payload[1:]
            )
            chain_id, parity = int.from_bytes(chain), int.from_bytes(v)
        else:
            nonce, fee, gas, to, value, data, v, r, s = rlp.decode(payload)
            (chain_id, parity), tip, accesses = divmod(int.from_bytes(v) - 35, 2), None, ()
        transaction = Transaction(
            chain_id=chain_id,
            nonce=int.from_bytes(nonce),
            to="0x" + to.hex() if to else None,
            value=int.from_bytes(value),
            data=data,
            gas=int.from_bytes(gas),
            max_fee=int.from_bytes(fee),
            tip=None if tip is None else int.from_bytes(tip),
            access_list=tuple(
                ("0x" + address.hex(), tuple("0x" + slot.hex() for slot in slots))
                for address, slots in accesses
            ),
        )
        signature = r.rjust(32, b"\0") + s.rjust(32, b"\0") + bytes([parity])
        signer = recover_address(keccak(transaction.unsigned()), signature)
    except rlp.DecodingError, ValueError, TypeError, IndexError, OverflowError:
        raise Refusal("invalid sender: not a signed EIP-155 or EIP-1559 transaction") from None
    return Received(transaction, runs_as(signer).lower(), "0x" + keccak(payload).hex())


class Pool:
    """Threads that share a wallet submit out of order, so an early nonce waits its turn."""

    def __init__(self, blocks: Blocks, runs_as: Callable[[str], str], rehearsal: Rehearsal) -> None:
        self._rehearsal = rehearsal
        self._blocks = blocks
        self._world = blocks.world
        self._runs_as = runs_as

    def send(self, raw: str) -> str:
        received, world = receive(raw, self._runs_as), self._world
        sender, nonce = received.sender, received.transaction.nonce
        due = world.number(nonce_key(sender))
        if nonce < due:
            raise Refusal(f"nonce too low: next nonce {due}, tx nonce {nonce}")
        if world.get(f"transaction/{received.hash}"):
            raise Refusal("already known")
        self._check(received)
        if nonce > due:
            self._take_queued(sender, nonce)
            world.writes[f"queued/{sender}/{nonce}"] = from_hex(raw)
            save(world, f"transaction/{received.hash}", [received.describe(), None])
            return received.hash
        self._mine(received)
        # One that can no longer pay is dropped, and is refused when it is sent again.
        with suppress(Refusal):
            while queued := self._take_queued(sender, world.number(nonce_key(sender))):
                self._check(queued)
                self._mine(queued)
        return received.hash

    def send_sync(self, raw: str, timeout: object = None) -> Any:
        sent = self.send(raw)
        if receipt := self.receipt(sent):
            return receipt
        raise Refusal("the transaction was added to the pool but wasn't processed", 4, sent)

    def transaction(self, transaction_hash: str) -> Any:
        return (load(self._world, f"transaction/{transaction_hash.lower()}") or [None])[0]

    def receipt(self, transaction_hash: str) -> Any:
        return (load(self._world, f"transaction/{transaction_hash.lower()}") or [None])[-1]

    def _take_queued(self, sender: str, nonce: int) -> Received | None:
        key = f"queued/{sender}/{nonce}"
        if not (raw := self._world.get(key)):
            return None
        queued = receive("0x" + raw.hex(), self._runs_as)
        self._world.writes.update({key: b"", f"transaction/{queued.hash}": b""})
        return queued

    def _check(self, received: Received) -> None:
        sent = received.transaction
        if sent.chain_id != self._blocks.chain_id:
            raise Refusal("invalid sender: invalid chain id for signer")
        if sent.max_fee < BASE_FEE:
            raise Refusal(f"max fee per gas less than block base fee: baseFee: {BASE_FEE}")
        held = self._world.number(balance_key(received.sender))
        if held < (cost := sent.value + sent.gas * sent.max_fee):
            raise Refusal(f"insufficient funds for gas * price + value: have {held} want {cost}")

    def _mine(self, received: Received) -> None:
        block, message = self._blocks.upcoming(), received.message
        outcome = self._rehearsal.repeat(self._world, message) or run(self._world, block, message)
        place = {
            "blockHash": "0x" + block.block_hash(block.number).hex(),
            "blockNumber": hex(block.number),
            "blockTimestamp": hex(block.timestamp),
            "transactionIndex": "0x0",
        }
        transaction, named = received.describe() | place, {"transactionHash": received.hash}
        logs = [log for log in outcome.logs if log.address != NATIVE_LOGGER]
        receipt = {
            **{field: transaction[field] for field in ("type", "from", "to")},
            **named,
            **place,
            "status": "0x0" if outcome.error else "0x1",
            "gasUsed": hex(outcome.gas_used),
            "cumulativeGasUsed": hex(outcome.gas_used),
            "effectiveGasPrice": hex(message.gas_price),
            "contractAddress": outcome.created,
            "logs": [format_log(log, index) | named | place for index, log in enumerate(logs)],
            "logsBloom": NO_BLOOM,
        }
        save(self._world, f"transaction/{received.hash}", [transaction, receipt])
        self._blocks.mine(outcome.writes, (received.hash,), outcome.gas_used)
