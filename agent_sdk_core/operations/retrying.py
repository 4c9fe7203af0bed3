"""A request that joins an earlier operation: bring that up to date, and retry what was refused."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from agent_sdk_core.errors import RefusedError
from agent_sdk_core.operations.commit import Ticket, committing
from agent_sdk_core.operations.driver import Driver
from agent_sdk_core.operations.model import Failure, Operation

if TYPE_CHECKING:
    from agent_sdk_core.runtime import Runtime


def rejoin(runtime: Runtime, driver: Driver, joined: Sequence[Ticket], timeout: float) -> None:
    """Afterwards each ticket follows its earlier operation, or starts afresh if that cannot pay."""
    refused = _refused(joined)
    if equal := [t.operation.id for t in joined if not (t.operation.key or t.once)]:
        # If this job is interrupted too, the next must still find them.
        with runtime.journal.transaction():
            runtime.journal.mark_asked(equal, joinable=True)
    driver.check([ticket for ticket in joined if not ticket.operation.ended])
    if still := _refused(refused):
        resend, doomed = _revive(runtime, still)
        driver.following.submit(resend, timeout)
        driver.check(doomed)
        driver.drive(doomed, lambda operation: operation.status != "refused", timeout)
    over = [t for t in refused if t.operation.ended and not t.operation.took_effect]
    driver.asking.start_afresh(over)


def _refused(tickets: Sequence[Ticket]) -> list[Ticket]:
    return [ticket for ticket in tickets if ticket.operation.status == "refused"]


def _revive(runtime: Runtime, tickets: Sequence[Ticket]) -> tuple[list[Ticket], list[Ticket]]:
    """Try refused steps again, so that at most one of a step's attempts can land.

    A step with a sequence number is signed afresh at that number. Returns the tickets whose
    recorded bytes are to be submitted as they are, and those that must end before a new try:
    their number has gone to another send, or their terms are not the request's.
    """
    resend, doomed = [], []
    with committing(runtime, tickets) as commit:
        refusal = _signing_refusal(runtime)
        for ticket in commit.current:
            operation, step = ticket.operation, ticket.operation.step
            if refusal:
                step = replace(step, failure=Failure.of(refusal))
            elif step.wanted == "cancel" or commit.lanes.is_taken_over(step):
                doomed.append(ticket)
                continue
            elif not _has_same_terms(runtime, operation, ticket.request):
                step = replace(step, wanted="cancel")
                doomed.append(ticket)
            else:
                operation = replace(operation, expires_at=ticket.request.expires_at, locked=False)
                step = replace(step, status="waiting" if step.lane else "unknown")
                if not step.lane:
                    resend.append(ticket)
            commit.put(ticket, operation.with_step(operation.index, step))
    return resend, doomed


def _signing_refusal(runtime: Runtime) -> RefusedError | None:
    try:
        runtime.journal.ensure_may_sign()
    except RefusedError as refusal:
        return refusal
    return None


def _has_same_terms(runtime: Runtime, earlier: Operation, request: Operation) -> bool:
    """Whether the earlier plan still stands for this request, with no person to ask first."""
    now = runtime.clock.now()
    return (
        (earlier.session_id, earlier.state) == (request.session_id, request.state)
        and runtime.session.execution_mode != "manual"
        and not earlier.abandoned
        and all(limit is None or now <= limit for limit in (earlier.deadline, request.expires_at))
    )
