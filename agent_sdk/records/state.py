"""The `State` contract: one plugin's private keys and values."""

import time
from contextlib import AbstractContextManager

from agent_sdk.records.database import Database
from agent_sdk.records.documents import prefix_range
from agent_sdk_core import Entry

_ONE = "plugin = ? AND scope = ? AND name = ?"
_RANGE = "plugin = ? AND scope = ? AND name >= ? AND name < ? ORDER BY name"


class PluginState:
    """Names are stored as bytes, so that every database orders and matches them alike."""

    def __init__(self, database: Database, plugin: str, ledger: str = "store") -> None:
        self._database = database
        self._plugin = plugin
        self._ledger = ledger

    def get(self, scope: str, key: str) -> Entry | None:
        sql = f"SELECT value, updated_at FROM state WHERE {_ONE}"
        rows = self._database.query(sql, self._plugin, scope, key.encode())
        return Entry(*rows[0]) if rows else None

    def set(self, scope: str, key: str, value: bytes) -> None:
        self._database.query(
            "INSERT INTO state VALUES (?, ?, ?, ?, ?) ON CONFLICT (plugin, scope, name) "
            "DO UPDATE SET value = excluded.value, updated_at = excluded.updated_at",
            *(self._plugin, scope, key.encode(), value, time.time()),
        )

    def delete(self, scope: str, key: str) -> None:
        self._database.query(f"DELETE FROM state WHERE {_ONE}", self._plugin, scope, key.encode())

    def keys(self, scope: str, prefix: str = "") -> list[str]:
        sql = f"SELECT name FROM state WHERE {_RANGE}"
        rows = self._database.query(sql, self._plugin, scope, *prefix_range(prefix))
        return [name.decode() for (name,) in rows]

    def items(self, scope: str, prefix: str = "") -> dict[str, bytes]:
        sql = f"SELECT name, value FROM state WHERE {_RANGE}"
        rows = self._database.query(sql, self._plugin, scope, *prefix_range(prefix))
        return {name.decode(): value for name, value in rows}

    def compare_and_set(self, scope: str, key: str, expected: bytes | None, value: bytes) -> bool:
        place = self._plugin, scope, key.encode()
        if expected is None:
            sql = "INSERT INTO state VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1"
            return bool(self._database.query(sql, *place, value, time.time()))
        sql = f"UPDATE state SET value = ?, updated_at = ? WHERE {_ONE} AND value = ? RETURNING 1"
        return bool(self._database.query(sql, value, time.time(), *place, expected))

    def transaction(self) -> AbstractContextManager[None]:
        return self._database.transaction(among=self._ledger)

    def ensure_lease(self) -> None:
        self._database.ensure_locks_held()
