"""`agent.get_handler()`: one AWS Lambda event is one job."""

import base64
import json
import os
import tempfile
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field
from pydantic_core import from_json

from agent_sdk.by_hand import SessionId
from agent_sdk.home import Home
from agent_sdk.jobs import run_job
from agent_sdk.project import Project
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.sessions import SessionOptions, ensure_runs, new_record, start_session, starting_lock
from agent_sdk.settings import Folded
from agent_sdk_core import (
    AgentError,
    InvalidRequestError,
    Moment,
    RefusedError,
    Request,
    Status,
    explain,
    iso_time,
    redact,
)

if TYPE_CHECKING:
    from agent_sdk.agent import Agent

# EventBridge and other sources wrap our keys in their own, which mean nothing here.
_KEYS = {"sessionid", "command", "jobid"}


class _Event(Request):
    sessionId: SessionId
    command: Annotated[Literal["run", "stop"], Folded] = "run"
    jobId: Annotated[str, Field(pattern=r"^[!-~]{1,200}$")] | None = None
    # When EventBridge says that the event happened: for a schedule, its slot.
    time: Moment | None = None


def handle(agent: Agent, file: Path, event: Any, context: Any) -> dict[str, Any]:
    """Answer with the job's summary. An API Gateway event gets it as an HTTP reply.

    A passing fault is raised, because Lambda sends an event again only after an exception.
    """
    is_http = isinstance(event, Mapping) and "body" in event
    try:
        answer = _run(agent, file, _parse(event, context, is_http=is_http))
        status = 200 if answer["status"] == "succeeded" else 500
    except AgentError as error:
        if error.retryable and not is_http:
            error.message = redact(error.message)
            raise error from None
        failure = Status.failed(error)
        answer = {"status": "failed", "error": failure.error_message, "code": error.code}
        status = 503 if error.retryable else 400
    if not is_http:
        return answer
    headers = {"Content-Type": "application/json"}
    return {"statusCode": status, "headers": headers, "body": json.dumps(answer)}


def _parse(event: Any, context: Any, *, is_http: bool) -> _Event:
    try:
        body = event["body"] if is_http else event
        if isinstance(body, str):
            encoded = is_http and event.get("isBase64Encoded")
            body = from_json(base64.b64decode(body) if encoded else body)
        if not isinstance(body, Mapping):
            raise ValueError('must be a JSON object, such as {"sessionId": 1}')
        if "detail-type" in body and isinstance(body.get("detail"), Mapping):
            body = {**body, **body["detail"]}
        misspelt = not any(key.replace("_", "").lower() == "sessionid" for key in body)
        ours = {k: v for k, v in body.items() if misspelt or k.replace("_", "").lower() in _KEYS}
        if "detail-type" in body:
            ours["time"] = body.get("time")
        parsed = _Event.model_validate(ours)
    except ValueError as error:
        raise InvalidRequestError(explain(error, "event")) from None
    job_id = parsed.jobId or body.get("id") or getattr(context, "aws_request_id", None)
    return parsed.model_copy(update={"jobId": job_id and str(job_id)})


def _home() -> Home:
    """On Lambda, only the temporary folder can be written to."""
    if "AWS_LAMBDA_FUNCTION_NAME" not in os.environ or os.environ.get("AGENT_SDK_HOME"):
        return Home()
    return Home(os.environ | {"AGENT_SDK_HOME": str(Path(tempfile.gettempdir(), "agent-sdk"))})


def _run(agent: Agent, file: Path, event: _Event) -> dict[str, Any]:
    home, project = _home(), Project.at(file)
    # Closed after each event: Lambda freezes the process in between.
    with closing(home.records.database) as database:
        record = home.records.sessions.find(event.sessionId) or _start(home, project, event)
        ensure_runs(home, record, project)
        if record.session.mode == "live" and not database.shared:
            raise RefusedError(
                "A live job through the handler needs its records on PostgreSQL: Lambda's disk "
                "does not last, and a lost journal can pay twice. Set AGENT_SDK_DATABASE_URL.",
                code="needs_postgres",
            )
        here = replace(record, path=str(project.file), version=None)
        slot = iso_time(event.time.timestamp()) if event.time else None
        job = run_job(home, here, event.command, agent=agent, job_id=event.jobId, scheduled_at=slot)
        return job.summary() | {"mode": record.session.mode}


def _start(home: Home, project: Project, event: _Event) -> SessionRecord:
    """An id that is not in use becomes a paper session."""
    with starting_lock(home):
        if record := home.records.sessions.find(event.sessionId):
            return record
        record = new_record(home, project, SessionOptions(), {}, {})
        record = replace(record, session=replace(record.session, id=event.sessionId))
        return start_session(home, record, project)
