"""The versions table: each row holds a whole snapshot, so that any machine can run it."""

import time
from itertools import count
from typing import NamedTuple

from agent_sdk.records.database import Database
from agent_sdk_core import ConfigurationError, did_you_mean


class Version(NamedTuple):
    id: int
    agent: str
    # What stands after the @ in NAME@VERSION.
    name: str
    digest: str
    # The agent's file, within the snapshot.
    entry: str
    files: int
    created_at: float
    # `Project.source` of the agent's last publication.
    source_path: str | None

    def __str__(self) -> str:
        return f"{self.agent}@{self.name}"


class Versions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def _select(self, condition: str, *parameters: object) -> list[Version]:
        sql = f"SELECT {', '.join(Version._fields)} FROM versions WHERE {condition} ORDER BY id"
        return [Version(*row) for row in self._database.query(sql, *parameters)]

    def all(self, agent: str | None = None) -> list[Version]:
        """Oldest first."""
        return self._select("1 = 1") if agent is None else self._select("agent = ?", agent)

    def get(self, version_id: int) -> Version:
        [version] = self._select("id = ?", version_id)
        return version

    def named(self, agent: str, name: str | None = None) -> Version:
        """An agent's version of that name, by default its newest. Letter case may differ."""
        agents = {each.agent for each in self.all()}
        alike = [each for each in agents if each.casefold() == agent.strip().casefold()]
        if not (found := self.all(alike[0] if len(alike) == 1 else agent)):
            raise ConfigurationError(
                f"No agent named {agent[:100]!r} is published.{did_you_mean(agent, agents)} "
                "`agent-sdk publish` in its folder does that.",
                code="unknown_version",
            )
        by_name = {each.name: each for each in found}
        if name is not None and name.strip() not in by_name:
            raise ConfigurationError(
                f"{found[0].agent} has no version {name[:100]!r}. "
                f"Its newest are {', '.join(list(by_name)[-10:])}.",
                code="unknown_version",
            )
        return found[-1] if name is None else by_name[name.strip()]

    def add(
        self, agent: str, label: str | None, digest: str, entry: str, files: int, archive: bytes
    ) -> Version:
        """Store a snapshot, unless it is the agent's newest already. No name is used twice."""
        with self._database.transaction():
            earlier = self.all(agent)
            if earlier and earlier[-1].digest == digest:
                return earlier[-1]
            name = _choose_unused_name(label or str(len(earlier) + 1), earlier)
            self._database.query(
                "INSERT INTO versions (agent, name, digest, entry, files, created_at, archive) "
                "VALUES (?, ?, ?, ?, ?, ?, ?)",
                *(agent, name, digest, entry, files, time.time(), archive),
            )
            return self.all(agent)[-1]

    def rename_agent(self, old_name: str, new_name: str) -> None:
        """Move an agent's versions to `new_name`, inside a transaction."""
        for version in self.all(old_name) if old_name != new_name else ():
            self._database.query(
                "UPDATE versions SET agent = ?, name = ? WHERE id = ?",
                *(new_name, _choose_unused_name(version.name, self.all(new_name)), version.id),
            )

    def set_source_path(self, agent: str, source_path: str) -> None:
        sql = "UPDATE versions SET source_path = ? WHERE agent = ?"
        self._database.query(sql, source_path, agent)

    def archive(self, version_id: int) -> bytes:
        [(archive,)] = self._database.query("SELECT archive FROM versions WHERE id = ?", version_id)
        return bytes(archive)


def _choose_unused_name(label: str, versions: list[Version]) -> str:
    used_names = {version.name for version in versions}
    names = (label if number == 1 else f"{label}+{number}" for number in count(1))
    return next(name for name in names if name not in used_names)
