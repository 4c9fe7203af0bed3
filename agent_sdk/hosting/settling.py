"""When sessions with open operations get a settle job."""

import time
from dataclasses import dataclass

from agent_sdk.home import Home

FIRST_PAUSE_SECONDS = 2
LONGEST_PAUSE_SECONDS = 60


@dataclass(slots=True)
class _Watch:
    mark: int
    due_at: float
    pause: float = FIRST_PAUSE_SECONDS


class Settling:
    """Looks often while a session's operations change, and less often while they do not."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._watches: dict[int, _Watch] = {}

    def due(self) -> list[int]:
        """The sessions to settle now. Each is not named again until its pause is over."""
        now, watches = time.monotonic(), {}
        for number, mark in self._home.schedules.unsettled().items():
            known = self._watches.get(number)
            is_same = known and known.mark == mark
            due_at = min(now + FIRST_PAUSE_SECONDS, known.due_at if known else float("inf"))
            watches[number] = known if known and is_same else _Watch(mark, due_at)
        self._watches = watches
        due = [number for number, watch in watches.items() if watch.due_at <= now]
        for number in due:
            watch = watches[number]
            watch.pause = min(watch.pause * 2, LONGEST_PAUSE_SECONDS)
            watch.due_at = now + watch.pause
        return due
