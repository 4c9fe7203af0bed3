"""The session that a client acts in.

It never belongs to an agent with code, so no tool can read that agent's memory or signatures.
"""

import re
from dataclasses import replace

from agent_sdk.home import Home
from agent_sdk.hosting.job_secrets import JobSecrets
from agent_sdk.project import Project
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.sessions import SessionOptions, ensure_open, open_session, starting_lock
from agent_sdk_core import ConfigurationError

MAIN = 'def run(agent):\n    """An MCP client acts in this session, with `agent-sdk mcp`."""\n'


def client_session(
    home: Home, name: str, options: SessionOptions, *, session_id: int | None, new: bool
) -> tuple[SessionRecord, Project]:
    """Join or start the session, and unlock its keys once for all its jobs."""
    named = home.records.sessions.get(session_id) if session_id is not None else None
    is_live = (options.mode or (named and named.session.mode)) == "live"
    if is_live and new:
        raise ConfigurationError(
            "A client restarts its server, and with --new each restart would get the whole "
            "allocation again. Leave it out. For a second session, give another --name."
        )
    if is_live and options.execution_mode is None:
        options = replace(options, execution_mode="manual")
    project = _project(home, name.strip().lower())
    try:
        record = open_session(home, project, options, session_id=session_id, new=new)
    except ConfigurationError as error:
        if error.code == "session_ended":
            error.message = (
                f"The session of --name {name} was stopped. For a new one, give another --name."
            )
        raise
    ensure_open(record)
    try:
        home.config.update(JobSecrets(home).keys(record))
    except ConfigurationError:
        # Suggesting needs no key: `approvals approve` unlocks the wallet itself.
        if record.session.execution_mode == "auto":
            raise
    return record, project


def _project(home: Home, name: str) -> Project:
    """A folder in the home folder, where a person may put a paper.toml."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name):
        raise ConfigurationError("--name takes 1 to 40 letters, digits, hyphens or underscores.")
    folder = home.folder / "mcp" / name
    agent = name if name == "mcp" else f"mcp-{name}"
    with starting_lock(home):
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in [("circuit.toml", f'name = "{agent}"\n'), ("main.py", MAIN)]:
            if not (folder / file).exists():
                (folder / file).write_text(text, encoding="utf-8")
    return Project.at(folder)
