"""A simulated wallet's starting balances, by one rule for every chain."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from agent_sdk_core.amounts import parse_decimal
from agent_sdk_core.assets import Asset
from agent_sdk_core.errors import AgentError, ConfigurationError

if TYPE_CHECKING:
    from agent_sdk_core.contracts import Chain
    from agent_sdk_core.services import Services


def fund_paper_wallet(services: Services, chain: Chain, defaults: Mapping[Asset, int]) -> None:
    """Set the starting balances, once for a session. A chain calls this when it is opened.

    They are `defaults`, raised to what the manifest requires, then overridden by the
    `[balances]` of `paper.toml`. Holdings given to a context made by hand replace them all.
    """
    session, key = services.session, f"funded/{chain.network}"
    entry = services.state.get(session.uid, key)
    stamp, earlier = json.loads(entry.value) if entry else (None, [])
    if stamp == session.holdings_stamp:
        return
    if session.holdings is None:
        balances = _starting_balances(services, chain, defaults)
    else:
        moved = [a for a in services.operations.moved() if a.network == chain.network]
        stale = [*moved, *(Asset(chain.network, address) for address in earlier)]
        balances = {asset: 0 for asset in stale if asset.token_id is None} | {
            chain.asset(held.token): held.amount
            for held in session.holdings
            if held.network == chain.network and held.token_id is None
        }
    for asset, amount in balances.items():
        chain.set_paper_balance(services.address(chain.network), asset, amount)
    funded = [session.holdings_stamp, [asset.address for asset in balances]]
    services.state.set(session.uid, key, json.dumps(funded).encode())


def _starting_balances(
    services: Services, chain: Chain, defaults: Mapping[Asset, int]
) -> dict[Asset, int]:
    balances = dict(defaults)
    for required in services.session.required_assets:
        if required.network == chain.network:
            asset = chain.asset(required.token)
            balances[asset] = max(balances.get(asset, 0), required.amount)
    for name, given in services.paper("balances").get(chain.network, {}).items():
        try:
            asset = chain.asset(name)
            balances[asset] = chain.token(asset).to_base_units(parse_decimal(given))
        except (ValueError, AgentError) as error:
            place = f'paper.toml, [balances."{chain.network}"], {name}'
            raise ConfigurationError(f"{place}: {getattr(error, 'message', error)}") from None
    return balances
