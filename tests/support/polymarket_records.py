"""The stand-in's markets, orders and trades, and the model-written rows that show them."""

import time
import uuid
from dataclasses import dataclass, field
from decimal import ROUND_DOWN, Decimal

from tests.support import polymarket_chain as chain

MICRO = Decimal("0.000001")


def down(amount, step=MICRO):
    return amount.quantize(step, ROUND_DOWN)


def base(amount):
    return int(amount / MICRO)


def plain(amount):
    return f"{Decimal(amount).normalize():f}"


@dataclass
class Market:
    """`books` holds the house's liquidity: by token id and side, shares by price."""

    id: str
    question: str
    condition: str
    tokens: list
    exchange: str
    tick: str = "0.01"
    fee_rate: str = "0"
    neg_risk: bool = False
    closed: bool = False
    pays: Decimal | None = None
    question_id: bytes = b""
    books: dict = field(default_factory=dict)

    @property
    def yes(self):
        return self.tokens[0]

    @property
    def no(self):
        return self.tokens[1]

    @property
    def slug(self):
        return f"market-{self.id}"

    @property
    def ledger(self):
        return chain.MANAGER if self.exchange == chain.EXCHANGE_V3 else chain.CTF

    def set_book(self, bids=(), asks=()):
        """The first outcome's book. The second's starts as its mirror."""
        bids, asks = ({Decimal(p): Decimal(n) for p, n in side} for side in (bids, asks))
        mirror = [{1 - price: n for price, n in side.items()} for side in (asks, bids)]
        self.books = {
            self.yes: {"bids": bids, "asks": asks},
            self.no: {"bids": mirror[0], "asks": mirror[1]},
        }

    def price(self, token):
        if self.pays is not None:
            return self.pays if token == self.yes else 1 - self.pays
        book = self.books[token]
        return (max(book["bids"], default=0) + min(book["asks"], default=1)) / Decimal(2)

    def fee(self, shares, price):
        return down(shares * Decimal(self.fee_rate) * price * (1 - price), Decimal("0.00001"))


@dataclass
class Order:
    id: str
    body: dict
    market: Market
    price: Decimal
    size: Decimal
    status: str = "LIVE"
    matched: Decimal = Decimal(0)
    trades: list = field(default_factory=list)

    def __getattr__(self, name):
        return self.body["order"][name]

    def row(self):
        return {
            "id": self.id,
            "status": self.status,
            "market": self.market.condition,
            "asset_id": self.tokenId,
            "owner": self.body["owner"],
            "maker_address": self.maker,
            "side": self.side,
            "price": plain(self.price),
            "original_size": plain(self.size),
            "size_matched": plain(self.matched),
            "outcome": "Yes" if self.tokenId == self.market.yes else "No",
            "order_type": self.body["orderType"],
            "associate_trades": [trade.id for trade in self.trades],
            "created_at": int(self.timestamp) // 1000,
            "expiration": self.expiration,
        }


@dataclass
class Trade:
    """`parts` are (shares, price), in the terms of our order's own outcome."""

    order: Order
    parts: list
    is_taker: bool
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    status: str = "MATCHED"
    tx_hash: str = ""
    time: int = field(default_factory=lambda: int(time.time()))

    @property
    def shares(self):
        return sum(shares for shares, _ in self.parts)

    @property
    def dollars(self):
        return sum(down(shares * price) for shares, price in self.parts)

    @property
    def fee(self):
        return sum(self.order.market.fee(*part) for part in self.parts) if self.is_taker else 0

    @property
    def amounts(self):
        """What the order gave, and what it took."""
        pair = self.dollars, self.shares
        return pair if self.order.side == "BUY" else pair[::-1]

    def row(self):
        """The other party holds the opposite outcome, so its prices are the complement of ours."""
        order, stranger = self.order, "0x" + "ee" * 32
        other = next(each for each in order.market.tokens if each != order.tokenId)

        def maker(order_id, token, shares, price):
            who = {"maker_address": order.maker, "owner": order.body["owner"], "side": order.side}
            what = {"asset_id": token, "matched_amount": plain(shares), "price": plain(price)}
            return {"order_id": order_id, "outcome": "", "fee_rate_bps": "", **who, **what}

        price = self.parts[-1][1]
        if self.is_taker:
            makers = [maker(stranger, other, shares, 1 - at) for shares, at in self.parts]
        else:
            makers = [maker(stranger, order.tokenId, 7, price)]
            makers += [maker(order.id, order.tokenId, *part) for part in self.parts]
        return {
            "id": self.id,
            "market": order.market.condition,
            "asset_id": order.tokenId if self.is_taker else other,
            "owner": order.body["owner"],
            "maker_address": order.maker,
            "taker_order_id": order.id if self.is_taker else stranger,
            "side": order.side,
            "trader_side": "TAKER" if self.is_taker else "MAKER",
            "price": plain(price if self.is_taker else 1 - price),
            "size": plain(self.shares + (0 if self.is_taker else 7)),
            "outcome": "",
            "status": f"TRADE_STATUS_{self.status}",
            "fee_rate_bps": "1000",
            "bucket_index": 0,
            "transaction_hash": self.tx_hash,
            "maker_orders": makers,
            "match_time": str(self.time),
            "last_update": str(self.time),
        }
