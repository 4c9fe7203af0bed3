"""Loopback stand-ins for LI.FI and Relay, model-written from their documentation.

Both quote from one `Market`, whose orders really execute. They refuse what the real ones refuse.
"""

import json
import re
import threading
import time
from collections import defaultdict, deque
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.swidge_market import DEPOSITORY, DIAMOND, NoRoute, TooSmall

HANG = "hang"


class Refusal(Exception):
    """An HTTP status and a body."""


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        pass


class Service:
    """`script[path]` holds replies that come first: (status, body[, headers]), or HANG.

    `edit` may change a quote before it is sent. `asked` lists each request's path and fields.
    """

    def __init__(self, market):
        self.market = market
        self.reset()
        self._closing = threading.Event()
        service = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True
            wbufsize = -1

            def do_GET(self):
                url = urlsplit(self.path)
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                fields = json.loads(body) if body else dict(parse_qsl(url.query))
                status, reply, headers = service._answer(self, url.path, fields)
                text = reply.encode() if isinstance(reply, str) else json.dumps(reply).encode()
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(text)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(text)

            do_POST = do_GET

            def log_message(self, *arguments):
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def reset(self):
        self.script = defaultdict(deque)
        self.asked = []
        self.edit = None
        self.delay = 0
        # The share of a trade's value that the service keeps.
        self.fee = Decimal("0.0025")
        self.gas_usd = "0.01"
        self.quota = dict(self.QUOTAS)

    def close(self):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def count(self, path):
        return sum(asked == path for asked, _ in self.asked)

    def _answer(self, request, path, fields):
        self.asked.append((path, fields))
        time.sleep(self.delay)
        if self.script[path]:
            if (scripted := self.script[path].popleft()) == HANG:
                self._closing.wait(60)
                return 504, "", {}
            return (*scripted, {})[:3]
        if (answer := self.routes.get((request.command, path))) is None:
            return 404, {"message": "Not Found"}, {}
        self.quota[path] -= 1
        try:
            if self.quota[path] < 0:
                raise Refusal(429, self.RATE_LIMITED)
            status, reply = 200, answer(fields, request.headers)
        except Refusal as refusal:
            status, reply = refusal.args
        if status == 200 and self.edit and "quote" in path:
            self.edit(reply)
        return status, reply, self.limit_headers(path)

    def limit_headers(self, path):
        return {}

    def network(self, chain_id):
        return "solana" if int(chain_id) == self.SOLANA_ID else f"ethereum:{chain_id}"

    def currency(self, coin):
        chain_id = self.SOLANA_ID if coin.network == "solana" else int(coin.network[9:])
        return {
            "chainId": chain_id,
            "address": coin.address,
            "symbol": coin.symbol,
            "name": coin.symbol,
            "decimals": coin.decimals,
        }


class LifiService(Service):
    SOLANA_ID = 1151111081099710
    KEY = "made-up-lifi-key"
    QUOTAS = (("/quote", 75), ("/status", 100))
    RATE_LIMITED = {"message": "Rate limit exceeded", "code": 1005}
    REQUIRED = ("fromChain", "toChain", "fromToken", "toToken", "fromAmount", "fromAddress")

    @property
    def routes(self):
        return {("GET", "/quote"): self.quote, ("GET", "/status"): self.status}

    def reset(self):
        super().reset()
        # Slippage applies to each leg.
        self.legs = 1
        # A bridge's own fee, in the native token, on top of the amount.
        self.native_fee = 0

    def limit_headers(self, path):
        return {
            "ratelimit-limit": dict(self.QUOTAS)[path],
            "ratelimit-remaining": max(self.quota[path], 0),
            "ratelimit-reset": 7200 if path == "/quote" else 60,
        }

    def quote(self, query, headers):
        if headers.get("x-lifi-api-key", self.KEY) != self.KEY:
            raise Refusal(401, {"message": "Invalid API key", "code": 1010})
        slippage = Decimal(query.get("slippage", "0.005"))
        try:
            if any(name not in query for name in self.REQUIRED) or not 0 <= slippage <= 1:
                raise ValueError("querystring is invalid")
            order = self.market.order(
                DIAMOND,
                (self.network(query["fromChain"]), query["fromToken"], query["fromAddress"]),
                (
                    self.network(query["toChain"]),
                    query["toToken"],
                    query.get("toAddress", query["fromAddress"]),
                ),
                query["fromAmount"],
                self.fee,
                1 - (1 - slippage) ** self.legs,
                self.native_fee,
            )
            if order.impact > Decimal(query.get("maxPriceImpact", "0.1")):
                raise NoRoute("Price impact is higher than the max allowed")
        except ValueError as error:
            raise Refusal(400, {"message": str(error), "code": 1011}) from None
        except NoRoute as error:
            errors = {"filteredOut": [{"overallPath": "", "reason": str(error)}], "failed": []}
            message = "No available quotes for the requested transfer"
            raise Refusal(404, {"message": message, "code": 1002, "errors": errors}) from None
        return self._step(order)

    def _step(self, order):
        source, target = self.currency(order.source), self.currency(order.target)
        ledger = self.market.ledgers[order.source.network]

        def cost(name, coin, amount, included):
            token, usd = self.currency(coin), coin.usd(amount)
            return {"name": name, "token": token, "amount": str(amount), "amountUSD": usd} | {
                "included": included
            }

        fees = [cost("LIFI Fixed Fee", order.source, order.fee, True)]
        if order.native_fee:
            fees.append(cost("Bridge native fee", ledger.native, order.native_fee, False))
        if order.source.network == "solana":
            request = {"data": ledger.transaction(order)}
        else:
            call = ledger.call(order)
            request = call | {"value": hex(call["value"]), "gasLimit": "0x7a120", "gasPrice": "0x1"}
        gas = {"type": "SEND", "token": self.currency(ledger.native), "amount": "1000"}
        return {
            "type": "lifi",
            "id": order.id,
            "tool": "across" if order.is_bridge else "sushiswap",
            "action": {
                "fromChainId": source["chainId"],
                "toChainId": target["chainId"],
                "fromToken": source,
                "toToken": target,
                "fromAmount": str(order.amount),
                "fromAddress": order.sender,
                "toAddress": order.recipient,
            },
            "estimate": {
                "fromAmount": str(order.amount),
                "toAmount": str(order.output),
                "toAmountMin": str(order.minimum),
                "fromAmountUSD": order.source.usd(order.amount),
                "toAmountUSD": order.target.usd(order.output),
                "approvalAddress": DIAMOND,
                "executionDuration": 12.5,
                "feeCosts": fees,
                "gasCosts": [gas | {"amountUSD": self.gas_usd}],
            },
            "includedSteps": [{"estimate": {"approvalAddress": "0x" + "66" * 20}}],
            "transactionRequest": request,
        }

    def status(self, query, headers):
        if "txHash" not in query or query.get("bridge", "across") != "across":
            raise Refusal(400, {"message": "querystring is invalid", "code": 1011})
        if (order := self.market.order_paid_by(query["txHash"])) is None:
            raise Refusal(404, {"message": "Transaction hash not found", "code": 1003})
        fate, payout = self.market.settle(order)
        status, substatus = {
            "success": ("DONE", "COMPLETED"),
            "partial": ("DONE", "PARTIAL"),
            "refund": ("DONE", "REFUNDED"),
            "failure": ("FAILED", "UNKNOWN_FAILED_ERROR"),
            "slow": ("PENDING", "WAIT_DESTINATION_TRANSACTION"),
        }[fate]
        token = self.currency(payout.coin if payout else order.target)
        receiving = {"chainId": token["chainId"]}
        if payout:
            receiving |= {"txHash": payout.tx, "token": token, "amount": str(payout.amount)}
        sending = {"txHash": query["txHash"]}
        return {"status": status, "substatus": substatus, "sending": sending} | {
            "receiving": receiving
        }


class RelayService(Service):
    SOLANA_ID = 792703809
    KEY = "made-up-relay-key"
    QUOTAS = (("/quote/v3", 50), ("/intents/status/v3", 200))
    RATE_LIMITED = {"message": "Too many requests", "errorCode": "RATE_LIMITED"}
    REQUIRED = frozenset(
        {"user", "originChainId", "destinationChainId", "originCurrency", "destinationCurrency"}
        | {"amount", "tradeType"}
    )
    OPTIONAL = frozenset(
        {"recipient", "slippageTolerance", "refundTo", "explicitDeposit", "ttl", "maxRouteLength"}
    )

    @property
    def routes(self):
        return {("POST", "/quote/v3"): self.quote, ("GET", "/intents/status/v3"): self.status}

    def quote(self, body, headers):
        def refusal(status, code, message):
            return Refusal(status, {"message": str(message), "errorCode": code})

        if headers.get("x-api-key") != self.KEY:
            raise refusal(401, "UNAUTHORIZED_QUOTE", "An API key is required")
        if wrong := (self.REQUIRED - body.keys()) | (body.keys() - self.REQUIRED - self.OPTIONAL):
            raise refusal(400, "INVALID_REQUEST_PARAMS", f"body/{min(wrong)} is invalid")
        bps = body.get("slippageTolerance", "50")
        if not re.fullmatch("[0-9]{1,4}|10000", bps):
            raise refusal(400, "INVALID_SLIPPAGE_TOLERANCE", "Invalid slippage tolerance")
        try:
            order = self.market.order(
                DEPOSITORY,
                (self.network(body["originChainId"]), body["originCurrency"], body["user"]),
                (
                    self.network(body["destinationChainId"]),
                    body["destinationCurrency"],
                    body.get("recipient", body["user"]),
                ),
                body["amount"],
                self.fee,
                Decimal(bps) / 10_000,
            )
        except ValueError as error:
            raise refusal(400, "INVALID_ADDRESS", error) from None
        except TooSmall as error:
            raise refusal(400, "AMOUNT_TOO_LOW", error) from None
        except NoRoute as error:
            raise refusal(400, "NO_SWAP_ROUTES_FOUND", error) from None
        return self._quote(order)

    def _quote(self, order):
        def money(coin, amount, minimum):
            return {"currency": self.currency(coin), "amount": str(amount)} | {
                "minimumAmount": str(minimum),
                "amountUsd": coin.usd(amount),
            }

        def step(name, data):
            data = data | {"value": str(data["value"])} if "value" in data else data
            return {"id": name, "kind": "transaction", "status": "incomplete", "data": data}

        ledger = self.market.ledgers[order.source.network]
        if order.source.network == "solana":
            steps = [step("deposit", ledger.instructions(order))]
        else:
            steps = [step("approve", each) for each in ledger.approvals(order)]
            steps.append(step("deposit" if order.is_bridge else "swap", ledger.call(order)))
        none = {"usd": "0", "amount": "0", "amountFormatted": "0"}
        fee = {"usd": f"-{order.source.usd(order.fee) or 0}", "amount": str(order.fee)}
        return {
            "requestId": order.id,
            "steps": steps,
            "fees": dict.fromkeys(("execution", "swap", "app", "sponsored"), none)
            | {"platform": fee, "currency": self.currency(order.source)},
            "originGas": money(ledger.native, 1000, 1000) | {"amountUsd": self.gas_usd},
            "details": {
                "sender": order.sender.lower() if order.sender[:2] == "0x" else order.sender,
                "recipient": order.recipient,
                "currencyIn": money(order.source, order.amount, order.amount),
                "currencyOut": money(order.target, order.output, order.minimum),
                "timeEstimate": 2,
            },
        }

    def status(self, query, headers):
        if (order := self.market.orders.get(query.get("requestId"))) is None:
            return {"status": "unknown"}
        if not self.market.deposits(order):
            return {"status": "waiting"}
        fate, payout = self.market.settle(order)
        return {
            "status": {"slow": "pending", "partial": "success"}.get(fate, fate),
            "inTxHashes": self.market.deposits(order),
            "txHashes": [payout.tx] if payout else [],
            "failReason": "N/A" if fate in ("success", "slow") else "SLIPPAGE",
            "refundFailReason": "MANUAL_REFUND_REQUIRED" if fate == "failure" else "N/A",
        }
