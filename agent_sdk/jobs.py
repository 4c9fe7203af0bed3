"""Running a job. The command line, the scheduler, HTTP, Lambda and Temporal all call `run_job`."""

import os
import secrets
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NoReturn

from agent_sdk.home import Home
from agent_sdk.input_files import record_inputs
from agent_sdk.output_redaction import redact_standard_streams
from agent_sdk.project import Project
from agent_sdk.records.jobs import JobRecord, JobStatus
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.sessions import (
    end_session,
    ensure_open,
    ensure_policy_is_enforced,
    job_settings,
    release_policy,
    release_stopped,
)
from agent_sdk_core import (
    ConfigurationError,
    Event,
    FrozenDict,
    Job,
    RefusedError,
    Runtime,
    UnavailableError,
    conceal,
    iso_time,
    printable,
    redact,
)

if TYPE_CHECKING:
    from agent_sdk.agent import Agent

type Command = Literal["run", "stop", "settle"]

MAX_ERROR_CHARACTERS = 2_000


class SessionBusyError(UnavailableError):
    """Another job holds the session's lease."""

    code = "session_busy"


class JobAlreadyRan(Exception):
    """A job id runs at most once."""

    def __init__(self, job: JobRecord) -> None:
        self.job = job


class ActiveJob:
    """A job that holds its session's lease, from now until `finish`."""

    def __init__(
        self,
        home: Home,
        record: SessionRecord,
        command: Command,
        *,
        project: Project | None = None,
        job_id: str | None = None,
        scheduled_at: str | None = None,
        settings: FrozenDict | None = None,
        wait: float = 0,
    ) -> None:
        self._home = home
        self.finished: JobRecord | None = None
        jobs = home.records.jobs
        job = Job(
            id=job_id or f"job_{secrets.token_hex(8)}",
            command=command,
            scheduled_at=scheduled_at or iso_time(home.clock.now()),
        )
        with ExitStack() as undo:
            if lease := jobs.lease(record.session, wait=wait):
                undo.callback(lease.release)
            earlier = jobs.find(job.id, record.id)
            if earlier and earlier.status != "running":
                raise JobAlreadyRan(earlier)
            if lease is None:
                raise SessionBusyError(
                    f"Session {record.id} is running the job {jobs.holder(record.id)}. "
                    "Wait for it to end, or start another session with --new."
                )
            self.record = record = home.records.sessions.get(record.id)
            if command != "settle":
                ensure_open(record)
                settings = job_settings(home, record, project) if settings is None else settings
            for reference in record.session.wallets.values():
                if reference.startswith("env:"):
                    conceal(os.environ.get(reference.removeprefix("env:"), ""))
            self.runtime = home.runtime(record.session, job, project, settings)
            undo.push(self.runtime.cleanup)
            ensure_policy_is_enforced(self.runtime, record.session.policy)
            jobs.begin(record.id, job)
            self._resources = undo.pop_all()

    def resume(self, *, end_suggestions: bool) -> None:
        """Warn of broken plugins, and take up the wallet's open operations."""
        for fault in self.runtime.plugin_faults:
            self.runtime.log(f"Warning: {fault}", error=True, debug=True)
        if end_suggestions:
            self.runtime.road.drop_suggestions(keep_keyed=self.runtime.job.command == "run")
        self.runtime.road.resume()
        release_stopped(self._home, self.runtime)

    def finish(
        self, status: JobStatus, error: str | None = None, *, ran_to_end: bool = False
    ) -> JobRecord:
        """Record the outcome and free the lease. Only the first call counts."""
        if self.finished:
            return self.finished
        runtime, jobs = self.runtime, self._home.records.jobs
        error = error and printable(redact(error))[:MAX_ERROR_CHARACTERS]
        with self._resources:
            try:
                counts = runtime.road.finish(ran_to_end=ran_to_end)
                if runtime.job.command != "run":
                    release_policy(self._home, runtime)
                jobs.end(runtime.session.id, runtime.job.id, status, error, counts)
            except RefusedError as refusal:
                # Whoever took the lease has already marked this job as interrupted.
                if refusal.code != "lease_lost":
                    raise
            self.finished = jobs.find(runtime.job.id, runtime.session.id)
            assert self.finished is not None
            runtime.emit(Event("job", status, error or "", self.finished.summary()))
        return self.finished


@contextmanager
def settling(home: Home, record: SessionRecord, *, wait: float = 0) -> Iterator[Runtime]:
    """A settle job around a block of our own code, such as a command's."""
    job = ActiveJob(home, record, "settle", project=_paper_project(home, record), wait=wait)
    try:
        job.resume(end_suggestions=False)
        yield job.runtime
    except BaseException as error:
        job.finish("failed" if isinstance(error, Exception) else "interrupted", _one_line(error))
        raise
    job.finish("succeeded")


def _paper_project(home: Home, record: SessionRecord) -> Project | None:
    """A job that runs none of the author's code needs only paper.toml, and can do without."""
    gone = record.version is None and not Path(record.path or "").is_file()
    return None if gone or record.session.mode == "live" else home.project_of(record)


def run_job(
    home: Home,
    record: SessionRecord,
    command: Command = "run",
    *,
    agent: Agent | None = None,
    job_id: str | None = None,
    scheduled_at: str | None = None,
    unwind: bool = True,
    wait: float = 0,
) -> JobRecord:
    """Run one job to its end, or return the recorded outcome of a job id that has run.

    `agent` is the author's code, if it is already imported. `wait` is how long to wait for
    the lease. An `AgentError` means that the job did not start.
    """
    runs_code = command == "run" or (command == "stop" and unwind and bool(record.path))
    project = home.project_of(record) if runs_code else _paper_project(home, record)
    if command == "run" and project is None:
        raise ConfigurationError(f"Session {record.id} was made by hand, and has no code to run.")
    try:
        job = ActiveJob(
            home,
            record,
            command,
            project=project,
            job_id=job_id,
            scheduled_at=scheduled_at,
            settings=None if runs_code else FrozenDict(),
            wait=wait,
        )
    except JobAlreadyRan as repeated:
        return repeated.job
    error = None
    try:
        with _reporting(job.runtime) as errors:
            job.resume(end_suggestions=command != "settle")
            if project and command == "run":
                record_inputs(home, job.record, project, job.runtime.job.id)
            if project and runs_code:
                _call_author(job.runtime, project, agent)
        if command == "stop":
            with _reporting(job.runtime) as more:
                _wind_down(home, job.runtime)
            errors += more
        error = next(iter(errors), None)
    except BaseException as interruption:
        job.finish("interrupted", _one_line(interruption))
        if not isinstance(interruption, KeyboardInterrupt):
            raise
    ran_to_end = command == "run" and not error
    return job.finish("failed" if error else "succeeded", error, ran_to_end=ran_to_end)


def _call_author(runtime: Runtime, project: Project, agent: Agent | None) -> None:
    from agent_sdk.agent import load_agent
    from agent_sdk.agent_context import AgentContext

    with redact_standard_streams(), _exit_forked_child(runtime):
        (agent or load_agent(project.file)).call(runtime.job.command, AgentContext.of(runtime))


@contextmanager
def _exit_forked_child(runtime: Runtime) -> Iterator[None]:
    """End a child of `os.fork` that leaves the block, before it can end its parent's job."""
    try:
        yield
    except BaseException as error:
        if runtime.fork_guard.is_forked:
            _exit_process(error)
        raise
    if runtime.fork_guard.is_forked:
        _exit_process(SystemExit())


def _exit_process(error: BaseException) -> NoReturn:
    status = 1
    with suppress(OSError, ValueError):
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            status = error.code or 0
        else:
            print(redact(_traceback(error)), file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)


def _wind_down(home: Home, runtime: Runtime) -> None:
    number = runtime.session.id
    if resting := runtime.road.wind_down():
        home.records.sessions.set_status(number, "paused")
        raise UnavailableError(
            f"{len(resting)} of its orders could not be cancelled, so session {number} is only "
            f"paused. Run `agent-sdk stop --session {number} --no-unwind` to try again."
        )
    end_session(home, runtime)


@contextmanager
def _reporting(runtime: Runtime) -> Iterator[list[str]]:
    """Log an uncaught exception with its traceback, and yield a list that then holds its line."""
    errors: list[str] = []
    try:
        yield errors
    except (Exception, SystemExit) as error:
        if not (isinstance(error, SystemExit) and error.code in (None, 0)):
            errors.append(_one_line(error))
            runtime.log(f"The job failed: {errors[0]}\n{_traceback(error)}", error=True)


def _one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _traceback(error: BaseException) -> str:
    """The traceback from the author's first frame on."""
    ours = str(Path(__file__).parent) + os.sep, "<frozen ", contextmanager.__code__.co_filename
    frame = error.__traceback__
    while frame and frame.tb_next and frame.tb_frame.f_code.co_filename.startswith(ours):
        frame = frame.tb_next
    return "".join(traceback.format_exception(type(error), error, frame)).rstrip()
