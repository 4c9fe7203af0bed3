"""Looks for steps on the chain: their receipts, their blocks, or what took their nonce."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, cast

from agent_sdk_core import (
    DeadlineExceededError,
    Leg,
    RateLimitError,
    Report,
    ServiceError,
    Step,
    at_once,
    iterate_timed_chunks,
)
from agent_sdk_evm.finality import ANCESTOR_NOTE, standings
from agent_sdk_evm.node import Batch
from agent_sdk_evm.offers import ask_anchors
from agent_sdk_evm.outcomes import Landing
from agent_sdk_evm.pushing import Pushing, Row, warn_elsewhere
from agent_sdk_evm.replacing import REORGANISED
from agent_sdk_evm.replies import Receipt, quantity
from agent_sdk_evm.rivals import prove_replaced

if TYPE_CHECKING:
    from agent_sdk_evm.chain import EvmChain

# Of a long queue, only the front is polled; the wallet's count shows when the rest have landed.
POLLED_STEPS = 8
JUST_SENT_SECONDS = 1.0
PROOFS_AT_ONCE = 16
GAP_WARNING_SECONDS = 60


class Watching:
    """The chain's `check`."""

    def __init__(self, chain: EvmChain) -> None:
        self._chain = chain
        self._node = chain.node
        self._clock = chain.services.clock
        self._pushing = Pushing(chain)

    def check(self, legs: Sequence[Leg]) -> list[Report]:
        rows = [Row(leg) for leg in legs]
        here = [row for row in rows if self._is_here(row.leg)]
        if mined := [row for row in here if "block" in row.step.notes]:
            self._confirm(mined)
        unmined = [row for row in here if "block" not in row.step.notes]
        for wallet in {row.leg.operation.wallet for row in unmined}:
            self._look(wallet, [row for row in unmined if row.leg.operation.wallet == wallet])
        return [row.report for row in rows]

    def _is_here(self, leg: Leg) -> bool:
        if leg.step.lane == self._node.lane(leg.operation.wallet):
            return True
        if not leg.operation.ended:
            warn_elsewhere(self._chain, leg)
        return False

    def _confirm(self, rows: Sequence[Row]) -> None:
        found = standings(self._node, [row.step for row in rows], self._clock.now())
        for row, standing in zip(rows, found, strict=True):
            step = row.step
            if standing == "final":
                row.report = Report(
                    cast("Literal['succeeded', 'failed', 'cancelled']", step.status),
                    landed=step.landed,
                    final=True,
                    changes=step.changes,
                    error=step.failure.as_error() if step.failure else None,
                )
            elif standing == "ancestor":
                row.report = Report("unknown", notes=step.notes | {ANCESTOR_NOTE: True})
            elif standing == "dropped":
                row.report = _reopened(step)
                status = "pending" if row.report.status == "pending" else step.status
                step = replace(step, status=status, notes=row.report.notes or {})
                row.leg = Leg(row.leg.operation.with_step(row.leg.position, step), row.leg.position)

    def _look(self, wallet: str, rows: list[Row]) -> None:
        rows.sort(key=lambda row: row.nonce)
        known, now, batch = self._node.highest, self._clock.now(), Batch(self._node)
        height = batch.ask("eth_blockNumber")
        used = batch.ask("eth_getTransactionCount", wallet, "latest")
        is_anchored = ask_anchors(batch, self._chain, [row.step for row in rows])
        polled = [
            row
            for place, row in enumerate(rows)
            if place < POLLED_STEPS or now - row.step.attempts[-1].signed_at < JUST_SENT_SECONDS
        ]
        self._find(batch, polled)
        head, count = quantity(height.answer), quantity(used.answer)
        self._node.saw(head)
        self._chain.nonces.record_mined_count(wallet, count)
        asked = {id(row) for row in polled}
        unread = [row for row in rows if row.nonce < count and id(row) not in asked]
        try:
            for chunk in iterate_timed_chunks(self._clock, unread):
                self._find(Batch(self._node), chunk)
        except RateLimitError, DeadlineExceededError:
            # The receipts read so far are recorded, and the next check continues from there.
            return
        rest = [row for row in rows if not row.report.landed]
        for row in rest:
            if _is_active(row.step) and self._pushing.is_pooled(row.step):
                row.report = replace(row.report, status="pending")
        if head < known:
            self._node.try_another()
        elif rest:
            self._warn_of_gap(rest[0], count)
        # What was found so far stands, whatever becomes of the requests below.
        with suppress(ServiceError):
            self._prove([row for row in rest if row.nonce < count], head)
            waiting = [row for row in rest if row.nonce >= count and _is_active(row.step)]
            sendable = self._pushing.sendable(waiting, is_anchored)
            self._pushing.push(sendable, count, may_replace=head >= known or self._node.simulated)

    def _warn_of_gap(self, row: Row, mined_count: int) -> None:
        is_overdue = abs(self._clock.now() - row.step.attempts[0].signed_at) >= GAP_WARNING_SECONDS
        if row.nonce <= mined_count or not is_overdue:
            return
        operations = self._chain.services.operations.list_wallet_operations()
        steps = (step for operation in operations for step in operation.steps)
        if all((step.lane, step.sequence) != (row.step.lane, mined_count) for step in steps):
            self._chain.warn_once(
                f"Operation {row.leg.operation.id} waits for nonce {mined_count}, which no open "
                "operation has. If another program's transaction was dropped, the wallet's next "
                "payment takes that nonce: send any transfer."
            )

    def _find(self, batch: Batch, rows: Sequence[Row]) -> None:
        """Run the batch with a look for each attempt's receipt."""
        queries = [
            (row, attempt, batch.ask("eth_getTransactionReceipt", attempt.reference))
            for row in rows
            for attempt in row.step.attempts
        ]
        batch.run()
        found = [
            (row, Landing(row.leg, attempt, receipt))
            for row, attempt, query in queries
            if (receipt := Receipt.if_mined(query.answer, attempt.reference))
        ]
        reports = self._chain.outcomes.reports([landing for _, landing in found])
        for (row, _), report in zip(found, reports, strict=True):
            if report.landed:
                self._end(row, report)

    def _end(self, row: Row, report: Report) -> None:
        row.report = report
        self._pushing.forget(row.step)

    def _prove(self, rows: Sequence[Row], head: int) -> None:
        pushing, due = self._pushing, list[Row]()
        for row in rows:
            # A block that comes between two calls of a batch is no cause for a search.
            is_racing = row.report.status == "pending" and pushing.age(row) < JUST_SENT_SECONDS
            if len(due) < PROOFS_AT_ONCE and not is_racing and pushing.is_due(row, "proof"):
                due.append(row)
        reports = at_once(lambda row: prove_replaced(self._chain, row.leg, head), due)
        for row, report in zip(due, reports, strict=True):
            if report:
                self._end(row, report)


def _is_active(step: Step) -> bool:
    """Whether its nonce is still its own. A refused step's is, once it is asked to fill it."""
    if step.status == "refused":
        return step.wanted == "cancel"
    return step.status in ("unknown", "pending")


def _reopened(step: Step) -> Report:
    """The report for a step whose block the chain has dropped."""
    if "gave_way" in step.notes:
        return Report("unknown", notes={})
    if step.status == "succeeded":
        return Report("pending", notes={})
    # Its caller was told that it failed, and may have paid again since.
    return Report("pending", notes={"unwanted": list(REORGANISED)})
