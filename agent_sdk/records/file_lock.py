"""A lock on one machine that the operating system frees when its process dies."""

import sqlite3
from pathlib import Path
from typing import ClassVar, Self

from agent_sdk_core import ForkGuard


class _Connection(sqlite3.Connection):
    # The path and the creating process of each connection that is open.
    open_entries: ClassVar[set[tuple[Path, ForkGuard]]] = set()
    entry: tuple[Path, ForkGuard] | None = None

    def close(self) -> None:
        """A forked child leaks its copy: closing it could roll back or checkpoint the parent's."""
        if self.entry and not self.entry[1].is_forked:
            super().close()
            self.open_entries.discard(self.entry)

    def __del__(self) -> None:
        """No warning: in a cycle it may be collected just before the owner that would close it."""
        self.close()


def connect(path: Path, wait: float) -> sqlite3.Connection:
    # After a fork, SQLite would assume that the child holds its parent's locks on the file.
    for open_path, guard in _Connection.open_entries.copy():
        if guard.is_forked and open_path.resolve() == path.resolve():
            guard.ensure_not_forked()
    connection = _Connection(path, timeout=wait, autocommit=True, check_same_thread=False)
    connection.entry = path, ForkGuard()
    connection.open_entries.add(connection.entry)
    return connection


class FileLock:
    """SQLite's own file lock: it works on every system, and child processes do not inherit it."""

    def __init__(self, holder: sqlite3.Connection) -> None:
        self._holder = holder

    @classmethod
    def take(cls, path: Path, wait: float) -> Self | None:
        holder = connect(path, wait)
        try:
            holder.execute("PRAGMA journal_mode = off")
            holder.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            holder.close()
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                return None
            raise
        return cls(holder)

    def release(self) -> None:
        self._holder.close()

    __del__ = release
