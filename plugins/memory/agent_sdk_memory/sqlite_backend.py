"""The `sqlite:` backend: a file apart from the records."""

import sqlite3
import threading
from pathlib import Path
from typing import Any

from agent_sdk_core import Services
from agent_sdk_memory.failures import TIMEOUT_SECONDS, bad_url, unavailable
from agent_sdk_memory.sql_backend import TABLE, SqlMemory


class SqliteMemory(SqlMemory):
    def __init__(self, services: Services) -> None:
        _, slashes, path = services.config["MEMORY_URL"].partition(":///")
        if not (slashes and path):
            raise bad_url("sqlite:///PATH")
        self._path = Path(services.config["HOME"], Path(path).expanduser())
        self._lock = threading.Lock()
        try:
            self._path.touch(mode=0o600)
            self._connection = sqlite3.connect(
                self._path, timeout=TIMEOUT_SECONDS, autocommit=True, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            raise unavailable(str(self._path), error) from None
        services.on_close(self._connection.close)
        self.query("PRAGMA journal_mode = wal")
        self.query("PRAGMA synchronous = full")
        self.query(TABLE.format(blob="BLOB"))

    def query(self, sql: str, *parameters: object) -> list[Any]:
        try:
            with self._lock:
                return self._connection.execute(sql.replace("$", "?"), parameters).fetchall()
        except sqlite3.Error as error:
            raise unavailable(str(self._path), error) from None
