"""The user's log, and the limits on its size."""

import time
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

from agent_sdk.records.database import Database
from agent_sdk_core import RefusedError, iso_time

LINES_PER_SESSION = 100_000
LINES_PER_JOB = 20_000
# Past a job's limit, so that the log still tells how it ended.
SPARE_ERROR_LINES = 100
PRUNE_EVERY = 1_000
PRUNE_BATCH = 5_000


class LogLine(NamedTuple):
    id: int
    job_id: str
    created_at: float
    is_error: bool
    text: str

    def summary(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "time": iso_time(self.created_at),
            "jobId": self.job_id,
            "error": self.is_error,
            "message": self.text,
        }


class Logs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, session_id: int, job_id: str, text: str, is_error: bool) -> int:
        with self._database.transaction(durable=False, among=f"log/{session_id}"):
            [(line_id,)] = self._database.query(
                "INSERT INTO logs (session_id, job_id, created_at, is_error, text) "
                "VALUES (?, ?, ?, ?, ?) RETURNING id",
                *(session_id, job_id, time.time(), int(is_error), text),
            )
        return int(line_id)

    def writer(self, session_id: int, job_id: str, days: float) -> Callable[[str, bool], None]:
        """One job's log sink. It prunes as it goes, so that no host is needed for that."""
        lines, spares = count(1), count(1)
        full = f"This job has logged {LINES_PER_JOB:,} lines. The log keeps no more of them."

        def write(text: str, is_error: bool) -> None:
            if (number := next(lines)) == LINES_PER_JOB + 1:
                self.add(session_id, job_id, full, True)
            if number > LINES_PER_JOB and not (is_error and next(spares) <= SPARE_ERROR_LINES):
                raise RefusedError(full, code="log_full")
            if self.add(session_id, job_id, text, is_error) % PRUNE_EVERY == 0:
                self.prune(days)
                self._trim(session_id)

        return write

    def prune(self, days: float) -> bool:
        """Delete a batch of lines that are too old. Returns whether more may be left."""
        with self._database.transaction(durable=False, among="pruning"):
            deleted = self._database.query(
                "DELETE FROM logs WHERE id IN (SELECT id FROM logs ORDER BY id LIMIT ?) "
                "AND created_at < ? RETURNING 1",
                *(PRUNE_BATCH, time.time() - days * 86_400),
            )
        return len(deleted) == PRUNE_BATCH

    def _trim(self, session_id: int) -> None:
        sql = "SELECT id FROM logs WHERE session_id = ? ORDER BY id DESC LIMIT 1 OFFSET ?"
        for (newest_excess,) in self._database.query(sql, session_id, LINES_PER_SESSION):
            with self._database.transaction(durable=False, among="pruning"):
                self._database.query(
                    "DELETE FROM logs WHERE id IN (SELECT id FROM logs WHERE session_id = ? "
                    "AND id <= ? ORDER BY id LIMIT ?)",
                    *(session_id, newest_excess, PRUNE_BATCH),
                )

    def read(
        self, session_id: int, *, limit: int, after: int | None = None, before: int | None = None
    ) -> list[LogLine]:
        """Oldest first: the last `limit` lines, or the first that many after the line `after`."""
        rows = self._database.query(
            "SELECT id, job_id, created_at, is_error, text FROM logs WHERE session_id = ? "
            f"AND id > ? AND id < ? ORDER BY id {'DESC' if after is None else ''} LIMIT ?",
            *(session_id, after or 0, before or 2**63 - 1, limit),
        )
        return sorted(LogLine(n, job, at, bool(error), text) for n, job, at, error, text in rows)
