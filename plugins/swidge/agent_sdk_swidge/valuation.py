"""An offer in dollars: its price impact, and which of several is best."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal

from agent_sdk_core import AgentError, Services, Token
from agent_sdk_swidge.engine import Offer, QuoteError, Trade
from agent_sdk_swidge.trades import usd_price


@dataclass(frozen=True, slots=True)
class Impact:
    usd: Decimal
    percentage: Decimal


def valued(services: Services, trade: Trade, offer: Offer) -> Offer:
    """The offer, with our own prices where the impact needs one that the engine lacks."""

    def usd(stated: Decimal | None, token: Token, amount: int) -> Decimal | None:
        if stated or not amount:
            return stated or Decimal()
        with suppress(AgentError):
            return token.to_whole_tokens(amount) * usd_price(services, token.asset)
        return None

    send, receive = offer.send, offer.receive
    native = services.chain(trade.source.asset.network).native
    return replace(
        offer,
        send=replace(send, usd=usd(send.usd, trade.source, send.amount)),
        receive=replace(receive, usd=usd(receive.usd, trade.target, receive.amount)),
        costs=[
            # A small fee rounds to no dollars at all, so here zero is a figure.
            replace(cost, usd=usd(None, native, cost.amount))
            if cost.kind == "extra" and cost.usd is None
            else cost
            for cost in offer.costs
        ],
    )


def impact_of(offer: Offer) -> Impact | None:
    """What is lost between the two ends, with fees that are paid on top. None if unknown."""
    extras = [cost.usd for cost in offer.costs if cost.kind == "extra"]
    if not offer.send.usd or not offer.receive.usd or None in extras:
        return None
    loss = offer.send.usd + sum(filter(None, extras)) - offer.receive.usd
    return Impact(loss, 100 * loss / offer.send.usd)


def check_impact(offer: Offer, limit: Decimal, *, allow_unknown: bool) -> None:
    impact = impact_of(offer)
    if impact is None and not allow_unknown:
        raise QuoteError(
            "The price impact cannot be known, as a token has no price. Set allowUnknownImpact "
            "to judge the output yourself.",
            code="unknown_impact",
        )
    if impact and impact.percentage > limit:
        raise QuoteError(
            f"The price impact is {impact.percentage:.2f}%, over the limit of {limit:f}%. Trade "
            "less in a thin market, or more where fixed fees dominate, or raise priceImpact.",
            code="impact_too_high",
        )


def best(offers: Mapping[str, Offer]) -> str:
    """The engine that leaves the most, net of fees and gas. The first wins a tie."""
    # One price for all: engines value the same token differently.
    sides = (offer.receive for offer in offers.values())
    unit = next((side.usd / side.amount for side in sides if side.usd), None)

    def net(name: str) -> Decimal:
        offer = offers[name]
        if unit is None:
            return Decimal(offer.receive.amount)
        on_top = sum(cost.usd or 0 for cost in offer.costs if cost.kind != "included")
        return offer.receive.amount * unit - on_top

    return max(offers, key=net)
