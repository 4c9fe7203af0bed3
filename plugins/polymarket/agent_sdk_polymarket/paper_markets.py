"""The markets of paper mode: those of `paper.toml`, a built-in one, and any that is held."""

import json
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from agent_sdk_core import (
    ConfigurationError,
    Services,
    explain,
)
from agent_sdk_polymarket.amounts import CENT, ONE, FeeCurve, cut, text, units
from agent_sdk_polymarket.assets import share_id
from agent_sdk_polymarket.books import Book, Listing, Rules
from agent_sdk_polymarket.errors import unknown_token
from agent_sdk_polymarket.models import Market
from agent_sdk_polymarket.paper_table import PaperMarket, PaperTable

EXAMPLE_TOKEN_ID = "86192057611122246511563653509192966169513312957180910360241289053249649036697"
CHANGES_KEY = "paper/markets"
DEPTH = 100_000


def _market_around(token_id: str, question: str, slug: str, ask: int, fee: str) -> PaperMarket:
    return PaperMarket.model_validate(
        {
            "question": question,
            "slug": slug,
            "token_ids": [token_id],
            "fee_rate": fee,
            "bids": [(text(ask - CENT), DEPTH)],
            "asks": [(text(ask), DEPTH)],
        }
    )


class PaperMarkets:
    """The `Markets` of paper mode. Changes that a test makes last as long as the session."""

    def __init__(self, services: Services) -> None:
        self._services = services

    @cached_property
    def _markets(self) -> dict[str, PaperMarket]:
        services = self._services
        try:
            given = PaperTable.model_validate(services.paper("polymarket")).markets
        except ValueError as error:
            raise ConfigurationError(f"paper.toml: {explain(error, 'polymarket')}") from None
        names = [each for market in given for each in (market.name, *market.ids)]
        if len(set(names)) < len(names):
            twice = next(name for at, name in enumerate(names) if name in names[:at])
            raise ConfigurationError(f"paper.toml: polymarket.markets has {twice!r} twice.")
        markets = {market.name: market for market in given}
        for market in self._built_in():
            if market.ids[0] not in names:
                markets.setdefault(market.name, market)
                names += market.ids
        changes = self._changes()
        return {name: _changed(market, changes.get(name)) for name, market in markets.items()}

    def _built_in(self) -> list[PaperMarket]:
        question = "Will it rain in Example City tomorrow?"
        markets = [_market_around(EXAMPLE_TOKEN_ID, question, "example", ONE // 2, "0.04")]
        session = self._services.session
        for stake in (*(session.holdings or ()), *session.required_assets):
            if token_id := share_id(stake.network, stake.token, stake.token_id):
                cost = cut(units(stake.unit_cost), CENT) or ONE // 2
                ask = min(cost + CENT, ONE - CENT)
                question = f"A made-up market for the token {token_id}"
                markets.append(_market_around(token_id, question, f"held-{token_id}", ask, "0"))
        return markets

    @cached_property
    def _sides(self) -> dict[str, tuple[str, int]]:
        return {m.ids[side]: (name, side) for name, m in self._markets.items() for side in (0, 1)}

    def locate(self, token_id: str) -> tuple[PaperMarket, int]:
        """A token's market, and which of the two outcomes it is."""
        if token_id not in self._sides:
            hint = " On paper, add its market to paper.toml, or use --mode shadow for real books."
            raise unknown_token(token_id, hint)
        name, side = self._sides[token_id]
        return self._markets[name], side

    def _changes(self) -> dict[str, dict[str, Any]]:
        entry = self._services.state.get(self._services.session.uid, CHANGES_KEY)
        return json.loads(entry.value) if entry else {}

    def change(self, market: PaperMarket, fields: Mapping[str, Any]) -> None:
        """Replace some of a market's fields. Raises ValueError if they do not fit."""
        changed, changes = _changed(market, fields), self._changes()
        saved = changed.model_dump(mode="json", include=set(fields))
        changes[market.name] = changes.get(market.name, {}) | saved
        self._services.state.set(
            self._services.session.uid, CHANGES_KEY, json.dumps(changes).encode()
        )
        self._markets[market.name] = changed

    def search(self, words: str, limit: int) -> list[Market]:
        wanted = words.casefold().split()
        found = (
            market
            for market in self._markets.values()
            for about in [" ".join((market.question, market.name, *market.outcomes)).casefold()]
            if market.is_open and all(word in about for word in wanted)
        )
        return [market.view() for market in found][:limit]

    def market(self, name: str) -> Market | None:
        views = (market.view() for market in self._markets.values())
        return next(
            (view for view in views if name in (view.id, view.slug, view.conditionId)), None
        )

    def book(self, token_id: str) -> Book | None:
        market, side = self.locate(token_id)
        return market.book(side) if market.is_open else None

    def rules(self, token_id: str, *, refresh: bool = False) -> Rules:
        market, side = self.locate(token_id)
        fees = FeeCurve(market.fee_rate, market.fee_exponent)
        return Rules(market.outcomes[side], fees, market.is_open)

    def listings(self, token_ids: Collection[str]) -> dict[str, Listing]:
        places = (self.locate(each) for each in token_ids if each in self._sides)
        return {market.ids[side]: market.listing(side) for market, side in places}


def _changed(market: PaperMarket, fields: Mapping[str, Any] | None) -> PaperMarket:
    if not fields:
        return market
    kept = {name: getattr(market, name) for name in PaperMarket.model_fields}
    return PaperMarket.model_validate(kept | dict(fields))
