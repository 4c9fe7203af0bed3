"""What became of a live order: by its post's reply, its record, its trades and their receipts."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched
from typing import Any

from agent_sdk_core import AgentError, Reply, Services, at_once
from agent_sdk_polymarket.amounts import CENT, units
from agent_sdk_polymarket.clob import Clob
from agent_sdk_polymarket.errors import or_error
from agent_sdk_polymarket.exchange import REPOST_SECONDS, Fill, Sighting, SignedOrder
from agent_sdk_polymarket.polygon import Polygon
from agent_sdk_polymarket.trades import fill_of, logged

# An order that neither a look-up nor the trades have shown for this long is cancelled and ended.
SILENCE_SECONDS = 3600
# By then a confirmed trade that the node cannot show is one that it has pruned.
RECEIPT_SECONDS = 600
CLOCK_SKEW_SECONDS = 300
CANCELS_PER_REQUEST = 100
# From this many resting orders on, one list of them all is cheaper than a look-up for each.
LIST_FROM = 4


def is_canceled(row: dict[str, Any]) -> bool:
    """Whether a placement response has the status "canceled", as after self-trade prevention."""
    return str(row.get("status")).lower() == "canceled"


def note_reply(order: SignedOrder, row: dict[str, Any]) -> bool:
    """Whether a post's reply shows the order at the exchange. If so, note what it says."""
    seen, terms = order.seen, order.terms
    status = str(row.get("status")).lower()
    has_remark = bool(row.get("errorMsg")) or not row["success"]
    if is_canceled(row):
        # It can match other orders before it is canceled.
        is_placed = bool(row.get("tradeIDs") or units(row.get("takingAmount") or 0))
    else:
        # Beside an id and such a status, an error text does not prove that nothing was placed.
        is_placed = not has_remark or status in ("live", "matched", "delayed")
    if not (row.get("orderID") and is_placed):
        return False
    if row["orderID"].lower() != order.id:
        raise ValueError("another order's id")
    gave, took = (units(row.get(name) or 0) for name in ("makingAmount", "takingAmount"))
    seen.fills |= {str(each): Fill() for each in row.get("tradeIDs") or ()}
    seen.matched_shares, seen.matched_dollars = (
        (took, gave) if terms.side == "BUY" else (gave, took)
    )
    is_done = status == "matched" and took and terms.order_type == "FAK"
    rests = status == "live" and not has_remark
    seen.state = "open" if rests else "closed" if is_done else "accepted"
    if is_canceled(row):
        seen.state, seen.reason = "closed", status
    seen.silent_since = None
    return True


def off_the_book(row: dict[str, Any]) -> list[str]:
    """The ids that a cancellation's reply shows to be gone, now or before."""
    kept = (row.get("not_canceled") or {}).items()
    absent = [id_ for id_, why in kept if "found" in why.lower() or "already" in why.lower()]
    return [id_.lower() for id_ in (*(row.get("canceled") or ()), *absent)]


class Tracker:
    """Gathers the evidence about orders into their sightings, and cancels those that want it."""

    def __init__(self, services: Services, clob: Clob, polygon: Polygon) -> None:
        self._clock = services.clock
        self._clob = clob
        self._polygon = polygon

    def post(self, order: SignedOrder) -> Reply | None:
        """Send the recorded body. Returns the reply, unless that shows the order to be placed."""
        reply = self._clob.send("POST", "/order", body=json.loads(order.body))
        with self._clob.service.reading():
            return None if reply.status == 200 and note_reply(order, reply.json()) else reply

    def follow(self, orders: Sequence[SignedOrder]) -> list[Sighting | AgentError]:
        gone = self._cancel([order.id for order in orders if self._must_cancel(order)])
        listed = {}
        if sum(order.seen.state == "open" for order in orders) >= LIST_FROM:
            with self._clob.service.reading():
                listed = {row["id"].lower(): row for row in self._clob.rows("/data/orders")}

        def look(order: SignedOrder) -> Sighting:
            with self._clob.service.reading():
                self._look(order, listed.get(order.id), is_gone=order.id in gone)
            return order.seen

        return at_once(lambda order: or_error(look, order), orders)

    def _must_cancel(self, order: SignedOrder) -> bool:
        since = order.seen.silent_since
        is_lost = since is not None and self._clock.now() - since > SILENCE_SECONDS
        return order.seen.state != "closed" and (order.wants_cancel or is_lost)

    def _cancel(self, ids: Sequence[str]) -> set[str]:
        """The ids that the exchange now says are not on its book."""
        gone: set[str] = set()
        for some in batched(ids, CANCELS_PER_REQUEST, strict=False):
            # Fills must still be seen while cancelling is down. The next look tries again.
            with suppress(AgentError):
                gone.update(self._clob.ask("DELETE", "/orders", off_the_book, some))
        return gone

    def _look(self, order: SignedOrder, record: dict[str, Any] | None, *, is_gone: bool) -> None:
        seen, now = order.seen, self._clock.now()
        # After the clock was set back, the silence is counted again from now.
        seen.silent_since = seen.silent_since and min(seen.silent_since, now)
        if seen.state != "closed" or seen.silent_since is not None:
            if record := record or self._record(order.id):
                self._note_record(order, record)
            elif seen.silent_since is None:
                seen.silent_since = now
        self._note_trades(order)
        if seen.silent_since is None or seen.state == "closed":
            return
        # A filled order can vanish from look-ups, so only the trades and a cancellation speak.
        filled = sum(fill.shares for fill in seen.fills.values())
        age = abs(now - order.signed_at)
        is_young = age < REPOST_SECONDS[order.terms.order_type]
        may_be_on_its_way = seen.state == "unseen" and age < REPOST_SECONDS["FAK"]
        if filled and (order.terms.order_type == "FAK" or filled + CENT > order.terms.shares):
            seen.state, seen.silent_since = "closed", now
        elif is_gone and not may_be_on_its_way:
            is_lost = seen.state == "unseen" and not order.wants_cancel
            seen.state, seen.reason = "closed", "lost" if is_lost else "cancelled"
            # A trade from just before the cancellation may yet be listed.
            seen.silent_since = seen.silent_since if is_lost else now
        elif filled:
            seen.state = "open"
        elif seen.state == "unseen" and is_young and order.may_post and not order.wants_cancel:
            # A refusal now may be caused by the first copy, so it proves nothing.
            self.post(order)

    def _record(self, order_id: str) -> dict[str, Any] | None:
        reply = self._clob.send("GET", f"/data/order/{order_id}")
        if reply.status == 404 or (reply.status == 200 and not reply.body.strip()):
            return None
        return self._clob.service.read(reply, lambda row: dict(row) if row else None)

    def _note_record(self, order: SignedOrder, record: dict[str, Any]) -> None:
        seen, is_market = order.seen, order.terms.order_type == "FAK"
        status = record["status"].upper().removeprefix("ORDER_STATUS_")
        # "MATCHED" is proof of some fill, even beside a size that has yet to follow.
        matched = max(units(record.get("size_matched") or 0), int(status == "MATCHED"))
        seen.matched_shares = max(seen.matched_shares, matched)
        seen.fills = {str(id_): Fill() for id_ in record.get("associate_trades") or ()} | seen.fills
        seen.silent_since, seen.reason = None, ""
        # Polymarket's documents leave open whether these two can describe an order that rests.
        may_rest = status in ("MATCHED", "UNMATCHED") and matched + CENT <= order.terms.shares
        if may_rest and not is_market and self._clob.rows("/data/orders", id=order.id):
            status = "LIVE"
        if status in ("MATCHED", "UNMATCHED", "INVALID") or status.startswith("CANCEL"):
            seen.state, seen.reason = "closed", "" if status == "MATCHED" else status.lower()
        else:
            seen.state = "open" if status == "LIVE" and not is_market else "accepted"

    def _note_trades(self, order: SignedOrder) -> None:
        seen, found = order.seen, dict[str, Fill]()

        def note(trades: list[dict[str, Any]]) -> None:
            for trade in trades:
                known = seen.fills.get(trade["id"], Fill())
                if known.status == "pending" and (fill := fill_of(trade, order.id, order.terms)):
                    seen.fills[trade["id"]] = found[trade["id"]] = fill

        pending = [id_ for id_, fill in seen.fills.items() if fill.status == "pending"]
        for trades in at_once(lambda id_: self._clob.rows("/data/trades", id=id_), pending):
            note(trades)
        if seen.silent_since is not None or seen.has_unlisted_trades:
            # `signed_at` is by the host's clock, which can be any distance ahead.
            earliest = min(order.signed_at, order.terms.book_time or order.signed_at)
            after = int(earliest) - CLOCK_SKEW_SECONDS
            # A trade is filed under its taker's token, which may be our outcome's opposite.
            token_id = order.terms.token_id if order.terms.order_type == "FAK" else None
            note(self._clob.rows("/data/trades", asset_id=token_id, after=after))
        self._confirm(order, [fill for fill in found.values() if fill.status == "confirmed"])

    def _confirm(self, order: SignedOrder, fills: list[Fill]) -> None:
        """Take each new fill's exact amounts from its receipt. Until there is one, it waits."""
        receipts = self._polygon.receipts([fill.tx_hash for fill in fills])
        counted = {f.tx_hash for f in order.seen.confirmed if not any(f is new for new in fills)}
        exchange_time = self._clob.clock.get_time()
        for fill, receipt in zip(fills, receipts, strict=True):
            fill.time = fill.time or exchange_time
            if receipt is None and exchange_time - fill.time < RECEIPT_SECONDS:
                fill.status = "pending"
            elif receipt and (amounts := logged(receipt, order.id, order.terms)):
                fill.shares, fill.dollars, fill.fee = (
                    (0, 0, 0) if fill.tx_hash in counted else amounts
                )
                counted.add(fill.tx_hash)
