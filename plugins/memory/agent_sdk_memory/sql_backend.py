"""Memory in a SQL table of its own. Keys are bytes, so that every database orders them alike."""

import time
from abc import ABC, abstractmethod
from typing import Any

from agent_sdk_core import Entry

TABLE = """
CREATE TABLE IF NOT EXISTS agent_sdk_memory (
    scope TEXT, name {blob}, value {blob} NOT NULL, updated_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (scope, name))
"""
_INSERT = "INSERT INTO agent_sdk_memory VALUES ($1, $2, $3, $4) ON CONFLICT (scope, name)"
_ONE = "WHERE scope = $1 AND name = $2"


class SqlMemory(ABC):
    @abstractmethod
    def query(self, sql: str, *parameters: object) -> list[Any]:
        """Run one statement, durably, and return its rows."""

    def get(self, scope: str, key: str) -> Entry | None:
        sql = f"SELECT value, updated_at FROM agent_sdk_memory {_ONE}"
        rows = self.query(sql, scope, key.encode())
        return Entry(*rows[0]) if rows else None

    def set(self, scope: str, key: str, value: bytes) -> None:
        sql = f"{_INSERT} DO UPDATE SET value = $3, updated_at = $4"
        self.query(sql, scope, key.encode(), value, time.time())

    def delete(self, scope: str, key: str) -> None:
        self.query(f"DELETE FROM agent_sdk_memory {_ONE}", scope, key.encode())

    def keys(self, scope: str, prefix: str = "") -> list[str]:
        # No UTF-8 text holds the byte FF.
        bounds = prefix.encode(), prefix.encode() + b"\xff"
        sql = "SELECT name FROM agent_sdk_memory WHERE scope = $1 AND name >= $2 AND name < $3"
        return [name.decode() for (name,) in self.query(f"{sql} ORDER BY name", scope, *bounds)]

    def compare_and_set(self, scope: str, key: str, expected: bytes | None, value: bytes) -> bool:
        row = scope, key.encode(), value, time.time()
        if expected is None:
            return bool(self.query(f"{_INSERT} DO NOTHING RETURNING 1", *row))
        sql = f"UPDATE agent_sdk_memory SET value = $3, updated_at = $4 {_ONE} AND value = $5"
        return bool(self.query(f"{sql} RETURNING 1", *row, expected))
