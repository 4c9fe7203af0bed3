"""The jobs table, and the lease that gives a session one job at a time."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from agent_sdk.records.database import Database, Lock
from agent_sdk.records.documents import load
from agent_sdk.records.sessions import SessionRecord
from agent_sdk_core import Job, Session

type JobStatus = Literal["running", "succeeded", "failed", "interrupted"]

INTERRUPTED = "Its process ended before the job did."


@dataclass(frozen=True, slots=True)
class JobRecord:
    session_id: int
    id: str
    command: str
    scheduled_at: str
    status: JobStatus
    started_at: float
    ended_at: float | None
    error: str | None
    # How many of its operations had each outcome.
    operations: dict[str, int]

    def summary(self) -> dict[str, Any]:
        return {
            "sessionId": self.session_id,
            "jobId": self.id,
            "command": self.command,
            "scheduledAt": self.scheduled_at,
            "status": self.status,
            "error": self.error,
            "operations": self.operations,
        }


class Jobs:
    def __init__(self, database: Database, before_live_work: Callable[[Session], None]) -> None:
        self._database = database
        self._before_live_work = before_live_work
        # By session: the job that this process began under the lease that it holds.
        self._begun: dict[int, str] = {}

    def _select(self, condition: str, *parameters: object) -> list[JobRecord]:
        rows = self._database.query(
            "SELECT session_id, id, command, scheduled_at, status, started_at, ended_at, error, "
            f"operations FROM jobs WHERE {condition}",
            *parameters,
        )
        return [JobRecord(*(*row[:-1], json.loads(row[-1]))) for row in rows]

    def find(self, job_id: str, session_id: int | None = None) -> JobRecord | None:
        if session_id is None:
            return next(iter(self._select("id = ? ORDER BY number", job_id)), None)
        return next(iter(self._select("id = ? AND session_id = ?", job_id, session_id)), None)

    def latest(self, session_id: int, limit: int = 1) -> list[JobRecord]:
        """Newest first."""
        return self._select("session_id = ? ORDER BY number DESC LIMIT ?", session_id, limit)

    def lease(self, session: Session, *, wait: float = 0) -> Lock | None:
        """Take the session's lease. A job that it finds running has died, and is marked so."""
        if session.mode == "live":
            self._before_live_work(session)
        return self._lease(session, wait)

    def _lease(self, session: Session, wait: float) -> Lock | None:
        def still_ours() -> bool:
            return self.holder(session.id) == self._begun.get(session.id, "")

        lease = self._database.lock(f"session-{session.uid}", wait=wait, still_ours=still_ours)
        try:
            if lease:
                self._begun.pop(session.id, None)
            if lease and (dead := self.holder(session.id)):
                self.end(session.id, dead, "interrupted", INTERRUPTED, {})
        except BaseException:
            if lease:
                lease.release()
            raise
        return lease

    def holder(self, session_id: int) -> str | None:
        """The job that began last and has not ended. It may be dead."""
        rows = self._database.query("SELECT job_id FROM sessions WHERE id = ?", session_id)
        return rows[0][0] if rows else None

    def reap(self, session: Session) -> None:
        """Mark the session's job as interrupted if its process has died."""
        if self.holder(session.id) and (lease := self._lease(session, 0)):
            lease.release()

    def running(self) -> list[int]:
        """The sessions whose job is alive."""
        busy = "SELECT id, document FROM sessions WHERE job_id IS NOT NULL"
        for _, document in self._database.query(busy):
            self.reap(load(SessionRecord, document).session)
        return sorted(session_id for session_id, _ in self._database.query(busy))

    def begin(self, session_id: int, job: Job) -> None:
        """Record a job's start, under the lease."""
        self._begun[session_id] = job.id
        with self._database.transaction(among=f"jobs/{session_id}"):
            self._database.query(
                "INSERT INTO jobs (session_id, id, command, scheduled_at, status, started_at, "
                "operations) VALUES (?, ?, ?, ?, 'running', ?, '{}')",
                *(session_id, job.id, job.command, job.scheduled_at, time.time()),
            )
            self._database.query("UPDATE sessions SET job_id = ? WHERE id = ?", job.id, session_id)

    def end(
        self,
        session_id: int,
        job_id: str,
        status: JobStatus,
        error: str | None,
        operations: Mapping[str, int],
    ) -> None:
        query, job = self._database.query, (session_id, job_id)
        with self._database.transaction(among=f"jobs/{session_id}"):
            query(
                "UPDATE jobs SET status = ?, error = ?, operations = ?, ended_at = ? "
                "WHERE session_id = ? AND id = ? AND status = 'running'",
                *(status, error, json.dumps(operations), time.time(), *job),
            )
            query("UPDATE sessions SET job_id = NULL WHERE id = ? AND job_id = ?", *job)
            if status == "interrupted":
                # Its author's code may not have noted what it paid, and will ask again.
                query(
                    "UPDATE operations SET joinable = 1 WHERE session_id = ? AND asked_in = ?", *job
                )
        self._begun.pop(session_id, None)
