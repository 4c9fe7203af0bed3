"""The HTTP API. Each route calls what its command calls."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import ConfigDict, Field

from agent_sdk import approvals
from agent_sdk.hosting import publishing
from agent_sdk.hosting.orders import Order
from agent_sdk.hosting.summaries import job_summary, recent_jobs, session_summaries, session_summary
from agent_sdk.server.controls import Host, Record
from agent_sdk.sessions import SessionOptions, set_paused
from agent_sdk_core import ExecutionMode, Mode, OperationInfo, Policy, Request, Result

router = APIRouter(prefix="/api")

type Json = dict[str, Any]

Limit = Annotated[int, Query(ge=1, le=1000)]
Position = Annotated[int | None, Query(ge=0, lt=2**62)]
Text = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]


class Changes(Request):
    """Each list that is given replaces the session's. Its entries are as on the command line."""

    model_config = ConfigDict(defer_build=False)

    settings: dict[Text, Any] = {}
    allocate: list[Text] = []
    limits: list[Text] = []
    allow: list[Text] = []
    executionMode: ExecutionMode | None = None
    version: Text | None = None

    def options(self, **more: Any) -> SessionOptions:
        policy = Policy(tuple(self.allocate), tuple(self.limits), tuple(self.allow))
        return SessionOptions(
            settings=self.settings, policy=policy, execution_mode=self.executionMode, **more
        )


class NewSession(Changes):
    """Without `new`, an open session of the same agent, mode and wallet is used again."""

    agent: Text
    mode: Mode = "paper"
    wallets: list[Text] = []
    forks: list[Text] = []
    new: bool = False

    @property
    def target(self) -> str:
        return self.agent if self.version is None else f"{self.agent}@{self.version}"


class Queued(Result):
    """A job that starts as soon as its session is free."""

    sessionId: int
    jobId: str
    scheduledAt: str


def _queued(order: Order) -> Queued:
    return Queued(sessionId=order.session_id, jobId=order.job_id, scheduledAt=order.scheduled_at)


@router.get("/versions")
def list_versions(host: Host) -> list[Json]:
    """Every published version with its settings, oldest first."""
    return [publishing.version_summary(host.home, each) for each in host.home.versions.all()]


@router.get("/sessions")
def list_sessions(host: Host, limit: Limit = 100, offset: Position = 0) -> list[Json]:
    """Sessions that wait for a person come first, then live ones, then the newest."""
    home = host.home
    ids = home.overview.session_ids(limit, offset or 0)
    return session_summaries(home, map(home.records.sessions.get, ids))


@router.post("/sessions")
def start_session(host: Host, body: NewSession) -> Json:
    """As `agent-sdk start`."""
    options = body.options(mode=body.mode, wallets=body.wallets, forks=body.forks)
    record = publishing.start(host.home, body.target, options, new=body.new)
    return session_summary(host.home, record)


@router.get("/sessions/{session_id}")
def get_session(host: Host, record: Record) -> Json:
    return session_summary(host.home, record)


@router.patch("/sessions/{session_id}")
def update_session(host: Host, record: Record, body: Changes) -> Json:
    """As `agent-sdk update`."""
    record = publishing.update(host.home, record, body.options(), body.version)
    return session_summary(host.home, record)


@router.post("/sessions/{session_id}/pause")
def pause_session(host: Host, record: Record) -> Json:
    """Nothing new is signed from now on, in a running job too."""
    return session_summary(host.home, set_paused(host.home, record, paused=True))


@router.post("/sessions/{session_id}/resume")
def resume_session(host: Host, record: Record) -> Json:
    return session_summary(host.home, set_paused(host.home, record, paused=False))


@router.post("/sessions/{session_id}/stop", status_code=202)
def stop_session(host: Host, record: Record, unwind: bool = True) -> Queued:
    """Pause the session at once, and queue its stop job."""
    return _queued(host.stop(record, unwind=unwind))


@router.get("/sessions/{session_id}/logs")
def read_log(
    host: Host, record: Record, limit: Limit = 200, after: Position = None, before: Position = None
) -> list[Json]:
    """The last lines, or those after or before a line's `id`, oldest first."""
    lines = host.home.records.logs.read(record.id, limit=limit, after=after, before=before)
    return [line.summary() for line in lines]


@router.get("/sessions/{session_id}/jobs")
def list_jobs(host: Host, record: Record, limit: Limit = 50) -> list[Json]:
    """Newest first."""
    return [job_summary(job) for job in recent_jobs(host.home, record.id, limit)]


@router.post("/sessions/{session_id}/jobs", status_code=202)
def run_now(host: Host, record: Record) -> Queued:
    """Queue a run outside the schedule. Asking again before it has ended gives the same job."""
    return _queued(host.run(record))


@router.post("/sessions/{session_id}/jobs/{job_id}/retry", status_code=202)
def retry_job(host: Host, record: Record, job_id: str) -> Queued:
    """Queue a new run with that job's `scheduledAt`. Asking twice queues it once."""
    return _queued(host.run(record, job_id))


@router.get("/sessions/{session_id}/portfolio")
def get_portfolio(host: Host, record: Record) -> Json:
    """Positions, history and values as of `valuedAt`. An old valuation is renewed afterwards."""
    return host.portfolio(record)


@router.get("/sessions/{session_id}/operations")
def list_operations(host: Host, record: Record) -> list[OperationInfo]:
    """The open operations, oldest first."""
    return host.operations(record)


@router.get("/sessions/{session_id}/approvals")
def list_approvals(host: Host, record: Record) -> list[approvals.Suggestion]:
    """What waits for a person, in plain words."""
    return approvals.suggestions(host.home, record)


@router.post("/sessions/{session_id}/approvals/{suggestion_id}/{decision}")
def decide(
    host: Host, record: Record, suggestion_id: str, decision: Literal["approve", "reject"]
) -> list[OperationInfo]:
    """Record a decision. An approval is then carried out by a job of its own."""
    return host.decide(record, suggestion_id, approve=decision == "approve")
