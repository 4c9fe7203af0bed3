"""`Sandbox`: one paper session, in a store of its own, with a clock and faults to command."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, cast

from agent_sdk import approvals
from agent_sdk.agent import Agent
from agent_sdk.agent_context import AgentContext
from agent_sdk.jobs import ActiveJob, Command, run_job
from agent_sdk.project import Project
from agent_sdk.records.documents import load
from agent_sdk.records.jobs import JobRecord
from agent_sdk.records.logs import LINES_PER_SESSION
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.sessions import SessionOptions, open_session, update_session
from agent_sdk.testing.faults import Crash, Fault, Point
from agent_sdk.testing.homes import SandboxHome, StillClock, merged
from agent_sdk_core import (
    ExecutionMode,
    FrozenDict,
    Operation,
    OperationInfo,
    Policy,
    Runtime,
    describe,
    parse_decimal,
)

type Number = str | int | float | Decimal
type Function = Callable[..., object]


class _Current:
    """Stands for whichever context is open, so that a test may keep it across jobs."""

    def __init__(self, context: Callable[[], AgentContext]) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context(), name)


class Sandbox:
    """The agent at `path`, or none, on paper. It reads no `AGENT_SDK_` variable or config.toml.

    `balances`, `prices` and the text `paper` are laid over the agent's paper.toml. `allocate`,
    `limits` and `allow` take the values of their flags. `plugins` adds modules by name, and
    `config` holds `AGENT_SDK_` variables without the prefix.
    """

    def __init__(
        self,
        path: Path | str | None = None,
        *,
        settings: Mapping[str, object] | None = None,
        balances: Mapping[str, Mapping[str, Number]] | None = None,
        prices: Mapping[str, Number] | None = None,
        paper: str = "",
        allocate: Sequence[str] = (),
        limits: Sequence[str] = (),
        allow: Sequence[str] = (),
        execution_mode: ExecutionMode | None = None,
        now: datetime | str | None = None,
        plugins: Mapping[str, object] | None = None,
        config: Mapping[str, str] | None = None,
    ) -> None:
        self.agent = cast("AgentContext", _Current(self._context))
        self._open: tuple[ActiveJob, AgentContext] | None = None
        self._has_code = path is not None
        with ExitStack() as undo:
            folder = Path(undo.enter_context(TemporaryDirectory(prefix="agent-sdk-")))
            clock = StillClock(_timestamp(now))
            self.home = home = SandboxHome(folder, clock, plugins or {}, config or {})
            undo.callback(home.records.database.close)
            (folder / "main.py").write_text("def run(agent): pass\n", encoding="utf-8")
            self._project = Project.at(path or folder)
            if paper:
                (folder / "paper.toml").write_text(paper, encoding="utf-8")
                home.paper = Project.at(folder).paper([each.name for each in home.plugins.infos])
            funds = {"".join(name.split()).lower(): held for name, held in (balances or {}).items()}
            home.paper = merged(home.paper, {"balances": funds, "prices": prices or {}})
            options = SessionOptions(
                settings=self._declared(settings or {}),
                policy=Policy(*map(_values, (allocate, limits, allow))),
                execution_mode=execution_mode,
            )
            self._session_id = open_session(home, self._project, options, new=True).id
            self._resources = undo.pop_all()

    def _declared(self, settings: Mapping[str, object]) -> Mapping[str, object]:
        """The settings for a manifest to check. With no agent, they are kept as they are."""
        if self._has_code:
            return settings
        self.home.loose_settings = FrozenDict({**(self.home.loose_settings or {}), **settings})
        return {}

    @property
    def _record(self) -> SessionRecord:
        return self.home.records.sessions.get(self._session_id)

    def _context(self) -> AgentContext:
        if self.home.faults.is_dead:
            self._end_context()
        if self._open is None:
            record = self._record
            command: Command = "settle" if record.status == "ended" else "run"
            job = ActiveJob(self.home, record, command, project=self._project)
            self._open = job, AgentContext.of(job.runtime)
            job.resume(end_suggestions=False)
        return self._open[1]

    def _end_context(self) -> None:
        if self._open:
            (job, _), self._open = self._open, None
            job.finish("interrupted" if self.home.faults.is_dead else "succeeded")

    def run(self, function: Function | None = None, *, check: bool = True) -> JobRecord:
        """Run the agent's `run`, or `function`, as a job. With `check`, its failure raises."""
        return self._job("run", function, check)

    def stop(self, function: Function | None = None, *, check: bool = True) -> JobRecord:
        """Run the agent's `stop`, or `function`, and end the session."""
        return self._job("stop", function, check)

    def settle(self) -> JobRecord:
        """Follow open operations, in a job that runs none of the agent's code."""
        return self._job("settle", None, True)

    def _job(self, command: Command, function: Function | None, check: bool) -> JobRecord:
        __tracebackhide__ = True
        if command == "run" and not (function or self._has_code):
            raise ValueError("This sandbox has no agent. Give it a path, or give run a function.")
        self._end_context()
        with suppress(Crash):
            run_job(self.home, self._record, command, agent=function and Agent(function, function))
        [job] = self.home.records.jobs.latest(self._session_id)
        if check and job.status == "failed":
            raise AssertionError(next(reversed(self.errors), job.error))
        if job.status == "interrupted" and job.error == "KeyboardInterrupt":
            raise KeyboardInterrupt
        return job

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self.home.clock.now(), UTC)

    def advance(self, **duration: float) -> None:
        """Move the clock on. It takes the arguments of `timedelta`, such as `hours=6`."""
        if (seconds := timedelta(**duration).total_seconds()) < 0:
            raise ValueError("The clock only moves forward. Start it earlier with now=.")
        self._end_context()
        self.home.clock.sleep(seconds)

    def set_price(self, token: str, usd: Number) -> None:
        """`token` is a symbol or NETWORK/TOKEN. A price of 0 stands for unknown."""
        self._end_context()
        self.home.paper = merged(self.home.paper, {"prices": {token: parse_decimal(usd)}})

    def set_settings(self, **settings: object) -> None:
        self._end_context()
        update_session(self.home, self._record, SessionOptions(settings=self._declared(settings)))

    def balance(self, network: str, token: str | None = None, owner: str | None = None) -> Decimal:
        """The whole tokens that `owner` holds. The defaults are the native token and the wallet."""
        self._end_context()
        with self.home.view(self._record) as runtime:
            chain = runtime.chain(network)
            [held] = chain.holdings(_owner(runtime, network, owner), [chain.asset(token)])
        return Decimal(held.token.format_amount(held.amount))

    def set_balance(
        self, network: str, token: str | None, amount: Number, owner: str | None = None
    ) -> None:
        """Make `owner`, by default the wallet, hold that many whole tokens."""
        runtime = self._context()._runtime
        chain = runtime.chain(network)
        asset = chain.asset(token)
        units = chain.token(asset).to_base_units(parse_decimal(amount))
        chain.set_paper_balance(_owner(runtime, network, owner), asset, units)

    def crash(
        self,
        at: Point = "after_submit",
        *,
        kind: str | None = None,
        step: str | None = None,
        skip: int = 0,
    ) -> None:
        """Kill the next job that reaches `at` with that kind and step, after `skip` such times."""
        self.home.faults.waiting.append(Fault("crash", at, kind, step, skip))

    def lose_reply(
        self,
        *,
        delivered: bool = True,
        kind: str | None = None,
        step: str | None = None,
        skip: int = 0,
    ) -> None:
        """Leave the next submission unanswered, until its call has returned "Outcome unknown"."""
        at: Point = "after_submit" if delivered else "before_submit"
        self.home.faults.waiting.append(Fault("silence", at, kind, step, skip))

    @property
    def logs(self) -> list[str]:
        """The user's log, oldest first."""
        lines = self.home.records.logs.read(self._session_id, limit=LINES_PER_SESSION)
        return [line.text for line in lines]

    @property
    def errors(self) -> list[str]:
        """The lines of the log that are errors."""
        lines = self.home.records.logs.read(self._session_id, limit=LINES_PER_SESSION)
        return [line.text for line in lines if line.is_error]

    @property
    def journal(self) -> list[Operation]:
        """Every operation as it is recorded, with its steps and changes, oldest first."""
        rows = self.home.records.database.query("SELECT document FROM operations ORDER BY number")
        return [load(Operation, document) for (document,) in rows]

    @property
    def operations(self) -> list[OperationInfo]:
        """Every operation as `agent.operation` gives it, oldest first. None is followed."""
        with self.home.view(self._record) as runtime:
            return [describe(runtime.road, each) for each in self.journal]

    def approve(self) -> list[OperationInfo]:
        """Approve all that is held for a person, and carry it out."""
        self._end_context()
        return [
            operation
            for each in approvals.suggestions(self.home, self._record)
            for operation in approvals.approve_and_send(self.home, self._record, each.id)
        ]

    def reject(self) -> list[OperationInfo]:
        """Reject all that is held for a person."""
        return [
            operation
            for each in approvals.suggestions(self.home, self._record)
            for operation in approvals.decide(self.home, self._record, each.id, approve=False)
        ]

    def close(self) -> None:
        with self._resources:
            self._end_context()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        """A fault that never happened fails the test, which did not try what it meant to."""
        __tracebackhide__ = True
        self.close()
        if (unmet := self.home.faults.waiting) and error_type is None:
            passed = "\n  ".join(dict.fromkeys(map(str, self.home.faults.visits))) or "nothing"
            raise AssertionError(f"{unmet[0]} never happened. The jobs passed:\n  {passed}")


def _owner(runtime: Runtime, network: str, given: str | None) -> str:
    return runtime.family(network).parse_address(given) if given else runtime.address(network)


def _values(given: Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _timestamp(moment: datetime | str | None) -> float:
    if moment is None:
        return time.time()
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
