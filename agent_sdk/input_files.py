"""Refuses an approval while a `file` setting's content differs from what the agent last read.

A suggestion outlasts the run that made it, so it could otherwise pay a row that was since deleted.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from agent_sdk.home import Home
from agent_sdk.project import Project
from agent_sdk.records.documents import dump, load
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.records.state import PluginState
from agent_sdk.settings import chosen_values
from agent_sdk_core import RefusedError

STATE_NAMESPACE = "(input files)"
STATE_KEY = "inputs"


@dataclass(frozen=True, slots=True)
class _Inputs:
    """The digest of a session's settings and files, and the run that started with them."""

    digest: str
    job_id: str


def record_inputs(home: Home, record: SessionRecord, project: Project, job_id: str) -> None:
    """Call it before the run `job_id` reads its files."""
    digest = _compute_digest(home, record, project)
    if digest and not _is_confirmed(home, record, _load_inputs(home, record), digest):
        document = dump(_Inputs(digest, job_id)).encode()
        _open_state(home, record).set(record.session.uid, STATE_KEY, document)


def ensure_inputs_unchanged(home: Home, record: SessionRecord) -> None:
    """Raise unless a run has succeeded with the session's current settings and files."""
    inputs = _load_inputs(home, record)
    # An ended session has only its stop function's suggestions, and cannot run again.
    if inputs is None or record.status == "ended":
        return
    # `source_path` follows a symbolic link to the newest release.
    is_local = record.version is None and record.source_path and Path(record.source_path).is_file()
    project = Project.at(record.source_path or "") if is_local else home.project_of(record)
    digest = project and _compute_digest(home, record, project)
    if project and digest and not _is_confirmed(home, record, inputs, digest):
        paths = ", ".join(map(str, _list_paths(project, _get_values(home, record, project))))
        raise RefusedError(
            f"No run of session {record.id} has succeeded with its current settings and {paths}, "
            "so the suggestion may be outdated. Nothing was approved. Run `agent-sdk run --session "
            f"{record.id}`, then decide what `agent-sdk approvals` lists.",
            code="input_changed",
        )


def _is_confirmed(home: Home, record: SessionRecord, inputs: _Inputs | None, digest: str) -> bool:
    if inputs is None or inputs.digest != digest:
        return False
    job = home.records.jobs.find(inputs.job_id, record.id)
    return job is not None and job.status == "succeeded"


def _compute_digest(home: Home, record: SessionRecord, project: Project) -> str | None:
    """None if the manifest has no `file` setting. Other settings can change a file's meaning."""
    if all(setting.type != "file" for setting in project.manifest.settings.values()):
        return None
    values = _get_values(home, record, project)
    inputs = [values, [_hash_file(path) for path in _list_paths(project, values)]]
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()


def _get_values(home: Home, record: SessionRecord, project: Project) -> dict[str, object]:
    return chosen_values(project.manifest.settings, record.overrides, home.parse_address)


def _list_paths(project: Project, values: dict[str, object]) -> list[Path]:
    return [
        project.file.parent / Path(str(value)).expanduser()
        for name, value in sorted(values.items())
        if project.manifest.settings[name].type == "file"
    ]


def _hash_file(path: Path) -> str | None:
    """None unless `path` is a readable regular file. The agent reports that itself."""
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def _open_state(home: Home, record: SessionRecord) -> PluginState:
    return PluginState(home.records.database, STATE_NAMESPACE, record.session.ledger)


def _load_inputs(home: Home, record: SessionRecord) -> _Inputs | None:
    entry = _open_state(home, record).get(record.session.uid, STATE_KEY)
    return load(_Inputs, entry.value.decode()) if entry else None
