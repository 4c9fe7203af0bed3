"""Adds operations from another store's journal, with their effect on allocations and limits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from agent_sdk_core.operations.budget import Budget
from agent_sdk_core.operations.model import Operation
from agent_sdk_core.operations.wallet_history import WalletHistory

if TYPE_CHECKING:
    from agent_sdk_core.runtime import Runtime


def import_operations(runtime: Runtime, operations: Sequence[Operation]) -> list[str]:
    """Store those that the journal lacks or has in an earlier state, and return their ids."""
    journal = runtime.journal
    with journal.transaction():
        budget, updates = Budget(journal, runtime.clock.now()), []
        for operation in operations:
            stored = journal.load(operation.id)
            if stored is None or _get_progress(stored) < _get_progress(operation):
                old = stored or replace(operation, steps=(), reservations=())
                budget.move(old, operation)
                updates.append((old, operation))
        imported = [operation for _, operation in updates]
        journal.save(imported)
        journal.save_changes(imported)
        budget.write()
        WalletHistory(runtime).record_updates(updates)
    return [operation.id for operation in imported]


def _get_progress(operation: Operation) -> tuple[int, int]:
    # Two copies' revisions count different commits once they diverge, so signatures decide first.
    return sum(len(step.attempts) for step in operation.steps), operation.revision
