"""One host for a store: taking that place, and asking who has it."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from agent_sdk.home import Home
from agent_sdk.records.state import PluginState
from agent_sdk_core import ConfigurationError

# Long enough to outlast a process that only looks.
WAIT_SECONDS = 2


def _notes(home: Home) -> PluginState:
    return PluginState(home.records.database, "(host)")


@contextmanager
def sole_host(home: Home, remedy: str) -> Iterator[None]:
    """Keep every other host off the store, until the block ends or the process dies."""
    if (lock := home.records.database.lock("host", wait=WAIT_SECONDS)) is None:
        entry = _notes(home).get("host", "who")
        who = f" ({entry.value.decode()})" if entry else ""
        raise ConfigurationError(
            f"A host is already serving this store{who}. {remedy}", code="host_running"
        )
    try:
        yield
    finally:
        lock.release()


def announce_host(home: Home, url: str) -> None:
    who = f"process {os.getpid()} on {socket.gethostname()}, at {url}"
    _notes(home).set("host", "who", who.encode())


def host_is_running(home: Home) -> bool:
    if lock := home.records.database.lock("host"):
        lock.release()
    return lock is None
