"""What a person asks of a session, and what the manifest makes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from agent_sdk.home import Home
from agent_sdk.manifest import Manifest
from agent_sdk.project import Project
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.settings import resolve_settings
from agent_sdk_core import ConfigurationError, ExecutionMode, FrozenDict, Mode, Policy


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionOptions:
    """What a person asked for. Whatever is None or empty was not given."""

    mode: Mode | None = None
    wallets: Sequence[str] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    policy: Policy = field(default_factory=Policy)
    execution_mode: ExecutionMode | None = None
    forks: Sequence[str] = ()


def execution_mode_for(manifest: Manifest, asked: ExecutionMode | None) -> ExecutionMode:
    allowed = manifest.allowedExecutionModes
    if asked and asked not in allowed:
        raise ConfigurationError(
            f"The manifest's allowedExecutionModes has only {', '.join(allowed)}, not {asked}."
        )
    return asked or ("auto" if "auto" in allowed else "manual")


def folded(values: Sequence[str]) -> set[str]:
    return {"".join(value.split()).lower() for value in values}


def job_settings(home: Home, record: SessionRecord, project: Project | None) -> FrozenDict:
    """What `agent.settings` holds, with secrets read."""
    if project is None:
        return FrozenDict(record.overrides)
    definitions, folder = project.manifest.settings, project.file.parent
    return resolve_settings(definitions, record.overrides, home.parse_address, folder)
