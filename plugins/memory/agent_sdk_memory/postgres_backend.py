"""The `postgresql:` backend, for memory in another database than the records'."""

import threading
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict

from agent_sdk_core import Services, conceal
from agent_sdk_memory.failures import TIMEOUT_SECONDS, bad_url, unavailable
from agent_sdk_memory.sql_backend import TABLE, SqlMemory

# Two first uses may race, and IF NOT EXISTS alone does not survive that.
_CREATE = f"SELECT pg_advisory_xact_lock(hashtext('agent_sdk_memory')); {TABLE}"
_SET_UP = """
SELECT to_regclass('agent_sdk_memory'), set_config('synchronous_commit',
    replace(current_setting('synchronous_commit'), 'off', 'on'), false)
"""


class _Connection(psycopg.Connection[Any]):
    def wait[T](self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        return super().wait(gen, interval, timeout or TIMEOUT_SECONDS)


class PostgresMemory(SqlMemory):
    def __init__(self, services: Services) -> None:
        self._url = "postgresql:" + services.config["MEMORY_URL"].partition(":")[2]
        parts = {}
        with suppress(psycopg.Error):
            parts = conninfo_to_dict(self._url)
        host, port, database = (parts.get(key, "") for key in ("host", "port", "dbname"))
        self._name = f"postgresql://{host}:{port or 5432}/{database}"
        if not parts or "@" in self._name:
            raise bad_url("postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
        conceal(str(parts.get("password", "")))
        self.connections = 0
        self._cursor: psycopg.Cursor[Any] | None = None
        self._lock = threading.Lock()
        services.on_close(self._close)

    def _open_cursor(self) -> psycopg.Cursor[Any]:
        if self._cursor:
            # A connection that the server has ended shows it by the second read.
            with suppress(psycopg.Error):
                self._cursor.connection.pgconn.consume_input()
                self._cursor.connection.pgconn.consume_input()
                return self._cursor
            self._close()
        connection = _Connection.connect(
            self._url, autocommit=True, connect_timeout=TIMEOUT_SECONDS, client_encoding="utf8"
        )
        self._cursor = cursor = psycopg.RawCursor(connection)
        self.connections += 1
        if cursor.execute(_SET_UP).fetchall()[0][0] is None:
            cursor.execute(_CREATE.format(blob="BYTEA"))
        return cursor

    def query(self, sql: str, *parameters: object) -> list[Any]:
        with self._lock:
            try:
                cursor = self._open_cursor().execute(sql, parameters, binary=True)
                return cursor.fetchall() if cursor.rownumber is not None else []
            except psycopg.Error as error:
                self._close()
                raise unavailable(self._name, error) from None

    def _close(self) -> None:
        if self._cursor:
            self._cursor.connection.close()
            self._cursor = None
