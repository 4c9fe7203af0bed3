"""The stand-in's Gamma and Data services."""

import json

from tests.support import polymarket_chain as chain
from tests.support.polymarket_clob import require
from tests.support.polymarket_records import plain
from tests.support.polymarket_server import route


class DataRoutes:
    def _gamma_row(self, market):
        is_v2 = market.ledger == chain.MANAGER
        return {
            "id": market.id,
            "slug": market.slug,
            "question": market.question,
            "conditionId": market.condition,
            "version": "v2" if is_v2 else "v1",
            "outcomes": '["Yes", "No"]',
            "outcomePrices": json.dumps([plain(market.price(each)) for each in market.tokens]),
            # A market may carry both kinds of id. Only its version says which are traded.
            "clobTokenIds": json.dumps(["1", "2"] if is_v2 else market.tokens),
            "positionIds": market.tokens if is_v2 else ["3", "4"],
            "active": True,
            "acceptingOrders": True,
            "closed": market.closed,
            "negRisk": market.neg_risk,
            "orderPriceMinTickSize": float(market.tick),
            "orderMinSize": 5,
        }

    @route("GET /public-search")
    def _search(self, request):
        words = request.get("q").lower()
        found = [each for each in self.clob.markets.values() if words in each.question.lower()]
        end = int(request.get("page", 1)) * self.page_size
        events = [{"id": m.id, "markets": [self._gamma_row(m)]} for m in found]
        paging = {"hasMore": end < len(found), "totalResults": len(found)}
        return {"events": events[end - self.page_size : end] or None, "pagination": paging}

    @route(r"GET /markets/(\d+)")
    def _market(self, request, number):
        found = [each for each in self.clob.markets.values() if each.id == number]
        require(found, "id not found", 404)
        return self._gamma_row(found[0])

    @route("GET /markets/keyset")
    def _markets(self, request):
        rows = [
            row
            for row in map(self._gamma_row, self.clob.markets.values())
            if row["closed"] == (request.get("closed") == "true")
            and row["version"] in request.query.get("version", ["v1"])
            and request.get("slug", row["slug"]) == row["slug"]
            and request.get("condition_ids", row["conditionId"]) == row["conditionId"]
        ]
        rows, cursor = self._page(rows, request.get("after_cursor"))
        return {"markets": rows, "next_cursor": cursor}

    def _token_row(self, market, token):
        outcome = {"outcome": "Yes" if token == market.yes else "No", "title": market.question}
        return {"token_id": token, "condition_id": market.condition, **outcome}

    @route("GET /v2/tokens")
    def _tokens(self, request):
        require(len(wanted := request.get("token_id").split(",")) <= 50, "too many token ids")
        rows = [
            self._token_row(market, token)
            | {"neg_risk": market.neg_risk, "resolved": market.pays is not None}
            | {"final_price": None if market.pays is None else float(market.price(token))}
            for market in self.clob.markets.values()
            for token in market.tokens
            if token in wanted
        ]
        return {"data": rows}

    @route("GET /v2/positions")
    def _positions(self, request):
        require((limit := int(request.get("limit", 100))) <= 1000, "limit is at most 1000")
        shows_dust = (request.get("filter_type"), request.get("filter_amount")) == ("TOKENS", "0")
        rows = []
        for ledger in () if self.data_lags else (chain.CTF, chain.MANAGER):
            known = {
                t: m for m in self.clob.markets.values() if m.ledger == ledger for t in m.tokens
            }
            held = self.polygon.shares(request.get("user"), ledger, known)
            rows += [
                self._token_row(market, token)
                | {"current_size": amount / 1e6, "current_price": float(market.price(token))}
                | {"avg_price": 0.4, "slug": market.slug, "negative_risk": market.neg_risk}
                | {"redeemable": market.pays is not None}
                for (token, market), amount in zip(known.items(), held, strict=True)
                if amount >= (1 if shows_dust else 10**5)
            ]
        rows, cursor = self._page(rows, request.get("cursor"), limit)
        return {"data": rows, "pagination": {"has_more": bool(cursor), "next_cursor": cursor}}
