"""A swap as one operation: approve, pay in, and watch it arrive."""

import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, ConfigDict

from agent_sdk_core import (
    AgentError,
    Asset,
    Draft,
    Effects,
    Flow,
    Operation,
    OperationKind,
    Plan,
    RefusedError,
    Sender,
    Services,
    Step,
    TransactionFailedError,
    at_once,
    format_units,
    iso_time,
    printable,
)
from agent_sdk_swidge.arrivals import Arrivals
from agent_sdk_swidge.checks import check_simulation
from agent_sdk_swidge.engine import QuoteError
from agent_sdk_swidge.models import Quote, Swap, Transactions
from agent_sdk_swidge.paper import PaperArrivals, pool_address, read_rules
from agent_sdk_swidge.quotes import DEFAULT_MAX_IMPACT, QUOTE_SECONDS, seconds_left
from agent_sdk_swidge.quoting import Quoter
from agent_sdk_swidge.tracking import LiveArrivals
from agent_sdk_swidge.trades import is_own

# Past its quote's end, how long a swap may wait to be signed. Its minimum binds meanwhile.
SIGNING_SECONDS = 15
APPROVAL_SECONDS = 180
# How far above its quote an output is reserved for the session before any job has seen it.
MAX_SURPLUS_PERCENT = 10
_STABLECOIN_SYMBOL = re.compile(r"USD|EUR|DAI|GHO|FRAX", re.IGNORECASE)


class SwapState(BaseModel):
    model_config = ConfigDict(defer_build=True)

    quote: Quote
    # It waits for a person, so its quote may be taken afresh.
    held: bool = False


class SwapKind(OperationKind[SwapState, Swap]):
    """The last step is the arrival, and the one before it is the deposit."""

    state_type = SwapState
    on_paper = True

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._is_live = services.session.mode == "live"
        self._arrivals: Arrivals = (LiveArrivals if self._is_live else PaperArrivals)(services)
        # By the stale quote's id. A swap that waits its turn is planned many times over.
        self._renewed: dict[str, Quote] = {}

    def network(self, state: SwapState) -> str:
        return state.quote.assetSend.network

    def identity(self, state: SwapState) -> Any:
        send, receive = state.quote.assetSend, state.quote.assetReceive
        # A retry is the same swap, also after the token's display multiplier has changed.
        amount = state.quote.terms.unscaledAmount or send.amount
        return [send.token, amount, receive.network, receive.token, receive.address]

    def sender(self, step: Step) -> Sender:
        return super().sender(step) if step.signs else self._arrivals

    def plan_all(self, states: Sequence[SwapState]) -> Sequence[Plan | AgentError]:
        # Only a held swap may need a request, for its fresh quote.
        is_held = any(state.held for state in states)
        return at_once(self.try_plan, states) if is_held else super().plan_all(states)

    def plan(self, state: SwapState) -> Plan:
        services, quote = self.services, self._renewed.get(state.quote.id, state.quote)
        if seconds_left(services, quote) < 0:
            if not state.held:
                raise QuoteError(
                    f"The quote expired at {quote.expiresAt}; one lasts {QUOTE_SECONDS} s. Nothing "
                    "was signed. Take a new one.",
                    code="quote_expired",
                )
            quote = self._renewed[state.quote.id] = Quoter(services).renew(state.quote)
        _refuse_high_impact(quote)
        send, receive = quote.assetSend, quote.assetReceive
        venue, steps = self._live_steps(quote) if self._is_live else self._paper_steps(quote)
        approves = self._is_live and len(steps) > 1
        is_manual = services.session.execution_mode == "manual"
        # A suggestion's funds may come from another that is held.
        if approves and (state.held or not is_manual):
            self._require_native_fee(quote)
        least = receive.format_minimum()
        is_ours = is_own(services, receive.network, receive.address)
        return Plan(
            summary=printable(
                f"Swap {send.amountFormatted} {send.symbol} on {send.network} for at least {least} "
                f"{receive.symbol} on {receive.network}"
                + ("" if is_ours else f", paid to {receive.address}")
            ),
            steps=[*steps, Step("arrive", receive.network, signs=False)],
            effects=self._add_router(self._effects(quote, venue, is_ours=is_ours), quote),
            state=SwapState(quote=quote, held=is_manual),
            lock=f"{send.network}/{send.token}/{venue}" if approves else None,
            lifetime=seconds_left(services, quote)
            + (APPROVAL_SECONDS if approves else SIGNING_SECONDS),
        )

    def _live_steps(self, quote: Quote) -> tuple[str | None, list[Step]]:
        """The contract that takes the funds, if there is one to name, and the steps to sign."""
        send, terms = quote.assetSend, quote.terms
        chain, family = self.services.chain(send.network), self.services.family(send.network)
        named = terms.spender or terms.transaction.get("to_address")
        venue = family.parse_address(named) if named else None
        asset = Asset(send.network, send.token)
        approvals = (
            chain.approval_steps(asset, venue, int(send.amount)) if venue and terms.spender else []
        )
        return venue, [*approvals, Step("swap", send.network, chain.parse_call(terms.transaction))]

    def _paper_steps(self, quote: Quote) -> tuple[str, list[Step]]:
        """Plain transfers to a pool take the place of the engine's transaction."""
        network = quote.assetSend.network
        # A fault in the file must show before funds leave, not when they should arrive.
        read_rules(self.services, network, quote.assetReceive.network)
        chain, pool = self.services.chain(network), pool_address(self.services, network)
        # On Solana an empty account cannot take less than its rent.
        chain.credit_paper(pool, chain.native.asset, 10**chain.native.decimals, once="swidge/pool")
        asset, fee = Asset(network, quote.assetSend.token), int(quote.terms.nativeFee)
        amount, first = int(quote.assetSend.amount), []
        if asset == chain.native.asset:
            amount += fee
        elif fee:
            first = [Step("fee", network, chain.transfer_call(pool, chain.native.asset, fee))]
        return pool, [*first, Step("swap", network, chain.transfer_call(pool, asset, amount))]

    def _effects(self, quote: Quote, venue: str | None, *, is_ours: bool) -> Effects:
        send, receive = quote.assetSend, quote.assetReceive
        asset, amount = Asset(send.network, send.token), int(send.amount)
        native, fee = self.services.chain(send.network).native.asset, int(quote.terms.nativeFee)
        fees = (Flow(native, fee, venue, trusted=True),) if fee else ()
        # An atomic swap that fails reverts, so only another kind is refunded later.
        refunds = () if quote.terms.isAtomic else (Flow(asset, amount), *fees)
        if is_ours:
            target = Asset(receive.network, receive.token)
            max_output = int(receive.amount) * (100 + MAX_SURPLUS_PERCENT) // 100
            return Effects(
                (Flow(asset, amount, venue, trusted=True), *fees),
                (Flow(target, int(receive.minimumAmount)),),
                max_inflows=(Flow(target, max_output), *refunds),
            )
        # It is a payment to the recipient. The venue only carries it, and may be approved to.
        carrier = Flow(asset, 0, venue, trusted=True)
        return Effects((Flow(asset, amount, receive.address), carrier, *fees), max_inflows=refunds)

    def _add_router(self, effects: Effects, quote: Quote) -> Effects:
        """Also declare the called contract, if it is not the spender that takes the funds."""
        terms = quote.terms
        if not (
            self._is_live and terms.spender and (called := terms.transaction.get("to_address"))
        ):
            return effects
        router = self.services.family(quote.assetSend.network).parse_address(called)
        carriers = [
            replace(flow, amount=0, party=router)
            for flow in effects.outflows
            if flow.trusted and flow.party != router
        ]
        return replace(effects, outflows=(*effects.outflows, *carriers))

    def _require_native_fee(self, quote: Quote) -> None:
        """The chain would notice too, but only after the approval had cost its gas."""
        chain, fee = self.services.chain(quote.assetSend.network), int(quote.terms.nativeFee)
        native = chain.native
        if (
            fee
            and (held := chain.holdings(quote.assetSend.address, [native.asset])[0].amount) < fee
        ):
            raise TransactionFailedError(
                f"The swap needs {format_units(fee, native.decimals)} {native.symbol} on "
                f"{chain.network} for a fee, but the wallet has "
                f"{format_units(held, native.decimals)}. Nothing was signed. Add funds.",
                code="insufficient_funds",
            )

    def is_exit(self, operation: Operation) -> bool:
        """A sale for a built-in stablecoin or the native token, or any swap of a stop job."""
        services, quote = self.services, self.state_of(operation).quote
        send, receive = quote.assetSend, quote.assetReceive
        if not is_own(services, receive.network, receive.address):
            return False
        if services.job.command == "stop":
            return True
        if _STABLECOIN_SYMBOL.search(send.symbol):
            return False
        target = services.chain(receive.network)
        native_symbols = target.native.symbol, f"W{target.native.symbol}"
        # Built-in tokens only, since any token can claim a symbol.
        symbol = next((t.symbol for t in target.tokens if t.asset.address == receive.token), "")
        is_sold_for_native = symbol in native_symbols and send.symbol not in native_symbols
        return is_sold_for_native or bool(_STABLECOIN_SYMBOL.search(symbol))

    def vet(self, operation: Operation, draft: Draft) -> None:
        if self._is_live and operation.step.name == "swap":
            native = self.services.chain(operation.network).native.asset
            check_simulation(self.state_of(operation).quote, draft.effects, native)

    def error(self, operation: Operation, *, waited: bool) -> AgentError | None:
        """Once the funds have left, the call has succeeded, and `status` tells the rest."""
        if _has_left(operation):
            return None
        error = super().error(operation, waited=waited)
        if error and operation.ended and operation.revision:
            error.message += " This quote is used up, so take a new one to try again."
        return error

    def result(self, operation: Operation) -> Swap:
        quote = self.state_of(operation).quote
        deposit = operation.steps[-2].reference if operation.steps else None
        notes = operation.steps[-1].notes if _has_left(operation) else {}
        received, failure = notes.get("received"), operation.failure
        signed = (attempt.signed_at for step in operation.steps for attempt in step.attempts)
        return Swap(
            id=operation.id,
            engine=quote.engine,
            status=notes.get("status", "failure" if failure else "delayed"),
            in_=Transactions(network=operation.network, txs=[deposit] if deposit else []),
            out=Transactions(
                network=received["network"] if received else quote.assetReceive.network,
                txs=notes.get("txs", []),
            ),
            received=received,
            message=notes.get("detail") or (failure.message if failure else None),
            lastUpdated=iso_time(notes.get("at") or max(signed, default=operation.created_at)),
        )


def _has_left(operation: Operation) -> bool:
    return bool(operation.steps) and operation.steps[-2].status == "succeeded"


def _refuse_high_impact(quote: Quote) -> None:
    impact = Decimal(quote.priceImpact.percentage or 0)
    if quote.terms.priceImpact is None and impact > DEFAULT_MAX_IMPACT:
        raise RefusedError(
            f"The price impact is {impact:.2f}%, over the default limit of {DEFAULT_MAX_IMPACT}%. "
            "Nothing was signed. To accept it, set priceImpact in the quote's request.",
            code="impact_too_high",
        )
