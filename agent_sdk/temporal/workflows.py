"""What Temporal runs. Its history keeps their arguments and results: ids and times, no more."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

from agent_sdk.hosting.orders import Order


@dataclass(frozen=True, slots=True)
class Turn:
    """What became of a look at a session's slot."""

    # The job's status, if one ran.
    status: str | None = None
    # Seconds until the slot, if it is still ahead.
    wait: float | None = None


def _options(lease_seconds: int) -> dict[str, Any]:
    return {
        # The launcher enforces the job's own time-out. This only finds a worker that has gone.
        "heartbeat_timeout": timedelta(seconds=lease_seconds),
        "start_to_close_timeout": timedelta(days=367),
        # Trying again is safe: a job id runs at most once, and a failed job is a result.
        "retry_policy": RetryPolicy(maximum_interval=timedelta(seconds=5)),
    }


@workflow.defn(sandboxed=False)
class RunSlot:
    """Runs a session's next slot, waiting for it if need be."""

    @workflow.run
    async def run(self, session_id: int, lease_seconds: int) -> str | None:
        while True:
            turn: Turn = await workflow.execute_activity(
                "run_slot", session_id, result_type=Turn, **_options(lease_seconds)
            )
            if turn.wait is None:
                return turn.status
            await workflow.sleep(turn.wait)


@workflow.defn(sandboxed=False)
class RunOrder:
    """Runs a job that is on no schedule: a stop, a retry or a settle."""

    @workflow.run
    async def run(self, order: Order, lease_seconds: int) -> str | None:
        turn: Turn = await workflow.execute_activity(
            "run_order", order, result_type=Turn, **_options(lease_seconds)
        )
        return turn.status
