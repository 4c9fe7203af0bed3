"""Finds the account's orders that the journal lacks. Orders use no account nonce."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from agent_sdk_core import ActivitySource, ReferenceFilter, Services, WalletActivity
from agent_sdk_polymarket.assets import NETWORK
from agent_sdk_polymarket.venue import venue_of

# Trades are not listed in the order of their match times, so each read overlaps the last.
OVERLAP_SECONDS = 600


class _Cursor(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    # The newest trade's match time, by the exchange's clock.
    match_time: int = 0
    # The unknown trades that the next read lists again.
    trade_ids: set[str] = set()
    # The unknown orders that were open, and whose later fills are therefore not new activity.
    order_ids: set[str] = set()


class PolymarketActivity(ActivitySource):
    network = NETWORK

    def __init__(self, services: Services) -> None:
        self._clob = venue_of(services).live.clob
        self.scope = f"polymarket/{self._clob.service.identity}"

    def get_activity(self, cursor: str | None, filter_unknown: ReferenceFilter) -> WalletActivity:
        previous = _Cursor.model_validate_json(cursor or "{}")
        if not self._clob.has_api_key():
            return WalletActivity(previous.model_dump_json())
        # Orders first: one that fills between the two reads is then in at least one of them.
        orders = self._clob.rows("/data/orders")
        after = previous.match_time and previous.match_time - OVERLAP_SECONDS
        trades = self._clob.rows("/data/trades", after=after or None)
        with self._clob.service.reading():
            open_ids = {order["id"].lower() for order in orders}
            order_ids_by_trade = {trade["id"]: _get_order_ids(trade) for trade in trades}
            match_times = {trade["id"]: int(trade["match_time"]) for trade in trades}
        unknown_ids = filter_unknown(open_ids.union(*order_ids_by_trade.values()))
        unknown_ids -= previous.order_ids
        # A trade also names its counterparties' orders, so one known order accounts for it.
        unknown_trades = {id_ for id_, ids in order_ids_by_trade.items() if ids <= unknown_ids}
        newest_time = max([previous.match_time, *match_times.values()])
        current = _Cursor(
            match_time=newest_time,
            trade_ids={
                id_ for id_ in unknown_trades if match_times[id_] >= newest_time - OVERLAP_SECONDS
            },
            order_ids=previous.order_ids | (open_ids & unknown_ids),
        )
        counts = {
            "open order": len(open_ids & unknown_ids),
            "trade": len(unknown_trades - previous.trade_ids),
        }
        parts = [f"{count} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count]
        return WalletActivity(current.model_dump_json(), " and ".join(parts) or None)


def _get_order_ids(trade: dict[str, Any]) -> set[str]:
    maker_ids = [maker["order_id"] for maker in trade.get("maker_orders") or ()]
    return {order_id.lower() for order_id in (trade["taker_order_id"], *maker_ids)}
