"""Keeps Temporal in step with the records, so that no command has to reach Temporal itself."""

import asyncio
import threading
import time
from itertools import batched, starmap

from agent_sdk.home import Home
from agent_sdk.hosting.clock_correction import ClockCorrector
from agent_sdk.hosting.orders import Order
from agent_sdk.hosting.publishing import schedule_of
from agent_sdk.hosting.scheduler import FAILED_SETTLE_PAUSE_SECONDS, bury_the_dead, surviving
from agent_sdk.hosting.settling import Settling
from agent_sdk.records.jobs import JobRecord
from agent_sdk.records.state import PluginState
from agent_sdk.temporal.cluster import OWNER, Cluster
from agent_sdk.temporal.schedules import nudge, put_schedule

PASS_SECONDS = 0.5
FAULT_PAUSE_SECONDS = 2
# So that a large store is not read all the time.
REST_PER_SECOND_OF_READING = 4
CHANGES_PER_READ = 1000
CALLS_AT_A_TIME = 50

_CHANGED = """
SELECT id, mark FROM (
    SELECT id, convert_to(status || md5(document), 'UTF8') AS mark
    FROM sessions JOIN schedules ON session_id = id) AS scheduled
LEFT JOIN state ON plugin = ? AND scope = 'told' AND name = convert_to(id::text, 'UTF8')
WHERE value IS DISTINCT FROM mark ORDER BY random() LIMIT ?
"""


def changed_sessions(home: Home, limit: int) -> list[tuple[int, bytes]]:
    """Those that differ from what Temporal was last told, each with a digest of how it stands."""
    return home.records.database.query(_CHANGED, OWNER, limit)


class Keeper:
    """Every worker has one, on a thread of its own. A lock lets one of them work at a time."""

    def __init__(self, home: Home) -> None:
        # With a connection of its own, so that losing the lock holds up no job.
        self._home = Home(config=home.config, plugins=home.plugins)
        self._settling = Settling(self._home)
        self._clock_corrector = ClockCorrector(self._home)
        self._patrol_at = 0.0

    def run(self, cluster: Cluster, stopping: threading.Event) -> None:
        with asyncio.Runner() as runner:
            while not stopping.is_set():
                with surviving("Scheduling is held up"):
                    runner.run(self._lead(cluster, stopping))
                stopping.wait(FAULT_PAUSE_SECONDS)

    async def _lead(self, cluster: Cluster, stopping: threading.Event) -> None:
        database = self._home.records.database
        if (lock := database.lock("temporal")) is None:
            return
        # After a fault, jobs get a lease's time to come back before any is taken for dead.
        self._patrol_at = time.monotonic() + cluster.lease_seconds
        try:
            while not stopping.is_set():
                database.ensure_locks_held()
                self._rewind_schedules()
                started = time.monotonic()
                changed = changed_sessions(self._home, CHANGES_PER_READ)
                rest = (time.monotonic() - started) * REST_PER_SECOND_OF_READING
                await self._tell(cluster, changed)
                await self._settle(cluster)
                if time.monotonic() >= self._patrol_at:
                    await self._patrol(cluster)
                    self._patrol_at = time.monotonic() + cluster.lease_seconds
                stopping.wait(max(rest, PASS_SECONDS))
        finally:
            lock.release()

    def _rewind_schedules(self) -> None:
        with surviving("Schedules could not be checked against the clock"):
            for session_id in self._clock_corrector.rewind_schedules():
                # Its workflow sleeps until the old slot, and restarts when Temporal is told again.
                PluginState(self._home.records.database, OWNER).delete("told", str(session_id))

    async def _tell(self, cluster: Cluster, changed: list[tuple[int, bytes]]) -> None:
        home = self._home

        async def tell(number: int, mark: bytes) -> bool:
            with surviving(f"Session {number} cannot be scheduled"):
                record = home.records.sessions.get(number)
                await put_schedule(cluster, record, schedule_of(home, record))
                PluginState(home.records.database, OWNER).set("told", str(number), mark)
                return True
            return False

        for some in batched(changed, CALLS_AT_A_TIME, strict=False):
            if not any(await asyncio.gather(*starmap(tell, some))):
                await asyncio.sleep(FAULT_PAUSE_SECONDS)
                return

    async def _settle(self, cluster: Cluster) -> None:
        for number in self._settling.due():
            if not any(map(_is_a_fresh_failed_settle, self._home.records.jobs.latest(number))):
                await cluster.submit(Order(number, "settle"))

    async def _patrol(self, cluster: Cluster) -> None:
        """Mark jobs that died, and wake sessions whose slot nobody has taken up."""
        home = self._home
        busy = home.schedules.held_by_jobs()
        bury_the_dead(home, busy)
        overdue = home.schedules.due(
            time.time() - cluster.lease_seconds, len(busy) + CALLS_AT_A_TIME
        )
        found = await asyncio.gather(*(nudge(cluster, each) for each in overdue.keys() - busy))
        if not all(found):
            # Temporal has lost its data, or this is another namespace: tell it everything again.
            sql = "DELETE FROM state WHERE plugin = ? AND scope = 'told'"
            home.records.database.query(sql, OWNER)


def _is_a_fresh_failed_settle(job: JobRecord) -> bool:
    is_fresh = abs(time.time() - job.started_at) < FAILED_SETTLE_PAUSE_SECONDS
    return is_fresh and (job.command, job.status) == ("settle", "failed")
