"""Real markets, books and positions, from Gamma, the CLOB and the Data service."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import batched
from urllib.parse import quote

from agent_sdk_core import Services, at_once
from agent_sdk_polymarket.api import Service, all_pages
from agent_sdk_polymarket.books import Book, Listing, Rules
from agent_sdk_polymarket.errors import unknown_token
from agent_sdk_polymarket.market_replies import (
    parse_book,
    parse_listings,
    parse_market,
    parse_positions,
    parse_prices,
    parse_rules,
    parse_search,
)
from agent_sdk_polymarket.models import Market

RULES_SECONDS = 60
TOKENS_PER_REQUEST = 50
POSITIONS_PER_PAGE = 1000
EVENTS_PER_PAGE = 20
MOST_SEARCH_PAGES = 25


class LiveMarkets:
    """Reads without a key, so shadow mode uses it too."""

    def __init__(self, services: Services) -> None:
        self._clock = services.clock
        self._clob = Service(services, "CLOB")
        self._gamma = Service(services, "GAMMA")
        self._data = Service(services, "DATA")
        self._conditions: dict[str, str] = {}
        self._rules: dict[str, tuple[float, Rules]] = {}

    def search(self, words: str, limit: int) -> list[Market]:
        found: dict[str, Market] = {}
        query = {"q": words, "limit_per_type": EVENTS_PER_PAGE, "events_status": "active"}
        for page in range(1, MOST_SEARCH_PAGES + 1):
            markets, more = self._gamma.get("/public-search", parse_search, query | {"page": page})
            found |= {market.id: market for market in markets if market.isTradable}
            if len(found) >= limit or not more:
                break
        return list(found.values())[:limit]

    def market(self, name: str) -> Market | None:
        if re.fullmatch("[0-9]{1,18}", name):
            return self._gamma.find(f"/markets/{quote(name)}", parse_market)
        field = "condition_ids" if re.fullmatch("0x[0-9a-f]{62,64}", name) else "slug"
        # A listing leaves out closed and V2 markets unless it is asked for them.
        for closed in ("false", "true"):
            query = [(field, name), ("closed", closed), ("version", "v1"), ("version", "v2")]
            if found := self._gamma.get(
                "/markets/keyset", lambda page: list(map(parse_market, page["markets"])), query
            ):
                return found[0]
        return None

    def book(self, token_id: str) -> Book | None:
        return self._clob.find("/book", parse_book, {"token_id": token_id})

    def rules(self, token_id: str, *, refresh: bool = False) -> Rules:
        until, known = self._rules.get(token_id, (0, None))
        if known and not refresh and self._clock.monotonic() < until:
            return known
        condition = self._conditions.get(token_id) or self._clob.find(
            f"/markets-by-token/{token_id}", lambda row: str(row["condition_id"])
        )
        found = condition and self._clob.find(f"/clob-markets/{quote(condition)}", parse_rules)
        if not (condition and found and token_id in found):
            raise unknown_token(token_id)
        for each, rules in found.items():
            self._conditions[each] = condition
            self._rules[each] = self._clock.monotonic() + RULES_SECONDS, rules
        return found[token_id]

    def listings(self, token_ids: Collection[str]) -> dict[str, Listing]:
        pages = at_once(self._listed, list(batched(token_ids, TOKENS_PER_REQUEST, strict=False)))
        return {listing.token_id: listing for page in pages for listing in page}

    def _listed(self, token_ids: Sequence[str]) -> list[Listing]:
        """The Data service prices only what has resolved, so the books price the rest."""
        found = self._data.get("/v2/tokens", parse_listings, {"token_id": ",".join(token_ids)})
        if not (unpriced := [{"token_id": each.token_id} for each in found if each.price is None]):
            return found
        reply = self._clob.send("POST", "/midpoints", body=json.dumps(unpriced))
        # A market that has closed, and is yet to resolve, has no book.
        middles = {} if reply.status == 404 else self._clob.read(reply, parse_prices)
        return [replace(each, price=middles.get(each.token_id, each.price)) for each in found]

    def held_by(self, wallet: str) -> dict[str, Listing]:
        """What the Data service, which lags, lists for a wallet: dust and archived markets too."""
        query = {
            "user": wallet,
            "filter_type": "TOKENS",
            "filter_amount": 0,
            "include_archived": "true",
            "limit": POSITIONS_PER_PAGE,
        }
        rows = all_pages(
            lambda cursor: self._data.get(
                "/v2/positions", parse_positions, query | {"cursor": cursor}
            )
        )
        return {listing.token_id: listing for listing in rows}
