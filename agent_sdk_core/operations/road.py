"""`services.operations`: how capabilities, and the host, use the road."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Container, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal

from agent_sdk_core.assets import Asset, Change
from agent_sdk_core.decimal_context import isolate_decimal_context
from agent_sdk_core.errors import (
    AgentError,
    InvalidRequestError,
)
from agent_sdk_core.operations import steering
from agent_sdk_core.operations.answering import Answering, result_of
from agent_sdk_core.operations.asking import Ask
from agent_sdk_core.operations.budget import Budget, moved_account
from agent_sdk_core.operations.commit import Ticket
from agent_sdk_core.operations.driver import Driver, is_answerable, is_submitted
from agent_sdk_core.operations.keys import find_key_owner
from agent_sdk_core.operations.model import ENDED, Leg, Operation, Reservation
from agent_sdk_core.operations.replays import MAX_BULK_OPERATIONS, ReplayVerifier
from agent_sdk_core.transport.deadline import enforce_timeout

if TYPE_CHECKING:
    from agent_sdk_core.runtime import Runtime

# A swap engine allows 100 status requests a minute.
INFLOW_REFRESH_SECONDS = 1.0
DEFAULT_TIMEOUT = 120.0
REORG_SAMPLE_SIZE = 16


class Road:
    """Runs, finds and steers the operations of one job."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._journal = runtime.journal
        self._driver = Driver(runtime)
        self._replays = ReplayVerifier(runtime.journal, runtime.clock, self._driver.following)
        self._statuses: dict[str, str] = {}
        self._next_inflow_refresh: dict[str, float] = {}
        self._verified_observation: object = None

    def run(
        self, kind: str, ask: Ask, *, wait: bool = True, timeout: float = DEFAULT_TIMEOUT
    ) -> Any:
        """Carry out one request. Returns its kind's result, or raises its error."""
        [answer] = self.run_all(kind, [ask], wait=wait, timeout=timeout)
        if isinstance(answer, AgentError):
            raise answer
        return answer

    @isolate_decimal_context
    def run_all(
        self,
        kind: str,
        asks: Sequence[Ask],
        *,
        wait: bool = True,
        timeout: float = DEFAULT_TIMEOUT,
        whole: bool = False,
        progress: Callable[[int], None] | None = None,
    ) -> list[Any]:
        """Carry out requests side by side. Returns a result or an `AgentError` for each.

        With `whole`, none is signed unless all pass their checks. `progress` is told how many
        are done.
        """
        self._runtime.fork_guard.ensure_not_forked()
        tickets = self._driver.asking.tickets(kind, asks)
        call = Answering(self._runtime, self._driver, tickets, wait=wait)
        try:
            self._driver.watch_finality()
            with enforce_timeout(self._runtime.clock, timeout):
                self._verify_replays(tickets)
                call.carry_out(timeout, progress, whole=whole)
            self._statuses.update((t.operation.id, t.operation.status) for t in tickets)
            return call.answers()
        finally:
            self._driver.asking.release(tickets)

    def _verify_replays(self, tickets: Sequence[Ticket]) -> None:
        """Check joined operations for reorgs, then resolve again each key that this may affect."""
        revisions = {t: t.operation.revision for t in tickets if t.replayed and t.operation.ended}
        self._replays.verify_outcomes(list(revisions))
        outdated = [
            ticket
            for ticket, revision in revisions.items()
            if ticket.operation.revision != revision
            if ticket.refusal or (ticket.request.key and not ticket.operation.took_effect)
        ]
        if outdated:
            self._driver.asking.start_afresh(outdated)

    @isolate_decimal_context
    def result(self, operation: Operation, *, replayed: bool = False) -> Any:
        """The data that the operation's kind gives for it, as it stands."""
        return result_of(self._runtime, operation, replayed=replayed)

    def find(self, id_or_key: str) -> Operation:
        """One of this session's operations by id, or this agent's by idempotency key."""
        found = self._journal.load(id_or_key)
        if found is None or found.session_id != self._runtime.session.id:
            history = self._journal.list_by_keys([found.key or "" if found else id_or_key])
            if found is None:
                found = find_key_owner(history) or next(reversed(history), None)
            elif all(each.id != found.id for each in history):
                found = None
        if found is None:
            raise InvalidRequestError(
                f"This session has no operation with the id or key {id_or_key[:100]!r}.",
                code="unknown_operation",
            )
        return found

    @isolate_decimal_context
    def follow(self, id_or_key: str, *, timeout: float = 0) -> Operation:
        """Look at an operation afresh, and wait up to `timeout` seconds for it to end."""
        ticket = Ticket(self.find(id_or_key))
        if ticket.operation.is_watched and self._driver.knows(ticket.operation):
            with enforce_timeout(self._runtime.clock, timeout):
                if ticket.operation.ended:
                    self._replays.verify_outcomes([ticket])
                else:
                    self._driver.check([ticket])
                if not ticket.operation.hold:
                    until = is_answerable if timeout else is_submitted
                    self._driver.drive([ticket], until, timeout)
        if ticket.operation.ended and self._runtime.job.command == "run":
            released_ids = self._driver.asking.partial_lists.record_lookup(ticket.operation)
            self._driver.asking.answered([ticket], waited=True, released_ids=released_ids)
        return ticket.operation

    @isolate_decimal_context
    def open(self, *, refresh: bool = False) -> list[Operation]:
        """This session's open operations, oldest first; with `refresh`, after one look at each."""
        if refresh:
            self._driver.following.check(self._driver.followable(self._journal.open_operations()))
        return self._journal.open_operations()

    def list_wallet_operations(self) -> list[Operation]:
        """Return the open operations of all sessions on this session's wallets, oldest first."""
        return self._journal.open_operations(whole_wallet=True)

    def refresh_inflows(self, network: str, session_ids: Container[int]) -> None:
        """Check those sessions' open operations that can pay the wallet on `network`.

        Resting ones are skipped, and so are calls within `INFLOW_REFRESH_SECONDS` of the last.
        """
        clock = self._runtime.clock
        if clock.monotonic() < self._next_inflow_refresh.get(network, -math.inf):
            return
        operations = [
            operation
            for operation in self.list_wallet_operations()
            if operation.session_id in session_ids
            and operation.status in ("pending", "unknown")
            and any(
                flow.asset.network == network
                for flow in (*operation.effects.inflows, *operation.effects.max_inflows)
            )
        ]
        self._driver.following.check(self._driver.followable(operations))
        self._next_inflow_refresh[network] = clock.monotonic() + INFLOW_REFRESH_SECONDS

    def refresh_outcomes(self, networks: Collection[str], observation: object) -> None:
        """Record any reorg of the wallet's ended operations on `networks`, or raise.

        Call it after reading balances, which a reorg raises. `observation` holds those and the
        totals read with them, and a call that repeats the previous one makes no request.
        """
        if observation == self._verified_observation:
            return

        def verify_operations(limit: int) -> bool:
            tickets = [
                Ticket(operation)
                for operation in self._journal.awaiting_finality(limit)
                if any(step.network in networks for step in operation.steps)
                and self._driver.knows(operation)
            ]
            changes = [ticket.operation.changes for ticket in tickets]
            self._driver.following.verify(tickets)
            return changes == [ticket.operation.changes for ticket in tickets]

        # A reorg since the previous call has also dropped the newest operations.
        if self._verified_observation is None or not verify_operations(REORG_SAMPLE_SIZE):
            verify_operations(MAX_BULK_OPERATIONS)
        self._verified_observation = observation

    def history(self, *, this_job: bool = False) -> list[tuple[str, Change]]:
        """What the session's operations moved, gas too, oldest first, with each operation's id."""
        return self._journal.changes(this_job=this_job)

    def moved(self, session_id: int | None = None) -> dict[Asset, int]:
        """A session's net change in each asset that it has moved. The default is this session."""
        prefix = moved_account(self._runtime.session.id if session_id is None else session_id)
        totals = self._journal.totals(prefix)
        return {Asset(*name.removeprefix(prefix).split("/")): net for name, net in totals.items()}

    def used(self, reservation: Reservation, session_id: int | None = None) -> int:
        """What is in use of that reservation's account, by this session or another."""
        budget = Budget(self._journal, self._runtime.clock.now())
        return budget.used(
            reservation, self._runtime.session.id if session_id is None else session_id
        )

    def successor(self, leg: Leg) -> str | None:
        """What landed for the other operation that took over this step's sequence number."""
        lane, number = leg.step.lane, leg.step.sequence
        holder = self._journal.slot_holder(lane, number) if lane and number is not None else None
        if holder is None or holder.id == leg.operation.id:
            return None
        return next(
            (s.landed for s in holder.steps if (s.lane, s.sequence) == (lane, number)), None
        )

    @isolate_decimal_context
    def want(self, ids: Sequence[str], what: Literal["bump", "cancel"]) -> list[Operation]:
        """Ask for open operations to be cancelled, or their fees raised. Evidence decides."""
        found = [self.find(each) for each in ids]
        tickets = {operation.id: Ticket(operation) for operation in found}
        steering.want(self._runtime, list(tickets.values()), what)
        self._driver.following.check([t for t in tickets.values() if not t.operation.ended])
        return [tickets[operation.id].operation for operation in found]

    def decide(self, suggestion_id: str, *, approve: bool) -> list[Operation]:
        """Approve or reject a held operation, with the rest of its list. One decision counts."""
        batch = self.find(suggestion_id).batch
        rows = [each for each in self.open() if each.batch == batch]
        if decided := steering.decide(self._runtime, rows, approve=approve):
            return decided
        status = self.find(suggestion_id).status
        raise InvalidRequestError(
            f"{suggestion_id} is not waiting for a decision: it is {status}.",
            code="already_decided",
        )

    def reopen_suggestion(self, suggestion_id: str) -> list[Operation]:
        """Free the keys of a rejected operation and the rest of its list. Return those rows."""
        operation = self.find(suggestion_id)
        if operation.status != "rejected":
            raise InvalidRequestError(
                f"{suggestion_id} cannot be reopened: its status is {operation.status}, "
                "not rejected.",
                code="not_rejected",
            )
        return steering.reopen_rejected(self._runtime, self._journal.list_batch(operation))

    def drop_suggestions(
        self, *, keep_keyed: bool = False, ids: Container[str] | None = None
    ) -> int:
        """End the session's undecided suggestions, or those in `ids`, and return their count."""
        held = [o for o in self.open() if o.hold == "suggested" and not (keep_keyed and o.key)]
        return steering.expire(self._runtime, [o for o in held if ids is None or o.id in ids])

    @isolate_decimal_context
    def resume(self) -> None:
        """Begin a job: pass over open operations, then carry out what a person has approved."""
        if self._runtime.job.command == "stop":
            steering.abandon(self._runtime, self.open())
        self._driver.watch_finality()
        self._driver.resume()
        approved = self._driver.followable(
            [each for each in self.open() if each.hold == "approved"]
        )
        # One list at a time, since a later one may depend on an earlier.
        for _, rows in groupby(approved, key=lambda ticket: ticket.operation.batch):
            self._carry_out(list(rows))

    def _carry_out(self, approved: list[Ticket]) -> None:
        drive, waiting = self._driver.drive, approved
        # Rows that share a lock start in turn.
        while waiting:
            drive(waiting, lambda _: True, 0, whole=True)
            started = [ticket for ticket in waiting if not ticket.operation.hold]
            drive(started, lambda operation: not operation.is_sending, DEFAULT_TIMEOUT)
            waiting = [ticket for ticket in waiting if started and ticket.operation.hold]
        self._statuses.update((t.operation.id, t.operation.status) for t in approved)

    @isolate_decimal_context
    def wind_down(self) -> list[Operation]:
        """End a session: cancel what must not outlive it. Returns what is not yet cancelled."""
        doomed = [
            each.id
            for each in self.open()
            if self._driver.knows(each) and self._runtime.kind(each.kind).cancel_on_stop
        ]
        tickets = [Ticket(each) for each in self.want(doomed, "cancel")] if doomed else []
        self._driver.drive(tickets, lambda operation: operation.ended, DEFAULT_TIMEOUT / 4)
        return [ticket.operation for ticket in tickets if not ticket.operation.ended]

    def finish(self, *, ran_to_end: bool) -> Counter[str]:
        """End a job, and count its operations by outcome."""
        self._driver.finish()
        if ran_to_end:
            self._journal.release_joinable()
            released_ids = self._driver.asking.partial_lists.record_job_success()
            self._driver.asking.answered([], waited=True, released_ids=released_ids)
        for operation_id, status in list(self._statuses.items()):
            if status not in ENDED and (latest := self._journal.load(operation_id)):
                self._statuses[operation_id] = latest.status
        return Counter(self._statuses.values())
