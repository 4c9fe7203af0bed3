"""`agent.memory`: strings that last from one run to the next."""

import builtins
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, Field
from pydantic_core import PydanticSerializationError, from_json, to_json

from agent_sdk_core import (
    AgentError,
    Entry,
    InvalidRequestError,
    Result,
    Services,
    action,
    iso_time,
)
from agent_sdk_memory.stores import Store, scope_of

MAX_VALUE_BYTES = 2**20


def _check_value(value: str) -> str:
    if len(value.encode()) > MAX_VALUE_BYTES:
        raise ValueError("is over the limit of 1 MiB")
    return value


Key = Annotated[str, Field(strict=True, min_length=1, max_length=255)]
Prefix = Annotated[str, Field(strict=True, max_length=255)]
Value = Annotated[str, Field(strict=True), AfterValidator(_check_value)]


class KeyNotFoundError(AgentError):
    phrase = "Key not found"
    code = "key_not_found"


class Written(Result):
    key: str


class Stored[T](Result):
    key: str
    value: T
    updated_at: str


class Keys(Result):
    keys: builtins.list[str]
    count: int


class ConflictError(AgentError):
    phrase = "Refused"
    code = "value_changed"
    retryable = True


class Memory:
    """With `shared=True`, a key spans all of this agent's sessions of the same mode."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._store = Store(services)
        # By `shared`: where the scope is, and the backend's connections when that was checked.
        self._places: dict[bool, tuple[str, int]] = {}

    def _connections(self) -> int:
        return getattr(self._store.backend, "connections", 0)

    def _find(self, shared: bool) -> str:
        scope = scope_of(self._services, shared)
        # A look from the command line must not tie an unused session to that shell's store.
        place = self._store.find(scope, bind=self._services.job.command != "view")
        self._places[shared] = place, self._connections()
        return place

    def _use[T](self, shared: bool, method: Callable[..., T], *arguments: object) -> T:
        known = self._places.get(shared)
        result = method(known[0] if known else self._find(shared), *arguments)
        # A server that has restarted may have lost everything, and would call each key missing.
        if known and known[1] != self._connections():
            self._places.pop(shared, None)
            self._find(shared)
        return result

    def _write[T](self, shared: bool, method: Callable[..., T], *arguments: object) -> T:
        if not self._store.is_records:
            self._services.state.ensure_lease()
        return self._use(shared, method, *arguments)

    def _read(self, key: str, shared: bool) -> Entry:
        if (entry := self._use(shared, self._store.backend.get, key)) is None:
            raise KeyNotFoundError(f"Nothing is stored under {key!r}. Set it first.", key=key)
        return entry

    @action
    def set(self, key: Key, value: Value, *, shared: bool = False) -> Written:
        """Store a string, durably."""
        self._write(shared, self._store.backend.set, key, value.encode())
        return Written(key=key)

    @action
    def get(self, key: Key, *, shared: bool = False) -> Stored[str]:
        """Read a string. A missing key fails with "Key not found"."""
        entry = self._read(key, shared)
        return Stored(key=key, value=entry.value.decode(), updated_at=iso_time(entry.updated_at))

    @action
    def delete(self, key: Key, *, shared: bool = False) -> Written:
        """Forget a key. Deleting a missing one succeeds."""
        self._write(shared, self._store.backend.delete, key)
        return Written(key=key)

    @action
    def list(self, prefix: Prefix | None = None, *, shared: bool = False) -> Keys:
        """The keys, or those that start with `prefix`, in order."""
        keys = self._use(shared, self._store.keys, prefix or "")
        return Keys(keys=keys, count=len(keys))

    @action
    def set_json(self, key: Key, value: Any, *, shared: bool = False) -> Written:
        """Store a value as JSON. A Decimal becomes a string, and a result becomes a dict."""
        try:
            text = _check_value(to_json(value).decode())
        except (ValueError, PydanticSerializationError) as error:
            raise InvalidRequestError(f"value cannot be stored as JSON: {error}.") from None
        self._write(shared, self._store.backend.set, key, text.encode())
        return Written(key=key)

    @action
    def get_json(self, key: Key, *, shared: bool = False) -> Stored[Any]:
        """Read what `set_json` stored."""
        entry = self._read(key, shared)
        try:
            value = from_json(entry.value)
        except ValueError as error:
            raise InvalidRequestError(f"The value of {key!r} is not JSON ({error}).") from None
        return Stored(key=key, value=value, updated_at=iso_time(entry.updated_at))

    @action
    def compare_and_set(
        self, key: Key, expected: Value | None, value: Value, *, shared: bool = False
    ) -> Written:
        """Store `value` only if the key holds `expected`; None means that it is absent."""
        before = None if expected is None else expected.encode()
        swap = self._store.backend.compare_and_set
        if not self._write(shared, swap, key, before, value.encode()):
            raise ConflictError(
                f"{key!r} does not hold the expected value. Read it again.", key=key
            )
        return Written(key=key)
