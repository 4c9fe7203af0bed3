"""A manifest's schedule, as slots in Unix time."""

import time
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Literal, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from agent_sdk_core import ConfigurationError

if TYPE_CHECKING:
    from agent_sdk.manifest import Manifest

_CRON_NAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
MAX_CRON_CHARACTERS = 500


@dataclass(frozen=True, slots=True)
class Schedule:
    """Slots are whole milliseconds, so that one slot always gives one job id."""

    kind: Literal["rolling", "fixed", "cron", "once"]
    seconds: float = 0
    cron: str = ""
    timezone: str = "UTC"

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        minutes = manifest.interval_minutes
        if manifest.cron is None:
            if minutes is None:
                return cls("once")
            return cls(manifest.schedule, max(round(minutes * 60, 3), 0.001))
        if minutes is not None:
            raise ConfigurationError(
                "The manifest has both cron and an interval. Keep one.", code="bad_schedule"
            )
        line = " ".join(manifest.cron.split())
        schedule = cls("cron", 0, _CRON_NAMES.get(line.lower(), line), manifest.timezone)
        try:
            if len(line) > MAX_CRON_CHARACTERS:
                raise CronSimError("It is too long")
            if schedule._cron_slot(time.time()) is None:
                raise CronSimError("That day never comes")
        except CronSimError as error:
            raise ConfigurationError(
                f"The manifest's cron line {line[:60]!r} cannot be used: {error}. It takes "
                'minute, hour, day, month and weekday, as in "30 9 * * MON-FRI".',
                code="bad_schedule",
            ) from None
        return schedule

    def first(self, now: float) -> float | None:
        return self._cron_slot(now) if self.kind == "cron" else round(now, 3)

    def latest(self, due: float, now: float) -> float:
        """The one slot to run, of all those from `due` until now."""
        if self.kind == "fixed":
            return max(due, self._tick(now, 0))
        if self.kind == "cron" and (following := self._cron_slot(due)) and following <= now:
            return max(following, self._cron_slot(int(now) + 0.5, reverse=True) or following)
        return due

    def after(self, slot: float, ended: float) -> float | None:
        """The slot that follows a job."""
        match self.kind:
            case "rolling":
                return round(max(slot, ended) + self.seconds, 3)
            case "fixed":
                return self._tick(slot, 1)
            case "cron":
                return self._cron_slot(slot)
            case "once":
                return None

    def _tick(self, moment: float, ahead: int) -> float:
        step = round(self.seconds * 1000)
        return (round(moment * 1000) // step + ahead) * step / 1000

    def _cron_slot(self, moment: float, *, reverse: bool = False) -> float | None:
        start = datetime.fromtimestamp(moment, ZoneInfo(self.timezone))
        slots = (each.timestamp() for each in CronSim(self.cron, start, reverse))
        # In the hour that a clock repeats, a later time of day can be an earlier moment.
        return next((each for each in slots if (each <= moment) == reverse), None)

    def __str__(self) -> str:
        minutes = self.seconds / 60
        every = f"{self.seconds:g} s" if minutes < 1 else f"{minutes:g} min"
        return {
            "rolling": f"{every} after each run",
            "fixed": f"every {every}, on the clock",
            "cron": f"cron {self.cron} ({self.timezone})",
            "once": "once only",
        }[self.kind]
