"""The `redis:` backend. A scope is one hash, so `keys` never sees other sessions' keys."""

import re
import struct
import threading
import time
from typing import Any
from urllib.parse import unquote, urlsplit

import redis

from agent_sdk_core import Entry, Services, conceal
from agent_sdk_memory.failures import TIMEOUT_SECONDS, bad_url, unavailable

PREFIX = "agent-sdk:memory:"
# Each value starts with the time of its last change.
_TIME = struct.Struct(">d")
_SWAP = f"""
local old = redis.call('HGET', KEYS[1], ARGV[1])
if not old or string.sub(old, {_TIME.size + 1}) ~= ARGV[3] then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
return 1
"""


def _stamped(value: bytes) -> bytes:
    return _TIME.pack(time.time()) + value


class RedisMemory:
    def __init__(self, services: Services) -> None:
        url = services.config["MEMORY_URL"]
        self.connections = 0
        self._lock = threading.Lock()
        try:
            parts = urlsplit(url)
            if not (parts.hostname and re.fullmatch(r"/?\d*", parts.path)) or parts.fragment:
                raise ValueError
            self._name = f"{parts.scheme}://{parts.hostname}:{parts.port or 6379}{parts.path}"
            self._connection: Any = redis.ConnectionPool.from_url(
                url, socket_timeout=TIMEOUT_SECONDS, socket_connect_timeout=TIMEOUT_SECONDS
            ).make_connection()
        except ValueError, TypeError:
            raise bad_url("redis://:PASSWORD@HOST:PORT/NUMBER") from None
        conceal(unquote(parts.password or ""))
        services.on_close(self._connection.disconnect)

    def _call(self, *command: object) -> Any:
        """Never sent twice: a swap that had worked would then say that it had not."""
        connection = self._connection
        with self._lock:
            try:
                if not self._is_connected():
                    connection.disconnect()
                    connection.connect()
                    self.connections += 1
                connection.send_command(*command)
                return connection.read_response()
            except redis.RedisError as error:
                raise unavailable(self._name, error) from None

    def _is_connected(self) -> bool:
        try:
            return self._connection.is_connected and not self._connection.can_read()
        except redis.ConnectionError:
            return False

    def get(self, scope: str, key: str) -> Entry | None:
        found = self._call("HGET", PREFIX + scope, key)
        return Entry(found[_TIME.size :], *_TIME.unpack_from(found)) if found else None

    def set(self, scope: str, key: str, value: bytes) -> None:
        self._call("HSET", PREFIX + scope, key, _stamped(value))

    def delete(self, scope: str, key: str) -> None:
        self._call("HDEL", PREFIX + scope, key)

    def keys(self, scope: str, prefix: str = "") -> list[str]:
        names = (name.decode() for name in self._call("HKEYS", PREFIX + scope))
        return sorted(name for name in names if name.startswith(prefix))

    def compare_and_set(self, scope: str, key: str, expected: bytes | None, value: bytes) -> bool:
        if expected is None:
            return bool(self._call("HSETNX", PREFIX + scope, key, _stamped(value)))
        return bool(self._call("EVAL", _SWAP, 1, PREFIX + scope, key, _stamped(value), expected))
