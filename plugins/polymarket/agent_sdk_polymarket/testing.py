"""For an agent's tests: move a paper market's book, or resolve it.

A change lasts as long as the session, and takes effect on resting orders at once.
"""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from agent_sdk_core import (
    Context,
    InvalidRequestError,
    RefusedError,
    explain,
    isolate_decimal_context,
    parse_decimal,
)
from agent_sdk_polymarket.capability import Polymarket
from agent_sdk_polymarket.paper_markets import EXAMPLE_TOKEN_ID, PaperMarkets
from agent_sdk_polymarket.paper_table import PaperMarket

__all__ = ["EXAMPLE_TOKEN_ID", "close_market", "resolve_market", "set_book"]

type Number = str | int | float | Decimal
type Levels = Iterable[tuple[Number, Number]]


@isolate_decimal_context
def set_book(agent: Context, token_id: str, *, bids: Levels = (), asks: Levels = ()) -> None:
    """Replace an outcome's book with (price, shares) levels. The other outcome's mirrors it."""
    market, side = _markets(agent).locate(str(token_id))
    if side:
        bids, asks = ([(1 - parse_decimal(p), n) for p, n in levels] for levels in (asks, bids))
    _change(agent, market, bids=list(bids), asks=list(asks))


@isolate_decimal_context
def resolve_market(agent: Context, token_id: str, *, pays: Number = 1) -> None:
    """Close the outcome's market, with each of its shares paying `pays` and the other the rest."""
    market, side = _markets(agent).locate(str(token_id))
    payouts = [parse_decimal(pays), 1 - parse_decimal(pays)]
    _change(agent, market, winner=None, payouts=payouts[::-1] if side else payouts)


@isolate_decimal_context
def close_market(agent: Context, token_id: str) -> None:
    """Stop trading in the outcome's market, without resolving it."""
    _change(agent, _markets(agent).locate(str(token_id))[0], closed=True)


def _markets(agent: Context) -> PaperMarkets:
    markets = agent.platforms[Polymarket]._venue.markets
    if not isinstance(markets, PaperMarkets):
        raise RefusedError(f"Only paper markets can be changed, and this is {agent.mode} mode.")
    return markets


def _change(agent: Context, market: PaperMarket, **fields: Any) -> None:
    try:
        _markets(agent).change(market, fields)
    except ValueError as error:
        raise InvalidRequestError(explain(error, "The market")) from None
    polymarket = agent.platforms[Polymarket]
    polymarket._venue.paper.restore(market.ids)
    polymarket.orders().unwrap()
