"""Polymarket's word on whether this machine's location may trade."""

from typing import Any

from agent_sdk_core import RefusedError, Services, printable
from agent_sdk_polymarket.api import Service

RECHECK_SECONDS = 600


def _blocked_place(row: dict[str, Any]) -> str | None:
    if not isinstance(row["blocked"], bool):
        raise TypeError
    place = ", ".join(str(row[name])[:40] for name in ("country", "region") if row.get(name))
    return printable(place or "this location") if row["blocked"] else None


class Geoblock:
    """Asks before a job first buys, and again from time to time."""

    def __init__(self, services: Services) -> None:
        self._clock = services.clock
        self._service = Service(services, "GEOBLOCK")
        self._allowed_until = 0.0

    @property
    def is_due(self) -> bool:
        return self._clock.monotonic() >= self._allowed_until

    def check(self) -> None:
        """Raise if it is blocked, or if there is no answer."""
        if not self.is_due:
            return
        if place := self._service.get("", _blocked_place):
            raise RefusedError(
                f"Polymarket blocks purchases, deposits and set-up from {place}. Nothing was "
                "signed. Sales, cancellations, redemptions and withdrawals are still submitted.",
                code="geoblocked",
            )
        self._allowed_until = self._clock.monotonic() + RECHECK_SECONDS
