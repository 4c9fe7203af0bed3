"""The `Journal` contract, in SQL."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import batched

from agent_sdk.records.database import Database, placeholders
from agent_sdk.records.documents import dump, load, prefix_range, validate_document
from agent_sdk_core import Change, Job, Operation, RefusedError, Session

# Well under every database's limit on a statement's parameters.
IDS_PER_STATEMENT = 500


class SqlJournal:
    """The journal as one job of one session sees it."""

    def __init__(self, database: Database, session: Session, job: Job) -> None:
        self._database = database
        self._query = database.query
        self._session = session
        self._ledger = session.ledger
        self._job = job
        # A simulated ledger holds one session's wallets and no others.
        self._wallets = list(session.addresses.values()) if session.mode == "live" else []
        self._own_wallets = (
            f"wallet IN ({placeholders(self._wallets)})" if session.mode == "live" else "1 = 1"
        )

    def _select(self, condition: str, *parameters: object) -> list[Operation]:
        rows = self._query(f"SELECT document FROM operations WHERE {condition}", *parameters)
        return [load(Operation, document) for (document,) in rows]

    def transaction(self, *, durable: bool = True) -> AbstractContextManager[None]:
        return self._database.transaction(durable=durable, among=self._ledger)

    def ensure_may_sign(self) -> None:
        number = self._session.id
        [(status, holder)] = self._query("SELECT status, job_id FROM sessions WHERE id = ?", number)
        if holder != self._job.id:
            raise RefusedError(
                f"This job has ended, or a newer one has taken over session {number}.",
                code="lease_lost",
                retryable=True,
            )
        if status == "paused" and self._job.command != "stop":
            raise RefusedError(
                f"Session {number} is paused. Continue with `agent-sdk resume --session {number}`.",
                code="paused",
                retryable=True,
            )

    def validate_operation(self, operation: Operation) -> None:
        validate_document(operation)

    def save(self, operations: Sequence[Operation]) -> None:
        self._database.query_many(
            "INSERT INTO operations (id, revision, ledger, agent, session_id, wallet, "
            "idempotency_key, fingerprint, asked_in, joinable, phase, held_lock, document) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 1, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
            "revision = excluded.revision, session_id = excluded.session_id, "
            "phase = excluded.phase, held_lock = excluded.held_lock, document = excluded.document",
            [
                (
                    *(
                        each.id,
                        each.revision,
                        self._ledger,
                        self._session.agent_id,
                        each.session_id,
                    ),
                    *(each.wallet, each.key, each.fingerprint, each.job_id, _phase(each)),
                    each.lock if each.locked and each.is_sending else None,
                    dump(each),
                )
                for each in operations
            ],
        )

    def save_changes(self, operations: Sequence[Operation]) -> None:
        ids = [(each.id,) for each in operations]
        self._database.query_many("DELETE FROM changes WHERE operation_id = ?", ids)
        self._database.query_many(
            "INSERT INTO changes (session_id, job_id, operation_id, happened_at, document) "
            "VALUES (?, ?, ?, ?, ?)",
            # Blocks have whole seconds, so within a second only the order of recording can tell.
            [
                (each.session_id, each.job_id, each.id, int(change.timestamp), dump(change))
                for each in operations
                for change in each.changes
            ],
        )

    def load(self, operation_id: str) -> Operation | None:
        return next(iter(self._select("id = ? AND ledger = ?", operation_id, self._ledger)), None)

    def newer(self, operations: Sequence[Operation]) -> dict[str, Operation]:
        seen = {each.id: each.revision for each in operations}
        newer: dict[str, Operation] = {}
        for ids in batched(seen, IDS_PER_STATEMENT, strict=False):
            sql = f"SELECT id, revision FROM operations WHERE id IN ({placeholders(ids)})"
            if stale := [key for key, revision in self._query(sql, *ids) if revision != seen[key]]:
                newer |= {o.id: o for o in self._select(f"id IN ({placeholders(stale)})", *stale)}
        return newer

    def list_by_keys(self, keys: Iterable[str]) -> list[Operation]:
        return [
            operation
            for chunk in batched(keys, IDS_PER_STATEMENT, strict=False)
            for operation in self._select(
                f"ledger = ? AND agent = ? AND idempotency_key IN ({placeholders(chunk)}) "
                f"AND {self._own_wallets} ORDER BY number",
                *(self._ledger, self._session.agent_id, *chunk, *self._wallets),
            )
        ]

    def find_duplicates(self, operations: Sequence[Operation]) -> dict[str, Operation]:
        requests = {(each.wallet, each.key, each.fingerprint): each.id for each in operations}
        return {
            request_id: other
            for keys in batched({each.key for each in operations}, IDS_PER_STATEMENT, strict=False)
            for other in self._select(
                f"ledger = ? AND idempotency_key IN ({placeholders(keys)}) AND agent != ? "
                f"AND {self._own_wallets} "
                "AND agent NOT IN (SELECT other_id FROM separate_agents WHERE agent_id = ?)",
                *(
                    self._ledger,
                    *keys,
                    self._session.agent_id,
                    *self._wallets,
                    self._session.agent_id,
                ),
            )
            if (request_id := requests.get((other.wallet, other.key, other.fingerprint)))
            and (other.took_effect or not other.ended)
        }

    def add_references(self, references: Collection[str]) -> None:
        sql = "INSERT INTO signed_references VALUES (?) ON CONFLICT DO NOTHING"
        self._database.query_many(sql, [(reference,) for reference in references])

    def filter_unknown_references(self, references: Collection[str]) -> set[str]:
        unknown = set(references)
        sql = "SELECT reference FROM signed_references WHERE reference IN"
        for chunk in batched(references, IDS_PER_STATEMENT, strict=False):
            rows = self._query(f"{sql} ({placeholders(chunk)})", *chunk)
            unknown.difference_update(reference for (reference,) in rows)
        return unknown

    def list_batch(self, member: Operation) -> list[Operation]:
        # The batch has no column. The pattern only limits how many documents are parsed.
        candidates = self._select(
            "session_id = ? AND document LIKE ? ORDER BY number",
            *(member.session_id, f"%{member.batch}%"),
        )
        return [each for each in candidates if each.batch == member.batch]

    def list_keys(self, prefix: str) -> list[str]:
        rows = self._query(
            "SELECT DISTINCT idempotency_key FROM operations WHERE ledger = ? AND agent = ? "
            f"AND idempotency_key IS NOT NULL AND {self._own_wallets}",
            *(self._ledger, self._session.agent_id, *self._wallets),
        )
        return sorted(key for (key,) in rows if key.startswith(prefix))

    def joinable(self, fingerprints: Iterable[str]) -> list[Operation]:
        return [
            operation
            for some in batched(fingerprints, IDS_PER_STATEMENT, strict=False)
            for operation in self._select(
                f"session_id = ? AND joinable = 1 AND fingerprint IN ({placeholders(some)}) "
                "ORDER BY number",
                *(self._session.id, *some),
            )
        ]

    def mark_asked(self, operation_ids: Sequence[str], *, joinable: bool) -> None:
        # A thread can outlive its job. Nobody then hears its answer, so that must not count.
        for ids in batched(operation_ids, IDS_PER_STATEMENT, strict=False):
            self._query(
                "UPDATE operations SET asked_in = ?, joinable = ? "
                f"WHERE id IN ({placeholders(ids)}) "
                "AND EXISTS (SELECT 1 FROM sessions WHERE id = ? AND job_id = ?)",
                *(self._job.id, int(joinable), *ids, self._session.id, self._job.id),
            )

    def release_joinable(self) -> None:
        self._query(
            "UPDATE operations SET joinable = 0 "
            "WHERE session_id = ? AND joinable = 1 AND phase != 'open' AND asked_in != ?",
            *(self._session.id, self._job.id),
        )

    def open_operations(self, *, whole_wallet: bool = False) -> list[Operation]:
        whose = self._own_wallets if whole_wallet else "session_id + 0 = ?"
        return self._select(
            f"ledger = ? AND phase = 'open' AND {whose} ORDER BY number",
            *(self._ledger, *(self._wallets if whole_wallet else [self._session.id])),
        )

    def awaiting_finality(self, limit: int) -> list[Operation]:
        condition = f"ledger = ? AND phase = 'not final' AND {self._own_wallets} ORDER BY number"
        found = self._select(f"{condition} LIMIT ?", self._ledger, *self._wallets, limit)
        if len(found) == limit:
            found += self._select(f"{condition} DESC LIMIT ?", self._ledger, *self._wallets, limit)
        return list({each.id: each for each in found}.values())

    def lock_holder(self, lock: str) -> Operation | None:
        return next(iter(self._select("ledger = ? AND held_lock = ?", self._ledger, lock)), None)

    def lane(self, lane: str) -> tuple[int | None, dict[int, str]]:
        sql = "SELECT sequence, operation_id FROM slots WHERE ledger = ? AND lane = ? AND released"
        highest = self._query(f"{sql} + 0 = 0 ORDER BY sequence DESC LIMIT 1", self._ledger, lane)
        released = self._query(f"{sql} = 1", self._ledger, lane)
        return highest[0][0] if highest else None, dict(released)

    def count_slots(self, lane: str, start: int, end: int) -> int:
        [(count,)] = self._query(
            "SELECT COUNT(*) FROM slots WHERE ledger = ? AND lane = ? "
            "AND sequence >= ? AND sequence < ?",
            *(self._ledger, lane, start, end),
        )
        return int(count)

    def slot_holder(self, lane: str, sequence: int) -> Operation | None:
        holder = "SELECT operation_id FROM slots WHERE ledger = ? AND lane = ? AND sequence = ?"
        return next(iter(self._select(f"id = ({holder})", self._ledger, lane, sequence)), None)

    def set_slots(self, slots: Sequence[tuple[str, int, str, bool]]) -> None:
        self._database.query_many(
            "INSERT INTO slots VALUES (?, ?, ?, ?, ?) ON CONFLICT (ledger, lane, sequence) "
            "DO UPDATE SET operation_id = excluded.operation_id, released = excluded.released",
            [(self._ledger, lane, number, owner, int(free)) for lane, number, owner, free in slots],
        )

    def total(self, account: str, since: int, current: int) -> int:
        rows = self._query(
            "SELECT amount FROM accounts WHERE ledger = ? AND account = ? AND bucket >= ? "
            "AND (bucket <= ? OR COALESCE(rewound_bucket, bucket) >= ?)",
            *(self._ledger, account.encode(), since, current, since),
        )
        return sum(int(amount) for (amount,) in rows)

    def rewind_buckets(self, current: int) -> None:
        # The literal is the permanent bucket, as the index `accounts_by_minute` spells it.
        condition = "ledger = ? AND bucket > ? AND bucket < 2147483647 AND rewound_bucket IS NULL"
        if self._query(f"SELECT 1 FROM accounts WHERE {condition} LIMIT 1", self._ledger, current):
            with self.transaction():
                sql = f"UPDATE accounts SET rewound_bucket = ? WHERE {condition}"
                self._query(sql, current, self._ledger, current)

    def totals(self, prefix: str) -> dict[str, int]:
        totals: Counter[str] = Counter()
        for account, amount in self._query(
            "SELECT account, amount FROM accounts "
            "WHERE ledger = ? AND account >= ? AND account < ?",
            *(self._ledger, *prefix_range(prefix)),
        ):
            totals[account.decode()] += int(amount)
        return dict(totals)

    def book(self, account: str, bucket: int, amount: int) -> None:
        # Amounts are text, and are added here: they outgrow SQLite's integers.
        place = self._ledger, account.encode(), bucket
        sql = "SELECT amount FROM accounts WHERE ledger = ? AND account = ? AND bucket = ?"
        total = amount + sum(int(n) for (n,) in self._query(sql, *place))
        self._query(
            "INSERT INTO accounts VALUES (?, ?, ?, ?, NULL) ON CONFLICT (ledger, account, bucket) "
            "DO UPDATE SET amount = excluded.amount",
            *(*place, str(total)),
        )

    def changes(self, *, this_job: bool = False) -> list[tuple[str, Change]]:
        job, job_id = (" AND job_id = ?", [self._job.id]) if this_job else ("", [])
        rows = self._query(
            f"SELECT operation_id, document FROM changes WHERE session_id = ?{job} "
            "ORDER BY happened_at, number",
            *(self._session.id, *job_id),
        )
        return [(operation_id, load(Change, document)) for operation_id, document in rows]


def _phase(operation: Operation) -> str:
    return "open" if not operation.ended else "not final" if operation.is_watched else "final"
