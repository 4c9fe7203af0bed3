"""What sessions held and were worth when the host last looked."""

import time
from decimal import Decimal

from agent_sdk.records.database import Database


class Portfolios:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._query = database.query

    def save(self, session_id: int, document: str, usd: Decimal | None) -> None:
        now = time.time()
        with self._database.transaction(durable=False, among="portfolios"):
            self._query(
                "INSERT INTO portfolios VALUES (?, ?, ?) ON CONFLICT (session_id) "
                "DO UPDATE SET updated_at = excluded.updated_at, document = excluded.document",
                *(session_id, now, document),
            )
            if usd is not None:
                sql = "INSERT INTO session_values VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
                self._query(sql, session_id, now, str(usd))

    def load(self, session_id: int) -> tuple[float, str] | None:
        """The time of the last look, and its document."""
        sql = "SELECT updated_at, document FROM portfolios WHERE session_id = ?"
        return next(((at, document) for at, document in self._query(sql, session_id)), None)

    def values(self, session_id: int, points: int) -> list[tuple[float, Decimal]]:
        """About that many times and values, evenly spread, with the first and the last."""
        mine = "FROM session_values WHERE session_id = ?"
        [(first, last)] = self._query(f"SELECT MIN(valued_at), MAX(valued_at) {mine}", session_id)
        if first is None:
            return []
        rows = self._query(
            f"SELECT valued_at, usd {mine} AND (valued_at = ? OR valued_at IN (SELECT "
            f"MAX(valued_at) {mine} GROUP BY CAST(valued_at / ? AS BIGINT))) ORDER BY valued_at",
            *(session_id, first, session_id, max((last - first) / points, 0.001)),
        )
        return [(at, Decimal(usd)) for at, usd in rows]

    def stale(self, before: float, limit: int) -> list[int]:
        """Scheduled sessions on real prices that were last valued before that time, or never.

        A valuation from the future, left by a clock that was corrected, is stale too.
        """
        rows = self._query(
            "SELECT id FROM sessions JOIN schedules ON schedules.session_id = id "
            "LEFT JOIN portfolios ON portfolios.session_id = id WHERE mode != 'paper' "
            "AND status IN ('open', 'paused') "
            "AND COALESCE(updated_at, 0) NOT BETWEEN ? AND ? "
            "ORDER BY COALESCE(updated_at, 0) LIMIT ?",
            *(before, time.time(), limit),
        )
        return [number for (number,) in rows]

    def last_change(self) -> int:
        [(number,)] = self._query("SELECT COALESCE(MAX(number), 0) FROM changes")
        return int(number)

    def changed_since(self, change: int) -> set[int]:
        """The sessions that have moved funds since that entry of the history."""
        return {
            n for (n,) in self._query("SELECT session_id FROM changes WHERE number > ?", change)
        }
