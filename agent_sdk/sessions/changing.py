"""Changing a session: its settings, policy and execution mode, and pausing it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace

from agent_sdk.home import Home
from agent_sdk.manifest import Manifest
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.sessions.options import SessionOptions, execution_mode_for
from agent_sdk.sessions.policies import review_policy, starting_lock
from agent_sdk.settings import chosen_values, parse_overrides
from agent_sdk_core import ConfigurationError, Policy


@contextmanager
def changing(home: Home, record: SessionRecord) -> Iterator[SessionRecord]:
    """Yield the session's latest record. A record is saved whole, so save only this one."""
    with starting_lock(home):
        latest = home.records.sessions.get(record.id)
        ensure_open(latest)
        yield latest


def update_session(home: Home, record: SessionRecord, options: SessionOptions) -> SessionRecord:
    """Change the settings, policy or execution mode that `options` gives, and log each change.

    A part of the policy that is given replaces that part.
    """
    with changing(home, record) as latest:
        return apply_options(home, latest, options)


def apply_options(home: Home, record: SessionRecord, options: SessionOptions) -> SessionRecord:
    """`update_session`, inside `changing`."""
    project = home.project_of(record)
    manifest = project.manifest if project else Manifest()
    given = parse_overrides(manifest.settings, options.settings, home.parse_address)
    overrides = record.overrides | given
    chosen_values(manifest.settings, overrides, home.parse_address)
    notes = [
        f"{name} = {value}" for name, value in given.items() if record.overrides.get(name) != value
    ]
    session = record.session
    parts = {f.name: part for f in fields(Policy) if (part := getattr(options.policy, f.name))}
    policy = replace(session.policy, **parts)
    notes += [f"{name}: {', '.join(part)}" for name, part in parts.items()]
    if options.execution_mode not in (None, session.execution_mode):
        session = replace(
            session, execution_mode=execution_mode_for(manifest, options.execution_mode)
        )
        notes.append(f"execution mode: {options.execution_mode}")
    updated = replace(record, overrides=overrides, session=replace(session, policy=policy))
    with home.view(updated, project) as runtime:
        if parts:
            review_policy(home, runtime, policy)
        if notes:
            home.records.sessions.save(updated)
            runtime.log(f"Session {record.id} was updated: {'; '.join(notes)}")
    return updated


def ensure_open(record: SessionRecord) -> None:
    if record.status == "ended":
        raise ConfigurationError(
            f"Session {record.id} has been stopped. Start another.", code="session_ended"
        )


def set_paused(home: Home, record: SessionRecord, *, paused: bool) -> SessionRecord:
    """Stop new steps at once, in a running job too, or allow them again."""
    ensure_open(record)
    home.records.sessions.set_status(record.id, "paused" if paused else "open")
    with home.view(record) as runtime:
        runtime.log(f"Session {record.id} was {'paused' if paused else 'resumed'}.")
    return home.records.sessions.get(record.id)
