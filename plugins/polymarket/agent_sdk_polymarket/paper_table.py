"""The `[polymarket]` table of `paper.toml`."""

import hashlib
import re
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, StrictBool, StringConstraints, model_validator

from agent_sdk_core import (
    Exact,
    Request,
)
from agent_sdk_polymarket.amounts import ONE, RECEIVED_STEP, text, units
from agent_sdk_polymarket.books import Book, Level, Listing
from agent_sdk_polymarket.models import Market, MarketOutcome, Price, Size, TokenId

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]


def _made_up_id(seed: str) -> str:
    return str(int.from_bytes(hashlib.sha256(seed.encode()).digest()))


class PaperMarket(Request):
    """One `[[polymarket.markets]]`. The book is the first outcome's; the second's mirrors it."""

    question: Name
    slug: Name | None = None
    outcomes: tuple[Name, Name] = ("Yes", "No")
    token_ids: Annotated[list[TokenId], Field(max_length=2)] = Field(default_factory=list)
    tick: Exact = Decimal("0.01")
    min_size: Exact = Decimal(5)
    fee_rate: Annotated[Exact, Field(le=1)] = Decimal(0)
    fee_exponent: Annotated[Exact, Field(le=10)] = Decimal(1)
    neg_risk: StrictBool = False
    bids: list[tuple[Price, Size]] = Field(default_factory=list)
    asks: list[tuple[Price, Size]] = Field(default_factory=list)
    closed: StrictBool = False
    winner: Name | None = None
    payouts: tuple[Exact, Exact] | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.tick * ONE not in RECEIVED_STEP:
            ticks = ", ".join(map(text, RECEIVED_STEP))
            raise ValueError(f"has the tick {self.tick:f}. Polymarket's ticks are {ticks}")
        if off := [price for price, _ in self.bids + self.asks if price % self.tick]:
            raise ValueError(f"has the price {off[0]:f}, which is off its tick of {self.tick:f}")
        if self.bids and self.asks and max(self.bids)[0] >= min(self.asks)[0]:
            raise ValueError("has a bid at or above an ask. Each level is [price, shares]")
        if len({name.casefold() for name in self.outcomes}) < 2:
            raise ValueError("needs two different outcomes")
        if self.winner and self.winner.casefold() not in map(str.casefold, self.outcomes):
            outcomes = ", ".join(self.outcomes)
            raise ValueError(f"has a winner that is not one of its outcomes: {outcomes}")
        if self.payouts and (self.winner or sum(self.payouts) != 1):
            raise ValueError("needs either a winner, or payouts that add up to 1")
        return self

    @cached_property
    def name(self) -> str:
        return (self.slug or re.sub(r"\W+", "-", self.question).strip("-")).lower()

    @cached_property
    def ids(self) -> list[str]:
        missing = range(len(self.token_ids), 2)
        return [*self.token_ids, *(_made_up_id(f"{self.name}/{side}") for side in missing)]

    @cached_property
    def condition(self) -> str:
        return f"0x{int(_made_up_id(self.name)):064x}"

    def payout(self, side: int) -> int | None:
        """What a share pays, once the market has resolved."""
        if self.winner:
            return ONE * (self.outcomes[side].casefold() == self.winner.casefold())
        return units(self.payouts[side]) if self.payouts else None

    @property
    def is_open(self) -> bool:
        return not (self.closed or self.winner or self.payouts)

    def book(self, side: int) -> Book:
        def levels(rows: list[tuple[Decimal, Decimal]]) -> list[Level]:
            depth: dict[int, int] = {}
            for price, shares in rows:
                at = ONE - units(price) if side else units(price)
                depth[at] = depth.get(at, 0) + units(shares)
            return sorted(map(Level._make, depth.items()))

        bids, asks = (self.asks, self.bids) if side else (self.bids, self.asks)
        return Book(
            token_id=self.ids[side],
            bids=levels(bids)[::-1],
            asks=levels(asks),
            tick=units(self.tick),
            minimum=units(self.min_size),
            neg_risk=self.neg_risk,
        )

    def listing(self, side: int) -> Listing:
        payout = self.payout(side)
        return Listing(
            token_id=self.ids[side],
            condition=self.condition,
            slug=self.name,
            question=self.question,
            outcome=self.outcomes[side],
            neg_risk=self.neg_risk,
            resolved=payout is not None,
            price=self.book(side).price if payout is None else payout,
        )

    def view(self) -> Market:
        return Market(
            id=_made_up_id(self.name)[:7],
            slug=self.name,
            question=self.question,
            description="",
            conditionId=self.condition,
            outcomes=[
                MarketOutcome(
                    name=each.outcome,
                    tokenId=each.token_id,
                    priceUsd=None if each.price is None else text(each.price),
                )
                for each in map(self.listing, (0, 1))
            ],
            isTradable=self.is_open,
            isClosed=not self.is_open,
            isNegativeRisk=self.neg_risk,
            tickSize=text(units(self.tick)),
            minOrderSize=text(units(self.min_size)),
            endDate=None,
        )


class PaperTable(Request):
    """The `[polymarket]` table."""

    markets: list[PaperMarket] = Field(default_factory=list)
