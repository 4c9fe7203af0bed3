"""Sessions as lists, pages and the HTTP API show them."""

from collections.abc import Iterable
from typing import Any

from agent_sdk.home import Home
from agent_sdk.records.jobs import JobRecord
from agent_sdk.records.sessions import SessionRecord
from agent_sdk_core import iso_time


def recent_jobs(home: Home, session_id: int, limit: int) -> list[JobRecord]:
    found = (
        home.records.jobs.find(n, session_id) for n in home.overview.job_ids(session_id, limit)
    )
    return [job for job in found if job]


def job_summary(job: JobRecord) -> dict[str, Any]:
    ended = job.ended_at and iso_time(job.ended_at)
    return job.summary() | {"startedAt": iso_time(job.started_at), "endedAt": ended}


def session_summaries(home: Home, records: Iterable[SessionRecord]) -> list[dict[str, Any]]:
    waiting = home.overview.open_counts(waiting=True)
    return [_summary(home, record, waiting.get(record.id, 0)) for record in records]


def session_summary(home: Home, record: SessionRecord) -> dict[str, Any]:
    return session_summaries(home, [record])[0]


def _summary(home: Home, record: SessionRecord, approvals: int) -> dict[str, Any]:
    session = record.session
    last = next(iter(recent_jobs(home, session.id, 1)), None)
    if last and last.status == "running":
        home.records.jobs.reap(session)
        last = home.records.jobs.find(last.id, session.id)
    due_at = home.schedules.due_at(session.id) if record.status == "open" else None
    return {
        "sessionId": session.id,
        "agent": session.agent,
        "version": record.version and home.versions.get(record.version).name,
        "mode": session.mode,
        "executionMode": session.execution_mode,
        "status": record.status,
        "health": _health(record, last, approvals),
        "approvals": approvals,
        "addresses": dict(session.addresses),
        "settings": record.overrides,
        "policy": session.policy,
        "createdAt": iso_time(record.created_at),
        "nextRunAt": due_at and iso_time(due_at),
        "lastJob": last and job_summary(last),
    }


def _health(record: SessionRecord, last: JobRecord | None, approvals: int) -> str:
    if approvals:
        return "waiting"
    if last and last.status == "running":
        return "running"
    if record.status != "open":
        return record.status
    return "new" if last is None else "healthy" if last.status == "succeeded" else "failing"
