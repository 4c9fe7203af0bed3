"""Our part in a trade: as the CLOB lists it, and exactly as the chain logged it."""

from typing import Any

from agent_sdk_evm.crypto import keccak
from agent_sdk_polymarket.amounts import ONE, units, value
from agent_sdk_polymarket.contracts import exchange_for
from agent_sdk_polymarket.exchange import Fill
from agent_sdk_polymarket.pricing import Terms

ORDER_FILLED = (
    "0x"
    + keccak(
        b"OrderFilled(bytes32,address,address,uint8,uint256,uint256,uint256,uint256,bytes32,bytes32)"
    ).hex()
)


def fill_of(trade: dict[str, Any], order_id: str, terms: Terms) -> Fill | None:
    """The order's part in a trade, if it has one. The trade's own figures are the taker's."""
    makers = trade.get("maker_orders") or []
    is_taker = trade["taker_order_id"].lower() == order_id.lower()
    rows = makers if is_taker else [m for m in makers if m["order_id"].lower() == order_id.lower()]
    # A maker of the other outcome trades at the complement of our price.
    parts = [
        (units(row["matched_amount"]), price if row["asset_id"] == terms.token_id else ONE - price)
        for row in rows
        for price in [units(row["price"])]
    ]
    if not (parts or is_taker):
        return None
    parts = parts or [(units(trade["size"]), units(trade["price"]))]
    status = trade["status"].removeprefix("TRADE_STATUS_")
    tx_hash = trade.get("transaction_hash") or ""
    is_confirmed = status == "CONFIRMED" and tx_hash
    matched_at = str(trade.get("match_time"))
    return Fill(
        status="confirmed" if is_confirmed else "failed" if status == "FAILED" else "pending",
        shares=sum(shares for shares, _ in parts),
        dollars=sum(value(*part) for part in parts),
        fee=sum(terms.fees.fee(*part) for part in parts) if is_taker else 0,
        tx_hash=tx_hash if status in ("CONFIRMED", "FAILED") else "",
        time=int(matched_at) if matched_at.isdecimal() else 0,
    )


def logged(receipt: dict[str, Any], order_id: str, terms: Terms) -> tuple[int, int, int] | None:
    """The shares, dollars and fee that the exchange logged for the order in one transaction."""
    exchange = exchange_for(terms.token_id, terms.neg_risk).lower()
    logs = [
        bytes.fromhex(log["data"][2:])
        for log in receipt["logs"]
        if log["address"].lower() == exchange and log["topics"][:2] == [ORDER_FILLED, order_id]
    ]
    if not logs:
        return None
    gave, took, fee = (
        sum(int.from_bytes(data[32 * word : 32 * word + 32]) for data in logs) for word in (2, 3, 4)
    )
    return (took, gave, fee) if terms.side == "BUY" else (gave, took, fee)
