"""A worker's side of a job: the host's own launcher, under Temporal's heartbeat."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from agent_sdk.home import Home
from agent_sdk.hosting.launcher import Launcher
from agent_sdk.hosting.orders import Order
from agent_sdk.hosting.publishing import schedule_of
from agent_sdk.hosting.scheduler import advance, bury_the_dead, surviving
from agent_sdk.jobs import SessionBusyError
from agent_sdk.records.jobs import JobRecord
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.temporal.workflows import Turn
from agent_sdk_core import as_agent_error

HEARTBEAT_SECONDS = 0.25


class Activities:
    def __init__(self, home: Home, launcher: Launcher, threads: Executor) -> None:
        self._home = home
        self._launcher = launcher
        self._threads = threads

    @activity.defn
    async def run_slot(self, session_id: int) -> Turn:
        return await self._watch(lambda: self._run_slot(session_id))

    @activity.defn
    async def run_order(self, order: Order) -> Turn:
        return await self._watch(lambda: self._run_order(order))

    def _run_slot(self, session_id: int) -> Turn:
        home = self._home
        record, due_at = home.records.sessions.find(session_id), home.schedules.due_at(session_id)
        if record is None or record.status != "open" or due_at is None:
            return Turn()
        if due_at > (now := home.clock.now()):
            return Turn(wait=due_at - now)
        if (schedule := schedule_of(home, record)) is None:
            return Turn()
        slot = schedule.latest(due_at, now)
        job = self._launch(record, Order.for_slot(session_id, slot))
        advance(home, record, slot, due_at, job)
        return Turn(job.status)

    def _run_order(self, order: Order) -> Turn:
        record = self._home.records.sessions.find(order.session_id)
        if record is None or (record.status == "ended" and order.command != "settle"):
            return Turn()
        return Turn(self._launch(record, order).status)

    def _launch(self, record: SessionRecord, order: Order) -> JobRecord:
        bury_the_dead(self._home, [record.id])
        # The job's own process would find the same, at the cost of starting it.
        if self._home.records.jobs.holder(record.id):
            raise SessionBusyError(f"Session {record.id} is running another job.")
        return self._launcher.run(record, order)

    async def _watch(self, work: Callable[[], Turn]) -> Turn:
        future = asyncio.wrap_future(self._threads.submit(work))
        while not future.done():
            activity.heartbeat()
            # Cancelling recalls no payment, so a job runs to its end, and keeps its place.
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future], timeout=HEARTBEAT_SECONDS)
        if not isinstance(error := future.exception(), Exception):
            return future.result()
        code = as_agent_error(error).code
        if code != "session_busy":
            with surviving("A job is held up"):
                raise error
        # Only the code enters the history: a message could quote anything.
        raise ApplicationError(code, type=code, category=ApplicationErrorCategory.BENIGN)
