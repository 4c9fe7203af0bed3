"""What an operation's effects add up to, for each asset and in dollars."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction

from agent_sdk_core import AgentError, Asset, Flow, Operation, RefusedError, Services
from agent_sdk_limits.rules import USD_DECIMALS


@dataclass(frozen=True, slots=True)
class Outlay:
    """The ways out of one operation."""

    # Those that lead to someone else: no fees, and nothing sent to the wallet itself.
    flows: tuple[Flow, ...]
    # The most of each asset that may go, now or through an approval, fees included.
    amounts: Counter[Asset]
    # The part of that which approvals leave for their spenders to take later.
    standing: Counter[Asset]
    # The part of `standing` that only a venue's contract can take, on a later order of ours.
    entrusted: Counter[Asset]
    fees: Counter[Asset]


def outlay_of(services: Services, operation: Operation) -> Outlay:
    effects = operation.effects

    def leaves(flow: Flow) -> bool:
        if flow.how == "transfer" and not effects.inflows:
            return flow.amount > 0 and flow.party != services.address(flow.asset.network)
        return flow.how == "authority" or (flow.how != "fee" and flow.amount > 0)

    flows = tuple(filter(leaves, effects.outflows))
    sent = by_asset(flow for flow in flows if flow.how == "transfer")
    # An approval and its spend count once. A venue's contract may pass the funds to anyone.
    entrusted = by_asset(f for f in flows if f.how == "approval" and f.trusted) - sent
    standing = entrusted.copy()
    for party in {flow.party for flow in flows if flow.how == "approval" and not flow.trusted}:
        theirs = [flow for flow in flows if flow.party == party and not flow.trusted]
        approved = by_asset(flow for flow in theirs if flow.how == "approval")
        standing += approved - by_asset(flow for flow in theirs if flow.how == "transfer")
    fees = by_asset(effects.fees)
    return Outlay(flows, sent + standing + fees, standing, entrusted, fees)


def by_asset(flows: Iterable[Flow]) -> Counter[Asset]:
    totals: Counter[Asset] = Counter()
    for flow in flows:
        totals[flow.asset] += flow.amount
    return totals


def usd_value(services: Services, operation: Operation, outlay: Outlay) -> int:
    """In millionths of a dollar. A venue's shares are worth what they are sold for."""
    shares = {flow.asset for flow in outlay.flows if flow.asset.token_id and flow.trusted}
    shares -= {flow.asset for flow in outlay.flows if not flow.trusted}
    amounts = Counter({a: n for a, n in outlay.amounts.items() if a not in shares})
    if shares:
        amounts += by_asset(operation.effects.inflows)
    return usd_of(services, amounts)


def usd_of(services: Services, amounts: Mapping[Asset, int]) -> int:
    """In millionths of a dollar, rounded up."""
    value = Fraction()
    for asset, amount in amounts.items():
        try:
            price = services.capability("price")(asset.network, asset.address, asset.token_id)
            usd, token = Fraction(price.unwrap().usd), services.chain(asset.network).token(asset)
            multiplier = Fraction(token.multiplier)
            if services.session.mode != "paper":
                # The price service does not specify whether it prices raw or displayed amounts.
                # A limit must hold under both, so it counts the higher value.
                usd *= max(multiplier, Fraction(1))
            value += usd * multiplier * amount / 10**token.decimals
        except AgentError as error:
            raise RefusedError(
                f"The session's USD limit needs a price. {error.message} To do without the limit, "
                f"run: agent-sdk update --session {services.session.id} --limit none",
                code="unknown_price",
                retryable=error.retryable,
            ) from None
    return math.ceil(value * int(10**USD_DECIMALS))
