"""`identity link` and `identity separate`."""

from pathlib import Path

import click

from agent_sdk.cli.options import json_flag, session_flag
from agent_sdk.cli.run import path_argument
from agent_sdk.home import Home
from agent_sdk.project import Project
from agent_sdk.sessions import link_project, listing
from agent_sdk_core import ConfigurationError, print_json, printable


@click.group()
def identity() -> None:
    """Say whether a renamed, moved or copied project is an agent that the store knows."""


@identity.command()
@path_argument
@session_flag
@json_flag
@click.pass_obj
def link(home: Home, /, path: Path | None, session_id: int | None, as_json: bool) -> None:
    """Make the project at PATH the agent of --session, or else the agent with its name.

    It takes over that agent's sessions, idempotency keys, shared memory and versions.
    """
    project = Project.at(path or Path())
    if session_id is None:
        records = home.records.sessions.all(project.name)
        if not (records or home.versions.all(project.name)):
            raise ConfigurationError(
                f"The store has no agent named {project.name!r}. Name one of the earlier agent's "
                "sessions with --session ID.",
                code="unknown_session",
            )
        old_name = project.name
    else:
        records = [home.records.sessions.get(session_id)]
        old_name = records[0].session.agent
        if records[0].path is None:
            raise ConfigurationError(f"Session {session_id} belongs to no agent with code.")
        if not project.manifest.name and home.versions.all(old_name):
            raise ConfigurationError(
                f"{old_name!r} is published, so the project needs a name in circuit.toml.",
                code="unnamed_agent",
            )
    wallets = {address for record in records for address in record.session.addresses.values()}
    linked = link_project(home, project, old_name, wallets)
    open_records = [record for record in linked if record.status != "ended"]
    summary = (
        f"{project.file.parent} is now the agent {project.name!r}. "
        f"Open sessions: {listing(open_records) or 'none'}."
    )
    click.echo(printable(summary), err=True)
    if as_json:
        print_json({"agent": project.name, "sessionIds": [record.id for record in linked]})


@identity.command()
@path_argument
@click.option("--session", "session_id", type=int, metavar="ID", required=True, help="The session.")
@click.pass_obj
def separate(home: Home, /, path: Path | None, session_id: int) -> None:
    """Let the project at PATH and the agent of --session make equal payments with equal keys."""
    project, sessions = Project.at(path or Path()), home.records.sessions
    other, records = sessions.get(session_id).session, sessions.all(project.name)
    if not records or records[-1].session.agent_id == other.agent_id:
        raise ConfigurationError(
            f"{project.name!r} must have run, and session {session_id} must be another agent's."
        )
    sessions.separate_agents(records[-1].session.agent_id, other.agent_id)
    click.echo(printable(f"{project.name!r} and {other.agent!r} are separate agents."), err=True)
