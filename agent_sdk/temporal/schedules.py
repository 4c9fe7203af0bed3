"""A session's Temporal schedule.

The records keep the exact slot, by the same rules as the built-in scheduler. The schedule ticks at
least once between two slots, and each tick's workflow waits for the next.
"""

import time
from collections.abc import Awaitable
from contextlib import suppress
from datetime import timedelta

from temporalio import client as temporal
from temporalio.service import RPCError, RPCStatusCode

from agent_sdk.hosting.schedule import Schedule
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.temporal.cluster import TIMEOUT, Cluster
from agent_sdk.temporal.workflows import RunSlot

CRON_SLOTS_SAMPLED = 64
LONGEST_CRON_TICK_SECONDS = 3600

Overlap = temporal.ScheduleOverlapPolicy


def tick_seconds(schedule: Schedule, now: float) -> int | None:
    """Temporal counts whole seconds, from the epoch, as a fixed interval does."""
    if schedule.kind != "cron":
        return None if schedule.kind == "once" else max(int(schedule.seconds), 1)
    shortest, slot = float(LONGEST_CRON_TICK_SECONDS), schedule.first(now)
    for _ in range(CRON_SLOTS_SAMPLED):
        if slot is None or (following := schedule.after(slot, slot)) is None:
            break
        shortest, slot = min(shortest, following - slot), following
    return int(shortest)


def _name(cluster: Cluster, session_id: int) -> str:
    return f"{cluster.queue}-session-{session_id}"


def _described(cluster: Cluster, record: SessionRecord, schedule: Schedule) -> temporal.Schedule:
    seconds = tick_seconds(schedule, time.time())
    ticks = [temporal.ScheduleIntervalSpec(timedelta(seconds=seconds))] if seconds else []
    return temporal.Schedule(
        action=temporal.ScheduleActionStartWorkflow(
            RunSlot.run,
            args=[record.id, cluster.lease_seconds],
            id=_name(cluster, record.id),
            task_queue=cluster.queue,
        ),
        spec=temporal.ScheduleSpec(intervals=ticks),
        # Ticks that were missed, or came during a job, count as one.
        policy=temporal.SchedulePolicy(overlap=Overlap.BUFFER_ONE),
        state=temporal.ScheduleState(
            note=f"{record.session.mode} session of {record.session.agent}: {schedule}",
            paused=record.status == "paused",
        ),
    )


async def put_schedule(cluster: Cluster, record: SessionRecord, schedule: Schedule | None) -> None:
    """Make Temporal's schedule match the session, and have it look at the slot afresh."""
    name = _name(cluster, record.id)
    handle = cluster.client.get_schedule_handle(name)
    with cluster.reaching():
        if schedule is None or record.status == "ended":
            await _found(handle.delete(rpc_timeout=TIMEOUT))
            return
        wanted, is_open = _described(cluster, record, schedule), record.status == "open"
        with suppress(temporal.ScheduleAlreadyRunningError):
            await cluster.client.create_schedule(
                name, wanted, trigger_immediately=is_open, rpc_timeout=TIMEOUT
            )
            return
        await handle.update(lambda _: temporal.ScheduleUpdate(wanted), rpc_timeout=TIMEOUT)
        if is_open:
            # A workflow may be asleep until a slot that is no longer the next. A job runs on.
            await handle.trigger(overlap=Overlap.TERMINATE_OTHER, rpc_timeout=TIMEOUT)


async def nudge(cluster: Cluster, session_id: int) -> bool:
    """Have an overdue slot run. False if Temporal has no schedule for the session."""
    name = _name(cluster, session_id)
    # Not through the schedule, which can itself stall for minutes after a crash of the server.
    await cluster.start(RunSlot.run, session_id, f"{name}-overdue")
    handle = cluster.client.get_schedule_handle(name)
    with cluster.reaching():
        return await _found(handle.trigger(overlap=Overlap.SKIP, rpc_timeout=TIMEOUT))


async def _found(call: Awaitable[None]) -> bool:
    try:
        await call
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return False
    return True
