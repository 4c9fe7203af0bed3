"""The Relay engine, on its v3 API. Quotes need a key."""

from collections.abc import Collection
from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field

from agent_sdk_core import BaseUnits, Exact, Reply, Services
from agent_sdk_swidge import api
from agent_sdk_swidge.api import Api, Body, Currency, malformed, parse, sentence
from agent_sdk_swidge.checks import is_wrapping, unsafe
from agent_sdk_swidge.engine import (
    Cost,
    Deposit,
    Engine,
    Offer,
    Progress,
    QuoteError,
    Side,
    SwapStatus,
    Trade,
)

SPENDERS = (
    "0x4cd00e387622c35bddb9b4c962c136462338bc31",  # Depository
    "0x5567954cd026cebfe486062cb75848e0f1c12e58",  # ApprovalProxy v3.2
    "0xccc88a9d1b4ed6b0eaba998850414b24f1c315be",  # ApprovalProxy v3
)
# Anyone can make a router call anything, so an allowance given to one is anyone's to take.
ROUTERS = (
    "0x0729e2a4716d9f7dd17858d5d504426d228697f7",  # Router v3.2
    "0xb92fe925dc43a0ecde6c8b1a2709c170ec4fff4f",  # Router v3
    "0xa5f565650890fba1824ee0f21ebbbf660a179934",  # Receiver
)
SOLANA_ID = 792703809
QUOTES_PER_MINUTE = 50
STATUSES_PER_MINUTE = 200
APPROVE = "0x095ea7b3" + "0" * 24

OUTCOMES: dict[str, SwapStatus] = {
    "success": "success",
    "refund": "refund",
    "refunded": "refund",
    "failure": "failure",
}
PASSING_CODES = (
    "RATE_LIMITED",
    "SERVICE_UNAVAILABLE",
    "PRICE_FETCH_FAILED",
    "REQUEST_TIMED_OUT",
    "RPC_HTTP_ERROR",
    "ROUTE_TEMPORARILY_RESTRICTED",
)
NO_ROUTE_PREFIXES = (
    "NO_",
    "UNSUPPORTED_",
    "INSUFFICIENT_LIQUIDITY",
    "SWAP_IMPACT_TOO_HIGH",
    "CHAIN_DISABLED",
    "SOLANA_TX_TOO_LARGE",
)


class _Money(Body):
    currency: Currency
    amount: BaseUnits
    minimum_amount: BaseUnits | None = None
    amount_usd: Exact | None = None


class _Details(Body):
    sender: str
    recipient: str
    currency_in: _Money
    currency_out: _Money
    time_estimate: Exact | None = None


class _Fee(Body):
    amount: int = 0
    usd: Annotated[Decimal, Field(max_digits=60)] | None = None

    @property
    def cost(self) -> Decimal | None:
        return self.usd and -self.usd


class _Fees(Body):
    currency: Currency
    execution: _Fee = Field(default_factory=_Fee)
    swap: _Fee = Field(default_factory=_Fee)
    platform: _Fee = Field(default_factory=_Fee)
    app: _Fee = Field(default_factory=_Fee)


class _Step(Body):
    id: str
    kind: str
    status: str
    data: dict[str, Any] = Field(default_factory=dict)


class _Quote(Body):
    request_id: str
    steps: list[_Step]
    details: _Details
    fees: _Fees
    origin_gas: _Money | None = None


class _Status(Body):
    status: str
    tx_hashes: list[str] | None = None
    fail_reason: str | None = None
    refund_fail_reason: str | None = None


class Relay(Engine):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._api = Api(services, "RELAY", "https://api.relay.link", "x-api-key", SOLANA_ID)

    def missing(self) -> str | None:
        return None if self._api.key else "It needs a key. Set AGENT_SDK_RELAY_KEY."

    def contracts(self, network: str) -> Collection[str]:
        return SPENDERS + ROUTERS if network in api.MAIN_NETWORKS else ()

    def spenders(self, network: str) -> Collection[str]:
        return SPENDERS if network in api.MAIN_NETWORKS else ()

    def quote(self, trade: Trade) -> Offer:
        body = {
            "user": trade.sender,
            "recipient": trade.recipient,
            "refundTo": trade.sender,
            "originChainId": self._api.chain_id(trade.source.asset.network),
            "destinationChainId": self._api.chain_id(trade.target.asset.network),
            "originCurrency": trade.source.asset.address,
            "destinationCurrency": trade.target.asset.address,
            "amount": str(trade.amount),
            "tradeType": "EXACT_INPUT",
            "slippageTolerance": str(int(trade.slippage * 100)),
            "explicitDeposit": True,
        }
        # A shorter route may fit a Solana transaction where the best one does not.
        for shorter in ({}, {"maxRouteLength": 4}, {"maxRouteLength": 3}):
            reply = self._api.request(
                "POST",
                "/quote/v3",
                json=body | shorter,
                timeout=api.QUOTE_TIMEOUT,
                per_minute=QUOTES_PER_MINUTE,
            )
            if reply.status == 200:
                return self._offer(parse(_Quote, reply.json()), trade)
            if api.error_of(reply).get("errorCode") != "SOLANA_TX_TOO_LARGE":
                break
        raise _refusal(reply)

    def _offer(self, quote: _Quote, trade: Trade) -> Offer:
        details = quote.details
        if details.currency_out.minimum_amount is None:
            raise malformed("it states no minimum output.")
        transaction, spender = self._transaction(quote.steps, trade)
        return Offer(
            send=self._side(details.currency_in, details.sender),
            receive=self._side(details.currency_out, details.recipient),
            minimum=details.currency_out.minimum_amount,
            transaction=transaction,
            spender=spender,
            costs=self._costs(quote),
            reference=quote.request_id,
            seconds=api.whole_seconds(details.time_estimate),
            # A "deposit" on one network is filled by a solver, as a bridge is.
            is_atomic=not trade.is_bridge and any(step.id == "swap" for step in quote.steps),
        )

    def _side(self, money: _Money, wallet: str) -> Side:
        return Side(
            token=self._api.token(money.currency),
            wallet=wallet,
            amount=money.amount,
            usd=money.amount_usd,
        )

    def _costs(self, quote: _Quote) -> list[Cost]:
        fees, token = quote.fees, self._api.token(quote.fees.currency)
        named = {
            "Execution fee": fees.execution,
            "Swap fee": fees.swap,
            "Relay fee": fees.platform,
            "App fee": fees.app,
        }
        costs = [
            Cost(name=name, kind="included", token=token, amount=abs(fee.amount), usd=fee.cost)
            for name, fee in named.items()
            # A positive figure in dollars is a better price, not a fee.
            if fee.amount and (fee.usd or 0) <= 0
        ]
        if gas := quote.origin_gas:
            token, usd = self._api.token(gas.currency), gas.amount_usd
            costs.append(Cost(name="Gas", kind="gas", token=token, amount=gas.amount, usd=usd))
        return costs

    def _transaction(self, steps: list[_Step], trade: Trade) -> tuple[dict[str, Any], str | None]:
        """The one transaction that pays, and its spender. Approvals are ours to build."""
        steps = [step for step in steps if step.status != "complete"]
        if any(step.kind != "transaction" for step in steps):
            raise unsafe("it asks for a signature, which could move funds unseen")
        paying = [step.data for step in steps if step.id != "approve"]
        if len(paying) != 1:
            raise malformed(f"it has {len(paying)} transactions that pay, not one.")
        if trade.source.asset.network == "solana":
            return {
                "instructions": paying[0].get("instructions"),
                "lookup_tables": paying[0].get("addressLookupTableAddresses") or [],
            }, None
        transaction = self._api.evm_transaction(paying[0], trade)
        spenders = {self._spender(step.data, trade) for step in steps if step.id == "approve"}
        if len(spenders) > 1:
            raise unsafe("it asks for approvals to several contracts")
        if trade.source.standard == "native" or is_wrapping(trade, transaction):
            return transaction, next(iter(spenders), None)
        # Relay leaves out an approval that is in place, but another swap may yet use that up.
        return transaction, next(iter(spenders), transaction["to_address"])

    def _spender(self, request: dict[str, Any], trade: Trade) -> str:
        call = self._api.evm_transaction(request, trade)
        data: str = call["data"].lower()
        if call["to_address"].lower() != trade.source.asset.address.lower():
            raise unsafe("it asks to approve another token")
        if not data.startswith(APPROVE):
            raise unsafe("its approval step is no approval")
        return "0x" + data.removeprefix(APPROVE)[:40]

    def status(self, deposit: Deposit) -> Progress:
        reply = self._api.request(
            "GET",
            "/intents/status/v3",
            params={"requestId": deposit.reference},
            timeout=api.STATUS_TIMEOUT,
            per_minute=STATUSES_PER_MINUTE,
        )
        if reply.status != 200:
            return Progress("delayed", f"Relay answered HTTP {reply.status}.")
        found = parse(_Status, reply.json())
        words = (found.status, found.fail_reason, found.refund_fail_reason)
        return Progress(
            OUTCOMES.get(found.status, "delayed"),
            sentence("Relay reports " + ", ".join(w for w in words if w and w != "N/A")),
            txs=found.tx_hashes or [],
        )


def _refusal(reply: Reply) -> QuoteError:
    error = api.error_of(reply)
    code = str(error.get("errorCode", reply.status))[:60]
    words = f"{sentence(error.get('message'))[:-1]} ({code})."
    if code == "UNAUTHORIZED_QUOTE" or reply.status == 401:
        return QuoteError(f"{words} Check AGENT_SDK_RELAY_KEY.", code="bad_engine_key")
    if code == "AMOUNT_TOO_LOW":
        return QuoteError(f"{words} Send a larger amount.", code="amount_too_small")
    if code.startswith(NO_ROUTE_PREFIXES):
        return QuoteError(f"{words} {api.NO_ROUTE}", code="no_route")
    if code in PASSING_CODES or (reply.is_transient and code != "DESTINATION_TX_FAILED"):
        return QuoteError(f"{words} Try again.", code="engine_unavailable", retryable=True)
    return QuoteError(f"{words} Check the request and the wallet.", code="engine_refused")
