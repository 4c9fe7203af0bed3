"""From a request to recorded bytes: plan, prepare, review, then sign inside one commit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from agent_sdk_core.errors import (
    AgentError,
    InvalidRequestError,
    RefusedError,
    as_agent_error,
)
from agent_sdk_core.operations.commit import (
    Commit,
    InvalidPluginDataError,
    Ticket,
    committing,
    operation_event,
)
from agent_sdk_core.operations.effects import Effects
from agent_sdk_core.operations.kind import Draft, Plan
from agent_sdk_core.operations.model import Attempt, Failure, Leg, Operation
from agent_sdk_core.operations.review import review
from agent_sdk_core.operations.senders import ask_senders, sender_of
from agent_sdk_core.operations.wallet_history import WalletHistory

if TYPE_CHECKING:
    from agent_sdk_core.runtime import Runtime

MAX_CLOCK_SKEW_SECONDS = 600


@dataclass(slots=True)
class _Row:
    """A ticket on its way through one round, with changes that are not yet committed."""

    ticket: Ticket
    operation: Operation
    draft: Draft | None = None
    error: AgentError | None = None


@contextmanager
def _failing(row: _Row) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        row.error = as_agent_error(error)


class _ListRefused(Exception):
    """Rolls back a list, one of whose rows failed inside the commit."""


class Signing:
    """Signs the next step of each operation that is ready for it."""

    def __init__(self, runtime: Runtime, join_by_key: Callable[[Ticket], bool]) -> None:
        self._runtime = runtime
        self._join_by_key = join_by_key

    def advance(self, tickets: Sequence[Ticket], *, whole: bool = False) -> list[Ticket]:
        """Return the tickets that have new bytes to submit. `whole` signs all or none."""
        rows = [_Row(ticket, ticket.operation) for ticket in tickets]
        self._plan([row for row in rows if not row.operation.steps or row.operation.hold])
        for row in rows:
            with _failing(row):
                ensure_in_time(row.operation, self._runtime.clock.now())
        rows = self._take_locks(rows)
        self._prepare([row for row in rows if not row.error])
        self._check_wallet_history(rows)
        signed = None
        while signed is None:
            self._review([row for row in rows if not row.error])
            try:
                if whole and any(row.error for row in rows):
                    raise _ListRefused
                signed = self._record([row for row in rows if not row.error], whole=whole)
            except _ListRefused:
                signed = []
                _refuse_all(rows)
        self._fail([row for row in rows if row.error])
        return signed

    def _must_hold(self, operation: Operation) -> bool:
        return self._runtime.session.execution_mode == "manual" and not operation.revision

    def _plan(self, rows: Sequence[_Row]) -> None:
        for name in {row.operation.kind for row in rows}:
            kind = self._runtime.kind(name)
            some = [row for row in rows if row.operation.kind == name]
            try:
                plans = kind.plan_all([kind.state_of(row.operation) for row in some])
            except Exception as error:
                plans = [as_agent_error(error)] * len(some)
            for row, plan in zip(some, plans, strict=True):
                if isinstance(plan, AgentError):
                    row.error = plan
                    continue
                with _failing(row):
                    row.operation = self._planned(row.operation, plan, kind.version)

    def _planned(self, operation: Operation, plan: Plan, version: int) -> Operation:
        _require_type(operation, plan, Plan)
        if not plan.steps:
            raise InvalidPluginDataError(operation, "its plan has no steps.")
        if plan.state:
            operation = replace(
                operation, state=plan.state.model_dump(mode="json"), version=version
            )
        return replace(
            operation,
            summary=plan.summary,
            steps=tuple(plan.steps),
            declared=plan.effects,
            effects=plan.effects or Effects(),
            lock=plan.lock and f"{operation.wallet}/{plan.lock}",
            hold="suggested" if self._must_hold(operation) else None,
            deadline=None
            if self._must_hold(operation)
            else self._runtime.clock.now() + plan.lifetime,
        )

    def _take_locks(self, rows: list[_Row]) -> list[_Row]:
        """Drop the rows that must wait. A lock comes first: it guards what `prepare` reads."""
        wanting = {
            row.ticket: row
            for row in rows
            if row.operation.lock and not (row.error or row.operation.locked or row.operation.hold)
        }
        if not wanting:
            return rows
        taken: set[str] = set()
        with committing(self._runtime, list(wanting)) as commit:
            for ticket in commit.current:
                operation = wanting[ticket].operation
                lock = operation.lock or ""
                if self._join_by_key(ticket):
                    continue
                if lock not in taken and not self._runtime.journal.lock_holder(lock):
                    with _failing(wanting[ticket]):
                        commit.put(ticket, replace(operation, locked=True))
                        taken.add(lock)
                elif not operation.revision:
                    ticket.operation = operation
        for ticket in commit.updates:
            wanting[ticket].operation = ticket.operation
        return [r for r in rows if r.error or r.ticket not in wanting or r.ticket in commit.updates]

    def _prepare(self, rows: Sequence[_Row]) -> None:
        rows = [row for row in rows if row.operation.step.signs]
        legs = [Leg(row.operation, row.operation.index) for row in rows]
        drafts = ask_senders(self._runtime, legs, lambda sender, some: sender.prepare(some))
        for row, draft in zip(rows, drafts, strict=True):
            if isinstance(draft, AgentError):
                if not (row.operation.hold and self._may_depend_on_a_held_one(row, draft)):
                    row.error = draft
                    continue
                later = "it depends on a held operation, and is simulated when it is approved"
                row.operation = replace(
                    row.operation, effects=row.operation.declared or Effects(unknown=later)
                )
                continue
            with _failing(row):
                row.draft = _require_type(row.operation, draft, Draft)

    def _check_wallet_history(self, rows: Sequence[_Row]) -> None:
        drafted = [(row, row.draft) for row in rows if row.draft and not row.error]
        drafts = [(row.operation, draft) for row, draft in drafted]
        errors = WalletHistory(self._runtime).check_drafts(drafts)
        for (row, _), error in zip(drafted, errors, strict=True):
            row.error = error

    def _review(self, rows: Sequence[_Row]) -> None:
        for row in rows:
            if row.draft is None:
                continue
            with _failing(row):
                row.operation = review(self._runtime, row.operation, row.draft)
                if not row.operation.hold:
                    # Unlocking a key can take a second, so it must not happen inside the commit.
                    self._runtime.signer(row.operation.step.network)

    def _may_depend_on_a_held_one(self, row: _Row, error: AgentError) -> bool:
        return error.phrase == "Transaction failed" and any(
            each.hold and each.id != row.operation.id
            for each in self._runtime.journal.open_operations()
        )

    def _record(self, rows: Sequence[_Row], *, whole: bool) -> list[Ticket] | None:
        """Returns None, with nothing changed, if the rows must be reviewed again."""
        by_ticket = {row.ticket: row for row in rows}
        signed: list[Ticket] = []
        if not rows:
            return signed
        with committing(self._runtime, list(by_ticket)) as commit:
            try:
                self._runtime.journal.ensure_may_sign()
            except RefusedError as refusal:
                for row in rows:
                    row.error = refusal
                return signed
            reserved = (each for row in rows if row.draft for each in row.operation.reservations)
            if any(each.is_outdated and each.is_outdated() for each in reserved):
                return None
            for ticket in commit.current:
                row = by_ticket[ticket]
                if self._join_by_key(ticket):
                    continue
                with _failing(row):
                    commit.put(ticket, self._sign(commit, row))
                    if row.draft and not (row.draft.skip or row.operation.hold):
                        signed.append(ticket)
                if whole and row.error:
                    raise _ListRefused
        return signed

    def _sign(self, commit: Commit, row: _Row) -> Operation:
        operation, draft = row.operation, row.draft
        leg = Leg(operation, operation.index)
        commit.budget.check(row.ticket.operation, operation)
        if operation.hold:
            return replace(operation, reservations=())
        if draft is None or draft.skip:
            step = replace(leg.step, status="skipped" if draft else "pending")
            return operation.with_step(leg.position, step)
        lane, sequence = leg.step.lane, leg.step.sequence
        if sequence is None and draft.lane:
            lane = draft.lane
            sequence = commit.lanes.allocate_nonce(lane, draft.floor, self._runtime.clock.now())
        if draft.sequence not in (None, sequence):
            raise InvalidRequestError(
                f"The nonce {draft.sequence} is not the wallet's next, which is {sequence}. "
                "Leave it out; `agent-sdk operations` bumps or cancels a pending send.",
                code="wrong_nonce",
            )
        sender = sender_of(self._runtime, leg)
        attempt = _require_type(operation, sender.sign(leg, draft, sequence), Attempt)
        if lane and sequence in commit.lanes[lane].released and self._is_anothers(attempt):
            # One transaction would settle both operations, and one payment would be lost.
            sequence = commit.lanes[lane].untouched()
            attempt = sender.sign(leg, draft, sequence)
        step = replace(
            leg.step,
            status="unknown",
            attempts=(*leg.step.attempts, attempt),
            lane=lane,
            sequence=sequence,
            max_fees=tuple(draft.effects.fees),
            failure=None,
        )
        return operation.with_step(leg.position, step)

    def _is_anothers(self, attempt: Attempt) -> bool:
        """Whether these very bytes were signed before, for a step that was refused."""
        return any(
            earlier.reference == attempt.reference
            for each in self._runtime.journal.open_operations(whole_wallet=True)
            for earlier in each.step.attempts
        )

    def _fail(self, rows: Sequence[_Row]) -> None:
        stored: dict[Ticket, Operation] = {}
        for row in rows:
            operation, error = row.ticket.operation, row.error
            if error is None or not operation.awaits_signature:
                continue
            # Another caller with the same key may be why it failed, by paying it meanwhile.
            if self._join_by_key(row.ticket):
                continue
            if isinstance(error, RefusedError) and error.code != "list_refused":
                text = f"{row.operation.summary}: {error.message}"
                self._runtime.emit(operation_event("refusal", text, operation))
            if not operation.revision:
                row.ticket.operation = replace(operation, summary=row.operation.summary).stop(
                    "failed", error
                )
            # A passing fault leaves the step for a later try, unless the caller is told it failed.
            elif not error.retryable or (row.ticket.asked and not operation.took_effect):
                stored[row.ticket] = halted(operation, error)
        if stored:
            with committing(self._runtime, list(stored)) as commit:
                for ticket in commit.current:
                    commit.put(ticket, stored[ticket])


def _require_type[T](operation: Operation, value: object, expected_type: type[T]) -> T:
    if not isinstance(value, expected_type):
        problem = f"expected {expected_type.__name__}, got {type(value).__name__}."
        raise InvalidPluginDataError(operation, problem)
    return value


def halted(operation: Operation, error: AgentError) -> Operation:
    """The operation, with its waiting step given up."""
    step = operation.step
    if step.sequence is not None:
        # Its earlier, refused bytes could still land.
        refused = replace(step, status="refused", failure=Failure.of(error))
        return operation.with_step(operation.index, refused)
    if error.code == "cancelled":
        return operation.stop("cancelled", error)
    return operation.stop("expired" if error.code == "expired" else "failed", error)


def ensure_in_time(operation: Operation, now: float) -> None:
    """Refuse to sign after the operation's deadline, or the caller's `expiresAt`."""
    # A deadline that was set while the clock was ahead would otherwise last until that time.
    is_from_future = operation.created_at > now + MAX_CLOCK_SKEW_SECONDS
    if (is_from_future and operation.deadline and not operation.approved) or any(
        limit is not None and now > limit for limit in (operation.deadline, operation.expires_at)
    ):
        raise RefusedError(
            "Its time ran out before it was signed. Ask again if it is still wanted.",
            code="expired",
        )


def _refuse_all(rows: Sequence[_Row]) -> None:
    """Give a list one fate, or a row left for a later try would be paid without the others."""
    cause = min((row.error for row in rows if row.error), key=lambda error: error.retryable)
    for row in rows:
        if row.error is None or row.error.retryable != cause.retryable:
            row.error = not_sent(cause)


def not_sent(cause: AgentError) -> AgentError:
    return RefusedError(
        f"No row of the list was sent, because another failed its checks. {cause.message}",
        code="list_refused",
        retryable=cause.retryable,
    )
