"""Asking twice: which requests are new payments, and which join an earlier one."""

import hashlib
import json
import secrets
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, StringConstraints

from agent_sdk_core.errors import InvalidRequestError, RefusedError
from agent_sdk_core.operations.commit import Ticket
from agent_sdk_core.operations.keys import build_finality_error, may_still_pay, resolve_key
from agent_sdk_core.operations.model import Operation
from agent_sdk_core.operations.partial_lists import PartialLists
from agent_sdk_core.redaction import printable, redact

if TYPE_CHECKING:
    from agent_sdk_core.runtime import Runtime

MAX_MESSAGE_CHARACTERS = 1_000

# By wallet and idempotency key, oldest first.
type _KeyHistory = dict[tuple[str, str | None], list[Operation]]

IdempotencyKey = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=255, pattern=r"^[^\x00]*$"),
]


@dataclass(frozen=True, slots=True)
class Ask:
    """One request for an operation. `state` is of its kind's `state_type`."""

    state: BaseModel
    key: str | None = None
    message: str | None = None
    expires_at: datetime | None = None
    # Names something that may be used once, such as a quote. Asking again returns its operation.
    once: str | None = None


def new_id(seed: str | None = None) -> str:
    digits = hashlib.sha256(seed.encode()).hexdigest() if seed else secrets.token_hex(10)
    return f"op_{digits[:20]}"


class Asking:
    """Gives each request its ticket, and records how it was answered."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock = threading.Lock()
        # Operations that a caller of this job awaits. An equal request is a payment of its own.
        self.under_way: dict[str, Ticket] = {}
        self.partial_lists = PartialLists()

    def tickets(self, kind_name: str, asks: Sequence[Ask]) -> list[Ticket]:
        batch = new_id()
        tickets = [
            Ticket(self._draft(kind_name, ask, batch), asked=True, once=ask.once is not None)
            for ask in asks
        ]
        keys = [(t.operation.wallet, t.operation.key) for t in tickets if t.operation.key]
        if len(set(keys)) < len(keys):
            twice = next(key for row, key in enumerate(keys) if key in keys[:row])
            raise InvalidRequestError(
                f"Two rows have the idempotency key {twice[1]!r}. Give each its own.",
                code="key_conflict",
            )
        self.join(tickets)
        return tickets

    def _draft(self, kind_name: str, ask: Ask, batch: str) -> Operation:
        runtime = self._runtime
        kind = runtime.kind(kind_name)
        if runtime.session.mode != "live" and not kind.on_paper:
            raise RefusedError(
                f"{kind_name!r} moves money and has no paper side. It runs only with --mode live.",
                code="no_paper_side",
            )
        network = kind.network(ask.state)
        identity = json.dumps([kind_name, network, kind.identity(ask.state)], sort_keys=True)
        return Operation(
            id=new_id(ask.once and f"{runtime.session.uid}/{kind_name}/{ask.once}"),
            kind=kind_name,
            version=kind.version,
            state=ask.state.model_dump(mode="json"),
            session_id=runtime.session.id,
            job_id=runtime.job.id,
            network=network,
            wallet=runtime.address(network),
            fingerprint=hashlib.sha256(identity.encode()).hexdigest(),
            key=ask.key,
            batch=batch,
            message=ask.message and printable(redact(ask.message))[:MAX_MESSAGE_CHARACTERS],
            created_at=runtime.clock.now(),
            expires_at=ask.expires_at.timestamp() if ask.expires_at else None,
        )

    def join(self, tickets: Sequence[Ticket]) -> None:
        """Point each ticket at the earlier operation that it repeats, if there is one."""
        with self._lock:
            # Taken first: one that is answered during the query must not look abandoned.
            spoken_for = set(self.under_way)
            history = self._load_key_history(tickets)
            unnamed = [t for t in tickets if not (self._join_named(t, history) or t.operation.key)]
            spoken_for.update(ticket.operation.id for ticket in tickets)
            keyless = Counter(ticket.operation.fingerprint for ticket in unnamed)
            equals: dict[str, list[Operation]] = {}
            for each in self._runtime.journal.joinable(keyless) if keyless else ():
                if each.id not in spoken_for and (not _is_void(each) or _is_reversibly_void(each)):
                    equals.setdefault(each.fingerprint, []).append(each)
            for fingerprint, found in equals.items():
                equals[fingerprint] = self.partial_lists.filter_candidates(
                    found, keyless[fingerprint]
                )
            for ticket in unnamed:
                if earlier := equals.get(ticket.operation.fingerprint):
                    ticket.operation, ticket.replayed = earlier.pop(0), True
                    if _is_void(ticket.operation):
                        ticket.refusal = build_finality_error(ticket.operation)
            # A joined one stays open to every retry, or two threads that retry would pay twice.
            self.under_way.update((t.operation.id, t) for t in tickets if not t.replayed)

    def release(self, tickets: Sequence[Ticket]) -> None:
        """Their caller awaits them no longer."""
        with self._lock:
            for ticket in tickets:
                if self.under_way.get(ticket.request.id) is ticket:
                    del self.under_way[ticket.request.id]

    def join_by_key(self, ticket: Ticket) -> bool:
        """Whether a new operation's key is taken. Asked again inside its first commit."""
        return self._join_named(ticket, self._load_key_history([ticket]))

    def _load_key_history(self, tickets: Sequence[Ticket]) -> _KeyHistory:
        keys = {t.operation.key for t in tickets if t.operation.key and not t.operation.revision}
        history: _KeyHistory = {}
        for operation in self._runtime.journal.list_by_keys(keys):
            history.setdefault((operation.wallet, operation.key), []).append(operation)
        return history

    def _join_named(self, ticket: Ticket, history: _KeyHistory) -> bool:
        """Resolve a request by its `Ask.once` or its key. Return False if it is a new payment."""
        new = ticket.operation
        if new.revision:
            return False
        if ticket.once and (used := self._runtime.journal.load(new.id)):
            ticket.operation, ticket.replayed = used, True
            return True
        earlier = history.get((new.wallet, new.key))
        return earlier is not None and resolve_key(ticket, earlier)

    def start_afresh(self, tickets: Sequence[Ticket]) -> None:
        """Part these from the operations that they joined, which ended and paid nothing."""
        self.answered(tickets, waited=True)
        for ticket in tickets:
            ticket.operation, ticket.replayed, ticket.refusal = ticket.request, False, None
        self.join(tickets)

    def answered(
        self, tickets: Sequence[Ticket], *, waited: bool, released_ids: Sequence[str] = ()
    ) -> None:
        """Keep joinable what the caller was not told the end of, and the rows of partial lists.

        `released_ids` are rows that `partial_lists` no longer retains.
        """
        undecided = ("unknown", "refused", "pending") if waited else ("unknown", "refused")
        own = [
            ticket
            for ticket in tickets
            if ticket.operation.revision and ticket.operation.session_id == self._runtime.session.id
        ]
        ids: dict[bool, list[str]] = {False: list(released_ids), True: []}
        for ticket in own:
            status = ticket.operation.status
            joinable = status in undecided or (ticket.replayed and status == "pending")
            if ticket.replayed and not ticket.request.key:
                joinable |= ticket.refusal is not None or _is_reversibly_void(ticket.operation)
            is_retained = self.partial_lists.is_retained(ticket.operation.id)
            ids[joinable or is_retained].append(ticket.operation.id)
        if own or released_ids:
            # Losing this write leaves them joinable, which errs on the safe side.
            with self._runtime.journal.transaction(durable=False):
                for joinable, some in ids.items():
                    self._runtime.journal.mark_asked(some, joinable=joinable)


def _is_void(operation: Operation) -> bool:
    """It ended with nothing paid, and was never signed or has been reported failed already."""
    return (
        operation.ended
        and not operation.took_effect
        and (operation.abandoned == "failed" or not any(s.attempts for s in operation.steps))
    )


def _is_reversibly_void(operation: Operation) -> bool:
    """Whether a repeated request must wait, because a reorg could still pay the void one."""
    return _is_void(operation) and may_still_pay(operation)
