"""The web application: its routes, and how errors become replies."""

import sys
import traceback
from importlib import metadata
from pathlib import Path

from fastapi import FastAPI, Request, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse, Response
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Receive, Scope, Send

from agent_sdk.server import api, pages, start_form
from agent_sdk.server.access import Access, Guard, error_reply, is_for_a_program
from agent_sdk.server.controls import Controls
from agent_sdk.server.metrics import Metrics
from agent_sdk.server.rendering import render, templates
from agent_sdk_core import AgentError, InvalidRequestError, RefusedError, printable, redact

_CONFLICTS = {"already_decided", "session_ended"}
_ABSENCES = {"unknown_session", "unknown_version", "unknown_operation", "unknown_job"}


def create_app(controls: Controls, access: Access, metrics: Metrics) -> FastAPI:
    app = FastAPI(
        title="agent-sdk host",
        version=metadata.version("agent-sdk"),
        openapi_url="/api/openapi.json",
        # FastAPI's own pages load scripts from elsewhere.
        docs_url=None,
        redoc_url=None,
        middleware=[Middleware(Guard, access), Middleware(_Faults)],
    )
    for kind in (AgentError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _answer_error)
    app.state.controls, app.state.access, app.state.templates = controls, access, templates()
    # `Guard` checks the token. This only puts it in the description.
    bearer = [Security(HTTPBearer(auto_error=False))]
    app.include_router(api.router, dependencies=bearer)
    app.include_router(start_form.router, include_in_schema=False)
    app.include_router(pages.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))

    @app.get("/health", response_class=PlainTextResponse)
    async def health() -> str:
        """Needs no token."""
        return "ok"

    @app.get("/metrics", response_class=PlainTextResponse, dependencies=bearer)
    def read_metrics() -> Response:
        """In Prometheus's text format."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app


def _answer_error(request: Request, error: Exception) -> Response:
    facts = {}
    match error:
        case AgentError():
            status, code, message = _status(error), error.code, error.message
            facts = {key: _clean(str(error.facts[key])) for key in {"setting"} & set(error.facts)}
        case RequestValidationError():
            # Values are left out: they may be secret.
            problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5]]
            status, code, message = 422, "invalid_request", "; ".join(problems)[:2000]
        case HTTPException():
            status, code, message = error.status_code, "invalid_request", error.detail
        case _:
            status, code, message = 500, "internal_error", "The host failed. See its output."
    if is_for_a_program(request):
        return error_reply(status, code, _clean(message), **facts)
    return render(request, "error.html", status, message=_clean(message))


def _clean(text: str) -> str:
    return printable(redact(text))


def _status(error: AgentError) -> int:
    if error.code in _ABSENCES:
        return 404
    if error.code in _CONFLICTS or isinstance(error, RefusedError):
        return 409
    return 400 if isinstance(error, InvalidRequestError) else 503


class _Faults:
    """Answers an unexpected exception inside `Guard`, and shows its traceback redacted."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        except Exception as error:
            print(_clean(traceback.format_exc()), file=sys.stderr, flush=True)
            await _answer_error(Request(scope), error)(scope, receive, send)
