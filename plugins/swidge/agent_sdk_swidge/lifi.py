"""The LI.FI engine. It needs no key."""

from collections.abc import Collection
from decimal import ROUND_DOWN, Decimal
from typing import Annotated, Any

from pydantic import Field

from agent_sdk_core import BaseUnits, Exact, Reply, Services, family_name
from agent_sdk_swidge import api
from agent_sdk_swidge.api import Api, Body, Currency, malformed, parse, sentence
from agent_sdk_swidge.checks import keeps_slippage, unsafe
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

DIAMOND = "0x1231deb6f5749ef6ce6943a275a1d3e7486f4eae"
SOLANA_ID = 1151111081099710
STATUSES_PER_MINUTE = 100

# Its server or a third party failed, or the route moved while it built the transaction.
PASSING_CODES = (1001, 1006, 1007, 1008, 1009, 1012)

Usd = Annotated[Exact | None, Field(default=None, validation_alias="amountUSD")]


class _Cost(Body):
    name: str = "Gas"
    token: Currency
    amount: BaseUnits
    usd: Usd
    included: bool = True


class _Action(Body):
    from_chain_id: int
    to_chain_id: int
    from_token: Currency
    to_token: Currency
    from_amount: BaseUnits
    from_address: str
    to_address: str


class _Estimate(Body):
    to_amount: BaseUnits
    to_amount_min: BaseUnits
    from_usd: Exact | None = Field(default=None, validation_alias="fromAmountUSD")
    to_usd: Exact | None = Field(default=None, validation_alias="toAmountUSD")
    approval_address: str | None = None
    skip_approval: bool = False
    execution_duration: Exact | None = None
    fee_costs: list[_Cost] = Field(default_factory=list)
    gas_costs: list[_Cost] = Field(default_factory=list)


class _Quote(Body):
    tool: str
    action: _Action
    estimate: _Estimate
    transaction_request: dict[str, Any]


class _Receiving(Body):
    tx_hash: str | None = None
    chain_id: int | None = None
    token: Currency | None = None
    amount: BaseUnits | None = None


class _Status(Body):
    status: str
    substatus: str | None = None
    substatus_message: str | None = None
    receiving: _Receiving | None = None


class Lifi(Engine):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._api = Api(services, "LIFI", "https://li.quest/v1", "x-lifi-api-key", SOLANA_ID)

    def contracts(self, network: str) -> Collection[str]:
        return (DIAMOND,) if network in api.MAIN_NETWORKS else ()

    def quote(self, trade: Trade) -> Offer:
        offer = self._ask(trade, trade.slippage)
        if trade.slippage and offer.minimum and not keeps_slippage(offer, trade.slippage):
            # LI.FI applies slippage to each leg of a route, so share ours out among them.
            total = 100 - Decimal(100 * offer.minimum) / offer.receive.amount
            share = (trade.slippage**2 / total).quantize(Decimal("0.01"), ROUND_DOWN)
            offer = self._ask(trade, share)
        return offer

    def _ask(self, trade: Trade, slippage: Decimal) -> Offer:
        params = {
            "fromChain": self._api.chain_id(trade.source.asset.network),
            "toChain": self._api.chain_id(trade.target.asset.network),
            "fromToken": trade.source.asset.address,
            "toToken": trade.target.asset.address,
            "fromAmount": trade.amount,
            "fromAddress": trade.sender,
            "toAddress": trade.recipient,
            "slippage": f"{slippage / 100:f}",
            "maxPriceImpact": f"{trade.max_impact / 100:f}",
        }
        # Its replies say how much is left of a limit that spans two hours.
        reply = self._api.request(
            "GET", "/quote", params=params, timeout=api.QUOTE_TIMEOUT, per_minute=None
        )
        if reply.status != 200:
            raise _refusal(reply)
        return self._offer(parse(_Quote, reply.json()), trade)

    def _offer(self, quote: _Quote, trade: Trade) -> Offer:
        action, estimate = quote.action, quote.estimate
        stated = action.from_chain_id, action.to_chain_id
        if stated != (action.from_token.chain_id, action.to_token.chain_id):
            raise unsafe("its tokens are not on the networks that it names")
        transaction = self._transaction(quote.transaction_request, trade)
        is_token = "to_address" in transaction and trade.source.standard != "native"
        return Offer(
            send=Side(
                token=self._api.token(action.from_token),
                wallet=action.from_address,
                amount=action.from_amount,
                usd=estimate.from_usd,
            ),
            receive=Side(
                token=self._api.token(action.to_token),
                wallet=action.to_address,
                amount=estimate.to_amount,
                usd=estimate.to_usd,
            ),
            minimum=estimate.to_amount_min,
            transaction=transaction,
            spender=estimate.approval_address if is_token and not estimate.skip_approval else None,
            costs=[
                Cost(
                    name=cost.name,
                    kind="gas" if is_gas else "included" if cost.included else "extra",
                    token=self._api.token(cost.token),
                    amount=cost.amount,
                    usd=cost.usd,
                )
                for is_gas, costs in ((False, estimate.fee_costs), (True, estimate.gas_costs))
                for cost in costs
            ],
            reference=quote.tool,
            seconds=api.whole_seconds(estimate.execution_duration),
            is_atomic=not trade.is_bridge,
        )

    def _transaction(self, request: dict[str, Any], trade: Trade) -> dict[str, Any]:
        data = request.get("data")
        if not isinstance(data, str):
            raise malformed("it holds a bundle of transactions, or none.")
        if trade.source.asset.network == "solana":
            return {"base64_transaction": data}
        # Every route of the Diamond names an EVM recipient in its calldata.
        is_evm = family_name(trade.target.asset.network) == "ethereum"
        if is_evm and trade.recipient[2:].lower() not in data.lower():
            raise unsafe("its calldata does not name the recipient")
        return self._api.evm_transaction(request, trade)

    def status(self, deposit: Deposit) -> Progress:
        params = {
            "txHash": deposit.tx_hash,
            "fromChain": self._api.chain_id(deposit.source),
            "toChain": self._api.chain_id(deposit.target),
        }
        # On one network the tool is an exchange, which `bridge` does not take.
        bridge = {"bridge": deposit.reference} if deposit.source != deposit.target else {}
        reply = self._api.request(
            "GET",
            "/status",
            params=params | bridge,
            timeout=api.STATUS_TIMEOUT,
            per_minute=STATUSES_PER_MINUTE,
        )
        if reply.status != 200:
            return Progress("delayed", f"LI.FI answered HTTP {reply.status}.")
        found = parse(_Status, reply.json())
        paid = found.receiving or _Receiving()
        words = filter(None, (found.status, found.substatus, found.substatus_message))
        return Progress(
            _outcome(found),
            sentence("LI.FI reports " + ", ".join(words)),
            txs=[paid.tx_hash] if paid.tx_hash else [],
            network=self._api.network(paid.chain_id) if paid.chain_id else None,
            token=paid.token.address if paid.token else None,
            amount=paid.amount,
        )


def _outcome(found: _Status) -> SwapStatus:
    match found.status, found.substatus:
        case _, "NOT_PROCESSABLE_REFUND_NEEDED" | "REFUND_IN_PROGRESS":
            return "delayed"
        case "DONE" | "FAILED", "REFUNDED":
            return "refund"
        case "DONE", "COMPLETED" | None:
            return "success"
        case ("DONE", "PARTIAL") | ("FAILED", _):
            return "failure"
    return "delayed"


def _refusal(reply: Reply) -> QuoteError:
    error = api.error_of(reply)
    code, words = error.get("code"), sentence(error.get("message"))
    if code == 1010 or reply.status == 401:
        return QuoteError(f"{words} Check AGENT_SDK_LIFI_KEY.", code="bad_engine_key")
    if code in PASSING_CODES or reply.is_transient or code == 1005:
        return QuoteError(f"{words} Try again.", code="engine_unavailable", retryable=True)
    if code != 1002:
        return QuoteError(f"{words} Check the tokens and networks.", code="engine_refused")
    errors = error.get("errors")
    filtered = errors.get("filteredOut") if isinstance(errors, dict) else errors
    first = filtered[0] if isinstance(filtered, list) and filtered else None
    reason = (
        f" {sentence(first['reason'])}" if isinstance(first, dict) and "reason" in first else ""
    )
    return QuoteError(f"{words}{reason} {api.NO_ROUTE}", code="no_route")
