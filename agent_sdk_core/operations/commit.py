"""The one way that operations change: together, durably, and never over a newer revision."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from agent_sdk_core.errors import AgentError
from agent_sdk_core.hookspecs import Event
from agent_sdk_core.models import explain
from agent_sdk_core.operations.budget import Budget
from agent_sdk_core.operations.lanes import Lanes
from agent_sdk_core.operations.model import Operation
from agent_sdk_core.operations.wallet_history import WalletHistory

if TYPE_CHECKING:
    from agent_sdk_core.runtime import Runtime


@dataclass(slots=True, eq=False)
class Ticket:
    """One thread's hold on the latest revision that it has seen of an operation."""

    operation: Operation
    # A caller is waiting for the answer, as opposed to a job that resumes it.
    asked: bool = False
    replayed: bool = False
    # Its id comes from `Ask.once`, so the journal may have it already.
    once: bool = False
    # The caller's error when `operation`, an earlier one that ended unpaid, still holds the key.
    refusal: AgentError | None = None
    checks: int = 0
    check_at: float = 0
    # What it began as. That differs from `operation` once it has joined an earlier one.
    request: Operation = field(init=False)

    def __post_init__(self) -> None:
        self.request = self.operation


class InvalidPluginDataError(AgentError):
    """A kind, sender or hook returned a value of the wrong type."""

    code = "invalid_plugin_data"

    def __init__(self, operation: Operation, problem: str) -> None:
        super().__init__(
            f"A plugin gave invalid data for a {operation.kind!r} operation: {problem}"
        )


class Commit:
    """Changes to several tickets. They take effect together when the block ends."""

    def __init__(self, runtime: Runtime, tickets: Sequence[Ticket]) -> None:
        self._journal = runtime.journal
        self.budget = Budget(runtime.journal, runtime.clock.now())
        self.lanes = Lanes(runtime.journal)
        self.updates: dict[Ticket, Operation] = {}
        # A decision about an outdated revision is dropped; its ticket catches up instead.
        newer = runtime.journal.newer([t.operation for t in tickets if t.operation.revision])
        # Of two tickets for one operation the second waits, or its bookings would count twice.
        first = {ticket.operation.id: ticket for ticket in reversed(tickets)}
        self.current = [
            t for t in tickets if t.operation.id not in newer and first[t.operation.id] is t
        ]
        for ticket in tickets:
            ticket.operation = newer.get(ticket.operation.id, ticket.operation)

    def put(self, ticket: Ticket, operation: Operation) -> None:
        """Stage `operation`, or raise `InvalidPluginDataError` with nothing changed."""
        try:
            self._journal.validate_operation(operation)
        except ValueError as error:
            raise InvalidPluginDataError(operation, explain(error)) from None
        old = self.updates.get(ticket, ticket.operation)
        self.budget.move(old, operation)
        self.lanes.move(old, operation)
        self.updates[ticket] = replace(operation, revision=ticket.operation.revision + 1)


@contextmanager
def committing(runtime: Runtime, tickets: Sequence[Ticket]) -> Iterator[Commit]:
    """Open a commit. If it raises, no ticket has changed but to catch up."""
    journal = runtime.journal
    with journal.transaction():
        commit = Commit(runtime, tickets)
        yield commit
        updates = commit.updates.items()
        journal.save([new for _, new in updates])
        journal.save_changes([new for t, new in updates if new.changes != t.operation.changes])
        commit.budget.write()
        commit.lanes.write()
        WalletHistory(runtime).record_updates((t.operation, new) for t, new in updates)
    for ticket, new in updates:
        old, ticket.operation = ticket.operation, new
        _announce(runtime, old, new)


def _announce(runtime: Runtime, old: Operation, new: Operation) -> None:
    if old.status == new.status:
        return
    name, text = new.status, f"{new.summary}: {new.status}"
    if old.ended or (old.status == "refused" and new.took_effect):
        name, text = "corrected", f"{new.summary}: was reported {old.status}, but is {new.status}"
        runtime.log(f"Operation {new.id} changed its outcome. {text}.", error=True)
    runtime.emit(operation_event(name, text, new))


def operation_event(name: str, text: str, operation: Operation) -> Event:
    facts = {"operation_id": operation.id, "session_id": operation.session_id}
    if failure := operation.failure:
        text, facts["code"] = f"{text}. {failure.message}", failure.code
    return Event("operation", name, text, facts)
