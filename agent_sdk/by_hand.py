"""The job behind a context that was made by hand."""

import atexit
import secrets
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from agent_sdk.home import Home, address_family
from agent_sdk.jobs import ActiveJob
from agent_sdk.manifest import read_manifest
from agent_sdk.records.jobs import JobStatus
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.sessions import changing, job_settings, start_session, starting_lock
from agent_sdk.settings import Folded, parse_overrides
from agent_sdk_core import (
    ConfigurationError,
    CurrentPosition,
    FrozenDict,
    InvalidRequestError,
    Mode,
    Request,
    Session,
    Stake,
    explain,
    printable,
)

SessionId = Annotated[int, Field(gt=0, lt=2**53)]

# By session uid. The lease belongs to the process, so the record of who has it must too.
_active: dict[str, HandMadeJob] = {}


class _Arguments(Request):
    sessionId: SessionId | None
    sessionWalletAddress: str | None
    currentPositions: list[CurrentPosition] | None
    settings: dict[str, Any] | None
    mode: Annotated[Mode, Folded]


class HandMadeJob:
    def __init__(self, home: Home | None, *arguments: object) -> None:
        """`arguments` are those of `AgentContext`, in order."""
        try:
            given = _Arguments.model_validate(
                dict(zip(_Arguments.model_fields, arguments, strict=True))
            )
        except ValueError as error:
            raise InvalidRequestError(f"AgentContext: {explain(error)}") from None
        home = home or Home()
        record = _session(home, given)
        self._uid = record.session.uid
        if older := _active.get(self._uid):
            older.end(None, taken_over=True)
        project = home.project_of(record)
        settings = FrozenDict(given.settings or {})
        if project:
            overrides = parse_overrides(project.manifest.settings, settings, home.parse_address)
            overridden = replace(record, overrides=record.overrides | overrides)
            settings = job_settings(home, overridden, project)
        self._job = ActiveJob(home, record, "run", project=project, settings=settings)
        self.runtime = self._job.runtime
        _active[self._uid] = self
        atexit.register(self._end_with_process)
        # A session with code keeps its own holdings, and only shows these.
        self.shown_positions = given.currentPositions if record.path else None
        self._job.resume(end_suggestions=False)

    def end(self, error: BaseException | None, *, taken_over: bool = False) -> None:
        atexit.unregister(self._end_with_process)
        if self.runtime.fork_guard.is_forked:
            # The job and its lease are the parent's.
            return
        if _active.get(self._uid) is self:
            del _active[self._uid]
        if error is None:
            self._job.finish("succeeded", ran_to_end=not taken_over)
        else:
            status: JobStatus = "failed" if isinstance(error, Exception) else "interrupted"
            self._job.finish(status, f"{type(error).__name__}: {error}")

    def _end_with_process(self) -> None:
        self.end(getattr(sys, "last_exc", None))


def _session(home: Home, given: _Arguments) -> SessionRecord:
    address = home.parse_address(given.sessionWalletAddress) if given.sessionWalletAddress else None
    with starting_lock(home):
        record = home.records.sessions.find(given.sessionId or 0)
        if record is None:
            return start_session(home, _new_record(given, address), None)
    session = record.session
    if session.mode != given.mode:
        raise ConfigurationError(
            f"Session {session.id} is {session.mode}. Attach with mode={session.mode!r}, "
            "or choose another sessionId."
        )
    if address or session.mode == "live":
        with home.view(record) as runtime:
            own = runtime.address(address_family(address) if address else session.wallet_type)
        if address != own:
            raise ConfigurationError(
                f"Session {session.id} belongs to {own}. Give that as sessionWalletAddress, "
                "or choose another sessionId."
            )
    elif record.path:
        _ensure_not_in_other_project(record)
        notice = f"Attached to {session.mode} session {session.id} of {session.agent}."
        print(printable(notice), file=sys.stderr)
    if record.path is None and session.mode != "live" and given.currentPositions is not None:
        with changing(home, record) as latest:
            record = replace(latest, session=replace(latest.session, **_holdings(given)))
            home.records.sessions.save(record)
    return record


def _ensure_not_in_other_project(record: SessionRecord) -> None:
    """Session ids are shared by all projects, so an id alone may name another agent's session."""
    directory, session = Path.cwd(), record.session
    if directory == Path(record.path or "").parent:
        return
    name = read_manifest(directory)[0].name
    is_project = name or (directory / "main.py").is_file()
    if is_project and (name or "").casefold() != session.agent.casefold():
        raise ConfigurationError(
            f"Session {session.id} belongs to the agent {session.agent!r}, not to the one in "
            f"{directory}. Use AgentContext() for a new paper session, or take this agent's "
            "sessionId from `agent-sdk sessions`.",
            code="wrong_agent",
        )


def _new_record(given: _Arguments, address: str | None) -> SessionRecord:
    if given.mode == "live":
        raise ConfigurationError(
            f"There is no live session {given.sessionId}. `agent-sdk run --mode live` starts one."
        )
    family, uid = address_family(address or "0x"), secrets.token_hex(16)
    session = Session(
        id=given.sessionId or 0,
        uid=uid,
        agent="(made by hand)",
        mode=given.mode,
        wallet_type=family,
        addresses={family: address} if address else {},
        **_holdings(given),
    )
    return SessionRecord(session=session)


def _holdings(given: _Arguments) -> Mapping[str, Any]:
    if given.currentPositions is None:
        return {}
    holdings = tuple(
        Stake(
            each.network.strip().lower(),
            each.assetAddress,
            int(each.currentQty),
            each.tokenId,
            each.avgUnitCost,
        )
        for each in given.currentPositions
    )
    return {"holdings": holdings, "holdings_stamp": secrets.token_hex(8)}
