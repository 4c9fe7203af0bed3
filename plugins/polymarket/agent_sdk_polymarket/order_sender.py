"""Carries orders to the exchange, live or paper, and turns its evidence into reports."""

import secrets
from collections.abc import Sequence

from agent_sdk_core import (
    AgentError,
    Attempt,
    Change,
    Draft,
    Leg,
    RefusedError,
    Report,
    Sender,
    Services,
)
from agent_sdk_polymarket.amounts import CENT, average_price, text
from agent_sdk_polymarket.assets import NETWORK, PUSD_TOKEN, share_token
from agent_sdk_polymarket.contracts import exchange_for
from agent_sdk_polymarket.errors import OrderFailedError, or_error, sent_elsewhere
from agent_sdk_polymarket.exchange import Fill, Sighting, SignedOrder
from agent_sdk_polymarket.pricing import Terms
from agent_sdk_polymarket.signing import compact, sign_order
from agent_sdk_polymarket.venue import Venue, may_send_again

SALT_BITS = 53
# An end that is inferred from silence first waits for trades to be listed, then stays in doubt.
LISTING_SECONDS = 5
DOUBT_SECONDS = 600


def order_key(order_id: str) -> str:
    """Where the plugin's state keeps an order's operation id."""
    return f"order/{order_id}"


class OrderSender(Sender):
    """One order is one attempt: it is signed once, whatever happens to the reply."""

    def __init__(self, services: Services, venue: Venue) -> None:
        self._services = services
        self._venue = venue

    def prepare(self, legs: Sequence[Leg]) -> list[Draft | AgentError]:
        return [or_error(self._draft, leg) for leg in legs]

    def _draft(self, leg: Leg) -> Draft:
        terms = Terms.model_validate(leg.step.call)
        self._venue.exchange.check_funds(terms)
        return Draft(unsigned=(self._venue.custody.account, terms), activity_source="polymarket")

    def sign(self, leg: Leg, draft: Draft, sequence: int | None) -> Attempt:
        services, now = self._services, self._services.clock.now()
        account, terms = draft.unsigned
        timestamp_ms = int(self._venue.exchange.get_time() * 1000)
        order_id, body = sign_order(
            services.signer(NETWORK), account, terms, secrets.randbits(SALT_BITS), timestamp_ms
        )
        services.state.set(services.session.uid, order_key(order_id), leg.operation.id.encode())
        notes = {"exchange": self._venue.exchange.identity}
        return Attempt(reference=order_id, payload=compact(body), signed_at=now, notes=notes)

    def submit(self, legs: Sequence[Leg], wait: float) -> list[Report | AgentError]:
        return [or_error(self._place, leg) for leg in legs]

    def _place(self, leg: Leg) -> Report:
        order = self._order(leg)
        answer = self._venue.exchange.place(order)
        if isinstance(answer, AgentError):
            return Report("failed", final=True, error=answer)
        return self._report(leg, order, answer)

    def check(self, legs: Sequence[Leg]) -> list[Report | AgentError]:
        exchange = self._venue.exchange
        ours = {
            row: self._order(leg)
            for row, leg in enumerate(legs)
            if leg.step.attempts[-1].notes["exchange"] == exchange.identity
        }
        elsewhere = sent_elsewhere("AGENT_SDK_POLYMARKET_CLOB_URL")
        reports: list[Report | AgentError] = [elsewhere] * len(legs)
        for (row, order), seen in zip(ours.items(), exchange.follow([*ours.values()]), strict=True):
            reports[row] = (
                seen if isinstance(seen, AgentError) else self._report(legs[row], order, seen)
            )
        return reports

    def pause(self, checks: int) -> float:
        # The exchange allows 50 look-ups of trades a second for each IP address.
        return min(0.05 * checks**2, 1.0)

    def _order(self, leg: Leg) -> SignedOrder:
        attempt = leg.step.attempts[-1]
        return SignedOrder(
            id=attempt.reference,
            body=attempt.payload,
            terms=Terms.model_validate(leg.step.call),
            signed_at=attempt.signed_at,
            seen=Sighting.model_validate(leg.step.notes),
            wants_cancel=leg.step.wanted == "cancel",
            may_post=may_send_again(self._services, leg),
        )

    def _report(self, leg: Leg, order: SignedOrder, seen: Sighting) -> Report:
        terms, notes = order.terms, seen.model_dump(mode="json")
        self._log_failed_trades(leg, order.id, seen)
        settled = [fill for fill in seen.confirmed if fill.shares]
        changes = [each for fill in settled for each in _changes(fill, terms, leg.operation.wallet)]
        landed = settled[-1].tx_hash if settled else None
        if seen.state == "unseen":
            return Report("unknown", notes=notes)
        if seen.state != "closed" or not seen.is_settled:
            # Nobody waits for an order that rests, and a cancellation must be waited for.
            rests = seen.rests and not order.wants_cancel
            return Report("resting" if rests else "pending", landed, False, changes, notes=notes)
        final = True
        if seen.silent_since is not None:
            silence = self._services.clock.now() - seen.silent_since
            if silence < LISTING_SECONDS:
                return Report("pending", landed, False, changes, notes=notes)
            final = silence > DOUBT_SECONDS
        is_done = terms.order_type == "FAK" or seen.matched_shares + CENT > terms.shares
        if settled and (is_done or not seen.reason):
            return Report("succeeded", landed, final, changes, notes=notes)
        error = _why_it_ended(seen, order)
        was_cancelled = isinstance(error, RefusedError)
        return Report(
            "cancelled" if was_cancelled else "failed", landed, final, changes, error, notes
        )

    def _log_failed_trades(self, leg: Leg, order_id: str, seen: Sighting) -> None:
        """Log each failed trade that the journal does not yet record as failed."""
        for trade_id in seen.failed_trade_ids:
            if trade_id not in Sighting.model_validate(leg.step.notes).failed_trade_ids:
                self._services.log(
                    f"Polymarket trade {trade_id} of order {order_id} failed to settle: its "
                    f"{text(seen.fills[trade_id].shares)} shares were not traded.",
                    error=True,
                )


def _why_it_ended(seen: Sighting, order: SignedOrder) -> AgentError:
    is_market = order.terms.order_type == "FAK"
    if seen.fills and not seen.confirmed and (is_market or not seen.reason):
        return OrderFailedError(
            f"It matched, but its trades ({', '.join(seen.failed_trade_ids)}) failed to settle on "
            "the chain. Nothing moved. Ask again.",
            code="settlement_failed",
            retryable=True,
        )
    if seen.reason == "lost":
        return OrderFailedError(
            "For an hour the exchange has shown no such order and no trade of it. Ask again.",
            code="never_arrived",
            retryable=True,
        )
    if order.wants_cancel or (not is_market and seen.reason not in ("invalid", "unmatched")):
        cause = "It was cancelled" if order.wants_cancel else f"It left the book ({seen.reason})"
        return RefusedError(f"{cause}.", code="cancelled")
    return OrderFailedError(
        f"The exchange closed it with nothing filled ({seen.reason}). Ask again.",
        code="no_fill",
        retryable=True,
    )


def _changes(fill: Fill, terms: Terms, us: str) -> list[Change]:
    exchange, buying = exchange_for(terms.token_id, terms.neg_risk), terms.side == "BUY"
    price = text(average_price(fill.dollars, fill.shares))
    moves = [
        (PUSD_TOKEN, fill.dollars, not buying, "1"),
        (share_token(terms.token_id), fill.shares, buying, price),
        (PUSD_TOKEN, fill.fee, False, "1"),
    ]
    return [
        Change(
            token=token,
            amount=amount,
            direction="in" if arrives else "out",
            sender=exchange if arrives else us,
            recipient=us if arrives else exchange,
            reference=fill.tx_hash,
            timestamp=fill.time,
            usd_price=usd_price,
        )
        for token, amount, arrives, usd_price in moves
        if amount
    ]
