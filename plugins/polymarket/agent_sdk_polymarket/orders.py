"""An order as a kind of operation."""

from collections.abc import Callable
from operator import call
from typing import Any

from agent_sdk_core import (
    AgentError,
    Effects,
    Flow,
    Operation,
    OperationKind,
    OutcomeUnknownError,
    Plan,
    Sender,
    Services,
    Step,
    at_once,
    printable,
)
from agent_sdk_polymarket.amounts import CENT, ONE, average_price, text
from agent_sdk_polymarket.assets import NETWORK
from agent_sdk_polymarket.books import Book, Rules
from agent_sdk_polymarket.contracts import exchange_for
from agent_sdk_polymarket.errors import market_closed
from agent_sdk_polymarket.exchange import Sighting
from agent_sdk_polymarket.models import OrderInfo, OrderResult, TradeInfo
from agent_sdk_polymarket.order_sender import OrderSender
from agent_sdk_polymarket.pricing import Terms, Wish, compute_max_inflow, price_order
from agent_sdk_polymarket.venue import venue_of

# A book is stale after this.
LIFETIME_SECONDS = 60


class OrderKind(OperationKind[Wish, OrderResult]):
    """Market and limit orders."""

    state_type = Wish
    on_paper = True
    cancel_on_stop = True

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._venue = venue_of(services)
        self._sender = OrderSender(services, self._venue)

    def network(self, state: Wish) -> str:
        return NETWORK

    def identity(self, state: Wish) -> Any:
        # A retry may work out its worst price or its expiry anew, and is the same order still.
        limit = state.price.as_integer_ratio() if state.rests and state.price else None
        return [state.token_id, state.side, state.size, limit]

    def sender(self, step: Step) -> Sender:
        return self._sender

    def is_exit(self, operation: Operation) -> bool:
        return self.state_of(operation).side == "SELL"

    def plan(self, state: Wish) -> Plan:
        rules, book = self._read_market(state)
        terms = price_order(state, book, rules.fees, self._venue.exchange.get_time())
        exchange = exchange_for(state.token_id, terms.neg_risk)
        return Plan(
            summary=self._summary(terms, rules),
            steps=[Step("order", NETWORK, terms.model_dump(mode="json"))],
            effects=Effects(
                outflows=(Flow(terms.given, terms.most_out, exchange, trusted=True),),
                inflows=(Flow(terms.taken, terms.least_in, exchange, trusted=True),),
                max_inflows=(Flow(terms.taken, compute_max_inflow(terms, book)),),
            ),
            state=state.model_copy(update={"bound": terms.bound}),
            lifetime=LIFETIME_SECONDS,
        )

    def _read_market(self, state: Wish) -> tuple[Rules, Book]:
        """Make every request that the order needs in one round trip."""
        venue, token_id = self._venue, state.token_id
        # A BUY pays its fee on top of the signed amount, so a stale rate could exceed `most_out`.
        can_pay_fee = state.side == "BUY" and not state.post_only
        reads: list[Callable[[], Any]] = [
            *venue.exchange.errands(state.given),
            lambda: venue.markets.rules(token_id, refresh=can_pay_fee),
            lambda: venue.book(token_id),
        ]
        is_paper = self.services.session.mode == "paper"
        *_, rules, book = [read() for read in reads] if is_paper else at_once(call, reads)
        if book is None or not rules.accepting:
            raise market_closed()
        return rules, book

    def _summary(self, terms: Terms, rules: Rules) -> str:
        token_id = terms.token_id
        market = f"token {token_id[:6]}…{token_id[-4:]}"
        # Only a person who must approve it is worth another request.
        is_held = self.services.session.execution_mode == "manual"
        if is_held and (found := self._venue.markets.listings([token_id]).get(token_id)):
            market = repr(found.question[:200])
        size = (
            f"{text(terms.most_out)} USD"
            if terms.spends_dollars
            else f"{text(terms.shares)} shares"
        )
        verb, edge = ("Buy", "or less") if terms.side == "BUY" else ("Sell", "or more")
        manner = "" if terms.order_type == "FAK" else ", as a limit order"
        return printable(
            f"{verb} {size} of {rules.outcome[:80]!r} in {market} at {text(terms.bound)} {edge} "
            f"on Polymarket{manner}"
        )

    def error(self, operation: Operation, *, waited: bool) -> AgentError | None:
        if operation.ended and operation.took_effect:
            return None
        if (error := super().error(operation, waited=waited)) is None:
            return None
        if not (operation.steps and operation.step.attempts):
            return error
        seen = Sighting.model_validate(operation.step.notes)
        if isinstance(error, OutcomeUnknownError) and seen.matched_shares:
            error.message = f"It has matched, and is still settling. {error.message}"
        error.facts |= {
            "order_id": operation.step.attempts[-1].reference,
            "trade_ids": list(seen.fills),
            "failed_trade_ids": seen.failed_trade_ids,
            "tx_hash": operation.step.landed,
        }
        return error

    def result(self, operation: Operation) -> OrderResult:
        wish = self.state_of(operation)
        step = operation.step if operation.steps else Step("order", NETWORK)
        terms = Terms.model_validate(step.call) if step.call else None
        seen = Sighting.model_validate(step.notes)
        shares, dollars, fee = _filled(seen, terms)
        left = 0
        if terms and wish.rests and not operation.ended:
            left = max(terms.shares - max(seen.matched_shares, shares), 0)
        status = operation.status
        if status in ("pending", "resting"):
            status = "open" if seen.rests else "matched" if shares else "pending"
        elif terms and status == "succeeded":
            done, asked = (dollars, terms.gives) if terms.spends_dollars else (shares, terms.shares)
            status = "filled" if done + CENT > asked else "partial"
        info = OrderInfo(
            orderId=step.attempts[-1].reference if step.attempts else "",
            tokenId=wish.token_id,
            side=wish.side,
            size=text(shares),
            priceUsd=text(average_price(dollars, shares)),
            totalPriceUsd=text(dollars + fee if wish.side == "BUY" else dollars - fee),
            feeUsd=text(fee),
            status=status,
            txHashes=list(dict.fromkeys(fill.tx_hash for fill in seen.confirmed)),
            limitPriceUsd=text(terms.price if terms else 0),
            remainingSize=text(left),
            trades=[
                TradeInfo(
                    tradeId=trade_id,
                    status=fill.status,
                    size=text(fill.shares),
                    priceUsd=text(average_price(fill.dollars, fill.shares)),
                    txHash=fill.tx_hash or None,
                )
                for trade_id, fill in seen.fills.items()
            ],
            closeReason=printable(seen.reason) or None,
        )
        is_void = operation.ended and not operation.took_effect
        return OrderResult(status=operation.status, success=not is_void, orderInfo=info)


def _filled(seen: Sighting, terms: Terms | None) -> tuple[int, int, int]:
    """Shares, dollars and fee. Before its trades are listed, the post's reply stands for them."""
    fills = [fill for fill in seen.fills.values() if fill.status != "failed"]
    if terms and seen.matched_dollars and not any(fill.shares for fill in seen.fills.values()):
        shares, dollars = seen.matched_shares, seen.matched_dollars
        price = min(max(average_price(dollars, shares), 1), ONE - 1)
        return shares, dollars, terms.fees.fee(shares, price)
    return sum(f.shares for f in fills), sum(f.dollars for f in fills), sum(f.fee for f in fills)
