"""What a person, or the end of a run or session, decides about open operations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from agent_sdk_core.errors import RefusedError
from agent_sdk_core.operations.commit import Ticket, committing
from agent_sdk_core.operations.following import CANCELLED
from agent_sdk_core.operations.model import Operation
from agent_sdk_core.operations.signing import ensure_in_time, halted

if TYPE_CHECKING:
    from agent_sdk_core.runtime import Runtime


def want(runtime: Runtime, tickets: Sequence[Ticket], what: Literal["bump", "cancel"]) -> None:
    """Record the wish. The step's sender acts on it when it next looks."""
    with committing(runtime, tickets) as commit:
        for ticket in tickets:
            operation, step = ticket.operation, ticket.operation.step
            if operation.ended:
                continue
            # A cancellation would replace the send that has taken over the number.
            if step.status == "refused" and (what == "bump" or commit.lanes.is_taken_over(step)):
                continue
            if what == "cancel":
                operation = replace(operation, abandoned=operation.abandoned or "cancelled")
            if step.is_watched or step.sequence is not None:
                status = "refused" if step.status == "waiting" else step.status
                wanted = "cancel" if step.wanted == "cancel" else what
                step = replace(step, status=status, wanted=wanted)
                commit.put(ticket, operation.with_step(operation.index, step))
            elif what == "cancel":
                commit.put(ticket, operation.stop("cancelled", CANCELLED))


def decide(runtime: Runtime, batch: Sequence[Operation], *, approve: bool) -> list[Operation]:
    """Approve or reject those that still wait for a decision, and return them."""
    tickets = [Ticket(each) for each in batch]
    rejected = RefusedError("A person rejected it.", code="rejected")
    with committing(runtime, tickets) as commit:
        for ticket in tickets:
            if (held := ticket.operation).hold != "suggested":
                continue
            if approve:
                ensure_in_time(held, runtime.clock.now())
                commit.put(ticket, replace(held, hold="approved", approved=held.effects))
            else:
                commit.put(ticket, held.stop("rejected", rejected))
    return list(commit.updates.values())


def reopen_rejected(runtime: Runtime, batch: Sequence[Operation]) -> list[Operation]:
    """Let the rejected operations of `batch` be requested again under their keys."""
    tickets = [Ticket(each) for each in batch if each.status == "rejected"]
    with committing(runtime, tickets) as commit:
        for ticket in tickets:
            if not ticket.operation.reopened:
                commit.put(ticket, replace(ticket.operation, reopened=True))
    return [ticket.operation for ticket in tickets]


def expire(runtime: Runtime, suggestions: Sequence[Operation]) -> int:
    """End those that nobody has decided meanwhile, and count them."""
    if not suggestions:
        return 0
    dropped = RefusedError("The suggestion ended before anyone approved it.", code="expired")
    with committing(runtime, [Ticket(each) for each in suggestions]) as commit:
        for ticket in commit.current:
            commit.put(ticket, ticket.operation.stop("expired", dropped))
    return len(commit.updates)


def abandon(runtime: Runtime, operations: Sequence[Operation]) -> None:
    """Let what is signed run its course, and sign nothing more for them."""
    tickets = [Ticket(each) for each in operations]
    stopped = RefusedError("Its session was stopped before it was signed.", code="cancelled")
    with committing(runtime, tickets) as commit:
        for ticket in tickets:
            if ticket.operation.ended or ticket.operation.abandoned:
                continue
            operation = replace(ticket.operation, abandoned="cancelled")
            if operation.awaits_signature and operation.step.signs:
                operation = halted(operation, stopped)
            commit.put(ticket, operation)
