"""What the records need of a database. Everything above this speaks portable SQL."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from agent_sdk_core import ConfigurationError, install_hint, missing_libraries

if TYPE_CHECKING:
    import peewee

BUSY_SECONDS = 30


class Lock(Protocol):
    def release(self) -> None: ...


class Table(NamedTuple):
    name: str
    columns: list[str]
    rows: Iterable[Sequence[Any]]


class Database(ABC):
    """One store, for any number of threads. Statements use ? for parameters."""

    # How errors name it: never with a password.
    name: str
    # Whether several machines can use it.
    shared: bool

    @abstractmethod
    def query(self, sql: str, *parameters: object) -> list[Any]:
        """Run one statement, and return its rows. Outside a transaction, a write is durable."""

    @abstractmethod
    def query_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        """Run one statement for each row, inside a transaction."""

    @abstractmethod
    def transaction(
        self, *, durable: bool = True, among: str = "store"
    ) -> AbstractContextManager[None]:
        """Exclude, at the least, every other transaction with the same `among`.

        One that is not `durable` survives a kill of this process, but not a power cut.
        """

    @abstractmethod
    def lock(
        self, name: str, *, wait: float = 0, still_ours: Callable[[], bool] = lambda: True
    ) -> Lock | None:
        """Take a lock that is free as soon as this process dies, or return None.

        Where a lock can lapse, nothing is written until it is taken again, and `still_ours` says
        that nobody used it in between.
        """

    @abstractmethod
    def ensure_locks_held(self) -> None:
        """Raise what a write would raise now, if a lock is known to have lapsed."""

    @abstractmethod
    def attend(self, code_format: int, check: Callable[[], object]) -> None:
        """Show up in others' `users`, and wait for a migration that is under way.

        `check` raises if this code must not use the store. It is asked again after any absence.
        """

    @abstractmethod
    def users(self, *, older_than: int = 2**31 - 1) -> list[str]:
        """The other processes that have the store open, or those whose format is older."""

    @abstractmethod
    def tables(self) -> list[str]: ...

    @abstractmethod
    def dump(self) -> Iterator[Table]:
        """Every table, as of one moment. Read each one's rows before asking for the next."""

    @abstractmethod
    def load(self, table: Table) -> None:
        """Add rows with the ids that they have, inside a transaction."""

    @abstractmethod
    def for_migrations(self) -> peewee.Database:
        """The same store, for the migration tool, which is too slow to import at every start."""

    @abstractmethod
    def close(self) -> None: ...


def placeholders(values: Sequence[object]) -> str:
    """The inside of `IN (...)`. With no values it matches nothing."""
    return ", ".join("?" * len(values)) or "NULL"


def this_command() -> str:
    """The program and its subcommand. Further arguments could hold a secret."""
    program, *arguments = sys.argv or ["python"]
    name = "agent-sdk" if program.endswith(f"agent_sdk{os.sep}__main__.py") else Path(program).name
    return " ".join([name, *filter(str.isalpha, arguments[:1])])


def require_extra(extra: str, subject: str) -> None:
    from importlib import metadata

    if missing := missing_libraries(metadata.distribution("agent-sdk"), [extra]):
        raise ConfigurationError(
            f"{subject} cannot be used yet. {install_hint([extra], missing)}", code="missing_extra"
        )
