"""A session's tools, and the job that runs each call."""

import secrets
from collections import OrderedDict
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from pydantic_core import to_jsonable_python

from agent_sdk.agent_context import AgentContext
from agent_sdk.home import Home
from agent_sdk.jobs import ActiveJob
from agent_sdk.mcp.tools import KEY, ActionTool
from agent_sdk.project import Project
from agent_sdk.records.sessions import SessionRecord
from agent_sdk_core import (
    ConfigurationError,
    InvalidRequestError,
    Operation,
    RefusedError,
    Response,
    Result,
    Runtime,
    action,
    action_spec,
    actions_of,
    as_agent_error,
    did_you_mean,
    hookimpl,
    redact,
)

# As long as a scheduled job may take by default.
LEASE_WAIT_SECONDS = 900
REMEMBERED_RESULTS = 256
# Past this, a JavaScript client rounds a number.
MAX_SAFE_INTEGER = 2**53 - 1


class SessionInfo(Result):
    """`addresses` is by chain family."""

    sessionId: int
    mode: str
    executionMode: str
    addresses: dict[str, str]
    allocation: list[str]
    limits: list[str]


class _Context(AgentContext):
    """Adds a tool for what an agent reads from attributes."""

    @action
    def session_info(self) -> SessionInfo:
        """This session's mode, wallet addresses, allocation and limits."""
        runtime, session = self._runtime, self._runtime.session
        is_live = session.mode == "live"
        families = session.addresses if is_live else runtime.plugins.claims("register_chains")
        return SessionInfo(
            sessionId=session.id,
            mode=session.mode,
            executionMode=session.execution_mode,
            addresses={family: runtime.address(family) for family in families},
            allocation=list(session.policy.allocate),
            limits=list(session.policy.limits),
        )


class _KeyGuard:
    """A plugin's action may move money and take no key. A client's retry would pay again."""

    # The job of the latest call to a tool that takes none.
    keyless_job: str | None = None

    @hookimpl
    def review_operation(self, operation: Operation) -> None:
        if operation.job_id == self.keyless_job:
            raise RefusedError(
                f"This action moves money but has no parameter {KEY}, so a retry could pay "
                "twice. Its plugin must add one.",
                code="missing_idempotency_key",
            )


class Toolbox:
    """Takes one call at a time."""

    def __init__(self, home: Home, record: SessionRecord, project: Project) -> None:
        self._home, self._record, self._project = home, record, project
        self._recent: OrderedDict[tuple[type[Result], str], Result] = OrderedDict()
        self._guard = _KeyGuard()
        home.plugins.add("mcp_key_guard", self._guard)
        self.session = record.session
        self.tools: dict[str, ActionTool] = {}
        self.schemas: dict[str, dict[str, Any]] = {}
        with home.view(record, project) as runtime:
            specs = {path: spec for path, (_, spec) in actions_of(_Context.of(runtime)).items()}
            own = {"session_info": action_spec(_Context.session_info)}
            for path, spec in (own | specs).items():
                assert spec is not None
                self._add(runtime, ActionTool(path, spec))

    def _add(self, runtime: Runtime, tool: ActionTool) -> None:
        if twin := self.tools.get(tool.name):
            raise ConfigurationError(
                f"agent.{twin.path} and agent.{tool.path} would both be the tool {tool.name}. "
                "Name one's plugin in AGENT_SDK_DISABLE_PLUGINS.",
                code="duplicate_plugin",
            )
        try:
            self.schemas[tool.name] = tool.input_schema()
        except Exception as error:
            warning = f"Warning: agent.{tool.path} is not offered as a tool: {error}"
            runtime.log(warning, error=True, debug=True)
        else:
            self.tools[tool.name] = tool

    def call(self, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """The response as JSON. For a list of requests, `responses` has one for each."""
        try:
            answer = self._run(name, given)
            if isinstance(answer, list):
                answer = {"success": all(answer), "responses": answer}
            plain = to_jsonable_python(
                answer, bytes_mode="hex", inf_nan_mode="strings", fallback=str
            )
        except Exception as error:
            plain = Response.failed(as_agent_error(error)).model_dump(mode="json")
        return {"mode": self.session.mode, **_for_client(plain)}

    def _run(self, name: str, given: Mapping[str, Any]) -> Any:
        if (tool := self.tools.get(name)) is None:
            raise InvalidRequestError(
                f"There is no tool {name[:80]!r}.{did_you_mean(name, self.tools)}",
                code="unknown_tool",
            )
        positional, keywords = tool.arguments(given, self._recall)
        job = ActiveJob(
            self._home,
            self._record,
            "run",
            project=self._project,
            job_id=f"mcp_{secrets.token_hex(8)}",
            wait=LEASE_WAIT_SECONDS,
        )
        self._guard.keyless_job = None if tool.moves_money else job.runtime.job.id
        try:
            job.resume(end_suggestions=False)
            answer = attrgetter(tool.path)(_Context.of(job.runtime))(*positional, **keywords)
            for response in answer if isinstance(answer, list) else [answer]:
                self._remember(response.data)
                if tool.moves_money:
                    outcome = response.error_message or getattr(response.data, "status", "done")
                    job.runtime.log(f"{name} {given[KEY]!r}: {outcome}")
        except BaseException as error:
            job.finish("failed" if isinstance(error, Exception) else "interrupted", repr(error))
            raise
        job.finish("succeeded")
        return answer

    def _remember(self, data: object) -> None:
        if isinstance(data, Result) and isinstance(name := getattr(data, "id", None), str):
            self._recent[type(data), name] = data
            if len(self._recent) > REMEMBERED_RESULTS:
                self._recent.popitem(last=False)

    def _recall(self, model: type[Result], name: str) -> Result:
        """An earlier call's data, so that a model need not copy a quote's calldata."""
        if found := self._recent.get((model, name.strip())):
            return found
        raise InvalidRequestError(
            f"No recent call returned a {model.__name__} with the id {name[:80]!r}. Ask for a new "
            f"one. If this is a retry, keep the same {KEY}.",
            code="unknown_result",
        )


def _for_client(value: Any) -> Any:
    """Mask secrets, and keep large integers exact."""
    match value:
        case str():
            return redact(value)
        case int() if abs(value) > MAX_SAFE_INTEGER:
            return str(value)
        case dict():
            return {redact(key): _for_client(item) for key, item in value.items()}
        case list():
            return [_for_client(item) for item in value]
    return value
