"""The last step of a swap, which is only watched: what every way of watching it shares."""

from abc import abstractmethod
from collections.abc import Sequence

from agent_sdk_core import (
    Change,
    Leg,
    Operation,
    Report,
    Sender,
    Services,
    TransactionFailedError,
    as_agent_error,
    at_once,
    printable,
    redact,
)
from agent_sdk_swidge.engine import SwapStatus
from agent_sdk_swidge.models import Quote
from agent_sdk_swidge.quotes import amount_fields

LONGEST_PAUSE = 10.0
# An outcome that can no longer be confirmed must not hold its reservations for ever.
SILENCE_SECONDS = 7 * 24 * 3600


def quote_of(operation: Operation) -> Quote:
    return Quote.model_validate(operation.state["quote"])


def waiting(leg: Leg, detail: str, now: float) -> Report:
    """Still on its way. The notes change, and so are written, only when the reason does."""
    notes = {"status": "delayed", "detail": printable(redact(detail))}
    is_same = notes.items() <= leg.step.notes.items()
    return Report("pending", notes=None if is_same else notes | {"at": now})


def no_news(leg: Leg, detail: str, now: float) -> Report:
    """Nobody has said how it ended. An outcome that was reported stands."""
    if leg.step.status == "pending":
        return waiting(leg, detail, now)
    return made_final(leg) if now - leg.step.notes["at"] > SILENCE_SECONDS else Report("unknown")


def made_final(leg: Leg) -> Report:
    step = leg.step
    error = step.failure.as_error() if step.failure else None
    return Report("failed" if error else "succeeded", step.landed, True, step.changes, error)


def ended(
    status: SwapStatus,
    detail: str,
    now: float,
    paid: Sequence[Change] = (),
    is_new_to_us: bool = False,
    *,
    final: bool = True,
) -> Report:
    """An outcome. `paid` is what was paid out; it joins the history if `is_new_to_us`."""
    notes: dict[str, object] = {"status": status, "at": now}
    if paid:
        token, owner = paid[0].token, paid[0].recipient
        total = sum(change.amount for change in paid if change.token.asset == token.asset)
        received = notes["received"] = amount_fields(token, owner, total)
        notes["txs"] = list(dict.fromkeys(change.reference for change in paid))
        if status != "success":
            detail += f" {received['amountFormatted']} {token.symbol} arrived on "
            detail += f"{token.asset.network}."
    if status == "failure":
        detail += " The funds have left, so do not send them again."
    notes["detail"] = detail = printable(redact(detail.strip()))
    error = None
    if status == "refund":
        error = TransactionFailedError(detail, code="swap_refunded")
    elif status == "failure":
        error = TransactionFailedError(detail, code="swap_failed")
    return Report(
        "failed" if error else "succeeded",
        landed=paid[0].reference if paid else None,
        final=final,
        changes=paid if is_new_to_us else (),
        error=error,
        notes=notes,
    )


class Arrivals(Sender):
    """Watches swaps whose funds have left. No error here is evidence of a failure."""

    def __init__(self, services: Services) -> None:
        self.services = services

    @abstractmethod
    def look(self, leg: Leg) -> Report: ...

    def check(self, legs: Sequence[Leg]) -> Sequence[Report]:
        return at_once(self.report, legs)

    def report(self, leg: Leg) -> Report:
        deposit = leg.operation.steps[-2]
        if deposit.status != "succeeded" and not leg.step.changes:
            # A reorg took the deposit back. If that is for good, nothing can arrive.
            return Report("cancelled", final=True) if deposit.final else Report("unknown")
        try:
            return self.look(leg)
        except Exception as error:
            return no_news(leg, as_agent_error(error).message, self.services.clock.now())

    def pause(self, checks: int) -> float:
        return min(0.25 * 1.5 ** min(checks, 10), LONGEST_PAUSE) if checks else 0
