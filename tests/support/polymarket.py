"""A loopback stand-in for Polymarket's CLOB, Gamma, Data, relayer and geoblock services.

    with Polygon() as polygon, StandIn(polygon) as stand_in:
        market, trader = stand_in.market(), stand_in.trader(pusd=100)
        agent = make_agent("live", keys=[trader.key], config=stand_in.config())

It verifies signatures and HMACs, pages its lists, and settles on anvil. Its replies are
model-written; the official client trades against it in tests/polymarket/test_official_client.py.
"""

import secrets
import time
from decimal import Decimal
from typing import NamedTuple

from agent_sdk_polymarket.accounts import accounts_of
from tests.support import polymarket_chain as chain
from tests.support.polymarket_clob import Matcher, require, signer_of, typed
from tests.support.polymarket_data import DataRoutes
from tests.support.polymarket_records import Market, plain
from tests.support.polymarket_relayer import RELAYER_KEY, RelayerRoutes
from tests.support.polymarket_server import Server, check_hmac, new_credentials, route

ATTESTATION = "This message attests that I control the given wallet"
LOGIN = "address address,string timestamp,uint256 nonce,string message"
EXCHANGES = {"ctf": chain.EXCHANGE, "neg_risk": chain.NEG_RISK_EXCHANGE, "v2": chain.EXCHANGE_V3}


class Trader(NamedTuple):
    key: str
    address: str
    wallet: str


class StandIn(DataRoutes, RelayerRoutes, Server):
    """Makes markets and traders, and serves the CLOB beside the other services."""

    def __init__(self, polygon):
        super().__init__()
        self.polygon, self.clob = polygon, Matcher(polygon)
        self.blocked = False
        # While true, a blocked location may still sell.
        self.is_close_only = False
        # While true, the Data service lists no positions.
        self.data_lags = False
        self.blocked_targets = set()
        self.credentials, self.builder_keys = {}, {}
        self.nonces, self.relayed = {}, {}

    def config(self):
        urls = {f"POLYMARKET_{n}_URL": self.url for n in ("CLOB", "GAMMA", "DATA", "RELAYER")}
        return urls | {
            "POLYMARKET_GEOBLOCK_URL": f"{self.url}/api/geoblock",
            "POLYMARKET_RELAYER_KEY": RELAYER_KEY,
            **self.polygon.config(),
        }

    def market(self, kind="ctf", question="Will it rain?", *, stocked=True, **options):
        bids = options.pop("bids", [("0.48", 100), ("0.47", 100), ("0.01", 10**6)])
        asks = options.pop("asks", [("0.5", 100), ("0.51", 100), ("0.99", 10**6)])
        if kind == "v2":
            question_id, condition = b"", f"0x01{secrets.token_hex(16)}{'00' * 15}"
            tokens = [str(int(condition, 16) + side) for side in (0, 1)]
            if stocked:
                self.polygon.mint(chain.EXCHANGE_V3, tokens, chain.STOCK)
        else:
            question_id, condition, tokens = self.polygon.new_condition(EXCHANGES[kind])
        number = str(len(self.clob.markets) + 1)
        market = Market(number, question, condition, tokens, EXCHANGES[kind], **options)
        market.question_id, market.neg_risk = question_id, kind == "neg_risk"
        market.set_book(bids, asks)
        self.clob.markets[condition] = market
        return market

    def resolve(self, market, pays="1"):
        """Close a market, with each share of its first outcome paying `pays`."""
        market.closed, market.pays = True, Decimal(pays)
        part = int(market.pays * 10**6)
        if market.question_id:
            report = "reportPayouts(bytes32,uint256[])", market.question_id, [part, 10**6 - part]
        else:
            report = "report(uint256,uint256)", market.yes, part
        assert self.polygon.operate(market.ledger, *report)[1]
        for order in self.clob.orders.values():
            if order.market is market and order.status == "LIVE":
                order.status = "CANCELED_MARKET_RESOLVED"

    def trader(self, pusd=1000, kind="deposit", *, usdce=0, approvals=chain.APPROVALS):
        """A new key, whose wallet is deployed and approved unless `approvals` is None."""
        key, address = self.polygon.wallet(**{"USDC.e": usdce * 10**6})
        wallet = accounts_of(address)[kind].wallet
        self.polygon.set_balance(wallet, pusd * 10**6, chain.PUSD)
        calls = [chain.approval(*each) for each in approvals or ()]
        if kind == "eoa":
            for target, data in calls:
                self.polygon.send(key, target, data=data)
        elif approvals is not None:
            self.polygon.deploy_wallet(wallet)
            assert self.polygon.execute(wallet, calls)[1]
        return Trader(key, address, wallet)

    @route("GET /api/geoblock")
    def _geoblock(self, request):
        return {"blocked": self.blocked, "ip": "127.0.0.1", "country": "US", "region": "NY"}

    @route("GET /time")
    def _get_time(self, request):
        return int(time.time())

    @route("(POST) /auth/api-key|GET /auth/derive-api-key")
    def _log_in(self, request, creates):
        address, stamp = request.headers["POLY_ADDRESS"], request.headers["POLY_TIMESTAMP"]
        login = {"address": address, "timestamp": stamp, "message": ATTESTATION}
        login["nonce"] = int(request.headers["POLY_NONCE"])
        digest = typed({"name": "ClobAuthDomain", "version": "1"}, login, ClobAuth=LOGIN)[2]
        signature = bytes.fromhex(request.headers["POLY_SIGNATURE"][2:])
        require(signer_of(digest, signature) == address, "Invalid L1 Request headers", 401)
        require(
            bool(creates) != (address in self.credentials), "Could not create or derive api key"
        )
        key, secret, passphrase = self.credentials.setdefault(address, new_credentials())
        return {"apiKey": key, "secret": secret, "passphrase": passphrase}

    def _authenticate(self, request):
        """The caller's address and API key."""
        address = request.headers["POLY_ADDRESS"]
        check_hmac(request, "POLY", self.credentials.get(address))
        return address, self.credentials[address][0]

    @route("POST /auth/builder-api-key")
    def _builder_key(self, request):
        self._authenticate(request)
        key, secret, passphrase = made = new_credentials()
        self.builder_keys[key] = made
        return {"key": key, "secret": secret, "passphrase": passphrase}

    @route("GET /book")
    def _book(self, request):
        market = self.clob.market_of(token := request.get("token_id"))
        require(not market.closed, "No orderbook exists for the requested token id", 404)
        sides = {
            side: [
                {"price": plain(price), "size": plain(levels[price])}
                for price in sorted(levels, reverse=side == "asks")
            ]
            for side, levels in market.books[token].items()
        }
        rules = {"min_order_size": "5", "tick_size": market.tick, "neg_risk": market.neg_risk}
        about = {"market": market.condition, "asset_id": token, "last_trade_price": ""}
        return about | sides | rules | {"hash": "0" * 40, "timestamp": str(int(time.time() * 1000))}

    @route("POST /midpoints")
    def _midpoints(self, request):
        markets = {row["token_id"]: self.clob.market_of(row["token_id"]) for row in request.body}
        return {token: plain(m.price(token)) for token, m in markets.items() if not m.closed}

    @route(r"GET /markets-by-token/(\d+)")
    def _by_token(self, request, token):
        return {"condition_id": self.clob.market_of(token).condition}

    @route(r"GET /clob-markets/(\w+)")
    def _clob_market(self, request, condition):
        market = self.clob.markets[condition.ljust(66, "0")]
        tokens = [{"t": market.no, "o": "No"}, {"t": market.yes, "o": "Yes"}]
        row = {"t": tokens, "mts": float(market.tick), "mos": 5, "ao": not market.closed}
        fee = {"fd": {"r": float(market.fee_rate), "e": 1}} if market.fee_rate != "0" else {}
        return row | fee | {"mbf": 1000, "tbf": 1000} | ({"nr": True} if market.neg_risk else {})

    @route("POST /order")
    def _post(self, request):
        address, key = self._authenticate(request)
        is_closing = self.is_close_only and request.body["order"]["side"] == "SELL"
        require(is_closing or not self.blocked, "Trading restricted in your region", 403)
        require(request.body["owner"] == key, "the order owner has to be the owner of the API KEY")
        return self.clob.post(request.body, address)

    @route("DELETE /order(s?)")
    def _cancel(self, request, several):
        ids = request.body if several else [request.body["orderID"]]
        return self.clob.cancel(ids, self._authenticate(request)[1])

    @route(r"GET /data/order/(\w+)")
    def _order(self, request, order_id):
        owner, order = self._authenticate(request)[1], self.clob.orders.get(order_id)
        return order.row() if order and order.body["owner"] == owner else None

    @route("GET /data/(orders|trades)")
    def _list(self, request, what):
        owner = self._authenticate(request)[1]
        if what == "orders":
            found = [each for each in self.clob.orders.values() if each.status == "LIVE"]
        else:
            after = int(request.get("after", 0))
            found = [each for each in self.clob.trades if each.time >= after]
        rows = [
            row
            for row in (each.row() for each in found)
            if row["owner"] == owner
            and all(request.get(name, row[name]) == row[name] for name in ("id", "asset_id"))
        ]
        rows, cursor = self._page(rows, request.get("next_cursor"))
        return {"data": rows, "next_cursor": cursor or "LTE=", "count": len(rows)}

    @route("GET /balance-allowance/update")
    def _refresh(self, request):
        self._authenticate(request)
        is_cash = request.get("asset_type") == "COLLATERAL"
        require(is_cash != ("token_id" in request.query), "Invalid asset type")
        return {}

    @route("GET /balance-allowance")
    def _allowances(self, request):
        """Of pUSD or a ledger's shares. The official client asks when an order is refused."""
        wallet = accounts_of(self._authenticate(request)[0])["deposit"].wallet
        if token_id := request.get("token_id"):
            token = self.clob.market_of(token_id).ledger
            [balance] = self.polygon.shares(wallet, token, [token_id])
        else:
            token, balance = chain.PUSD, self.polygon.balance(wallet, chain.PUSD)
        allowances = {
            spender: str((2**256 - 1) * self.polygon.is_approved(wallet, token, spender))
            for spender in EXCHANGES.values()
        }
        return {"balance": str(balance), "allowances": allowances}
