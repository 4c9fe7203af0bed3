"""Drives operations through the stages until they end or time runs out."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from typing import TYPE_CHECKING

from agent_sdk_core.decimal_context import isolate_decimal_context
from agent_sdk_core.errors import AgentError
from agent_sdk_core.operations.asking import Asking
from agent_sdk_core.operations.budget import Budget
from agent_sdk_core.operations.commit import Ticket, operation_event
from agent_sdk_core.operations.following import Following
from agent_sdk_core.operations.model import Leg, Operation
from agent_sdk_core.operations.senders import sender_of
from agent_sdk_core.operations.signing import Signing
from agent_sdk_core.transport.deadline import Deadline, enforce_timeout

if TYPE_CHECKING:
    from agent_sdk_core.runtime import Runtime

# While we wait, how often to push on the operations ahead of ours, whose process may be dead.
BLOCKER_SECONDS = 1.0
FINALITY_SECONDS = 15.0
FINALITY_BATCH = 500
RETRY_SIGNING_SECONDS = 0.05
STUCK_SECONDS = 600

type Until = Callable[[Operation], bool]


def is_answerable(operation: Operation) -> bool:
    """Whether a waiting caller has its answer."""
    return operation.ended or operation.status in ("suggested", "resting", "refused")


def is_submitted(operation: Operation) -> bool:
    return not operation.awaits_signature


class Driver:
    """One job's loop over the stages. Any number of threads may drive at once."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.asking = Asking(runtime)
        self.following = Following(runtime)
        self._signing = Signing(runtime, self.asking.join_by_key)
        self._finality_lock = threading.Lock()
        self._finality: threading.Thread | None = None
        self._finality_at = 0.0

    def drive(
        self,
        tickets: Sequence[Ticket],
        until: Until,
        timeout: float,
        *,
        whole: bool = False,
        progress: Callable[[int], None] | None = None,
    ) -> None:
        """Sign, submit and check until each ticket satisfies `until`, or for `timeout` seconds."""
        clock = self._runtime.clock
        push_at = clock.monotonic() + BLOCKER_SECONDS
        with enforce_timeout(clock, timeout) as deadline:
            while True:
                moved_on = self._sign_round(tickets, until, deadline, whole=whole)
                whole = False
                waiting = [ticket for ticket in tickets if not until(ticket.operation)]
                if progress:
                    progress(len(tickets) - len(waiting))
                if not waiting or not (deadline.remaining or moved_on):
                    return
                if moved_on:
                    continue
                delay = min(t.check_at for t in waiting) - clock.monotonic()
                clock.sleep(max(min(delay, deadline.remaining), 0))
                now, is_last = clock.monotonic(), not deadline.remaining
                self.check([t for t in waiting if is_last or t.check_at <= now])
                if clock.monotonic() >= push_at:
                    self._push_blockers(waiting)
                    push_at = clock.monotonic() + BLOCKER_SECONDS

    def _sign_round(
        self, tickets: Sequence[Ticket], until: Until, deadline: Deadline, *, whole: bool
    ) -> bool:
        """Returns whether an operation reached a next step, which can be signed at once."""
        ready = {t: t.operation for t in tickets if self._may_sign(t.operation)}
        if not ready:
            return False
        signed = self._signing.advance(list(ready), whole=whole)
        wait = 0 if until is is_submitted else deadline.remaining
        self.following.submit(signed, wait)
        for ticket in ready:
            ticket.checks = 0
            self._schedule(ticket)
        return any(
            self._may_sign(ticket.operation) and ticket.operation.index > max(before.index, 0)
            for ticket, before in ready.items()
        )

    def _may_sign(self, operation: Operation) -> bool:
        # Only its own session can review a step: the limits are the session's.
        own = operation.session_id == self._runtime.session.id
        return own and operation.awaits_signature and self._runtime.job.command != "view"

    def _schedule(self, ticket: Ticket) -> None:
        operation, pause = ticket.operation, RETRY_SIGNING_SECONDS
        if operation.steps and operation.step.is_watched:
            pause = sender_of(self._runtime, Leg(operation, operation.index)).pause(ticket.checks)
        ticket.check_at = self._runtime.clock.monotonic() + pause

    def check(self, tickets: Sequence[Ticket]) -> None:
        before = [ticket.operation.index for ticket in tickets]
        self.following.check(tickets)
        for ticket, index in zip(tickets, before, strict=True):
            ticket.checks = ticket.checks + 1 if ticket.operation.index == index else 0
            if self._may_sign(ticket.operation) and ticket.operation.revision:
                continue
            self._schedule(ticket)

    def _push_blockers(self, waiting: Sequence[Ticket]) -> None:
        ours = [t.operation for t in waiting if t.operation.steps and t.operation.is_sending]
        lanes = {operation.step.lane for operation in ours} - {None}
        locks = {operation.lock for operation in ours if not operation.locked} - {None}
        if lanes or locks:
            others = self.followable(self._runtime.journal.open_operations(whole_wallet=True))
            self.following.fee_reviewer.awaited_ids.update(
                t.operation.id for t in others if t.operation.locked and t.operation.lock in locks
            )
            self.following.check(
                [t for t in others if t.operation.step.lane in lanes or t.operation.lock in locks]
            )
        self.watch_finality()

    def followable(self, operations: Sequence[Operation]) -> list[Ticket]:
        """Tickets for those that no caller here is driving, and whose kind we can run."""
        return [
            Ticket(operation)
            for operation in operations
            if operation.id not in self.asking.under_way and self.knows(operation)
        ]

    def knows(self, operation: Operation) -> bool:
        return self._find_plugin_problem(operation) is None

    def _find_plugin_problem(self, operation: Operation) -> str | None:
        """Say why the installed plugins cannot run `operation`."""
        try:
            version = self._runtime.kind(operation.kind).version
        except AgentError as error:
            return error.message
        return (
            f"The plugin for {operation.kind!r} is too old."
            if operation.version > version
            else None
        )

    def resume(self) -> None:
        """One pass over the wallets' open operations. It waits for none of them."""
        runtime = self._runtime
        Budget(runtime.journal, runtime.clock.now()).rewind_buckets()
        found = runtime.journal.open_operations(whole_wallet=True)
        for operation in found:
            if problem := self._find_plugin_problem(operation):
                runtime.log(
                    f"Operation {operation.id} ({operation.summary}) is left alone. {problem}",
                    error=True,
                )
        tickets = self.followable(found)
        self.following.check(tickets)
        self.drive([t for t in tickets if not t.operation.hold], lambda _: True, 0)
        for operation in (ticket.operation for ticket in tickets):
            age = abs(runtime.clock.now() - operation.created_at)
            if operation.is_sending and age > STUCK_SECONDS:
                runtime.emit(
                    operation_event("stuck", f"{operation.summary}: not landed", operation)
                )

    def watch_finality(self) -> None:
        """Check ended operations for reorgs, beside the job, so that no send waits for it."""
        with self._finality_lock:
            now = self._runtime.clock.monotonic()
            if now < self._finality_at or (self._finality and self._finality.is_alive()):
                return
            self._finality_at = now + FINALITY_SECONDS
            if found := self._runtime.journal.awaiting_finality(FINALITY_BATCH):
                # An empty context, so that no caller's deadline applies.
                self._finality = threading.Thread(
                    target=self._check_ended, args=[found], daemon=True, context=Context()
                )
                self._finality.start()

    @isolate_decimal_context
    def _check_ended(self, operations: Sequence[Operation]) -> None:
        # They stay watched, so the next pass makes up for a store that is down.
        with suppress(AgentError):
            self.following.check(self.followable(operations))

    def finish(self) -> None:
        if self._finality:
            self._finality.join()
