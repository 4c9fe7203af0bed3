"""The `memory:` backend, which lasts as long as the process. For tests and experiments."""

import threading
import time
from collections import defaultdict
from functools import cache

from agent_sdk_core import Entry, Services


class InProcessMemory:
    def __init__(self) -> None:
        self._scopes: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
        self._lock = threading.RLock()

    def get(self, scope: str, key: str) -> Entry | None:
        return self._scopes[scope].get(key)

    def set(self, scope: str, key: str, value: bytes) -> None:
        with self._lock:
            self._scopes[scope][key] = Entry(value, time.time())

    def delete(self, scope: str, key: str) -> None:
        with self._lock:
            self._scopes[scope].pop(key, None)

    def keys(self, scope: str, prefix: str = "") -> list[str]:
        with self._lock:
            return sorted(key for key in self._scopes[scope] if key.startswith(prefix))

    def compare_and_set(self, scope: str, key: str, expected: bytes | None, value: bytes) -> bool:
        with self._lock:
            entry = self.get(scope, key)
            if matches := (entry.value if entry else None) == expected:
                self.set(scope, key, value)
            return matches


@cache
def _process_memory() -> InProcessMemory:
    return InProcessMemory()


def open_in_process(services: Services) -> InProcessMemory:
    return _process_memory()
