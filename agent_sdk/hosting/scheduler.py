"""The built-in scheduler: one thread decides what runs, and a thread watches each job."""

import queue
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from agent_sdk.home import Home
from agent_sdk.hosting.clock_correction import ClockCorrector
from agent_sdk.hosting.launcher import Launcher, report_death
from agent_sdk.hosting.orders import Order
from agent_sdk.hosting.publishing import schedule_of
from agent_sdk.hosting.settling import Settling
from agent_sdk.jobs import SessionBusyError
from agent_sdk.records.jobs import JobRecord
from agent_sdk.records.sessions import SessionRecord
from agent_sdk_core import as_agent_error, redact

TICK_SECONDS = 0.1
SETTLE_TICK_SECONDS = 1
BUSY_PAUSE_SECONDS = 1
FAULT_PAUSE_SECONDS = 5
FAILED_SETTLE_PAUSE_SECONDS = 600

type Observer = Callable[[SessionRecord, JobRecord], None]


@contextmanager
def surviving(what: str) -> Iterator[None]:
    """Report a fault in the host's own background work, which then goes on."""
    try:
        yield
    except Exception as error:
        print(redact(f"{what}: {as_agent_error(error).message}"), file=sys.stderr, flush=True)


def bury_the_dead(home: Home, session_ids: Iterable[int]) -> None:
    """Mark, log and announce the jobs of these sessions whose processes have died."""
    jobs = home.records.jobs
    for number in session_ids:
        if job_id := jobs.holder(number):
            record = home.records.sessions.get(number)
            jobs.reap(record.session)
            if (job := jobs.find(job_id, number)) and job.status == "interrupted":
                report_death(home, record, job)


def advance(home: Home, record: SessionRecord, slot: float, due_at: float, job: JobRecord) -> None:
    """Schedule the slot that follows a job, unless an update has set another meanwhile."""
    if schedule := schedule_of(home, record):
        ended_at = job.ended_at or home.clock.now()
        following = schedule.after(slot, ended_at)
        home.schedules.advance(record.id, due_at, following, max(slot, ended_at))


@dataclass(frozen=True, slots=True)
class _Turn:
    record: SessionRecord
    order: Order
    # The slot that it runs, and the schedule's entry that this was worked out from.
    slot: float | None = None
    due_at: float | None = None


class Scheduler:
    """A slot stays due until its job has ended. After a crash, its job id keeps it to one run."""

    def __init__(self, home: Home, launcher: Launcher, max_jobs: int, observe: Observer) -> None:
        self._home = home
        self._launcher = launcher
        self._max_jobs = max_jobs
        self._observe = observe
        self._pool = ThreadPoolExecutor(max_jobs, "job")
        self._running: dict[int, tuple[_Turn, Future[JobRecord]]] = {}
        self._submitted: queue.SimpleQueue[Order] = queue.SimpleQueue()
        self._waiting: list[Order] = []
        self._settling = Settling(home)
        self._clock_corrector = ClockCorrector(home)
        # By session, or "settle" and session: the time before which nothing is tried again.
        self._pauses: dict[object, float] = {}
        self._wake = threading.Event()

    def submit(self, order: Order) -> None:
        self._submitted.put(order)
        self._wake.set()

    def run(self, stopping: threading.Event) -> None:
        with surviving("Jobs that died with the last host could not be marked"):
            bury_the_dead(self._home, self._home.schedules.held_by_jobs())
        while not stopping.is_set() or self._running:
            self._wake.wait(TICK_SECONDS)
            self._wake.clear()
            is_sound = False
            with surviving("Scheduling is held up"):
                self._collect()
                if not stopping.is_set():
                    self._dispatch()
                is_sound = True
            if not is_sound:
                stopping.wait(FAULT_PAUSE_SECONDS)
        self._pool.shutdown()

    def _dispatch(self) -> None:
        """What a person asked for goes first, then slots, then open operations."""
        now = time.monotonic()
        self._pauses = {key: until for key, until in self._pauses.items() if until > now}
        while not self._submitted.empty():
            self._queue(self._submitted.get())
        for order in list(self._waiting):
            if self._may_start(order.session_id):
                record = self._home.records.sessions.get(order.session_id)
                self._waiting.remove(order)
                if order.command == "settle" or record.status != "ended":
                    self._start(_Turn(record, order))
        if len(self._running) < self._max_jobs:
            self._start_slots()
        if "settle" not in self._pauses:
            self._pauses["settle"] = now + SETTLE_TICK_SECONDS
            with surviving("Schedules could not be checked against the clock"):
                self._clock_corrector.rewind_schedules()
            for number in self._settling.due():
                if number not in self._running and ("settle", number) not in self._pauses:
                    self._queue(Order(number, "settle"))

    def _queue(self, order: Order) -> None:
        """A second press of a button, while the first waits or runs, asks for nothing more."""
        asked = [turn.order for turn, _ in self._running.values() if turn.slot is None]
        others = [*self._waiting, *asked]
        if not any(_is_repeat(order, other) for other in others):
            self._waiting.append(order)

    def _start_slots(self) -> None:
        now = self._home.clock.now()
        due = self._home.schedules.due(now, self._max_jobs + len(self._pauses))
        for number, due_at in due.items():
            if not self._may_start(number):
                continue
            self._pause(number, FAULT_PAUSE_SECONDS)
            with surviving(f"Session {number} cannot be scheduled"):
                record = self._home.records.sessions.get(number)
                if schedule := schedule_of(self._home, record):
                    slot = schedule.latest(due_at, now)
                    self._start(_Turn(record, Order.for_slot(number, slot), slot, due_at))
                    del self._pauses[number]

    def _may_start(self, session_id: int) -> bool:
        is_free = session_id not in self._running and session_id not in self._pauses
        return is_free and len(self._running) < self._max_jobs

    def _pause(self, key: object, seconds: float) -> None:
        self._pauses[key] = time.monotonic() + seconds

    def _start(self, turn: _Turn) -> None:
        future = self._pool.submit(self._launcher.run, turn.record, turn.order)
        self._running[turn.record.id] = turn, future
        future.add_done_callback(lambda _: self._wake.set())

    def _collect(self) -> None:
        ended = []
        for number in [number for number, (_, future) in self._running.items() if future.done()]:
            turn, future = self._running.pop(number)
            error = future.exception()
            if error is None:
                ended.append((turn, future.result()))
                continue
            is_busy = isinstance(error, SessionBusyError)
            self._pause(number, BUSY_PAUSE_SECONDS if is_busy else FAULT_PAUSE_SECONDS)
            if turn.slot is None:
                self._waiting.append(turn.order)
            if not is_busy:
                with surviving(f"The job {turn.order.job_id} is held up"):
                    raise error
        for turn, job in ended:
            self._observe(turn.record, job)
            if job.command == "settle" and job.status != "succeeded":
                self._pause(("settle", turn.record.id), FAILED_SETTLE_PAUSE_SECONDS)
            if turn.slot is not None and turn.due_at is not None:
                advance(self._home, turn.record, turn.slot, turn.due_at, job)


def _is_repeat(order: Order, other: Order) -> bool:
    same = (order.session_id, order.command) == (other.session_id, other.command)
    if order.command == "run":
        return same and order.scheduled_at == other.scheduled_at
    return same and order.unwind == other.unwind
