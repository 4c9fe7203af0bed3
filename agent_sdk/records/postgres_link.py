"""A connection to PostgreSQL that waits for no answer for ever, and the locks that it holds."""

import hashlib
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakSet

import psycopg
from psycopg.abc import PQGen

from agent_sdk.records.database import this_command
from agent_sdk_core import ConfigurationError, RefusedError

CONNECT_SECONDS = 5
POOLER_PROBE_SECONDS = 2

_SET_UP = """
SELECT pg_backend_pid(), (SELECT backend_start FROM pg_stat_get_activity(pg_backend_pid())),
    set_config('idle_session_timeout', $1, false),
    set_config('idle_in_transaction_session_timeout', $1, false),
    set_config('lock_timeout', $2, false),
    set_config('default_transaction_isolation', 'read committed', false),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'),
        false)
"""
_END_BACKEND = """
SELECT pg_terminate_backend(pid, 3000) FROM pg_stat_get_activity($1) WHERE backend_start = $2
"""


class Connection(psycopg.Connection[Any]):
    """The server ends it after `lease` seconds of silence, which frees its locks."""

    response_timeout: float | None = None
    # Its server process, and when that started: the number alone may be given to another.
    backend: tuple[Any, ...]

    @classmethod
    def open(cls, url: str, lease: float, *, check_pooler: bool = False) -> Connection:
        connection = cls._connect(url, lease + 5)
        # Before `_SET_UP`, whose settings a transaction pooler would pass on to its other clients.
        if check_pooler and connection._shares_backend(url):
            connection.close()
            raise ConfigurationError(
                "AGENT_SDK_DATABASE_URL names a connection pooler in transaction or statement "
                "mode, where session-level advisory locks do not hold, so two jobs could run one "
                "session at once. Connect to PostgreSQL directly, or set pool_mode = session.",
                code="transaction_pooling",
            )
        # A frozen process holds a lock for one lease at the most, so others wait a little longer.
        limits = [str(round(seconds * 1000)) for seconds in (lease, lease + 2)]
        connection.backend = connection.execute(_SET_UP, limits).fetchall()[0][:2]
        return connection

    @classmethod
    def _connect(cls, url: str, response_timeout: float) -> Connection:
        connection = cls.connect(
            url,
            autocommit=True,
            cursor_factory=psycopg.RawCursor,
            connect_timeout=CONNECT_SECONDS,
            client_encoding="utf8",
            application_name=f"process {os.getpid()} on {socket.gethostname()} ({this_command()})",
        )
        connection.response_timeout = response_timeout
        _connections.add(connection)
        return connection

    def _get_backend_pid(self) -> int:
        return int(self.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0])

    def _shares_backend(self, url: str) -> bool:
        """Whether a pooler reassigns this connection's server process between transactions."""
        pid = self._get_backend_pid()
        # A pooler invents the pid that it announces at login.
        if pid == self.info.backend_pid:
            return False
        with closing(self._connect(url, POOLER_PROBE_SECONDS)) as other:
            # A round-robin pool changes `pid`, and a LIFO pool gives it to the other client.
            # Repeated, because concurrent clients can hide either.
            for _ in range(3):
                if self._get_backend_pid() != pid:
                    return True
                try:
                    if other._get_backend_pid() == pid:
                        return True
                except psycopg.OperationalError:
                    # The pool is exhausted while this connection is idle, so it keeps `pid`.
                    break
        return self._get_backend_pid() != pid

    def wait[T](self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        try:
            return super().wait(gen, interval, timeout or self.response_timeout)
        except psycopg.Error as error:
            # With no SQLSTATE, the server did not answer.
            if error.sqlstate is None:
                self.close()
            raise

    def is_alive(self) -> bool:
        """Whether the server has left it open. It takes no round trip."""
        try:
            # The first read may bring the server's farewell, and only the second the end.
            self.pgconn.consume_input()
            self.pgconn.consume_input()
        except psycopg.Error:
            self.close()
        return not self.closed

    def __del__(self, _: object = None, /) -> None:
        """No warning: the driver closes it with the object that owned it."""


_connections: WeakSet[Connection] = WeakSet()


def _detach_inherited_sockets() -> None:
    """Keep a forked child from using its parent's sockets, or holding its locks past a kill."""
    for connection in _connections:
        if not connection.closed:
            # Replaced, not closed, so that the driver cannot later close a reused descriptor.
            with Path(os.devnull).open("rb") as null:
                os.dup2(null.fileno(), connection.fileno(), inheritable=False)
    _connections.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_detach_inherited_sockets)


def lock_key(name: str) -> str:
    """SQL for an advisory lock's number. Stores in other schemas get other numbers."""
    seed = int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
    return f"hashtextextended(current_schema(), {seed})"


@dataclass(eq=False)
class Hold:
    """An advisory lock. Its `connection` is the one that took it, which may since have ended."""

    name: str
    take: str
    # None for one that is kept only while the process is at work, and so is never renewed.
    give_back: str | None
    still_ours: Callable[[], bool]
    connection: Connection | None = None


class Link:
    """The one connection that holds this process's locks and makes all of its writes.

    That is the fence: when a lock lapses, the connection has ended, and its commit fails.
    Use it only while holding `turn`.
    """

    def __init__(self, url: str, lease: float) -> None:
        self._url = url
        self._lease = lease
        self.turn = threading.RLock()
        self._connection: Connection | None = None
        self._holds: dict[str, Hold] = {}
        self._renewed_at = 0.0
        self._stop_renewing: threading.Event | None = None

    @property
    def is_open(self) -> bool:
        return self._connection is not None and not self._connection.closed

    def another(self) -> Connection:
        return Connection.open(self._url, self._lease)

    def for_reading(self) -> Connection:
        old = self._connection
        if old is not None and old.is_alive():
            return old
        new = Connection.open(self._url, self._lease, check_pooler=True)
        # Until the old server process has gone, a commit whose reply was lost may yet happen.
        if old and new.execute(_END_BACKEND, old.backend).fetchall() == [(False,)]:
            raise psycopg.OperationalError("an earlier connection has not ended yet")
        self._connection = new
        return new

    def for_writing(self) -> Connection:
        """The connection, with every lock held on it."""
        connection = self.for_reading()
        for hold in self._holds.values():
            if hold.connection is not connection and not self._take_again(hold, connection):
                raise RefusedError(
                    f"This process lost its lease ({hold.name}): it was frozen or cut off from "
                    "the database, and another took over. It can record nothing more.",
                    code="lease_lost",
                    retryable=True,
                )
        return connection

    def _take_again(self, hold: Hold, connection: Connection) -> bool:
        if not connection.execute(hold.take).fetchall()[0][0]:
            return False
        try:
            if hold.still_ours():
                hold.connection = connection
        finally:
            if hold.connection is not connection:
                self._unlock(hold, connection)
        # Asking `still_ours` may itself have ended the connection.
        return hold.connection is connection and not connection.closed

    def take(self, hold: Hold) -> bool:
        if hold.name in self._holds:
            return False
        connection = self.for_reading()
        if not connection.execute(hold.take).fetchall()[0][0]:
            return False
        hold.connection, self._holds[hold.name] = connection, hold
        self._renewed_at = time.monotonic()
        if hold.give_back and self._stop_renewing is None:
            self._stop_renewing = threading.Event()
            threading.Thread(target=self._renew, args=[self._stop_renewing], daemon=True).start()
        return True

    def release(self, hold: Hold) -> None:
        with self.turn:
            if self._holds.get(hold.name) is not hold:
                return
            del self._holds[hold.name]
            if hold.connection:
                self._unlock(hold, hold.connection)
            if self._stop_renewing and not any(each.give_back for each in self._holds.values()):
                self._stop_renewing.set()
                self._stop_renewing = None

    def _unlock(self, hold: Hold, connection: Connection) -> None:
        try:
            if hold.give_back:
                connection.execute(hold.give_back)
        except psycopg.Error:
            connection.close()

    def ensure_fresh(self) -> None:
        """Behind a broken network the server's farewell never comes, so the clock must tell."""
        connection = self.for_writing()
        if time.monotonic() - self._renewed_at > self._lease / 2:
            self._ping(connection)

    def _ping(self, connection: Connection) -> None:
        asked_at = time.monotonic()
        connection.execute("SELECT 1")
        self._renewed_at = asked_at

    def _renew(self, stopped: threading.Event) -> None:
        # Often enough to be back, after a restart of the server, before most others look.
        while not stopped.wait(min(self._lease / 4, 1)):
            # The job's own next write reports the fault.
            with self.turn, suppress(Exception):
                if not stopped.is_set():
                    self._ping(self.for_writing())

    def close(self) -> None:
        with self.turn:
            if self._stop_renewing:
                self._stop_renewing.set()
                self._stop_renewing = None
            if self._connection:
                self._connection.close()
