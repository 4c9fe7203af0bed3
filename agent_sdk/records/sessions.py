"""The sessions table."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from agent_sdk.records.database import Database
from agent_sdk.records.documents import dump, load
from agent_sdk.records.state import PluginState
from agent_sdk_core import ConfigurationError, Session

type SessionStatus = Literal["starting", "open", "paused", "ended"]


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionRecord:
    """A session, and what only the host knows of it."""

    session: Session
    status: SessionStatus = "starting"
    # The agent's file. A session that a context made by hand has none.
    path: str | None = None
    # `Project.source` when it last ran or was published.
    source_path: str | None = None
    # The published snapshot that it runs, in place of `path`.
    version: int | None = None
    overrides: dict[str, Any] = field(default_factory=dict)
    created_at: float = 0

    @property
    def id(self) -> int:
        return self.session.id


class Sessions:
    def __init__(self, database: Database, before_live_work: Callable[[Session], None]) -> None:
        self._database = database
        self._before_live_work = before_live_work
        # By ledger, the ended sessions whose policy is still in force.
        self._unreleased = PluginState(database, "(unreleased)")

    def _select(self, condition: str, *parameters: object) -> list[SessionRecord]:
        sql = f"SELECT status, document FROM sessions WHERE {condition} ORDER BY id"
        return [
            replace(load(SessionRecord, document), status=status)
            for status, document in self._database.query(sql, *parameters)
        ]

    def add(self, record: SessionRecord) -> SessionRecord:
        """Store a new session. An id of 0 becomes the next free one."""
        if record.session.mode == "live":
            self._before_live_work(record.session)
        with self._database.transaction():
            [(highest,)] = self._database.query("SELECT COALESCE(MAX(id), 0) FROM sessions")
            agent_id = self._choose_agent_id(record.session)
            session = replace(record.session, id=record.id or highest + 1, agent_id=agent_id)
            record = replace(record, session=session, created_at=time.time())
            self._database.query(
                "INSERT INTO sessions VALUES (?, ?, ?, ?, NULL, ?, ?, ?)",
                *(session.id, session.agent, session.mode, record.status),
                *(record.created_at, dump(record), agent_id),
            )
        return record

    def _choose_agent_id(self, session: Session) -> str:
        """The id of the agent with the session's name, or an unused one."""
        query = self._database.query
        if rows := query("SELECT agent_id FROM sessions WHERE agent = ? LIMIT 1", session.agent):
            return str(rows[0][0])
        # A renamed agent keeps its first name as its id.
        is_taken = query("SELECT 1 FROM sessions WHERE agent_id = ? LIMIT 1", session.agent)
        if is_taken and session.agent_id == session.agent:
            return f"{session.agent}#{session.uid[:8]}"
        return session.agent_id

    def merge_agent_ids(self, agent_ids: Sequence[str]) -> str:
        """Move the agents' operations to one of `agent_ids`, inside a transaction, and return it.

        It is the one with the most live operations, or else the first.
        """
        query = self._database.query
        if len(agent_ids) == 1:
            return agent_ids[0]
        count = "SELECT COUNT(*) FROM operations WHERE ledger = 'live' AND agent = ?"
        kept_id = max(agent_ids, key=lambda agent_id: query(count, agent_id)[0][0])
        for merged_id in set(agent_ids) - {kept_id}:
            query("UPDATE operations SET agent = ? WHERE agent = ?", kept_id, merged_id)
        return kept_id

    def separate_agents(self, first_id: str, second_id: str) -> None:
        """Record that equal payments of the two agents are not duplicates."""
        self._database.query(
            "INSERT INTO separate_agents VALUES (?, ?), (?, ?) ON CONFLICT DO NOTHING",
            *(first_id, second_id, second_id, first_id),
        )

    def save(self, record: SessionRecord) -> None:
        """Store everything but the status."""
        self._database.query(
            "UPDATE sessions SET agent = ?, agent_id = ?, document = ? WHERE id = ?",
            *(record.session.agent, record.session.agent_id, dump(record), record.id),
        )

    def set_status(self, session_id: int, status: SessionStatus) -> None:
        """An ended session stays ended."""
        sql = "UPDATE sessions SET status = ? WHERE id = ? AND status != 'ended'"
        self._database.query(sql, status, session_id)

    def end(self, session: Session) -> None:
        with self._database.transaction():
            self._unreleased.set(session.ledger, str(session.id), b"")
            self.set_status(session.id, "ended")

    def unreleased(self) -> list[SessionRecord]:
        """The live sessions that have ended, and still hold their allocation."""
        return [self.get(int(number)) for number in self._unreleased.keys("live")]

    def mark_released(self, session: Session) -> None:
        self._unreleased.delete(session.ledger, str(session.id))

    def discard(self, record: SessionRecord) -> None:
        """Forget a session that did not start."""
        with self._database.transaction():
            self._database.query("DELETE FROM sessions WHERE id = ?", record.id)
            self._database.query("DELETE FROM logs WHERE session_id = ?", record.id)
            scopes = record.session.uid, f"{record.session.mode}:{record.session.uid}"
            self._database.query("DELETE FROM state WHERE scope IN (?, ?)", *scopes)

    def find(self, session_id: int) -> SessionRecord | None:
        if not 0 < session_id < 2**63:
            return None
        return next(iter(self._select("id = ? AND status != 'starting'", session_id)), None)

    def get(self, session_id: int) -> SessionRecord:
        if found := self.find(session_id):
            return found
        raise ConfigurationError(
            f"There is no session {session_id}. `agent-sdk sessions` lists them.",
            code="unknown_session",
        )

    def all(self, agent: str | None = None) -> list[SessionRecord]:
        if agent is None:
            return self._select("status != 'starting'")
        return self._select("agent = ? AND status != 'starting'", agent)

    def list_modes(self, agent: str) -> list[str]:
        sql = "SELECT DISTINCT mode FROM sessions WHERE agent = ? AND status != 'starting'"
        return [mode for (mode,) in self._database.query(sql, agent)]

    def has_payment_state(self, session: Session) -> bool:
        """Whether a live session has idempotency keys or memory, which can record payments."""
        memory_scopes = session.uid.encode(), f"shared/live/{session.agent_id}".encode()
        return bool(
            self._database.query(
                "SELECT 1 FROM operations WHERE session_id = ? AND idempotency_key IS NOT NULL "
                # The memory plugin records each scope here, whichever backend holds its values.
                "UNION ALL SELECT 1 FROM state WHERE plugin = 'memory' AND scope = 'bindings' "
                "AND name IN (?, ?) LIMIT 1",
                *(session.id, *memory_scopes),
            )
        )

    def unfinished(self) -> list[SessionRecord]:
        """Those whose start is under way, or was cut short."""
        return self._select("status = 'starting'")
