"""Market data in the terms that live, shadow and paper share."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from agent_sdk_polymarket.amounts import FeeCurve, Side, text
from agent_sdk_polymarket.models import BookLevel, Market, OrderBook


class Level(NamedTuple):
    price: int
    shares: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Book:
    """An outcome's resting orders, best first."""

    token_id: str
    bids: list[Level]
    asks: list[Level]
    tick: int
    minimum: int
    neg_risk: bool
    last_price: int | None = None
    # Unix time by the exchange's clock, at or before the response. None on paper.
    timestamp: int | None = None

    def facing(self, side: Side) -> list[Level]:
        """The levels that an order on that side takes from."""
        return self.asks if side == "BUY" else self.bids

    def within(self, side: Side, limit: int) -> list[Level]:
        """Those of them at `limit` or better."""
        sign = 1 if side == "BUY" else -1
        return [level for level in self.facing(side) if sign * level.price <= sign * limit]

    @property
    def price(self) -> int | None:
        """The middle of the spread, or the best that a one-sided book can say."""
        best = [side[0].price for side in (self.bids, self.asks) if side]
        return sum(best) // len(best) if best else self.last_price

    def view(self) -> OrderBook:
        def levels(side: list[Level]) -> list[BookLevel]:
            return [BookLevel(price=text(price), size=text(shares)) for price, shares in side]

        return OrderBook(
            tokenId=self.token_id,
            bids=levels(self.bids),
            asks=levels(self.asks),
            tickSize=text(self.tick),
            minOrderSize=text(self.minimum),
            isNegativeRisk=self.neg_risk,
            lastTradePrice=None if self.last_price is None else text(self.last_price),
        )


@dataclass(frozen=True, slots=True)
class Rules:
    """What an order must know of a market beyond its book."""

    outcome: str
    fees: FeeCurve
    accepting: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Listing:
    """What an outcome token stands for. Once it is `resolved`, `price` is what a share pays."""

    token_id: str
    condition: str
    slug: str
    question: str
    outcome: str
    neg_risk: bool
    resolved: bool
    price: int | None
    # What its holder paid for a share.
    average: int | None = None


class Markets(Protocol):
    """Polymarket's public data, real or from `paper.toml`."""

    def search(self, words: str, limit: int) -> list[Market]: ...

    def market(self, name: str) -> Market | None:
        """By slug, id or condition id."""

    def book(self, token_id: str) -> Book | None:
        """None if the market is closed or unknown."""

    def rules(self, token_id: str, *, refresh: bool = False) -> Rules:
        """Raises for an unknown token. `refresh` bypasses any cache."""

    def listings(self, token_ids: Collection[str]) -> dict[str, Listing]:
        """Those of the tokens that are known."""
