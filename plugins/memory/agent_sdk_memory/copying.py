"""Copying every scope from one store to another. A kill at any point loses nothing."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agent_sdk_core import State, UnavailableError
from agent_sdk_memory.stores import BINDINGS, Binding, Store


@dataclass(slots=True)
class Copied:
    scopes: int = 0
    keys: int = 0
    # Scopes that the target had already, and those that neither store has.
    already: int = 0
    missing: int = 0


def copy_memory(
    state: State, source: Store, target: Store, running: Callable[[], Sequence[int]]
) -> Copied:
    """The source keeps its data, but no session will accept it again."""
    copied, frozen, copy_id = Copied(), {}, secrets.token_hex(8)
    try:
        for scope, stored in state.items(BINDINGS).items():
            binding = Binding.decode(stored)._replace(copying=copy_id)
            if target.holds(scope, binding):
                copied.already += 1
            elif source.holds(scope, binding) and state.compare_and_set(
                BINDINGS, scope, stored, binding.encode()
            ):
                frozen[scope] = binding
            else:
                copied.missing += 1
        # A job that starts from now on finds its memory frozen. One that runs would write on.
        if frozen and (busy := running()):
            raise UnavailableError(
                f"Session {', '.join(map(str, busy))} is running a job. Nothing was copied. "
                "Stop the host and the workers, and try again.",
                code="session_busy",
            )
        for scope, binding in list(frozen.items()):
            new = target.start_afresh(scope)
            for key in source.keys(binding.place(scope)):
                if entry := source.backend.get(binding.place(scope), key):
                    target.backend.set(new.place(scope), key, entry.value)
                    copied.keys += 1
            # The mark shows that the source lost nothing while it was read.
            if source.holds(scope, binding) and state.compare_and_set(
                BINDINGS, scope, binding.encode(), new.encode()
            ):
                copied.scopes += 1
                del frozen[scope]
            else:
                copied.missing += 1
    finally:
        for scope, binding in frozen.items():
            thawed = binding._replace(copying="")
            state.compare_and_set(BINDINGS, scope, binding.encode(), thawed.encode())
    return copied
