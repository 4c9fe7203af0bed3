"""The stand-in's exchange: it checks orders as Polymarket is documented to, and settles on anvil.

Its replies are model-written, after Polymarket's documentation and its official client.
"""

import time
from decimal import Decimal

from eth_account.messages import encode_typed_data
from eth_hash.auto import keccak

from agent_sdk_evm.crypto import recover_address
from agent_sdk_polymarket.accounts import accounts_of
from tests.support import polymarket_chain as chain
from tests.support.polymarket_records import MICRO, Order, Trade, base, down, plain

PLACES = {"0.1": 3, "0.01": 4, "0.005": 5, "0.0025": 6, "0.001": 5, "0.0001": 6}
ORDER = (
    "uint256 salt,address maker,address signer,uint256 tokenId,uint256 makerAmount,"
    "uint256 takerAmount,uint8 side,uint8 signatureType,uint256 timestamp,bytes32 metadata,"
    "bytes32 builder"
)
WRAPPER = (
    "Order contents,string name,string version,uint256 chainId,address verifyingContract,"
    "bytes32 salt"
)
NO_MATCH = (
    "no orders found to match with FAK order. "
    "FAK orders are partially filled or killed if no match is found."
)


class Refusal(Exception):
    def __init__(self, text, status=400):
        self.text, self.status = text, status


def require(condition, text, status=400):
    if not condition:
        raise Refusal(text, status)


def typed(domain, message, **types):
    """A message's domain separator, struct hash and digest, by eth_account."""
    declared = {
        name: [dict(zip(("type", "name"), each.split(), strict=True)) for each in text.split(",")]
        for name, text in types.items()
    }
    encoded = encode_typed_data({"chainId": 137, **domain}, declared, message)
    return encoded.header, encoded.body, keccak(b"\x19\x01" + encoded.header + encoded.body)


def signer_of(digest, signature):
    require(len(signature) == 65 and signature[64] in (27, 28), "invalid signature")
    return recover_address(digest, signature[:64] + bytes([signature[64] - 27]))


class Matcher:
    def __init__(self, polygon):
        self.polygon = polygon
        self.markets = {}
        self.orders = {}
        self.trades = []
        self.allowed_keys = set()
        # While false, trades stay MATCHED until `settle()`.
        self.settles = True
        # While true, a crossing order is DELAYED until `release()`.
        self.delays = False

    def market_of(self, token):
        found = next((each for each in self.markets.values() if token in each.tokens), None)
        require(found, "market not found", 404)
        return found

    def post(self, body, key):
        market = self.market_of(body["order"]["tokenId"])
        order_id = self._verify(body["order"], market, key)
        require(order_id not in self.orders, f"order {order_id} is invalid. Duplicated.")
        require(not market.closed, f"the orderbook {body['order']['tokenId']} does not exist")
        order = Order(order_id, body, market, *self._terms(body, market))
        self._check_rules(order)
        self._check_funds(order)
        self.orders[order_id] = order
        if self.delays:
            order.status = "DELAYED"
        else:
            self._match(order)
            require(order.status != "UNMATCHED", NO_MATCH)
        gave, took = map(plain, order.trades[0].amounts) if order.trades else ("", "")
        return {
            "success": True,
            "errorMsg": "",
            "orderID": order_id,
            "status": "matched" if order.trades else order.status.lower(),
            "makingAmount": gave,
            "takingAmount": took,
            **({"tradeIDs": [trade.id for trade in order.trades]} if order.trades else {}),
        }

    def _verify(self, order, market, key):
        numbers = ("tokenId", "makerAmount", "takerAmount", "timestamp", "expiration")
        is_typed = all(isinstance(order[name], str) for name in numbers)
        require(is_typed and 0 <= order["salt"] < 2**53, "Invalid order payload")
        kind = order["signatureType"]
        wallets = [each.wallet for each in accounts_of(key).values() if each.signature_type == kind]
        require(
            order["maker"] in wallets and order["signer"] == (order["maker"] if kind == 3 else key),
            "the order signer address has to be the address of the API KEY",
        )
        require(kind or key in self.allowed_keys, "maker address not allowed")
        message = order | {name: int(order[name]) for name in numbers}
        message["side"] = ["BUY", "SELL"].index(order["side"])
        domain = {
            "name": "Polymarket CTF Exchange",
            "version": "3" if market.exchange == chain.EXCHANGE_V3 else "2",
            "verifyingContract": market.exchange,
        }
        separator, struct, order_id = typed(domain, message, Order=ORDER)
        digest, signature = order_id, bytes.fromhex(order["signature"][2:])
        if kind == 3:
            tail = separator + struct + f"Order({ORDER})".encode() + b"\x00\xba"
            require(signature[65:] == tail, "invalid signature")
            wallet = {"name": "DepositWallet", "version": "1", "verifyingContract": order["maker"]}
            wrapped = {"contents": message, "chainId": 137, "salt": bytes(32), **wallet}
            digest = typed(domain, wrapped, TypedDataSign=WRAPPER, Order=ORDER)[2]
            signature = signature[:65]
        require(signer_of(digest, signature) == key, "invalid signature")
        return "0x" + order_id.hex()

    def _terms(self, body, market):
        """The order's price and its size in shares."""
        order, tick = body["order"], Decimal(market.tick)
        gives, takes = (int(order[name]) * MICRO for name in ("makerAmount", "takerAmount"))
        dollars, shares = (gives, takes) if order["side"] == "BUY" else (takes, gives)
        is_market_buy = order["side"] == "BUY" and body["orderType"] in ("FAK", "FOK")
        coarse, fine = (dollars, shares) if is_market_buy else (shares, dollars)
        places = PLACES[market.tick]
        require(
            coarse > 0 < fine and coarse % Decimal("0.01") == 0 == fine % Decimal(10) ** -places,
            f"invalid amounts, the order supports a max accuracy of 2 and {places} decimals",
        )
        exact = dollars / shares
        price = exact // tick * tick
        require(
            tick <= price <= 1 - tick
            and exact - price < (Decimal("0.0001") if is_market_buy else MICRO),
            f"order is invalid. Price ({exact:.6f}) breaks minimum tick size rule: {tick}",
        )
        return price, shares

    def _crossed(self, order):
        book = order.market.books[order.tokenId]
        if order.side == "BUY":
            return book["asks"], sorted(price for price in book["asks"] if price <= order.price)
        return book["bids"], sorted((p for p in book["bids"] if p >= order.price), reverse=True)

    def _check_rules(self, order):
        kind, crosses = order.body["orderType"], bool(self._crossed(order)[1])
        rests, expiration = kind in ("GTC", "GTD"), int(order.expiration)
        require(rests or (kind == "FAK" and "postOnly" not in order.body), "Invalid order payload")
        require(
            expiration > time.time() + 175 if kind == "GTD" else not expiration,
            "invalid expiration",
        )
        require(not rests or order.size >= 5, f"Size ({order.size}) lower than the minimum: 5")
        if crosses:
            require(not order.body.get("postOnly"), "invalid post-only order: order crosses book")
            is_enough = order.side == "SELL" or int(order.makerAmount) >= 10**6
            require(is_enough, "invalid amount for a marketable BUY order, min size: $1")

    def _check_funds(self, order):
        polygon, market, maker = self.polygon, order.market, order.maker
        ours = [
            each for each in self.orders.values() if (each.maker, each.side) == (maker, order.side)
        ]
        if order.side == "BUY":
            token, held = chain.PUSD, polygon.balance(maker, chain.PUSD)
        else:
            token, [held] = market.ledger, polygon.shares(maker, market.ledger, [order.tokenId])
            ours = [each for each in ours if each.tokenId == order.tokenId]
        for each in ours:
            if each.status == "LIVE":
                held -= base(
                    (each.size - each.matched) * (each.price if order.side == "BUY" else 1)
                )
            held -= sum(base(t.amounts[0]) for t in each.trades if t.status == "MATCHED")
        needed = int(order.makerAmount)
        require(held >= needed, "not enough balance / allowance: the balance is not enough")
        retired = [chain.RETIRED_ADAPTER] * (market.exchange == chain.NEG_RISK_EXCHANGE)
        for spender in (market.exchange, *retired):
            require(
                polygon.is_approved(maker, token, spender, 2**256 - 1),
                "not enough balance / allowance: the allowance is not enough "
                f"-> spender: {spender}",
            )

    def _match(self, order):
        depth, prices = self._crossed(order)
        is_market = order.body["orderType"] == "FAK"
        by_dollars = is_market and order.side == "BUY"
        left, parts = int(order.makerAmount) * MICRO if by_dollars else order.size, []
        for price in prices:
            wanted = down(left / price) if by_dollars else left
            parts.append((shares := min(wanted, depth[price]), price))
            depth[price] -= shares
            left -= down(shares * price) if by_dollars else shares
            if not depth[price]:
                del depth[price]
            if shares == wanted:
                break
        order.status = "LIVE" if not is_market else "MATCHED" if parts else "UNMATCHED"
        if parts:
            self._trade(order, parts, is_taker=True)

    def _trade(self, order, parts, is_taker):
        trade = Trade(order, parts, is_taker)
        order.trades.append(trade)
        self.trades.append(trade)
        order.matched += trade.shares
        if order.matched >= order.size:
            order.status = "MATCHED"
        if self.settles:
            self.settle()

    def release(self):
        for order in [each for each in self.orders.values() if each.status == "DELAYED"]:
            self._match(order)

    def take(self, order_id, shares):
        """Someone else trades against a resting order."""
        order = self.orders[order_id]
        assert order.status == "LIVE"
        self._trade(order, [(Decimal(shares), order.price)], is_taker=False)

    def settle(self):
        for trade in [each for each in self.trades if each.status == "MATCHED"]:
            order = trade.order
            tx_hash, worked = self.polygon.operate(
                order.market.exchange,
                "fill(bytes32,address,uint8,address,uint256,uint256,uint256,uint256)",
                *(order.id, order.maker, int(order.side == "SELL"), order.market.ledger),
                *(order.tokenId, *map(base, trade.amounts), base(trade.fee)),
            )
            trade.tx_hash, trade.status = tx_hash, "CONFIRMED" if worked else "FAILED"

    def cancel(self, ids, owner):
        mine = [each for each in map(self.orders.get, ids) if each and each.body["owner"] == owner]
        done = [each for each in mine if each.status == "LIVE"]
        for order in done:
            order.status = "CANCELED"
        kept = dict.fromkeys(ids, "Order not found or already canceled")
        kept |= {each.id: "order is delayed" for each in mine if each.status == "DELAYED"}
        cancelled = [each.id for each in done]
        return {
            "canceled": cancelled,
            "not_canceled": {id_: why for id_, why in kept.items() if id_ not in cancelled},
        }
