"""The contract suite for memory backends. It needs pytest.

Subclass `MemoryBackendContract` under a name that starts with `Test`, and give it a `backend`
fixture. Each test uses scopes of its own, so the store need not be empty.
"""

import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from agent_sdk_core import MemoryBackend

THREADS = 8
AWKWARD_KEYS = [
    *["", " ", "*", "%", "_", "?", "[a]", ":", "/", "\\", "'", '"', "\0", "\n", "{a}", "$1"],
    *["a", "A", "a ", "a*", "a%", "a_", "a:b", "a\0", "a\0b", "ab", "\u00e9", "e\u0301"],
    *["\uffff", "\U0001f4b8", "\U0010ffff", "\U0001f4b8" * 255],
]


def _value(backend: MemoryBackend, scope: str, key: str) -> bytes | None:
    entry = backend.get(scope, key)
    return entry.value if entry else None


def _race[T](racer: Callable[[int], T]) -> list[T]:
    start = Barrier(THREADS)

    def run(number: int) -> T:
        start.wait()
        return racer(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


class MemoryBackendContract:
    """What `agent.memory` relies on."""

    @pytest.fixture
    def scope(self) -> str:
        return f"contract/{secrets.token_hex(8)}"

    @pytest.fixture
    def other_client(self, backend: MemoryBackend) -> MemoryBackend:
        """Override this with a second connection to the same store, if it can have one."""
        return backend

    def test_a_missing_key_is_none(self, backend: MemoryBackend, scope: str) -> None:
        assert backend.get(scope, "key") is None
        assert backend.keys(scope) == []

    def test_set_replaces_and_stamps(self, backend: MemoryBackend, scope: str) -> None:
        backend.set(scope, "key", b"old")
        first = backend.get(scope, "key")
        time.sleep(0.01)
        backend.set(scope, "key", b"new")
        second = backend.get(scope, "key")
        assert first is not None
        assert second is not None
        assert (first.value, second.value) == (b"old", b"new")
        assert first.updated_at < second.updated_at == pytest.approx(time.time(), abs=60)

    def test_delete_removes_one_key_and_accepts_a_missing_one(
        self, backend: MemoryBackend, scope: str
    ) -> None:
        backend.set(scope, "kept", b"1")
        backend.set(scope, "gone", b"2")
        backend.delete(scope, "gone")
        backend.delete(scope, "gone")
        assert backend.get(scope, "gone") is None
        assert backend.keys(scope) == ["kept"]

    def test_another_client_sees_a_write_at_once(
        self, backend: MemoryBackend, other_client: MemoryBackend, scope: str
    ) -> None:
        assert other_client.get(scope, "key") is None
        backend.set(scope, "key", b"value")
        assert _value(other_client, scope, "key") == b"value"

    @pytest.mark.parametrize(
        "value",
        [b"", b"\0", b"a\0b", bytes(range(256)), b"x" * 2**20],
        ids=["empty", "nul", "inner nul", "every byte", "1 MiB"],
    )
    def test_a_value_comes_back_exactly(
        self, backend: MemoryBackend, scope: str, value: bytes
    ) -> None:
        backend.set(scope, "key", value)
        assert type(found := _value(backend, scope, "key")) is bytes
        assert found == value
        assert not backend.compare_and_set(scope, "key", value + b"\0", b"next")
        assert backend.compare_and_set(scope, "key", value, b"next")

    def test_keys_and_prefixes_are_plain_text(self, backend: MemoryBackend, scope: str) -> None:
        for key in AWKWARD_KEYS:
            backend.set(scope, key, key.encode())
        for key in AWKWARD_KEYS:
            assert _value(backend, scope, key) == key.encode()
            assert backend.keys(scope, key) == sorted(k for k in AWKWARD_KEYS if k.startswith(key))

    def test_scopes_do_not_mix(self, backend: MemoryBackend, scope: str) -> None:
        scopes = [scope + ending for ending in ("", ":a", "/a", "a", "A", "*", "%")]
        for each in scopes:
            backend.set(each, "key", each.encode())
        backend.set(scope, "a:key", b"apart")
        backend.delete(scope + "*", "key")
        for each in scopes[1:5]:
            assert backend.keys(each) == ["key"]
            assert _value(backend, each, "key") == each.encode()
        assert backend.keys(scope + "*") == []

    def test_compare_and_set_tells_absent_from_empty(
        self, backend: MemoryBackend, scope: str
    ) -> None:
        assert backend.compare_and_set(scope, "key", b"", b"wrong") is False
        assert backend.get(scope, "key") is None
        assert backend.compare_and_set(scope, "key", None, b"") is True
        assert backend.compare_and_set(scope, "key", None, b"wrong") is False
        assert backend.compare_and_set(scope, "key", b"", b"same") is True
        assert backend.compare_and_set(scope, "key", b"same", b"same") is True
        assert backend.compare_and_set(scope, "key", b"SAME", b"wrong") is False
        assert _value(backend, scope, "key") == b"same"

    def test_one_racer_creates_a_key(
        self, backend: MemoryBackend, other_client: MemoryBackend, scope: str
    ) -> None:
        def claim(number: int) -> list[str]:
            client, keys = (backend, other_client)[number % 2], map(str, range(10))
            return [key for key in keys if client.compare_and_set(scope, key, None, b"%d" % number)]

        won = [(key, b"%d" % number) for number, keys in enumerate(_race(claim)) for key in keys]
        assert sorted(won) == [(str(n), _value(backend, scope, str(n))) for n in range(10)]

    def test_racers_lose_no_update(
        self, backend: MemoryBackend, other_client: MemoryBackend, scope: str
    ) -> None:
        def add_ten(number: int) -> None:
            client, added = (backend, other_client)[number % 2], 0
            while added < 10:
                seen = _value(client, scope, "count")
                added += client.compare_and_set(scope, "count", seen, b"%d" % (int(seen or 0) + 1))

        _race(add_ten)
        assert _value(backend, scope, "count") == b"%d" % (10 * THREADS)
