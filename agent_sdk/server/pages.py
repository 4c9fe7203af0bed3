"""The dashboard's pages and buttons. They work without scripts; a script keeps them fresh."""

from collections import Counter
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Request
from fastapi.responses import RedirectResponse, Response

from agent_sdk import approvals
from agent_sdk.hosting.publishing import schedule_of
from agent_sdk.hosting.summaries import job_summary, recent_jobs, session_summary
from agent_sdk.server import api
from agent_sdk.server.access import LOG_IN_SECONDS, Access
from agent_sdk.server.controls import Host, Record
from agent_sdk.server.rendering import render
from agent_sdk.sessions import set_paused

router = APIRouter()

SESSIONS_PER_PAGE = 50
LOG_LINES = 200
JOBS = 10


def to_session(session_id: int) -> Response:
    return RedirectResponse(f"/sessions/{session_id}", 303)


@router.get("/login")
def login_page(request: Request) -> Response:
    return render(request, "login.html", failed=False)


@router.post("/login")
def log_in(request: Request, token: Annotated[str, Form()] = "") -> Response:
    access: Access = request.app.state.access
    if not access.is_token(token):
        return render(request, "login.html", 401, failed=True)
    response = RedirectResponse("/", 303)
    response.set_cookie(
        access.cookie,
        access.new_pass(),
        max_age=LOG_IN_SECONDS,
        httponly=True,
        samesite="strict",
        secure=request.headers.get("origin", "").startswith("https:"),
    )
    return response


@router.post("/logout")
def log_out(request: Request) -> Response:
    response = RedirectResponse("/login", 303)
    response.delete_cookie(request.app.state.access.cookie)
    return response


@router.get("/")
def sessions_page(
    request: Request, host: Host, page: Annotated[int, Query(ge=1, le=10**6)] = 1
) -> Response:
    counts, active = host.home.overview.session_counts(), Counter[str]()
    for (mode, status), number in counts.items():
        active[mode] += number if status != "ended" else 0
    return render(
        request,
        "sessions.html",
        sessions=api.list_sessions(host, SESSIONS_PER_PAGE, (page - 1) * SESSIONS_PER_PAGE),
        active=active,
        waiting=sum(host.home.overview.open_counts(waiting=True).values()),
        page=page,
        has_more=sum(counts.values()) > page * SESSIONS_PER_PAGE,
    )


@router.get("/sessions/{session_id}")
def session_page(
    request: Request,
    host: Host,
    record: Record,
    after: api.Position = None,
    before: api.Position = None,
) -> Response:
    """With `after`, the log has only newer lines: that is how the script asks."""
    home = host.home
    operations = host.operations(record)
    under_way = [each for each in operations if each.status != "suggested"]
    lines = api.read_log(host, record, LOG_LINES, after, before)
    return render(
        request,
        "session.html",
        session=session_summary(home, record),
        schedule=schedule_of(home, record),
        has_code=record.path is not None,
        suggestions=approvals.suggestions(home, record) if operations != under_way else [],
        operations=under_way,
        portfolio=host.portfolio(record),
        jobs=[job_summary(job) for job in recent_jobs(home, record.id, JOBS)],
        lines=lines,
        has_older=len(lines) == LOG_LINES,
        is_archive=before is not None,
    )


@router.post("/sessions/{session_id}/{button}")
def press(
    host: Host,
    record: Record,
    button: Literal["pause", "resume", "run", "retry", "stop", "end", "approve", "reject"],
    subject: Annotated[str, Form()] = "",
) -> Response:
    """`subject` is the job or the suggestion that the button stands beside."""
    match button:
        case "pause" | "resume":
            set_paused(host.home, record, paused=button == "pause")
        case "run" | "retry":
            host.run(record, subject if button == "retry" else None)
        case "stop" | "end":
            host.stop(record, unwind=button == "stop")
        case "approve" | "reject":
            host.decide(record, subject, approve=button == "approve")
    return to_session(record.id)
