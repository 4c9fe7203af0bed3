"""Running a message, and the methods that do so without changing anything."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agent_sdk_core import RefusedError
from agent_sdk_evm.addresses import NATIVE, checksum
from agent_sdk_evm.calldata import BALANCE_OF
from agent_sdk_evm.dialects import revert_reason
from agent_sdk_evm.paper.blocks import Blocks, Refusal
from agent_sdk_evm.paper.rehearsal import Rehearsal
from agent_sdk_evm.paper.state_gas import charge_state_gas
from agent_sdk_evm.paper.tokens import balance_slot, is_ours
from agent_sdk_evm.paper.world import (
    GAS_LIMIT,
    NATIVE_LOGGER,
    STIPEND,
    Log,
    Message,
    Run,
    Surroundings,
    World,
    balance_key,
    code_key,
    native_log,
    nonce_key,
    slot_key,
)
from agent_sdk_evm.transactions import from_hex

PRECOMPILES = range(1, 18)
LONGEST_CREATION_CODE = 49_152
# The OP Stack's. Paper charges no L1 fee.
FEE_ORACLE = "0x420000000000000000000000000000000000000f"


def run(world: World, block: Surroundings, message: Message, at: str | None = None) -> Run:
    """Run a message, or raise `Refusal` if no node would take it."""
    cost = message.value + message.gas * message.gas_price
    if (held := world.number(balance_key(message.sender))) < cost:
        raise Refusal(f"insufficient funds for gas * price + value: have {held} want {cost}")
    if message.gas < max(message.intrinsic_gas, message.floor_gas):
        raise Refusal("intrinsic gas too low")
    if message.gas > GAS_LIMIT:
        raise Refusal("exceeds block gas limit")
    to = message.to
    if to is None and len(message.data) > LONGEST_CREATION_CODE:
        raise Refusal("oversized data: max initcode size exceeded")
    if to and not world.get(code_key(to)) and int(to, 16) not in PRECOMPILES:
        result = _run_without_code(world, block, message, to)
    else:
        from agent_sdk_evm.paper.machine import execute  # Slow to import.

        result = execute(world, block, message, at)
    return charge_state_gas(world, block, message, result)


def _run_without_code(below: World, block: Surroundings, message: Message, to: str) -> Run:
    """A plain payment. A real node takes calldata too, but here that means a missing contract."""
    world, gas = below.branch(), max(message.intrinsic_gas, message.floor_gas)
    world.add(nonce_key(message.sender), 1)
    world.add(balance_key(message.sender), -gas * message.gas_price)
    outcome = Run(writes=world.writes, gas_used=gas, gas_spent=gas)
    if message.data:
        error = (
            f"Paper has no contract at {checksum(to)}. Add it to paper.toml, or rehearse on the "
            f"real one with --mode shadow --fork ethereum:{block.chain_id}."
        )
        return replace(outcome, error=error, found_no_code=True)
    world.add(balance_key(message.sender), -message.value)
    world.add(balance_key(to), message.value)
    logs = (native_log(message.sender, to, message.value),) if message.value else ()
    return replace(outcome, logs=logs)


def failure_of(outcome: Run) -> Refusal:
    error = outcome.error or ""
    if outcome.found_no_code:
        return Refusal(error, data=RefusedError(error, code="no_contract"))
    if error != "execution reverted":
        return Refusal(error)
    reason = revert_reason(outcome.output)
    return Refusal(f"{error}: {reason}" if reason else error, 3, "0x" + outcome.output.hex())


def format_log(log: Log, index: int) -> dict[str, Any]:
    return {
        "address": log.address,
        "topics": [f"0x{topic:064x}" for topic in log.topics],
        "data": "0x" + log.data.hex(),
        "logIndex": hex(index),
        "transactionIndex": "0x0",
        "removed": False,
    }


def _message(call: Mapping[str, Any]) -> Message:
    """A call pays no fee, as on a real node when it names none."""
    return Message(
        sender=(call.get("from") or NATIVE).lower(),
        to=call["to"].lower() if call.get("to") else None,
        value=int(call.get("value") or "0x0", 16),
        data=from_hex(call.get("input") or call.get("data") or "0x"),
        gas=min(int(call.get("gas") or hex(GAS_LIMIT), 16), GAS_LIMIT),
    )


def _override(world: World, overrides: Mapping[str, Mapping[str, Any]] | None) -> None:
    for address, account in (overrides or {}).items():
        if "state" in account:
            raise Refusal("paper overrides storage with stateDiff, not state", -32602)
        for field, key in (("balance", balance_key), ("nonce", nonce_key)):
            if field in account:
                world.put(key(address), int(account[field], 16))
        if "code" in account:
            world.writes[code_key(address)] = from_hex(account["code"])
        for slot, value in account.get("stateDiff", {}).items():
            world.put(slot_key(address, int(slot, 16)), int(value, 16))


def _known_answer(world: World, message: Message) -> int | None:
    """The reads that every send makes, which need not wait for the EVM or its import."""
    if message.to == FEE_ORACLE:
        return 0
    data = "0x" + message.data.hex()
    is_balance = len(message.data) == 36 and data.startswith(BALANCE_OF + "00" * 12)
    if message.to and is_balance and not message.value and is_ours(world.get(code_key(message.to))):
        return world.number(slot_key(message.to, balance_slot(data[10:])))
    return None


class Calls:
    """Calls on one snapshot. The same message is run once, whichever methods ask."""

    def __init__(self, blocks: Blocks, rehearsal: Rehearsal) -> None:
        self._blocks = blocks
        self._rehearsal = rehearsal
        self._runs: dict[tuple[Surroundings, Message], Run] = {}

    def _run(self, world: World, block: Surroundings, message: Message) -> Run:
        if world.writes:
            return run(world, block, message)
        if (block, message) not in self._runs:
            self._runs[block, message] = run(world, block, message)
        return self._runs[block, message]

    def _stage(self, tag: Any, overrides: Any = None) -> tuple[World, Surroundings]:
        world = self._blocks.state_at(tag)
        _override(world, overrides)
        return world, self._blocks.surroundings_at(tag)

    def call(self, call: Mapping[str, Any], tag: Any = "latest", overrides: Any = None) -> str:
        (world, block), message = self._stage(tag, overrides), _message(call)
        if (number := _known_answer(world, message)) is not None:
            return f"0x{number:064x}"
        outcome = self._run(world, block, message)
        if outcome.error:
            raise failure_of(outcome)
        return "0x" + outcome.output.hex()

    def estimate(self, call: Mapping[str, Any], tag: Any = "latest", overrides: Any = None) -> str:
        """A limit that suffices. Searching for the very least would take many more runs."""
        (world, block), message = self._stage(tag, overrides), _message(call)
        outcome = self._run(world, block, message)
        if outcome.error:
            raise failure_of(outcome)
        self._rehearsal.note(world, message, outcome)
        gas = outcome.gas_spent + (STIPEND if outcome.slots_read else 0)
        if outcome.minds_gas:
            # Each call holds back a 64th of what is left.
            gas = gas * 17 // 16 + STIPEND
            while gas < message.gas and run(world, block, message._replace(gas=gas)).error:
                gas = gas * 3 // 2
        return hex(min(gas, message.gas))

    def simulate(self, request: Mapping[str, Any], tag: Any = "latest") -> list[dict[str, Any]]:
        (world, block), simulated = self._stage(tag), []
        for each in request["blockStateCalls"]:
            _override(world, each.get("stateOverrides"))
            if time := each.get("blockOverrides", {}).get("time"):
                block = block._replace(timestamp=int(time, 16))
            results = []
            for call in each.get("calls", []):
                outcome = self._run(world, block, _message(call))
                world.writes.update(outcome.writes)
                results.append(_simulated(outcome, trace=request.get("traceTransfers", False)))
            header = {"number": hex(block.number), "timestamp": hex(block.timestamp)}
            simulated.append({**header, "calls": results})
            block = block._replace(number=block.number + 1)
        return simulated


def _simulated(outcome: Run, *, trace: bool) -> dict[str, Any]:
    logs = [log for log in outcome.logs if trace or log.address != NATIVE_LOGGER]
    result: dict[str, Any] = {
        "status": "0x0" if outcome.error else "0x1",
        "returnData": "0x" + outcome.output.hex(),
        "gasUsed": hex(outcome.gas_used),
        "logs": [format_log(log, index) for index, log in enumerate(logs)],
    }
    if outcome.error:
        error = failure_of(outcome).error
        result["error"] = {"code": error.code, "message": error.message, "data": error.data}
    return result
