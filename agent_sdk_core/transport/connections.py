"""`requests` sessions whose timeout covers a whole request, not each socket operation.

Importing this module imports `requests`.
"""

import io
import socket
import threading
import time
from collections.abc import Buffer
from concurrent.futures import Future
from contextvars import ContextVar
from functools import cache
from http.client import HTTPConnection, HTTPResponse
from typing import Any, override

import requests
from requests.adapters import HTTPAdapter

MAX_CONNECTIONS_PER_HOST = 64
# The size of a TLS record. Each write of a longer buffer would restart the socket's timeout.
SEND_CHUNK_BYTES = 2**14

# When the current request times out, on the system's monotonic clock.
request_expiry: ContextVar[float] = ContextVar("request_expiry")


def _get_socket_timeout() -> float:
    if (timeout := request_expiry.get() - time.monotonic()) <= 0:
        raise TimeoutError
    return timeout


class _DeadlineReader(io.RawIOBase):
    """Shortens the socket's timeout before each read, so that a slow response cannot extend it."""

    def __init__(self, sock: socket.socket, stream: io.RawIOBase) -> None:
        self._socket = sock
        self._stream = stream

    @override
    def readable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Buffer, /) -> int | None:
        self._socket.settimeout(_get_socket_timeout())
        return self._stream.readinto(buffer)

    @override
    def close(self) -> None:
        self._stream.close()
        super().close()


class _DeadlineResponse(HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_DeadlineReader(sock, self.fp.detach()))


class _DeadlineConnection(HTTPConnection):
    """A mixin for urllib3's connection classes."""

    response_class = _DeadlineResponse

    @override
    def connect(self) -> None:
        """Connect on another thread, since name resolution cannot be interrupted.

        That thread sends no request, so an abandoned one has no effect.
        """
        connect, expires_at, connected = super().connect, request_expiry.get(), Future[None]()

        def run_connect() -> None:
            request_expiry.set(expires_at)
            try:
                connect()
            except Exception as error:
                connected.set_exception(error)
            else:
                connected.set_result(None)

        threading.Thread(target=run_connect, daemon=True).start()
        try:
            connected.result(_get_socket_timeout())
        except BaseException:
            connected.add_done_callback(lambda _: self.close())
            raise

    @override
    def send(self, data: Any) -> None:
        if self.sock is None:
            self.connect()
        for offset in range(0, len(data), SEND_CHUNK_BYTES):
            self.sock.settimeout(_get_socket_timeout())
            super().send(data[offset : offset + SEND_CHUNK_BYTES])


@cache
def _add_deadline(connection_class: type) -> type:
    return type(connection_class.__name__, (_DeadlineConnection, connection_class), {})


class _DeadlineAdapter(HTTPAdapter):
    @override
    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = _add_deadline(type(pool).ConnectionCls)
        return pool


def create_session(origin: str) -> requests.Session:
    """A session for one origin. Set `request_expiry` around each request and its body."""
    session = requests.Session()
    adapter = _DeadlineAdapter(pool_maxsize=MAX_CONNECTIONS_PER_HOST)
    for scheme in ("http://", "https://"):
        session.mount(scheme, adapter)
    # Read proxies and certificates once: on each request that costs a millisecond.
    settings = session.merge_environment_settings(origin, {}, None, None, None)
    session.proxies, session.verify = settings["proxies"], settings["verify"]
    session.trust_env = False
    return session
