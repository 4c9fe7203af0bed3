"""The store on PostgreSQL 14 or later, which several machines can share."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from agent_sdk.records.database import Database, Table
from agent_sdk.records.postgres_link import CONNECT_SECONDS, Connection, Hold, Link, lock_key
from agent_sdk_core import ConfigurationError, ForkGuard, UnavailableError, conceal, redact

if TYPE_CHECKING:
    import peewee

LOCK_POLL_SECONDS = 0.02

_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1"
_USERS = """
SELECT DISTINCT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND objsubid = 2 AND datname = current_database()
    AND classid = hashtext(current_schema())::oid AND objid::bigint < ?
    AND application_name != current_setting('application_name') ORDER BY 1
"""
_COUNTERS = """
SELECT attname, pg_get_serial_sequence(?, attname) FROM pg_attribute
WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped
"""


@lru_cache(maxsize=500)
def _numbered(sql: str) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


def _run(connection: Connection, sql: str, parameters: Sequence[object]) -> list[Any]:
    cursor = connection.execute(_numbered(sql), parameters)
    return cursor.fetchall() if cursor.rownumber is not None else []


def _name_of(url: str) -> str:
    try:
        parts = conninfo_to_dict(url)
    except psycopg.Error:
        parts = None
    # The driver's own error would quote the URL, and a stray @ puts the password in the host.
    if parts is None or any("@" in str(parts.get(key)) for key in ("host", "port", "dbname")):
        raise ConfigurationError(
            "AGENT_SDK_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with any of @ / % ? or a space in the password percent-encoded.",
            code="bad_url",
        )
    conceal(str(parts.get("password", "")))
    place = ":".join(str(parts[key]) for key in ("host", "port") if key in parts)
    return f"postgresql://{place}/{parts.get('dbname', '')}"


class _Thread(threading.local):
    # Those of the transaction that this thread is in.
    connection: Connection | None = None
    among: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class _AdvisoryLock:
    link: Link
    hold: Hold

    def release(self) -> None:
        self.link.release(self.hold)


class PostgresDatabase(Database):
    """One connection does everything. A second serves reads while another thread has the first."""

    shared = True

    def __init__(self, url: str, lease_seconds: float) -> None:
        self.name = _name_of(url)
        self._url = url
        self._patience = lease_seconds + 5
        self._link = Link(url, lease_seconds)
        self._thread = _Thread()
        self._fork_guard = ForkGuard()
        self._reader: Connection | None = None
        self._reader_turn = threading.Lock()

    @contextmanager
    def _turn(self, lock: threading.Lock | threading.RLock | None = None) -> Iterator[None]:
        self._fork_guard.ensure_not_forked()
        lock = lock or self._link.turn
        if not lock.acquire(timeout=self._patience):
            raise self._failure("it does not answer")
        try:
            yield
        except psycopg.Error as error:
            raise self._failure(error) from None
        finally:
            lock.release()

    def query(self, sql: str, *parameters: object) -> list[Any]:
        self._fork_guard.ensure_not_forked()
        link, reads = self._link, sql.lstrip().startswith("SELECT")
        if link.turn.acquire(blocking=False):
            try:
                return self._on_link(sql, parameters, reads=reads)
            except psycopg.Error as error:
                raise self._failure(error) from None
            finally:
                link.turn.release()
        if not (reads and link.is_open):
            with self._turn():
                return self._on_link(sql, parameters, reads=reads)
        with self._turn(self._reader_turn):
            if not (self._reader and self._reader.is_alive()):
                self._reader = link.another()
            return _run(self._reader, sql, parameters)

    def _on_link(self, sql: str, parameters: Sequence[object], *, reads: bool) -> list[Any]:
        connect = self._link.for_reading if reads else self._link.for_writing
        return _run(self._thread.connection or connect(), sql, parameters)

    def query_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        if len(rows) == 1:
            self.query(sql, *rows[0])
        elif rows:
            with self._turn():
                connection = self._thread.connection or self._link.for_writing()
                connection.cursor().executemany(_numbered(sql), rows)

    @contextmanager
    def transaction(self, *, durable: bool = True, among: str = "store") -> Iterator[None]:
        thread = self._thread
        exclude = f"SELECT pg_advisory_xact_lock({lock_key(f'among/{among}')})"
        if thread.connection:
            if among not in thread.among:
                self.query(exclude)
                thread.among |= {among}
            yield
            return
        lightly = "" if durable else "SET LOCAL synchronous_commit = off;"
        with self._turn():
            connection = self._link.for_writing()
            try:
                connection.execute(f"BEGIN; {lightly} {exclude}", prepare=False)
                thread.connection, thread.among = connection, frozenset([among])
                yield
                self._commit(connection)
            except BaseException:
                try:
                    connection.rollback()
                except psycopg.Error:
                    connection.close()
                raise
            finally:
                thread.connection = None

    def _commit(self, connection: Connection) -> None:
        # After an error that was swallowed, COMMIT would roll back and say nothing.
        if connection.pgconn.transaction_status != TransactionStatus.INTRANS:
            raise self._failure("an earlier error ended the transaction")
        try:
            connection.commit()
        except psycopg.Error as error:
            raise UnavailableError(self._failure(error).message, code="commit_unknown") from None

    def lock(
        self, name: str, *, wait: float = 0, still_ours: Callable[[], bool] = lambda: True
    ) -> _AdvisoryLock | None:
        key = lock_key(name)
        take, give_back = f"SELECT pg_try_advisory_lock({key})", f"SELECT pg_advisory_unlock({key})"
        hold = Hold(name, take, give_back, still_ours)
        deadline = time.monotonic() + wait
        while True:
            with self._turn():
                if self._link.take(hold):
                    return _AdvisoryLock(self._link, hold)
            if time.monotonic() >= deadline:
                return None
            time.sleep(LOCK_POLL_SECONDS)

    def ensure_locks_held(self) -> None:
        if not self._thread.connection:
            with self._turn():
                self._link.ensure_fresh()

    def attend(self, code_format: int, check: Callable[[], object]) -> None:
        def checked() -> bool:
            check()
            return True

        take = (
            f"SELECT pg_try_advisory_lock_shared(hashtext(current_schema()), {code_format}), "
            f"pg_advisory_xact_lock_shared({lock_key('migration')})"
        )
        with self._turn():
            if not self._link.take(Hold("seat", take, None, checked)):
                raise self._failure("no schema of its search_path exists")
        check()

    def users(self, *, older_than: int = 2**31 - 1) -> list[str]:
        return [name for (name,) in self.query(_USERS, older_than)]

    def tables(self) -> list[str]:
        return [name for (name,) in self.query(_TABLES)]

    def dump(self) -> Iterator[Table]:
        try:
            connection = self._link.another()
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            for (name,) in connection.execute(_TABLES).fetchall():
                columns = connection.execute(f'SELECT * FROM "{name}" LIMIT 0').description
                rows = self._stream(connection, f'SELECT * FROM "{name}"')
                yield Table(name, [column.name for column in columns or ()], rows)
            connection.close()
        except psycopg.Error as error:
            raise self._failure(error) from None

    def _stream(self, connection: Connection, sql: str) -> Iterator[Sequence[Any]]:
        try:
            yield from connection.cursor().stream(sql)
        except psycopg.Error as error:
            raise self._failure(error) from None

    def load(self, table: Table) -> None:
        assert self._thread.connection is not None
        sql = f"COPY {table.name} ({', '.join(table.columns)}) FROM STDIN"
        with self._thread.connection.cursor().copy(sql) as copy:
            for row in table.rows:
                copy.write_row(row)
        for column, counter in self.query(_COUNTERS, table.name, table.name):
            if counter:
                self.query(f"SELECT setval(?, MAX({column})) FROM {table.name}", counter)

    def for_migrations(self) -> peewee.Database:
        import peewee

        return peewee.PostgresqlDatabase(
            self._url, prefer_psycopg3=True, connect_timeout=CONNECT_SECONDS
        )

    def _failure(self, cause: Exception | str) -> UnavailableError:
        # Further lines can quote a row.
        first_line = str(cause).strip().partition("\n")[0].rstrip(".")
        return UnavailableError(
            f"The store {self.name} cannot be used: {redact(first_line)}. Check the server and "
            "AGENT_SDK_DATABASE_URL, then try again.",
            code="store_unavailable",
        )

    def close(self) -> None:
        self._link.close()
        if self._reader:
            self._reader.close()
