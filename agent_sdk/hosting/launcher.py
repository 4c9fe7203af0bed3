"""Runs a job in a process of its own, with its own secrets and limits, and records how it ended."""

import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Any, Self

from agent_sdk.home import Home
from agent_sdk.hosting.job_secrets import JobSecrets
from agent_sdk.hosting.orders import Order
from agent_sdk.hosting.processes import Ending, Processes
from agent_sdk.jobs import SessionBusyError
from agent_sdk.manifest import Manifest
from agent_sdk.records.documents import load
from agent_sdk.records.jobs import JobRecord
from agent_sdk.records.sessions import SessionRecord
from agent_sdk_core import ConfigurationError, Event, Job, UnavailableError, printable, redact

DEFAULT_MEMORY_MB = 2048
# The time-out of work that runs none of the author's code.
OWN_WORK_SECONDS = 900
LOOK_SECONDS = 120
LEASE_WAIT_SECONDS = 2


class Launcher:
    """Any number of threads may use it at once. No job outlives it, or its process."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._memory = home.number("JOB_MEMORY_MB", DEFAULT_MEMORY_MB) * 2**20
        self.secrets = JobSecrets(home)
        self.processes = Processes(home.config.get("DISABLE_PLUGINS", ""))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.processes.close()

    def run(self, record: SessionRecord, order: Order) -> JobRecord:
        """Run a job to its end. One that cannot start, or dies, is recorded as failed.

        `UnavailableError`, such as `SessionBusyError`, means that the order can be given again.
        """
        try:
            ending = self._launch(record, order)
        except ConfigurationError as error:
            return self._fail(record, order, error.message)
        match ending.answer:
            case {"job": document}:
                return load(JobRecord, document)
            case {"code": "session_busy", "error": message}:
                raise SessionBusyError(message)
            case {"code": "store_unavailable" | "commit_unknown" | "lease_lost", "error": message}:
                raise UnavailableError(message, code="store_unavailable")
            case {"error": message}:
                return self._fail(record, order, message)
        return self._fail(record, order, ending.cause, died=True)

    def look(self, record: SessionRecord) -> Ending:
        """Value a session, in a process that gets no key."""
        request = self._request(record, self.secrets.variables(record, Manifest()), {})
        return self.processes.run(request, seconds=LOOK_SECONDS, label=_label(record))

    def _launch(self, record: SessionRecord, order: Order) -> Ending:
        runs_code = order.command != "settle" and order.unwind
        project = self._home.project_of(record) if runs_code else None
        keys = {}
        # A session can always be ended, even when its key is lost.
        with suppress(*[] if order.unwind else [ConfigurationError]):
            keys = self.secrets.keys(record)
        variables = self.secrets.variables(record, project.manifest if project else Manifest())
        if project:
            self.secrets.conceal_settings(record, project)
        request = self._request(record, variables, keys)
        request |= {"order": asdict(order), "folder": project and str(project.file.parent)}
        seconds = project.manifest.timeoutMinutes * 60 if project else OWN_WORK_SECONDS
        return self.processes.run(request, seconds=seconds, label=_label(record))

    def _request(
        self, record: SessionRecord, variables: dict[str, str], keys: dict[str, str]
    ) -> dict[str, Any]:
        return {
            "session": record.id,
            "order": None,
            "config": self.secrets.config() | keys,
            "variables": variables,
            "memory": self._memory,
        }

    def _fail(
        self, record: SessionRecord, order: Order, cause: str, *, died: bool = False
    ) -> JobRecord:
        jobs, cause = self._home.records.jobs, printable(redact(cause))
        # Taking the lease marks a dead job as interrupted, so that no retry doubles its payments.
        lease = jobs.lease(record.session, wait=LEASE_WAIT_SECONDS)
        try:
            found = jobs.find(order.job_id, record.id)
            if found and found.status != "running" and not (died and found.status == "interrupted"):
                return found
            if found and found.status == "interrupted":
                self._home.schedules.blame(record.id, order.job_id, cause)
            elif lease is None:
                raise SessionBusyError(f"Session {record.id} is running another job.")
            else:
                jobs.begin(record.id, _job(order.job_id, order.command, order.scheduled_at))
                jobs.end(record.id, order.job_id, "failed", cause, {})
        finally:
            if lease:
                lease.release()
        failed = jobs.find(order.job_id, record.id)
        assert failed
        report_death(self._home, record, failed)
        return failed


def unlock_wallets(home: Home, launcher: Launcher) -> None:
    """While a person may still be at the terminal to give a password."""
    tried = set()
    for record in home.records.sessions.all():
        wallets = tuple(record.session.wallets.values())
        if record.version is not None and record.status != "ended" and wallets not in tried:
            tried.add(wallets)
            try:
                launcher.secrets.keys(record)
            except ConfigurationError as error:
                print(redact(f"Warning: {error.message}"), file=sys.stderr, flush=True)


def report_death(home: Home, record: SessionRecord, job: JobRecord) -> None:
    """Log and announce the end of a job that could not do so itself."""
    runtime = home.runtime(record.session, _job(job.id, "view", job.scheduled_at))
    with runtime.cleanup:
        runtime.log(f"The job failed: {job.error} ({job.id})", error=True)
        runtime.emit(Event("job", job.status, job.error or "", job.summary()))


def _job(job_id: str, command: Any, scheduled_at: str) -> Job:
    return Job(id=job_id, command=command, scheduled_at=scheduled_at)


def _label(record: SessionRecord) -> str:
    return f"[{record.session.mode} {record.id}]"
