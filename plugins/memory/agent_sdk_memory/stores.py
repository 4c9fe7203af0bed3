"""Which store holds each scope. An agent that has forgotten what it did will do it again.

The records bind a scope to one copy of it, by a random token, and that copy carries a mark.
So another store, an older copy and a store that was wiped are all refused.
"""

import json
import secrets
from functools import cached_property
from typing import NamedTuple, Self

from agent_sdk_core import MemoryBackend, RefusedError, Services

BINDINGS = "bindings"
# No key of an agent's is empty. It lives in the scope itself, so that it is evicted with it.
MARK = ""
RECORDS = "records"


class Binding(NamedTuple):
    # The scheme of the store's URL, for messages.
    kind: str
    # Empty for memory that is kept with the records.
    token: str = ""
    # The id of a copy that is under way.
    copying: str = ""

    @classmethod
    def decode(cls, value: bytes) -> Self:
        return cls(*json.loads(value))

    def encode(self) -> bytes:
        return json.dumps(self).encode()

    def place(self, scope: str) -> str:
        """The scope's name inside its store."""
        return f"{scope}/{self.token}" if self.token else scope


def scope_of(services: Services, shared: bool) -> str:
    session = services.session
    return f"shared/{session.mode}/{session.agent_id}" if shared else session.uid


class Store:
    """The store that `AGENT_SDK_MEMORY_URL` names."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._state = services.state
        url = services.config.get("MEMORY_URL", "")
        self.is_records = not url
        # Without a colon it may be anything, a password too, so it is not quoted.
        self.kind = url.partition(":")[0].lower() if ":" in url else "(none)" if url else RECORDS

    @cached_property
    def backend(self) -> MemoryBackend:
        if self.is_records:
            return self._state
        backend: MemoryBackend = self._services.provide(
            "register_memory_backends", self.kind, "scheme of AGENT_SDK_MEMORY_URL,"
        )
        return backend

    def keys(self, place: str, prefix: str = "") -> list[str]:
        return [key for key in self.backend.keys(place, prefix) if key != MARK]

    def holds(self, scope: str, binding: Binding) -> bool:
        if self.is_records or not binding.token:
            return self.is_records and not binding.token
        return self.backend.get(binding.place(scope), MARK) is not None

    def start_afresh(self, scope: str) -> Binding:
        """Make an empty place for a scope. Nothing uses it until the binding is stored."""
        binding = self._new_binding()
        if self.is_records:
            for key in self._state.keys(scope):
                self._state.delete(scope, key)
        return self._marked(scope, binding)

    def _new_binding(self) -> Binding:
        return Binding(self.kind, "" if self.is_records else secrets.token_hex(8))

    def _marked(self, scope: str, binding: Binding) -> Binding:
        if binding.token:
            self.backend.set(binding.place(scope), MARK, b"")
        return binding

    def find(self, scope: str, *, bind: bool) -> str:
        """Where the scope is. With `bind`, one that was never used becomes this store's."""
        while True:
            entry = self._state.get(BINDINGS, scope)
            binding = Binding.decode(entry.value) if entry else None
            if binding and binding.copying:
                raise RefusedError(
                    "This memory is being copied to another store. Wait; or, if that was cut "
                    "short, run `agent-sdk memory copy` again.",
                    code="memory_copying",
                    retryable=True,
                )
            if binding and self.holds(scope, binding):
                return binding.place(scope)
            if binding and not self._may_forget(binding):
                raise self._elsewhere(scope, binding)
            binding = self._new_binding()
            if not bind or self._state.compare_and_set(
                BINDINGS, scope, entry and entry.value, self._marked(scope, binding).encode()
            ):
                return binding.place(scope)

    def _may_forget(self, binding: Binding) -> bool:
        """`memory:` is meant to end with its process, which is harmless without real funds."""
        return binding.kind == self.kind == "memory" and self._services.session.mode != "live"

    def _elsewhere(self, scope: str, binding: Binding) -> RefusedError:
        session = self._services.session
        reset = f"agent-sdk memory reset --session {session.id}"
        reset += "" if scope == session.uid else " --shared"
        was = "with the records" if binding.kind == RECORDS else f"in a {binding.kind}: store"
        return RefusedError(
            f"Session {session.id} kept its memory {was}, and the store in use does not have it: "
            "it is another store, or has lost its data. Set AGENT_SDK_MEMORY_URL back, or bring "
            f"the memory over with `agent-sdk memory copy`. `{reset}` starts with none.",
            code="memory_elsewhere",
        )
