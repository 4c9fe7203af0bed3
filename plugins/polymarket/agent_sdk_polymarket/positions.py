"""The session's part of what the wallet holds at Polymarket."""

from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction

from agent_sdk_core import Holding, format_units
from agent_sdk_polymarket.amounts import text, units, value
from agent_sdk_polymarket.assets import PUSD, PUSD_TOKEN, share_asset, share_id, share_token
from agent_sdk_polymarket.books import Listing
from agent_sdk_polymarket.models import Position
from agent_sdk_polymarket.venue import Venue
from agent_sdk_wallet.balances import session_share
from agent_sdk_wallet.history import Lot, unit_costs

type Held = Mapping[str, tuple[int, Listing]]


def position(shares: int, listing: Listing, paid: int | None = None) -> Position:
    """`paid` for each share, where the session's history knows it, stands before Polymarket's."""
    average = listing.average if paid is None else paid
    price = listing.price if listing.price is not None else average or 0
    worth = value(shares, price)
    cost = worth if average is None else value(shares, average)
    return Position(
        tokenId=listing.token_id,
        conditionId=listing.condition,
        slug=listing.slug,
        question=listing.question,
        outcome=listing.outcome,
        size=text(shares),
        priceUsd=text(price),
        averagePriceUsd=text(average or 0),
        valueUsd=text(worth),
        pnlUsd=text(worth - cost),
        pnlPercent=format_units(int(Fraction(10_000 * (worth - cost), cost)) if cost else 0, 2),
        isRedeemable=listing.resolved,
        isNegativeRisk=listing.neg_risk,
    )


def positions(venue: Venue, held: Held) -> dict[str, Position]:
    """By token id, those of the wallet's holdings that the session has a part in."""
    services = venue.services
    if not held:
        return {}
    share = session_share(services)
    given = {
        share_asset(token_id): Lot(stake.amount, Decimal(stake.unit_cost) or None)
        for stake in services.session.holdings or ()
        if (token_id := share_id(stake.network, stake.token, stake.token_id))
    }
    assets = {token_id: share_asset(token_id) for token_id in held}
    costs = unit_costs(services, services.operations.history(), set(assets.values()), given)
    return {
        token_id: position(part, listing, None if cost is None else units(f"{cost:.6f}"))
        for token_id, (amount, listing) in held.items()
        if (part := share.part_of(assets[token_id], amount))
        for cost in [costs.get(assets[token_id])]
    }


def share_holdings(venue: Venue) -> list[Holding]:
    held = venue.custody.shares()
    own = positions(venue, held)
    return [
        Holding(share_token(id_), amount, {"polymarketMetadata": own.get(id_)})
        for id_, (amount, _) in held.items()
    ]


def cash_holdings(venue: Venue) -> list[Holding]:
    """The wallet's pUSD, unless it is at the key, where the chain reports it."""
    custody = venue.custody
    return [] if custody.account.kind == "eoa" else [Holding(PUSD_TOKEN, custody.balance(PUSD))]
