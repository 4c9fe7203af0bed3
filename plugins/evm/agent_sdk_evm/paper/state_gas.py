"""Adds Amsterdam's state gas to a result that was executed under Prague's rules."""

from dataclasses import replace

from agent_sdk_evm.gas import NEW_ACCOUNT_GAS, NEW_SLOT_GAS
from agent_sdk_evm.networks import FAMILY, NETWORKS
from agent_sdk_evm.paper.world import (
    Message,
    Run,
    Surroundings,
    World,
    balance_key,
    code_key,
    nonce_key,
)


def charge_state_gas(state: World, block: Surroundings, message: Message, result: Run) -> Run:
    """`result` with the gas for the slots and accounts that it adds to `state`."""
    network = NETWORKS.get(f"{FAMILY}:{block.chain_id}")
    if result.error or not (network and network.has_amsterdam_gas(block.timestamp)):
        return result
    state_gas, updated = _compute_state_gas(state, message, result), state.branch()
    if result.gas_spent + state_gas > message.gas:
        updated.add(nonce_key(message.sender), 1)
        updated.add(balance_key(message.sender), -message.gas * message.gas_price)
        return Run(
            writes=updated.writes, gas_used=message.gas, gas_spent=message.gas, error="out of gas"
        )
    updated.writes.update(result.writes)
    updated.add(balance_key(message.sender), -state_gas * message.gas_price)
    return replace(
        result,
        writes=updated.writes,
        gas_used=result.gas_used + state_gas,
        gas_spent=result.gas_spent + state_gas,
    )


def _compute_state_gas(state: World, message: Message, result: Run) -> int:
    new_keys = [
        key.split("/") for key, value in result.writes.items() if value and not state.get(key)
    ]
    slot_count = sum(table == "slot" for table, *_ in new_keys)
    account_count = sum(
        not any(state.get(make_key(address)) for make_key in (balance_key, nonce_key, code_key))
        for address in {key[1] for key in new_keys} - {message.sender.lower()}
    )
    return slot_count * NEW_SLOT_GAS + account_count * NEW_ACCOUNT_GAS
