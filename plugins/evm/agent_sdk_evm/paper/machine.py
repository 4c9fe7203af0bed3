"""The only module that knows py-evm: its Prague interpreter, run on a `World`."""

from collections.abc import Hashable
from typing import Any, ClassVar

from eth._utils.address import generate_contract_address
from eth.exceptions import Revert
from eth.vm.forks.cancun.transaction_context import CancunTransactionContext
from eth.vm.forks.prague.computation import PragueComputation
from eth.vm.message import Message as EvmMessage
from eth.vm.opcode_values import GAS

from agent_sdk_evm.crypto import keccak
from agent_sdk_evm.paper.world import (
    BASE_FEE,
    COINBASE,
    GAS_LIMIT,
    Log,
    Message,
    Run,
    Surroundings,
    World,
    balance_key,
    code_key,
    native_log,
    nonce_key,
    packed,
    slot_key,
)
from agent_sdk_evm.transactions import from_hex

STACK_METHODS = (
    *("pop_ints", "pop_bytes", "pop_any", "pop1_int", "pop1_bytes", "pop1_any"),
    *("push_int", "push_bytes"),
)


def _text(address: bytes) -> str:
    return "0x" + address.hex()


class _State:
    """What the interpreter asks of a state, with a trail of changes so that a call can revert."""

    coinbase = from_hex(COINBASE)
    base_fee = BASE_FEE
    blob_base_fee = 1
    difficulty = 0
    gas_limit = GAS_LIMIT

    def __init__(self, world: World, block: Surroundings) -> None:
        self.execution_context = self._block = block
        self.block_number = block.number
        self.timestamp = block.timestamp
        self.mix_hash = block.block_hash(block.number)
        self.world = world
        self.minds_gas = False
        self.slots_read: dict[str, None] = {}
        # Warm addresses, warm slots and transient storage: they end with the transaction.
        self._passing: dict[Hashable, bytes] = {}
        self._trail: list[tuple[dict[Any, bytes], Hashable, bytes | None]] = []

    def _write(self, table: dict[Any, bytes], key: Hashable, value: bytes) -> None:
        self._trail.append((table, key, table.get(key)))
        table[key] = value

    def snapshot(self) -> int:
        return len(self._trail)

    def revert(self, snapshot: int) -> None:
        while len(self._trail) > snapshot:
            table, key, value = self._trail.pop()
            if value is None:
                del table[key]
            else:
                table[key] = value

    def commit(self, snapshot: int) -> None:
        """The trail is kept, since an outer call may still revert."""

    def touch_account(self, address: bytes) -> None:
        """An empty account and a missing one are the same here."""

    def get_balance(self, address: bytes) -> int:
        return self.world.number(balance_key(_text(address)))

    def set_balance(self, address: bytes, balance: int) -> None:
        self._write(self.world.writes, balance_key(_text(address)), packed(balance))

    def delta_balance(self, address: bytes, delta: int) -> None:
        self.set_balance(address, self.get_balance(address) + delta)

    def get_nonce(self, address: bytes) -> int:
        return self.world.number(nonce_key(_text(address)))

    def increment_nonce(self, address: bytes) -> None:
        nonce = packed(self.get_nonce(address) + 1)
        self._write(self.world.writes, nonce_key(_text(address)), nonce)

    def get_code(self, address: bytes) -> bytes:
        return self.world.get(code_key(_text(address)))

    def set_code(self, address: bytes, code: bytes) -> None:
        self._write(self.world.writes, code_key(_text(address)), code)

    def get_code_hash(self, address: bytes) -> bytes:
        return keccak(self.get_code(address))

    def has_code_or_nonce(self, address: bytes) -> bool:
        return bool(self.get_nonce(address) or self.get_code(address))

    def account_exists(self, address: bytes) -> bool:
        return bool(self.get_balance(address)) or self.has_code_or_nonce(address)

    def account_is_empty(self, address: bytes) -> bool:
        return not self.account_exists(address)

    def get_storage(self, address: bytes, slot: int, from_journal: bool = True) -> int:
        key = slot_key(_text(address), slot)
        self.slots_read[key] = None
        return int.from_bytes(self.world.get(key) if from_journal else self.world.below(key))

    def set_storage(self, address: bytes, slot: int, value: int) -> None:
        self._write(self.world.writes, slot_key(_text(address), slot), packed(value))

    def delete_storage(self, address: bytes) -> None:
        """Only a contract made in this transaction can be destroyed, so all of it is in writes."""
        for key in [key for key in self.world.writes if key.startswith(f"slot/{_text(address)}/")]:
            self._write(self.world.writes, key, b"")

    def get_transient_storage(self, address: bytes, slot: int) -> bytes:
        return self._passing.get(("transient", address, slot), b"")

    def set_transient_storage(self, address: bytes, slot: int, value: bytes) -> None:
        self._write(self._passing, ("transient", address, slot), value)

    def is_address_warm(self, address: bytes) -> bool:
        return address in self._passing or address in PragueComputation.get_precompiles()

    def mark_address_warm(self, address: bytes) -> None:
        self._write(self._passing, address, b"")

    def is_storage_warm(self, address: bytes, slot: int) -> bool:
        return (address, slot) in self._passing

    def mark_storage_warm(self, address: bytes, slot: int) -> None:
        self._write(self._passing, (address, slot), b"")

    def get_ancestor_hash(self, number: int) -> bytes:
        return self._block.block_hash(number) if 0 < self.block_number - number <= 256 else b""


def _read_gas(computation: Any) -> None:
    computation.state.minds_gas = True
    PragueComputation.opcodes[GAS](computation=computation)


class _Computation(PragueComputation):
    """Logs each move of the native token, and notes whether the code looked at its gas."""

    opcodes: ClassVar[dict[int, Any]] = {**PragueComputation.opcodes, GAS: _read_gas}  # type: ignore[misc]

    def __init__(self, state: Any, message: Any, context: Any) -> None:
        super().__init__(state, message, context)
        # py-evm binds these on first use, by a slow path that warns on Python 3.14.
        vars(self).update({f"stack_{name}": getattr(self._stack, name) for name in STACK_METHODS})
        if message.value and message.should_transfer_value:
            log = native_log(_text(message.sender), _text(message.storage_address), message.value)
            logger: Any = from_hex(log.address)
            self.add_log_entry(logger, log.topics, log.data)

    def extend_memory(self, start_position: int, size: int) -> None:
        if start_position + size > len(self._memory):
            super().extend_memory(start_position, size)

    @property
    def is_origin_computation(self) -> bool:
        # py-evm compares the sender with the origin, which is also true in a delegated call.
        return self.msg.depth == 0


def execute(below: World, block: Surroundings, message: Message, at: str | None = None) -> Run:
    """Run a message whose sender can pay for it. `at` chooses a new contract's address."""
    world = below.branch()
    state: Any = _State(world, block)
    sender: Any = from_hex(message.sender)
    chosen = message.to or at
    target: Any = (
        from_hex(chosen) if chosen else generate_contract_address(sender, state.get_nonce(sender))
    )
    state.delta_balance(sender, -message.gas * message.gas_price)
    state.increment_nonce(sender)
    for address, slots in ((message.sender, ()), (_text(target), ()), *message.access_list):
        state.mark_address_warm(from_hex(address))
        for slot in slots:
            state.mark_storage_warm(from_hex(address), slot)

    gas, context = (
        message.gas - message.intrinsic_gas,
        CancunTransactionContext(message.gas_price, sender),
    )
    if message.to:
        call = EvmMessage(gas, target, sender, message.value, message.data, state.get_code(target))
        computation = _Computation.apply_message(state, call, context)
    else:
        nobody: Any = b""
        call = EvmMessage(gas, nobody, sender, message.value, b"", message.data, 0, target)
        computation = _Computation.apply_create_message(state, call, context)

    spent = message.gas - computation.get_gas_remaining()
    used = max(spent - min(computation.get_gas_refund(), spent // 5), message.floor_gas)
    state.delta_balance(sender, (message.gas - used) * message.gas_price)
    for destroyed in computation.get_accounts_for_deletion():
        state.delete_storage(destroyed)
        keys = (key(_text(destroyed)) for key in (balance_key, nonce_key, code_key))
        world.writes.update(dict.fromkeys(keys, b""))
    return Run(
        writes=world.writes,
        gas_used=used,
        gas_spent=max(spent, used),
        error=_describe(computation.error) if computation.is_error else None,
        output=bytes(computation.output),
        logs=tuple(Log(_text(by), *rest) for by, *rest in computation.get_log_entries()),  # type: ignore[arg-type]
        created=None if message.to else _text(target),
        minds_gas=state.minds_gas or bool(computation.children),
        slots_read=tuple(state.slots_read),
    )


def _describe(error: Exception) -> str:
    if isinstance(error, Revert):
        return "execution reverted"
    return "out of gas" if type(error).__name__ == "OutOfGas" else f"EVM error: {error}"
