"""Publishing a version, and starting and moving the sessions that run one."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from agent_sdk.home import Home
from agent_sdk.hosting.environment import plain_environment, shared_variables
from agent_sdk.hosting.schedule import Schedule
from agent_sdk.hosting.snapshot import Snapshot, take_snapshot, unpack
from agent_sdk.project import Project
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.records.versions import Version
from agent_sdk.sessions import (
    SessionOptions,
    apply_options,
    changing,
    find_published_name,
    follow_rename,
    link_project,
    open_session,
    update_session,
)
from agent_sdk_core import ConfigurationError, iso_time

IMPORT_SECONDS = 60

_IMPORT = """
import pathlib, sys
from agent_sdk.agent import load_agent
load_agent(pathlib.Path(sys.argv[1]))
import os
os._exit(0)
"""


def prepare(home: Home, project: Project) -> Snapshot:
    """Take a snapshot and make every check, but store nothing."""
    if not project.manifest.name:
        raise ConfigurationError(
            f'An agent needs a name to be published. Put name = "…" at the top of '
            f"{project.file.with_name('circuit.toml')}.",
            code="unnamed_agent",
        )
    find_published_name(home, project)
    Schedule.of(project.manifest)
    project.paper([info.name for info in home.plugins.infos])
    snapshot = take_snapshot(project, home.folder)
    _ensure_it_imports(home, snapshot)
    return snapshot


def _ensure_it_imports(home: Home, snapshot: Snapshot) -> None:
    """Import the snapshot's own copy, with only the variables that every job gets."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as errors:
        folder = Path(scratch, "agent")
        unpack(snapshot.archive(), folder)
        variables = shared_variables(home.config) | {"AGENT_SDK_HOME": str(Path(scratch, "home"))}
        try:
            status = subprocess.call(
                [sys.executable, "-P", "-c", _IMPORT, str(folder / snapshot.entry)],
                cwd=folder,
                env=plain_environment() | variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                timeout=IMPORT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            cause = f"It took over {IMPORT_SECONDS} s."
        else:
            if status == 0:
                return
            errors.seek(max(errors.tell() - 4000, 0))
            lines = errors.read().decode(errors="replace").replace(f"{folder}/", "").splitlines()
            cause = "\n".join(lines[-4:]) or f"It exited with status {status}."
    raise ConfigurationError(
        f"{snapshot.entry} cannot be imported on this host, so nothing was published.\n{cause}\n"
        "Install its libraries beside agent-sdk, and name any file that was left out in "
        "filesToInclude. A job sees only the variables in AGENT_SDK_JOB_VARIABLES.",
        code="import_failed",
    )


def publish(home: Home, project: Project, snapshot: Snapshot) -> Version:
    label = "".join((project.manifest.version or "").split())[:60] or None
    follow_rename(home, project, is_live=True)
    published_name = find_published_name(home, project)
    version = home.versions.add(
        published_name,
        label,
        snapshot.digest,
        snapshot.entry,
        len(snapshot.files),
        snapshot.archive(),
    )
    if (version.agent, version.source_path) != (project.name, str(project.source)):
        link_project(home, project, published_name)
    return home.versions.get(version.id)


def version_summary(home: Home, version: Version) -> dict[str, Any]:
    manifest = home.unpacked(version.id).manifest
    return {
        "agent": version.agent,
        "version": version.name,
        "digest": version.digest,
        "files": version.files,
        "publishedAt": iso_time(version.created_at),
        "tagline": manifest.tagline,
        "schedule": str(Schedule.of(manifest)),
        "settings": {key: each.model_dump(mode="json") for key, each in manifest.settings.items()},
    }


def schedule_of(home: Home, record: SessionRecord) -> Schedule | None:
    """None for a session that runs a folder, and so has no schedule."""
    return None if record.version is None else Schedule.of(home.unpacked(record.version).manifest)


def find_version(home: Home, target: str) -> Version:
    """The version that NAME@VERSION names, or the newest for NAME."""
    agent, at, name = target.partition("@")
    return home.versions.named(agent, name if at else None)


def start(home: Home, target: str, options: SessionOptions, *, new: bool = False) -> SessionRecord:
    """The scheduled session of NAME or NAME@VERSION, which is started if there is none."""
    version = find_version(home, target)
    snapshot = home.unpacked(version.id)
    project = replace(
        snapshot,
        # The agent may have been renamed since this snapshot.
        manifest=snapshot.manifest.model_copy(update={"name": version.agent}),
        source=Path(version.source_path) if version.source_path else None,
    )
    record = open_session(home, project, options, new=new, version=version.id)
    if "@" in target and record.version != version.id:
        raise ConfigurationError(
            f"Session {record.id} runs another version. Move it with `agent-sdk update --session "
            f"{record.id} --version {version.name}`, or start another with --new."
        )
    if schedule := schedule_of(home, record):
        home.schedules.add(record.id, schedule.first(home.clock.now()))
    return record


def update(
    home: Home, record: SessionRecord, options: SessionOptions, version_name: str | None = None
) -> SessionRecord:
    """`update_session`, which may also move the session to another version, or to "latest"."""
    if version_name is None:
        return update_session(home, record, options)
    with changing(home, record) as latest:
        return _move(home, latest, options, version_name)


def _move(
    home: Home, record: SessionRecord, options: SessionOptions, version_name: str
) -> SessionRecord:
    if (old_schedule := schedule_of(home, record)) is None:
        raise ConfigurationError(
            f"Session {record.id} runs the code in its folder, not a version. "
            "`agent-sdk start` makes a session that runs one."
        )
    session, name = record.session, version_name.strip().removeprefix(f"{record.session.agent}@")
    version = home.versions.named(session.agent, None if name.lower() == "latest" else name)
    project = home.unpacked(version.id)
    manifest = project.manifest
    if manifest.walletType != session.wallet_type:
        raise ConfigurationError(f"{version} has another walletType. Start a session with --new.")
    if (options.execution_mode or session.execution_mode) not in manifest.allowedExecutionModes:
        raise ConfigurationError(
            f"{version} allows only {manifest.allowedExecutionModes[0]} execution. "
            "Give that as --execution-mode."
        )
    kept = {key: value for key, value in record.overrides.items() if key in manifest.settings}
    moved = replace(record, version=version.id, path=str(project.file), overrides=kept)
    moved = apply_options(home, moved, options)
    with home.records.database.transaction():
        home.records.sessions.save(moved)
        if (schedule := Schedule.of(manifest)) != old_schedule:
            now = home.clock.now()
            home.schedules.move(record.id, schedule.after(now, now))
    with home.view(moved) as runtime:
        runtime.log(f"Session {record.id} now runs {version}, {schedule}.")
    return moved
