"""Reads the replies of Gamma, the Data service and the CLOB's public side."""

import json
from typing import Any

from agent_sdk_core import parse_decimal
from agent_sdk_polymarket.amounts import CENT, FeeCurve, text, units
from agent_sdk_polymarket.books import Book, Level, Listing, Rules
from agent_sdk_polymarket.models import Market, MarketOutcome


def parse_book(row: dict[str, Any]) -> Book:
    def levels(side: str) -> list[Level]:
        found = (Level(units(each["price"]), units(each["size"])) for each in row[side] or ())
        return sorted((level for level in found if level.shares), reverse=side == "bids")

    return Book(
        token_id=row["asset_id"],
        bids=levels("bids"),
        asks=levels("asks"),
        tick=_optional(row.get("tick_size")) or CENT,
        minimum=_optional(row.get("min_order_size")) or 0,
        neg_risk=bool(row.get("neg_risk")),
        last_price=_optional(row.get("last_trade_price")),
        timestamp=int(row["timestamp"]) // 1000 if row.get("timestamp") else None,
    )


def parse_market(row: dict[str, Any]) -> Market:
    names, prices = _array(row.get("outcomes")), _array(row.get("outcomePrices"))
    token_ids = _array(row.get("positionIds" if row.get("version") == "v2" else "clobTokenIds"))
    return Market(
        id=str(row["id"]),
        slug=row.get("slug") or "",
        question=row.get("question") or "",
        description=row.get("description") or "",
        conditionId=row.get("conditionId") or "",
        outcomes=[
            MarketOutcome(name=name, tokenId=token_id, priceUsd=_text(prices[at] if prices else ""))
            for at, (name, token_id) in enumerate(zip(names, token_ids, strict=False))
        ],
        isTradable=bool(
            token_ids and row.get("active") and row.get("acceptingOrders") and not row.get("closed")
        ),
        isClosed=bool(row.get("closed")),
        isNegativeRisk=bool(row.get("negRisk")),
        tickSize=_text(row.get("orderPriceMinTickSize")),
        minOrderSize=_text(row.get("orderMinSize")),
        endDate=row.get("endDate"),
    )


def parse_search(page: dict[str, Any]) -> tuple[list[Market], bool]:
    """A page's markets, and whether more pages follow."""
    rows = [row for event in page.get("events") or () for row in event.get("markets") or ()]
    return [parse_market(row) for row in rows], bool((page.get("pagination") or {}).get("hasMore"))


def parse_rules(row: dict[str, Any]) -> dict[str, Rules]:
    fee = row.get("fd") or {}
    fees = FeeCurve(parse_decimal(fee.get("r") or 0), parse_decimal(fee.get("e") or 0))
    return {each["t"]: Rules(each.get("o", ""), fees, row.get("ao", True)) for each in row["t"]}


def parse_listing(row: dict[str, Any]) -> Listing:
    """A row of `/v2/positions` or of `/v2/tokens`."""
    return Listing(
        token_id=row["token_id"],
        condition=row["condition_id"],
        slug=row.get("slug") or row.get("market_slug") or "",
        question=row.get("title") or "",
        outcome=row.get("outcome") or "",
        neg_risk=bool(row.get("negative_risk") or row.get("neg_risk")),
        resolved=bool(row.get("redeemable") or row.get("resolved")),
        price=_optional(row.get("current_price", row.get("final_price"))),
        average=_optional(row.get("avg_price")),
    )


def parse_positions(page: dict[str, Any]) -> tuple[list[Listing], str | None]:
    paging = page["pagination"]
    return parse_listings(page), str(paging["next_cursor"]) if paging["has_more"] else None


def parse_listings(page: dict[str, Any]) -> list[Listing]:
    return [parse_listing(row) for row in page["data"]]


def parse_prices(by_token: dict[str, Any]) -> dict[str, int | None]:
    return {token_id: _optional(price) for token_id, price in by_token.items()}


def _array(field: str | list[Any] | None) -> list[Any]:
    """Gamma sends most arrays as JSON inside a string."""
    return list(json.loads(field) if field and isinstance(field, str) else field or ())


def _optional(number: object) -> int | None:
    return None if number in (None, "") else units(number)


def _text(number: object) -> str | None:
    return None if (amount := _optional(number)) is None else text(amount)
