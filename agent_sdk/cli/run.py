"""`run` and `stop`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agent_sdk.adoption import get_findings, inspect_wallets
from agent_sdk.cli.adoption import is_interactive, offer_adoption
from agent_sdk.cli.options import (
    announce,
    chosen_session,
    json_flag,
    session_flag,
    session_flags,
    session_options,
)
from agent_sdk.home import Home
from agent_sdk.jobs import run_job
from agent_sdk.project import Project
from agent_sdk.records.jobs import JobRecord
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.sessions import ensure_runs, open_session
from agent_sdk_core import ConfigurationError, print_json

if TYPE_CHECKING:
    from agent_sdk.agent import Agent

# How long `stop` waits for a running job of the session to end.
STOP_WAIT_SECONDS = 30

path_argument = click.argument("path", required=False, type=click.Path(path_type=Path))


@click.command()
@path_argument
@session_flags
@session_flag
@click.option("--retry", metavar="JOB", help="Run again for that job's slot.")
@json_flag
@click.pass_obj
def run(home: Home, /, **flags: Any) -> int:
    """Run one job of the agent at PATH: a file, or a folder with a main.py.

    The job joins the agent's open session of that mode and wallet, or starts one.
    """
    return _run(home, None, **flags)


def script_command(agent: Agent, file: Path) -> click.Command:
    """`run`, as `python FILE` offers it."""
    return click.Command(
        None,
        params=[each for each in run.params if each.name != "path"],
        callback=lambda **flags: _run(Home(), agent, path=file, **flags),
        help="Run one job of this agent.",
    )


def _run(
    home: Home,
    agent: Agent | None,
    *,
    path: Path | None,
    session_id: int | None,
    new: bool,
    retry: str | None,
    as_json: bool,
    **flags: Any,
) -> int:
    options, slot = session_options(**flags), None
    if retry:
        if (earlier := home.records.jobs.find(retry, session_id)) is None:
            raise ConfigurationError(f"There is no job {retry!r}.")
        session_id, slot = earlier.session_id, earlier.scheduled_at
    if new and session_id is not None:
        raise ConfigurationError("--new starts a session, so it goes with no --session or --retry.")
    project = None
    if path is None and session_id is not None:
        project = home.project_of(home.records.sessions.get(session_id))
    project = project or Project.at(path or Path())
    for warning in project.warnings:
        click.echo(f"Warning: {warning}", err=True)
    record = open_session(home, project, options, session_id=session_id, new=new)
    if options.wallets and record.session.mode != "live":
        click.echo("Warning: --wallet is not used without --mode live.", err=True)
    announce(record)
    may_offer = record.session.mode == "live" and is_interactive()
    if may_offer and not home.records.jobs.latest(record.id):
        findings = inspect_wallets(home, project.manifest, options)
        may_offer = offer_adoption(home, findings) or not findings
    job = run_job(home, record, agent=agent, scheduled_at=slot)
    if may_offer and offer_adoption(home, get_findings(home, record.session.addresses)):
        click.echo(f"To repeat the refused payments: agent-sdk run --retry {job.id}", err=True)
    return _report(record, job, as_json)


@click.command()
@path_argument
@session_flag
@click.option("--no-unwind", is_flag=True, help="Do not call the agent's stop function.")
@json_flag
@click.pass_obj
def stop(
    home: Home, /, path: Path | None, session_id: int | None, no_unwind: bool, as_json: bool
) -> int:
    """Run the agent's stop function, cancel its resting orders, and end its session."""
    record = chosen_session(home, session_id, path or Path(), to_change=True)
    if path:
        ensure_runs(home, record, Project.at(path))
    announce(record)
    job = run_job(home, record, "stop", unwind=not no_unwind, wait=STOP_WAIT_SECONDS)
    return _report(record, job, as_json)


def _report(record: SessionRecord, job: JobRecord, as_json: bool) -> int:
    counts = ", ".join(f"{count} {status}" for status, count in sorted(job.operations.items()))
    click.echo(f"Job {job.id} {job.status}.{counts and f' Operations: {counts}.'}", err=True)
    if as_json:
        # The agent may have left a line unfinished.
        print()
        print_json(job.summary() | {"mode": record.session.mode})
    return 0 if job.status == "succeeded" else 1
