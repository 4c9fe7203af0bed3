"""The default store: one SQLite file, with a connection for each thread."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_sdk.records.database import BUSY_SECONDS, Database, Table, placeholders, this_command
from agent_sdk.records.file_lock import FileLock, connect
from agent_sdk_core import AgentError, ConfigurationError, ForkGuard, UnavailableError

if TYPE_CHECKING:
    import peewee


class _Closer:
    """A connection refers to itself, so alone it would outlive its thread until a collection."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def __del__(self) -> None:
        self._connection.close()


class _Thread(threading.local):
    connection: sqlite3.Connection | None = None
    closer: _Closer | None = None
    in_transaction = False


class SqliteDatabase(Database):
    shared = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)
        self._locks = path.with_name(f"{path.name}-locks")
        self._thread = _Thread()
        self._fork_guard = ForkGuard()
        self._seat: FileLock | None = None
        # SQLite makes a second writer sleep and retry; this hands over at once between threads.
        self._writer = threading.Lock()
        try:
            self._locks.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        except OSError as error:
            raise self._failure(error) from None

    def _connection(self) -> sqlite3.Connection:
        self._fork_guard.ensure_not_forked()
        thread = self._thread
        if thread.connection is None:
            connection = connect(self.path, BUSY_SECONDS)
            thread.closer = _Closer(connection)
            connection.execute("PRAGMA synchronous = full")
            thread.connection = connection
        elif thread.in_transaction and not thread.connection.in_transaction:
            # What follows an error that was swallowed must not be committed piecemeal.
            raise sqlite3.OperationalError("an earlier error ended the transaction")
        return thread.connection

    def query(self, sql: str, *parameters: object) -> list[Any]:
        try:
            return self._connection().execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def query_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        for row in rows:
            self.query(sql, *row)

    @contextmanager
    def transaction(self, *, durable: bool = True, among: str = "store") -> Iterator[None]:
        thread = self._thread
        if thread.in_transaction:
            yield
            return
        self._fork_guard.ensure_not_forked()
        with self._writer:
            try:
                if not durable:
                    self.query("PRAGMA synchronous = normal")
                self.query("BEGIN IMMEDIATE")
                thread.in_transaction = True
                yield
                self._commit()
            finally:
                thread.in_transaction = False
                if thread.connection and thread.connection.in_transaction:
                    self.query("ROLLBACK")
                if not durable:
                    self.query("PRAGMA synchronous = full")

    def _commit(self) -> None:
        try:
            self._connection().execute("COMMIT")
        except sqlite3.Error as error:
            failure = self._failure(error)
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_FULL) == sqlite3.SQLITE_FULL:
                raise failure from None
            raise UnavailableError(failure.message, code="commit_unknown") from None

    def lock(
        self, name: str, *, wait: float = 0, still_ours: Callable[[], bool] = lambda: True
    ) -> FileLock | None:
        try:
            return FileLock.take(self._locks / name, wait)
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def ensure_locks_held(self) -> None:
        """A file lock cannot lapse."""

    def attend(self, code_format: int, check: Callable[[], object]) -> None:
        # Seats are used again, so a process that is killed leaves no litter.
        for number in count():
            if seat := self.lock(f"seat-{code_format}-{number}"):
                break
        self._seat = seat
        # On a full disk, the store can still be read.
        with suppress(OSError):
            card = self._locks / f"seat-{code_format}-{number}.txt"
            card.write_text(f"process {os.getpid()} ({this_command()})", "utf-8", "replace")
        if migration := self.lock("migration", wait=BUSY_SECONDS):
            migration.release()
        else:
            raise self._failure("another process is still migrating it")
        check()

    def users(self, *, older_than: int = 2**31 - 1) -> list[str]:
        names = set()
        for path in self._locks.glob("seat-*[0-9]"):
            if int(path.name.split("-")[1]) >= older_than:
                continue
            if free := self.lock(path.name):
                free.release()
                continue
            card = path.with_suffix(".txt")
            names.add((card.is_file() and card.read_text("utf-8")) or "a process that is starting")
        return sorted(name for name in names if not name.startswith(f"process {os.getpid()} "))

    def tables(self) -> list[str]:
        sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
        return [name for (name,) in self.query(sql)]

    def dump(self) -> Iterator[Table]:
        with closing(connect(self.path, BUSY_SECONDS)) as connection:
            connection.execute("BEGIN")
            for name in self.tables():
                rows = connection.execute(f"SELECT * FROM {name}")
                yield Table(name, [column[0] for column in rows.description], rows)

    def load(self, table: Table) -> None:
        columns = ", ".join(table.columns)
        sql = f"INSERT INTO {table.name} ({columns}) VALUES ({placeholders(table.columns)})"
        for row in table.rows:
            self.query(sql, *row)

    def for_migrations(self) -> peewee.Database:
        import peewee

        pragmas = {"journal_mode": "wal", "synchronous": "full"}
        return peewee.SqliteDatabase(
            self.name, timeout=BUSY_SECONDS, lock_type="IMMEDIATE", pragmas=pragmas
        )

    def _failure(self, cause: Exception | str) -> AgentError:
        # Our only triggers are those that seal a store.
        if getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_CONSTRAINT_TRIGGER:
            return sealed_error(self, str(cause))
        return UnavailableError(
            f"The store {self.name} cannot be used: {cause}. Check that its disk has room and "
            "that nothing holds it locked, then try again.",
            code="store_unavailable",
        )

    def close(self) -> None:
        """Other threads' connections close with those threads."""
        self._thread.connection = self._thread.closer = None
        if self._seat:
            self._seat.release()


def sealed_error(database: Database, target: str) -> ConfigurationError:
    return ConfigurationError(
        f"The store {database.name} was sealed for its move to {target}. Set "
        "AGENT_SDK_DATABASE_URL to that database. If the move was cut short, run "
        "`agent-sdk move` again.",
        code="store_moved",
    )
