"""From recorded bytes to an outcome. Only a sender's evidence ends a signed step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from agent_sdk_core.errors import AgentError, RefusedError, TransactionFailedError, as_agent_error
from agent_sdk_core.operations.commit import InvalidPluginDataError, Ticket, committing
from agent_sdk_core.operations.fee_increases import FeeIncreaseReviewer, reserve_fee_increase
from agent_sdk_core.operations.kind import Report
from agent_sdk_core.operations.lanes import Lane
from agent_sdk_core.operations.model import Attempt, Failure, Leg, Operation, Step
from agent_sdk_core.operations.senders import ask_senders
from agent_sdk_core.operations.signing import ensure_in_time, halted

if TYPE_CHECKING:
    from agent_sdk_core.runtime import Runtime

CANCELLED = RefusedError("It was cancelled.", code="cancelled")
# A step that has not landed after this many checks may be held up by a reorg of an earlier one.
LOOK_BACK_CHECKS = 4

type _Followed = tuple[Ticket, Leg]


class Following:
    """Submits and checks steps, and commits what their senders report."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._complaints: set[str] = set()
        self.fee_reviewer = FeeIncreaseReviewer(runtime)

    def submit(self, tickets: Sequence[Ticket], wait: float) -> None:
        """Send the bytes that were just recorded."""
        followed = [(t, Leg(t.operation, t.operation.index)) for t in tickets]
        self._submit(followed, wait, first=True)
        self._fill_gaps(tickets)

    def check(self, tickets: Sequence[Ticket]) -> None:
        """Look once at every step that can still change."""
        self._catch_up(tickets)
        self._check(tickets)
        self._fill_gaps(tickets)

    def verify(self, tickets: Sequence[Ticket]) -> None:
        """As `check`, but record no replacement, and raise if a sender cannot report."""
        followed, reports = self._fetch_reports(tickets)
        outcomes = [replace(r, replacement=None) if isinstance(r, Report) else r for r in reports]
        self._apply(followed, outcomes, first=False)
        if error := next((each for each in reports if isinstance(each, AgentError)), None):
            raise error

    def _catch_up(self, tickets: Sequence[Ticket]) -> None:
        """Take in what others did meanwhile, and let what is overdue lapse."""
        newer = self._runtime.journal.newer([t.operation for t in tickets if t.operation.revision])
        lapsed = {}
        for ticket in tickets:
            operation = ticket.operation = newer.get(ticket.operation.id, ticket.operation)
            if operation.revision and (operation.awaits_signature or operation.hold):
                try:
                    ensure_in_time(operation, self._runtime.clock.now())
                except RefusedError as error:
                    lapsed[ticket] = halted(operation, error)
        self._commit(lapsed)

    def _check(self, tickets: Sequence[Ticket]) -> None:
        self._submit(self._apply(*self._fetch_reports(tickets), first=False), 0, first=False)

    def _fetch_reports(
        self, tickets: Sequence[Ticket]
    ) -> tuple[list[_Followed], Sequence[Report | AgentError]]:
        followed = [
            (ticket, Leg(ticket.operation, index))
            for ticket in tickets
            for index, step in enumerate(ticket.operation.steps)
            if step.is_watched and (index == ticket.operation.index or _looks_back(ticket))
        ]
        legs = [leg for _, leg in followed]
        return followed, ask_senders(self._runtime, legs, lambda sender, some: sender.check(some))

    def _submit(self, followed: Sequence[_Followed], wait: float, *, first: bool) -> None:
        legs = [leg for _, leg in followed]
        reports = ask_senders(self._runtime, legs, lambda sender, some: sender.submit(some, wait))
        self._apply(followed, reports, first=first)

    def _apply(
        self, followed: Sequence[_Followed], reports: Sequence[Report | AgentError], *, first: bool
    ) -> list[_Followed]:
        """Commit the reports. Returns the legs whose replacement bytes are now recorded."""
        changed: dict[Ticket, Operation] = {}
        proposals: list[tuple[Ticket, Leg, Attempt]] = []
        for (ticket, leg), report in zip(followed, reports, strict=True):
            if isinstance(report, AgentError):
                self._complain(report)
                continue
            try:
                step = _reported(leg.step, report, first=first)
            except Exception as error:
                problem = f"its report cannot be read ({as_agent_error(error).message})."
                self._complain(InvalidPluginDataError(leg.operation, problem))
                continue
            if step != leg.step:
                operation = changed.get(ticket, ticket.operation).with_step(leg.position, step)
                if leg.step.status in ("refused", "failed") and step.status != leg.step.status:
                    operation = replace(operation, abandoned=operation.abandoned or "failed")
                changed[ticket] = _moved_on(operation)
            if report.replacement:
                proposals.append((ticket, leg, report.replacement))
        attempts = self.fee_reviewer.review_replacements([each[1:] for each in proposals])
        replacements = [
            (ticket, leg.position, attempt)
            for (ticket, leg, _), attempt in zip(proposals, attempts, strict=True)
            if attempt
        ]
        return self._commit(changed, replacements)

    def _commit(
        self,
        changed: dict[Ticket, Operation],
        replacements: Sequence[tuple[Ticket, int, Attempt]] = (),
    ) -> list[_Followed]:
        """Commit `changed`, and each replacement whose fee can be reserved. Returns their legs."""
        tickets = list(dict.fromkeys([*changed, *(ticket for ticket, _, _ in replacements)]))
        if not tickets:
            return []
        recorded, refusals, invalid_errors = [], [], []
        with committing(self._runtime, tickets) as commit:
            current = set(commit.current)
            for ticket, operation in changed.items():
                try:
                    if ticket in current:
                        commit.put(ticket, operation)
                except InvalidPluginDataError as error:
                    invalid_errors.append(error)
            for ticket, index, attempt in replacements:
                operation = commit.updates.get(ticket, ticket.operation)
                try:
                    if ticket in current and reserve_fee_increase(commit, attempt):
                        commit.put(ticket, _append_attempt(operation, index, attempt))
                        recorded.append((ticket, index))
                except RefusedError as error:
                    refusals.append((operation, error))
                except InvalidPluginDataError as error:
                    invalid_errors.append(error)
        for invalid_error in invalid_errors:
            self._complain(invalid_error)
        for operation, refusal in refusals:
            self.fee_reviewer.alert_refusal(operation, refusal)
        return [(ticket, Leg(ticket.operation, index)) for ticket, index in recorded]

    def _fill_gaps(self, tickets: Sequence[Ticket]) -> None:
        """Cancel each refused step whose sequence number holds up a later one."""
        refused = [t for t in tickets if t.operation.status == "refused" and t.operation.step.lane]
        lanes = {t.operation.step.lane or "" for t in refused}
        seen = {name: Lane(*self._runtime.journal.lane(name)) for name in lanes}
        gaps = [t for t in refused if _is_gap(seen[t.operation.step.lane or ""], t.operation)]
        if not gaps:
            return
        with committing(self._runtime, gaps) as commit:
            for ticket in commit.current:
                operation, step = ticket.operation, ticket.operation.step
                if _is_gap(commit.lanes[step.lane or ""], operation):
                    filling = replace(step, wanted="cancel")
                    commit.put(ticket, operation.with_step(operation.index, filling))
        self._check(list(commit.updates))

    def _complain(self, error: AgentError) -> None:
        if error.message not in self._complaints:
            self._complaints.add(error.message)
            self._runtime.log(
                f"An operation could not be followed. {error}", error=True, debug=True
            )


def _looks_back(ticket: Ticket) -> bool:
    """Whether earlier steps are worth a request: not while a caller waits on a fresh one."""
    operation = ticket.operation
    patience = LOOK_BACK_CHECKS if operation.step.signs else 1
    return operation.ended or not ticket.asked or ticket.checks >= patience


def _is_gap(lane: Lane, operation: Operation) -> bool:
    number = operation.step.sequence
    return number is not None and lane.is_gap(number, operation.id)


def _moved_on(operation: Operation) -> Operation:
    """The operation, once a report may have brought it to a step that has not begun."""
    if not operation.awaits_signature:
        return operation
    if not operation.step.signs:
        # It begins at once: no pause or deadline applies to what is only watched.
        return operation.with_step(operation.index, replace(operation.step, status="pending"))
    if operation.abandoned:
        text = f"It was given up before its step {operation.step.name!r} was signed."
        return operation.stop(operation.abandoned, RefusedError(text, code="cancelled"))
    return operation


def _append_attempt(operation: Operation, index: int, attempt: Attempt) -> Operation:
    step = operation.steps[index]
    requested_action = None if step.wanted == "bump" else step.wanted
    step = replace(step, attempts=(*step.attempts, attempt), wanted=requested_action)
    return operation.with_step(index, step)


def _reported(step: Step, report: Report, *, first: bool) -> Step:
    """The step, as it stands after a report."""
    if report.notes is not None:
        step = replace(step, notes=report.notes)
    if report.rejections:
        step = step.apply_rejections(report.rejections)
    was_refused = step.status == "refused"
    status = report.status
    if status == "unknown" or (status == "refused" and not first):
        return step
    if was_refused and status == "pending" and step.wanted == "cancel":
        return step
    if status == "expired":
        if was_refused:
            return replace(step, status="failed", final=True)
        if step.wanted == "cancel":
            return replace(step, status="cancelled", final=True, failure=Failure.of(CANCELLED))
        return replace(step, status="waiting", notes={})
    failure = None
    if was_refused and status in ("failed", "cancelled"):
        status, failure = "failed", step.failure
    elif status == "cancelled":
        failure = Failure.of(report.error or CANCELLED)
    elif status in ("failed", "refused"):
        failure = Failure.of(report.error or TransactionFailedError("The network gave no reason."))
    return replace(
        step,
        status=status,
        landed=report.landed,
        final=report.final,
        changes=tuple(report.changes),
        failure=failure,
    )
