"""A simulated network's data in `services.state`, shared by threads and processes."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache

from agent_sdk_core import Services
from agent_sdk_evm.paper.world import World, packed

REVISION = "revision"


class _Overtaken(Exception):
    """Someone else committed while we were working."""


class Store:
    """Nothing is cached between two pieces of work, so a rollback or a kill leaves nothing stale.

    `genesis` is what a key holds until it is first written.
    """

    def __init__(self, services: Services, name: str, genesis: Mapping[str, bytes]) -> None:
        self._state = services.state
        self._scope = services.session.uid
        self._prefix = f"{name}/"
        self._genesis = genesis

    def atomically[T](self, work: Callable[[World], T]) -> T:
        """Run `work` on one snapshot, and commit its writes durably. It may be run again."""
        with suppress(_Overtaken):
            return self._attempt(work)
        while True:
            with suppress(_Overtaken), self._state.transaction():
                return self._attempt(work)

    def items(self, prefix: str) -> dict[str, bytes]:
        found = self._state.items(self._scope, self._prefix + prefix)
        return {key.removeprefix(self._prefix): value for key, value in found.items()}

    def _attempt[T](self, work: Callable[[World], T]) -> T:
        revision = self._read(REVISION)
        world = World(cache(self._read))
        try:
            result = work(world)
        except Exception:
            self._ensure_current(revision)
            raise
        if world.writes:
            self._commit(revision, world.writes)
        else:
            self._ensure_current(revision)
        return result

    def _read(self, key: str) -> bytes:
        entry = self._state.get(self._scope, self._prefix + key)
        return entry.value if entry else self._genesis.get(key, b"")

    def _ensure_current(self, revision: bytes) -> None:
        if self._read(REVISION) != revision:
            raise _Overtaken

    def _commit(self, revision: bytes, writes: Mapping[str, bytes]) -> None:
        state, scope, prefix = self._state, self._scope, self._prefix
        following = packed(int.from_bytes(revision) + 1)
        with state.transaction():
            if not state.compare_and_set(scope, prefix + REVISION, revision or None, following):
                raise _Overtaken
            for key, value in writes.items():
                if value or key in self._genesis:
                    state.set(scope, prefix + key, value)
                else:
                    state.delete(scope, prefix + key)
