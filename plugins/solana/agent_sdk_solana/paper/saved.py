"""A session's own node, whose accounts and transactions last from one job to the next."""

import json
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pydantic_core import to_json as dump
from solders.hash import Hash
from solders.transaction import VersionedTransaction

from agent_sdk_core import Call, Results, Services
from agent_sdk_solana.accounts import Account
from agent_sdk_solana.paper.bank import Bank
from agent_sdk_solana.paper.node import (
    LIFETIME_BLOCKS,
    SECONDS_PER_BLOCK,
    Node,
    Record,
    to_json,
)

_ACCOUNTS, _LANDED, _REVISION = "paper/accounts/", "paper/landed/", "paper/revision"
_OUR_BLOCKHASH = b"on paper"


class SavedNode(Node):
    """The store is the truth. The bank is a copy, read again if anyone else has written."""

    def __init__(self, services: Services) -> None:
        super().__init__()
        self._state, self._scope, self._clock = services.state, services.session.uid, services.clock
        self._lock = threading.RLock()
        self._revision: bytes | None = None
        # What the store said of each signature, and what has landed since. None is absence.
        self._records: dict[str, Record | None] = {}

    def batch(self, calls: Sequence[Call], *, writes: bool = False) -> Results:
        with self.opened(writes=writes):
            return Results(self.answer(method, params) for method, params in calls)

    @contextmanager
    def opened(self, *, writes: bool) -> Iterator[Bank]:
        """Use the bank alone. What `writes` changes is stored whole, or not at all."""
        state, scope = self._state, self._scope
        # The store comes first, since a caller may already be inside one of its transactions.
        with state.transaction():
            if writes:
                # Where a transaction does not exclude other writers, this row does.
                state.set(scope, "paper/writer", b"")
            with self._lock:
                entry = state.get(scope, _REVISION)
                revision = entry.value if entry else b""
                if revision != self._revision:
                    self._load()
                self._revision = None
                yield self.bank
                if writes:
                    revision = secrets.token_bytes(16)
                    self._save(revision)
                self._revision = revision

    def _load(self) -> None:
        self.bank, self._records = Bank(), {}
        for key, value in self._state.items(self._scope, _ACCOUNTS).items():
            self.bank.put(key.removeprefix(_ACCOUNTS), Account.from_json(json.loads(value)))
        self.bank.changed.clear()

    def _save(self, revision: bytes) -> None:
        for address, account in self.bank.changed.items():
            self._state.set(self._scope, _ACCOUNTS + address, dump(to_json(account)))
        self.bank.changed.clear()
        self._state.set(self._scope, _REVISION, revision)

    def find(self, signature: str) -> Record | None:
        if signature not in self._records:
            entry = self._state.get(self._scope, _LANDED + signature)
            self._records[signature] = json.loads(entry.value) if entry else None
        return self._records[signature]

    def keep(self, transaction: VersionedTransaction, record: Record) -> None:
        signature = str(transaction.signatures[0])
        self._records[signature] = record
        self._state.set(self._scope, _LANDED + signature, dump(record))

    def now(self) -> float:
        return self._clock.now()

    def height(self) -> int:
        return int(self.now() / SECONDS_PER_BLOCK)

    def slot(self) -> int:
        return self.height()

    def blockhash(self, height: int) -> Hash:
        """A new one each time, so that equal transactions never wait for the next block."""
        return Hash(_OUR_BLOCKHASH + height.to_bytes(8) + secrets.token_bytes(16))

    def is_recent(self, blockhash: Hash) -> bool:
        """Our own expire. Another signer cannot know ours, so any other will do."""
        raw = bytes(blockhash)
        is_old = int.from_bytes(raw[8:16]) + LIFETIME_BLOCKS < self.height()
        return not (raw.startswith(_OUR_BLOCKHASH) and is_old)
