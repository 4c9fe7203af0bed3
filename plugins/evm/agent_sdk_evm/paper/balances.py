"""Setting simulated balances, which no transaction could do."""

from collections.abc import Callable

from agent_sdk_core import MAX_UNITS, InvalidRequestError, TransactionFailedError
from agent_sdk_evm.abi import Function
from agent_sdk_evm.crypto import keccak
from agent_sdk_evm.paper.blocks import Blocks
from agent_sdk_evm.paper.calls import run
from agent_sdk_evm.paper.tokens import SUPPLY_SLOT, balance_slot, bytecode, is_ours, token_contract
from agent_sdk_evm.paper.world import (
    Message,
    Surroundings,
    World,
    account,
    balance_key,
    code_key,
    slot_key,
)

# Written to a slot, to see whether `balanceOf` returns it.
PROBE = 0x5EED_BA1A_0CE5


def is_first_time(world: World, once: str) -> bool:
    key = f"once/{keccak(once.encode()).hex()}"
    if world.get(key):
        return False
    world.put(key, 1)
    return True


def credited(held: int, amount: int, token: str | None) -> int:
    if held + amount < 0:
        raise TransactionFailedError(
            f"The simulated wallet holds {held} base units of {token or 'the native token'}, "
            f"and needs {-amount}. Raise its balance in paper.toml, and run with --new.",
            code="insufficient_funds",
        )
    if held + amount > MAX_UNITS:
        raise InvalidRequestError("The simulated balance would be more than a token can hold.")
    return held + amount


def adjust(blocks: Blocks, owner: str, token: str | None, change: Callable[[int], int]) -> None:
    """Change a balance. A token that paper does not know becomes a plain one with 18 decimals."""
    world, supply = blocks.world.branch(), None
    if token is None:
        key = balance_key(owner)
    else:
        if not world.get(code_key(token)):
            world.writes.update(account(token, *token_contract("TOKEN", 18)))
        key, code = slot_key(token, balance_slot(owner)), world.get(code_key(token))
        if code == bytecode("wrapped"):
            supply = balance_key(token)
        elif is_ours(code):
            supply = slot_key(token, SUPPLY_SLOT)
        else:
            key = _find_balance(world, blocks.upcoming(), owner, token)
    held = world.number(key)
    world.put(key, change(held))
    if supply:
        world.put(supply, min(max(world.number(supply) + world.number(key) - held, 0), MAX_UNITS))
    blocks.mine(world.writes)


def _find_balance(world: World, block: Surroundings, owner: str, token: str) -> str:
    """Of the slots that `balanceOf` reads, the one whose value it returns."""
    message = Message(owner, token, data=Function("balanceOf(address)").encode([owner]))
    for key in run(world, block, message).slots_read:
        trial = world.branch()
        trial.put(key, PROBE)
        if run(trial, block, message).output == PROBE.to_bytes(32):
            return key
    raise unsettable(token)


def unsettable(token: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"The simulated balance of {token} cannot be set: its balanceOf does not return a stored "
        "number. Acquire the token with a transaction instead.",
        code="balance_not_settable",
    )
