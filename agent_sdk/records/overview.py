"""Counts and pages across sessions, for lists and metrics."""

from agent_sdk.records.database import Database
from agent_sdk.records.schedules import SUGGESTED


class Overview:
    def __init__(self, database: Database) -> None:
        self._query = database.query

    def session_ids(self, limit: int, offset: int = 0) -> list[int]:
        """Those not ended first; among them those that wait for a person, live ones, the newest."""
        rows = self._query(
            "SELECT id FROM sessions WHERE status != 'starting' ORDER BY status = 'ended', "
            "id NOT IN (SELECT session_id FROM operations WHERE phase = 'open' AND document LIKE ?)"
            ", mode != 'live', id DESC LIMIT ? OFFSET ?",
            *(SUGGESTED, limit, offset),
        )
        return [number for (number,) in rows]

    def session_counts(self) -> dict[tuple[str, str], int]:
        """By mode and status."""
        rows = self._query(
            "SELECT mode, status, COUNT(*) FROM sessions WHERE status != 'starting' "
            "GROUP BY mode, status"
        )
        return {(mode, status): number for mode, status, number in rows}

    def open_counts(self, *, waiting: bool) -> dict[int, int]:
        """By session: the open operations that wait for a person, or those that do not."""
        rows = self._query(
            "SELECT session_id, COUNT(*) FROM operations WHERE phase = 'open' "
            f"AND document {'' if waiting else 'NOT'} LIKE ? GROUP BY session_id + 0, session_id",
            SUGGESTED,
        )
        return dict(rows)

    def job_ids(self, session_id: int, limit: int) -> list[str]:
        """Newest first, without the settle jobs that had nothing to tell."""
        rows = self._query(
            "SELECT id FROM jobs WHERE session_id = ? AND NOT (command = 'settle' "
            "AND status IN ('running', 'succeeded') AND operations = '{}') "
            "ORDER BY number DESC LIMIT ?",
            *(session_id, limit),
        )
        return [job_id for (job_id,) in rows]
