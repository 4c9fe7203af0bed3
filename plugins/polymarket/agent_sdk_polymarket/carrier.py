"""What the senders of deposits, withdrawals, redemptions and set-up have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from agent_sdk_core import (
    AgentError,
    Attempt,
    Change,
    Draft,
    Leg,
    Report,
    Sender,
    Services,
)
from agent_sdk_polymarket.assets import NETWORK
from agent_sdk_polymarket.errors import or_error
from agent_sdk_polymarket.exchange import paper_hash
from agent_sdk_polymarket.venue import Venue, may_send_again


class Errand(Protocol):
    """The kind of operation, as its senders see it."""

    def check_funds(self, leg: Leg) -> None:
        """Raise if what the step takes is not there."""

    def landed(self, leg: Leg, report: Report) -> Report:
        """Complete a live success with what it moved at Polymarket."""

    def paper_changes(self, leg: Leg) -> list[Change]: ...


class OneByOne(Sender):
    """A sender that has nothing to gain from taking its legs together."""

    def __init__(self, services: Services, venue: Venue, errand: Errand) -> None:
        self._services = services
        self._venue = venue
        self._errand = errand

    def _draft(self, leg: Leg) -> Draft:
        return Draft()

    @abstractmethod
    def _submit(self, leg: Leg) -> Report: ...

    @abstractmethod
    def _check(self, leg: Leg) -> Report: ...

    def prepare(self, legs: Sequence[Leg]) -> list[Draft | AgentError]:
        def funded(leg: Leg) -> Draft:
            self._errand.check_funds(leg)
            return self._draft(leg)

        return [or_error(funded, leg) for leg in legs]

    def submit(self, legs: Sequence[Leg], wait: float) -> list[Report | AgentError]:
        return [or_error(self._submit, leg) for leg in legs]

    def check(self, legs: Sequence[Leg]) -> list[Report | AgentError]:
        return [or_error(self._check, leg) for leg in legs]


class PaperSender(OneByOne):
    """Moves simulated balances."""

    def sign(self, leg: Leg, draft: Draft, sequence: int | None) -> Attempt:
        now = self._services.clock.now()
        return Attempt(reference=paper_hash(leg.operation.id), payload="", signed_at=now)

    def _submit(self, leg: Leg) -> Report:
        tx_hash = leg.step.attempts[-1].reference
        changes = self._errand.paper_changes(leg)
        moves = dict.fromkeys((change.token.asset for change in changes), 0)
        for change in changes:
            moves[change.token.asset] += change.net
        try:
            self._venue.paper.custody.move(moves, tx_hash)
        except AgentError as error:
            if error.retryable:
                raise
            return Report("failed", final=True, error=error)
        return Report("succeeded", tx_hash, final=True, changes=changes)

    def _check(self, leg: Leg) -> Report:
        return self._submit(leg) if may_send_again(self._services, leg) else Report("unknown")


class KeySender(Sender):
    """Sends from the key, through the chain, and adds what that moved at Polymarket."""

    def __init__(self, services: Services, venue: Venue, errand: Errand) -> None:
        self._chain = services.chain(NETWORK)
        self._errand = errand

    def prepare(self, legs: Sequence[Leg]) -> Sequence[Draft | AgentError]:
        for leg in legs:
            self._errand.check_funds(leg)
        return self._chain.prepare(legs)

    def sign(self, leg: Leg, draft: Draft, sequence: int | None) -> Attempt:
        return self._chain.sign(leg, draft, sequence)

    def submit(self, legs: Sequence[Leg], wait: float) -> list[Report | AgentError]:
        return list(map(self._completed, legs, self._chain.submit(legs, wait), strict=True))

    def check(self, legs: Sequence[Leg]) -> list[Report | AgentError]:
        return list(map(self._completed, legs, self._chain.check(legs), strict=True))

    def pause(self, checks: int) -> float:
        return self._chain.pause(checks)

    def _completed(self, leg: Leg, report: Report | AgentError) -> Report | AgentError:
        step, is_last = leg.step, leg.position == len(leg.operation.steps) - 1
        if isinstance(report, AgentError) or report.status != "succeeded" or not is_last:
            return report
        if step.status in ("succeeded", "failed") and step.landed == report.landed:
            error = step.failure.as_error() if step.failure else None
            return replace(report, status=step.status, changes=step.changes, error=error)
        return or_error(partial(self._errand.landed, leg), report)
