"""Resuming schedules whose next slot was computed while the system clock was ahead."""

import math
from contextlib import suppress

from agent_sdk.adoption import list_likely_networks
from agent_sdk.home import Home
from agent_sdk.hosting.publishing import schedule_of
from agent_sdk.hosting.schedule import Schedule
from agent_sdk.records.sessions import SessionRecord
from agent_sdk_core import AgentError, at_once, enforce_timeout, iso_time

# A smaller correction, such as a time server's, is applied without a log line.
REPORTED_SECONDS = 60
MAX_BLOCK_AGE_SECONDS = 120
VERIFICATION_INTERVAL_SECONDS = 60
# The scheduler starts no job during a verification.
VERIFICATION_TIMEOUT_SECONDS = 2


class ClockCorrector:
    def __init__(self, home: Home) -> None:
        self._home = home
        # Live sessions that started after the current time, which no network has confirmed.
        self._waiting_ids: set[int] = set()
        self._next_verification = -math.inf

    def rewind_schedules(self) -> list[int]:
        """Recompute the slots that were computed at a future time. Returns the sessions moved."""
        home, now = self._home, self._home.clock.now()
        slots = home.schedules.list_computed_after(now)
        self._waiting_ids.intersection_update(slots)
        is_verification_due = home.clock.monotonic() >= self._next_verification
        skipped_ids = set() if is_verification_due else self._waiting_ids
        records = [home.records.sessions.get(each) for each in sorted(slots.keys() - skipped_ids)]
        # The clock may instead be wrong now, and would then pay for a period that was never due.
        waiting = [r for r in records if r.session.mode == "live" and now < r.created_at]
        if waiting and is_verification_due:
            self._next_verification = home.clock.monotonic() + VERIFICATION_INTERVAL_SECONDS
            waiting = [] if self._verify_clock(waiting) else waiting
        for record in waiting:
            self._report_waiting(record, slots.pop(record.id), now)
        return [r.id for r in records if r.id in slots and self._rewind(r, slots[r.id], now)]

    def _verify_clock(self, records: list[SessionRecord]) -> bool:
        """Whether the latest block of one of the sessions' networks has the system's time."""
        with enforce_timeout(self._home.clock, VERIFICATION_TIMEOUT_SECONDS) as deadline:
            by_networks = {(r.session.policy.allocate, *r.session.addresses): r for r in records}
            return any(
                deadline.remaining and self._has_recent_block(r) for r in by_networks.values()
            )

    def _has_recent_block(self, record: SessionRecord) -> bool:
        with self._home.view(record) as runtime:

            def is_recent(network: str) -> bool:
                with suppress(AgentError):
                    if block_time := runtime.chain(network).get_block_time():
                        return abs(runtime.clock.now() - block_time) <= MAX_BLOCK_AGE_SECONDS
                return False

            networks = list_likely_networks(runtime, record.session.policy.allocate)
            return any(at_once(is_recent, networks))

    def _report_waiting(self, record: SessionRecord, due_at: float, now: float) -> None:
        if record.id not in self._waiting_ids and record.created_at - now > REPORTED_SECONDS:
            self._log_error(
                record,
                f"The system time is before this session's start, {iso_time(record.created_at)}, "
                f"so its next run stays at {iso_time(due_at)} until a block of one of its networks "
                "confirms the system time. Correct the clock, or check the session's endpoints.",
            )
        self._waiting_ids.add(record.id)

    def _rewind(self, record: SessionRecord, due_at: float, now: float) -> bool:
        schedule = schedule_of(self._home, record)
        following = self._compute_slot(record, schedule, now) if schedule else None
        next_slot = due_at if following is None else min(due_at, following)
        self._home.schedules.advance(record.id, due_at, next_slot, now)
        if due_at - next_slot > REPORTED_SECONDS:
            self._log_error(
                record,
                f"The system time was set back, so the next run moved from {iso_time(due_at)} "
                f"to {iso_time(next_slot)}.",
            )
        return next_slot < due_at

    def _compute_slot(self, record: SessionRecord, schedule: Schedule, now: float) -> float | None:
        has_run = bool(self._home.records.jobs.latest(record.id))
        return (schedule.after(now, now) if has_run else None) or schedule.first(now)

    def _log_error(self, record: SessionRecord, text: str) -> None:
        with self._home.view(record) as runtime:
            runtime.log(text, error=True)
