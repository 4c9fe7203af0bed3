"""Checks an ended operation for a reorg before its recorded outcome is returned again."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from agent_sdk_core.operations.commit import Ticket
from agent_sdk_core.operations.following import Following

if TYPE_CHECKING:
    from agent_sdk_core.contracts import Journal
    from agent_sdk_core.session import Clock

# More single lookups than this, at most `BURST_SECONDS` apart, are a loop over many operations.
MAX_SINGLE_CHECKS = 5
BURST_SECONDS = 2.0
MAX_BULK_OPERATIONS = 50_000
# A bulk check is reused for at least this multiple of its duration, which bounds its overhead.
BULK_REUSE_FACTOR = 4


class ReplayVerifier:
    """Checks a list in one call to each sender, and a loop of lookups in one bulk check."""

    def __init__(self, journal: Journal, clock: Clock, tracker: Following) -> None:
        self._journal = journal
        self._clock = clock
        self._tracker = tracker
        self._burst_ids: set[str] = set()
        self._burst_deadline = 0.0
        self._bulk_lock = threading.Lock()
        self._bulk_ids: set[str] = set()
        self._bulk_deadline = 0.0

    def verify_outcomes(self, tickets: Sequence[Ticket]) -> None:
        """Update each ticket whose operation has ended but is not final."""
        due = [t for t in tickets if t.operation.ended and t.operation.is_watched]
        if len(due) == 1:
            self._verify_single(due[0])
        elif due:
            self._tracker.check(due)

    def _verify_single(self, ticket: Ticket) -> None:
        now = self._clock.monotonic()
        if now < self._bulk_deadline:
            if ticket.operation.id not in self._bulk_ids:
                self._tracker.check([ticket])
            return
        if now > self._burst_deadline:
            self._burst_ids.clear()
        self._burst_ids.add(ticket.operation.id)
        if len(self._burst_ids) > MAX_SINGLE_CHECKS and self._bulk_lock.acquire(blocking=False):
            try:
                self._verify_all(ticket)
            finally:
                self._bulk_lock.release()
        else:
            self._tracker.check([ticket])
        self._burst_deadline = self._clock.monotonic() + BURST_SECONDS

    def _verify_all(self, requested: Ticket) -> None:
        started_at = self._clock.monotonic()
        operations = self._journal.awaiting_finality(MAX_BULK_OPERATIONS)
        tickets = {each.id: Ticket(each) for each in operations}
        tickets[requested.operation.id] = requested
        self._tracker.check(list(tickets.values()))
        now = self._clock.monotonic()
        self._burst_ids.clear()
        self._bulk_ids = set(tickets)
        self._bulk_deadline = now + max(BURST_SECONDS, BULK_REUSE_FACTOR * (now - started_at))
