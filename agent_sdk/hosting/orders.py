"""A request for one job. It holds no secret, so it may be stored or sent anywhere."""

import re
import secrets
import threading
import time
from dataclasses import dataclass, field
from typing import Protocol, Self

from agent_sdk.jobs import Command
from agent_sdk_core import iso_time


@dataclass(frozen=True, slots=True)
class Order:
    session_id: int
    command: Command = "run"
    job_id: str = field(default_factory=lambda: f"job_{secrets.token_hex(8)}")
    scheduled_at: str = field(default_factory=lambda: iso_time(time.time()))
    unwind: bool = True

    @classmethod
    def for_slot(cls, session_id: int, slot: float) -> Self:
        """A scheduled run. Its id comes from the session and the slot, so it runs once."""
        # The half keeps a float that is just short of its millisecond from being cut down.
        scheduled_at = iso_time(round(slot, 3) + 0.0005)
        stamp = re.sub(r"[-:]|\.000", "", scheduled_at)
        return cls(session_id, "run", f"job_{session_id}_{stamp}", scheduled_at)


class Dispatcher(Protocol):
    """What `serve` schedules with: the built-in scheduler, or Temporal."""

    def submit(self, order: Order) -> None:
        """Have a job run as soon as its session is free, without waiting for it."""

    def run(self, stopping: threading.Event) -> None:
        """Schedule until `stopping` is set, then let running jobs finish."""
