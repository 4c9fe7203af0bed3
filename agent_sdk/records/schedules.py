"""When each scheduled session is next due, and what else the scheduler asks of the store."""

from agent_sdk.records.database import Database
from agent_sdk_core import Clock

# In an operation's document. Text inside a JSON string has its quotes escaped, so cannot match.
SUGGESTED = '%"hold":"suggested"%'
APPROVED = '%"hold":"approved"%'


class Schedules:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._clock = clock
        self._database = database
        self._query = database.query

    def add(self, session_id: int, due_at: float | None) -> None:
        """Schedule a session, unless it is scheduled already."""
        sql = "INSERT INTO schedules VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        self._query(sql, session_id, due_at, self._clock.now())

    def move(self, session_id: int, due_at: float | None) -> None:
        """Set a session's next slot. None means that there is no other."""
        sql = "UPDATE schedules SET due_at = ?, computed_at = ? WHERE session_id = ?"
        self._query(sql, due_at, self._clock.now(), session_id)

    def advance(self, session_id: int, old: float, new: float | None, computed_at: float) -> None:
        """If a power cut loses this, the job's id still keeps the old slot from running again."""
        with self._database.transaction(durable=False, among=f"schedule/{session_id}"):
            self._query(
                "UPDATE schedules SET due_at = ?, computed_at = ? "
                "WHERE session_id = ? AND due_at = ?",
                *(new, computed_at, session_id, old),
            )

    def list_computed_after(self, now: float) -> dict[int, float]:
        """By session, the future slots that were computed from a time later than `now`."""
        sql = "SELECT session_id, due_at FROM schedules WHERE computed_at > ? AND due_at > ?"
        return dict(self._query(sql, now, now))

    def due_at(self, session_id: int) -> float | None:
        rows = self._query("SELECT due_at FROM schedules WHERE session_id = ?", session_id)
        return rows[0][0] if rows else None

    def due(self, now: float, limit: int) -> dict[int, float]:
        """By id, the slots of open sessions that are due: live ones first, then the oldest."""
        rows = self._query(
            "SELECT session_id, due_at FROM schedules CROSS JOIN sessions WHERE id = session_id "
            "AND due_at <= ? AND status = 'open' ORDER BY mode != 'live', due_at LIMIT ?",
            *(now, limit),
        )
        return dict(rows)

    def session_ids(self) -> list[int]:
        return [number for (number,) in self._query("SELECT session_id FROM schedules ORDER BY 1")]

    def unsettled(self) -> dict[int, int]:
        """Sessions with operations to follow, each with a number that changes when those do.

        They are the scheduled sessions, and any that has an approval to carry out.
        """
        scheduled = "session_id IN (SELECT session_id FROM schedules)"
        rows = self._query(
            "SELECT session_id, SUM(number + revision) FROM ("
            "SELECT session_id, number, revision FROM operations WHERE phase = 'open' "
            f"AND document NOT LIKE ? AND ({scheduled} OR document LIKE ?) UNION ALL "
            "SELECT session_id, number, revision FROM operations WHERE phase = 'not final' "
            f"AND {scheduled}) AS watched GROUP BY session_id",
            *(SUGGESTED, APPROVED),
        )
        return {number: int(mark) for number, mark in rows}

    def held_by_jobs(self) -> list[int]:
        """The sessions whose last job has not ended. It may be dead."""
        return [n for (n,) in self._query("SELECT id FROM sessions WHERE job_id IS NOT NULL")]

    def blame(self, session_id: int, job_id: str, error: str) -> None:
        """Call an interrupted job failed, now that the cause is known to be its own."""
        self._query(
            "UPDATE jobs SET status = 'failed', error = ? "
            "WHERE session_id = ? AND id = ? AND status = 'interrupted'",
            *(error, session_id, job_id),
        )

    def is_referenced(self, text: str) -> bool:
        """Whether any session holds that text as a value, such as "env:KEY"."""
        sql = "SELECT 1 FROM sessions WHERE document LIKE ? LIMIT 1"
        return bool(self._query(sql, f'%"{text}"%'))

    def tidy(self, before: float) -> None:
        """Unschedule ended sessions, and forget old settle jobs that went well."""
        self._query(
            "UPDATE schedules SET due_at = NULL WHERE due_at IS NOT NULL "
            "AND session_id IN (SELECT id FROM sessions WHERE status = 'ended')"
        )
        self._query(
            "DELETE FROM jobs WHERE command = 'settle' AND started_at < ? "
            "AND status = 'succeeded' AND operations = '{}'",
            before,
        )
