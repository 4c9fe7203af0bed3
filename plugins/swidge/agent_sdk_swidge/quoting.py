"""Takes a quote: asks the engines, checks each offer, and keeps the best."""

from decimal import ROUND_DOWN, Decimal
from functools import partial

from agent_sdk_core import InvalidRequestError, Services, did_you_mean
from agent_sdk_swidge.bidding import gather, in_background, no_quote
from agent_sdk_swidge.checks import Checks
from agent_sdk_swidge.engine import Engine, Offer, QuoteError, Trade
from agent_sdk_swidge.models import Quote, QuoteRequest
from agent_sdk_swidge.paper import paper_offer
from agent_sdk_swidge.quotes import request_of, write_quote
from agent_sdk_swidge.trades import is_own, trade_of
from agent_sdk_swidge.valuation import best, check_impact, valued

ENGINES_HOOK = "register_swap_engines"


def engine_named(services: Services, name: str) -> Engine:
    engine: Engine = services.provide(ENGINES_HOOK, name, "swap engine")
    return engine


class Quoter:
    def __init__(self, services: Services) -> None:
        self._services = services

    def quote(self, request: QuoteRequest) -> Quote:
        services = self._services
        trade, names = trade_of(services, request), self._names(request)
        if services.session.mode == "paper":
            offer = paper_offer(services, trade)
            check_impact(offer, trade.max_impact, allow_unknown=False)
            return write_quote(services, request, trade, "paper", offer, self._warnings(trade))
        checks = Checks(services)
        warnings = in_background(partial(self._warnings, trade))
        if request.engines is None:
            names = [name for name in names if self._is_set_up(name)] or names
        offers, errors = gather(
            {name: partial(self._offer, name, request, trade, checks) for name in names}
        )
        if not offers:
            raise no_quote(errors)
        passed_over = [f"{name} gave no quote: {error.message}" for name, error in errors.items()]
        name = best(offers)
        notes = [*(warnings() or ()), *passed_over]
        return write_quote(services, request, trade, name, offers[name], notes)

    def renew(self, seen: Quote) -> Quote:
        """Take a stale quote afresh, keeping to the minimum that a person approved."""
        request, least = request_of(seen), int(seen.assetReceive.minimumAmount)
        fresh = self.quote(request)
        expected = int(fresh.assetReceive.amount)
        if int(fresh.assetReceive.minimumAmount) < least <= expected:
            # The price has moved, but within the slippage. What is left of that still holds.
            left = Decimal(100 * (expected - least)) / expected
            slippage = left.quantize(Decimal("0.01"), ROUND_DOWN)
            fresh = self.quote(request.model_copy(update={"slippage": slippage}))
        if int(fresh.assetReceive.minimumAmount) < least:
            receive = fresh.assetReceive
            raise QuoteError(
                f"The price has moved: {receive.amountFormatted} {receive.symbol} is on offer now, "
                "with a minimum below the one that was approved. Suggest it again.",
                code="price_moved",
            )
        return fresh

    def _names(self, request: QuoteRequest) -> list[str]:
        known = {name.lower(): name for name in self._services.registered(ENGINES_HOOK)}
        # "LI.FI" is how its makers write it.
        wanted = [name.lower() for name in request.engines or known]
        wanted = [name if name in known else name.replace(".", "") for name in wanted]
        if unknown := [name for name in wanted if name not in known]:
            raise InvalidRequestError(
                f"There is no swap engine {unknown[0]!r}.{did_you_mean(unknown[0], known)}",
                code="unknown_engine",
            )
        return [known[name] for name in dict.fromkeys(wanted)]

    def _is_set_up(self, name: str) -> bool:
        try:
            return engine_named(self._services, name).missing() is None
        except Exception:
            # Asking it will report the fault, and leave the other engines working.
            return True

    def _offer(self, name: str, request: QuoteRequest, trade: Trade, checks: Checks) -> Offer:
        engine = engine_named(self._services, name)
        if missing := engine.missing():
            raise QuoteError(missing, code="engine_not_set_up")
        offer = engine.quote(trade)
        checks.check(trade, offer, engine)
        offer = valued(self._services, trade, offer)
        check_impact(offer, trade.max_impact, allow_unknown=request.allowUnknownImpact)
        return offer

    def _warnings(self, trade: Trade) -> list[str]:
        chain = self._services.chain(trade.target.asset.network)
        if not is_own(self._services, chain.network, trade.recipient):
            return [f"The recipient, {trade.recipient}, is not this session's wallet."]
        if not trade.is_bridge or trade.target.asset == chain.native.asset:
            return []
        [gas] = chain.holdings(trade.recipient, [chain.native.asset])
        if gas.amount:
            return []
        return [
            f"The wallet has no {chain.native.symbol} on {chain.network}, so it cannot pay the gas "
            "to move what arrives."
        ]
