"""What the host does beside jobs: valuing sessions, pruning, and giving memory back."""

import threading
import time

from agent_sdk.home import Home
from agent_sdk.hosting.launcher import Launcher
from agent_sdk.hosting.portfolio import Portfolio
from agent_sdk.hosting.scheduler import surviving

TICK_SECONDS = 1
VALUE_EVERY_SECONDS = 900
STALE_CHECK_SECONDS = 10
PRUNE_EVERY_SECONDS = 3600
SETTLE_JOBS_KEPT_SECONDS = 86_400
IDLE_SECONDS = 60


class Housekeeping:
    """Values one session at a time, so that valuing never crowds out jobs."""

    def __init__(self, home: Home, launcher: Launcher) -> None:
        self._home = home
        self._launcher = launcher
        # Dicts, as sets that keep their order.
        self._viewed: dict[int, None] = {}
        self._changed: dict[int, None] = {}
        self._last_change = home.portfolios.last_change()
        self._stale_at = self._prune_at = 0.0
        self._wake = threading.Event()

    def revalue(self, session_id: int) -> None:
        """Value a session next, because a person is looking at it."""
        self._viewed[session_id] = None
        self._wake.set()

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            with surviving("Housekeeping is held up"):
                self._prune()
                self._find_work()
                if waiting := self._viewed or self._changed:
                    self._value(next(iter(waiting.copy())))
                    if self._viewed or self._changed:
                        continue
                self._launcher.processes.rest(IDLE_SECONDS)
            self._wake.wait(TICK_SECONDS)
            self._wake.clear()

    def _prune(self) -> None:
        if time.monotonic() >= self._prune_at:
            self._prune_at = time.monotonic() + PRUNE_EVERY_SECONDS
            self._home.schedules.tidy(time.time() - SETTLE_JOBS_KEPT_SECONDS)
            if self._home.records.logs.prune(self._home.log_days):
                self._prune_at = 0

    def _find_work(self) -> None:
        portfolios = self._home.portfolios
        if (last := portfolios.last_change()) != self._last_change:
            self._changed |= dict.fromkeys(portfolios.changed_since(self._last_change))
            self._last_change = last
        if not self._changed and time.monotonic() >= self._stale_at:
            self._stale_at = time.monotonic() + STALE_CHECK_SECONDS
            self._changed |= dict.fromkeys(portfolios.stale(time.time() - VALUE_EVERY_SECONDS, 100))

    def _value(self, session_id: int) -> None:
        self._changed.pop(session_id, None)
        try:
            ending = self._launcher.look(self._home.records.sessions.get(session_id))
            if ending.answer != {}:
                failure = Portfolio(errors=[(ending.answer or {}).get("error", ending.cause)])
                self._home.portfolios.save(session_id, failure.model_dump_json(), None)
        finally:
            self._viewed.pop(session_id, None)
