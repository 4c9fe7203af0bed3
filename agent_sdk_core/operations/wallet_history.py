"""Refuses new payments while the journal lacks transactions that the wallet has signed."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from agent_sdk_core.errors import AgentError, RefusedError, as_agent_error
from agent_sdk_core.operations.activity import ActivitySource
from agent_sdk_core.operations.kind import Draft
from agent_sdk_core.operations.model import Operation

if TYPE_CHECKING:
    from agent_sdk_core.contracts import State
    from agent_sdk_core.runtime import Runtime

# Its scopes are wallet addresses, and its keys are nonce lanes or activity sources' scopes.
STATE_NAMESPACE = "(wallets)"
# Set by migration 0003: the first observation in each of the wallet's scopes is adopted.
MIGRATED_KEY = "(migrated)"
# Bounds the number of nonces that one check counts in the journal.
CHECKPOINT_INTERVAL = 256


class _Document(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class UnknownActivity(_Document):
    """What the wallet signed and the journal lacks, with the position that adopts it."""

    description: str
    nonce: int = 0
    cursor: str | None = None


class _Checkpoint(_Document):
    """How much of one wallet's history in one scope is accounted for."""

    version: Literal[1] = 1
    # A person accepted all lower nonces.
    adopted_nonce: int = 0
    # All lower nonces are adopted or in the journal.
    verified_nonce: int = 0
    # The highest nonce at which an unknown transaction replaced one of the journal's.
    conflict_nonce: int = -1
    cursor: str | None = None
    unknown: UnknownActivity | None = None

    def adopt(self, activity: UnknownActivity) -> _Checkpoint:
        return self.model_copy(
            update={
                "adopted_nonce": max(self.adopted_nonce, activity.nonce),
                "verified_nonce": max(self.verified_nonce, activity.nonce),
                "cursor": activity.cursor,
                "unknown": None,
            }
        )


class _Target(NamedTuple):
    """The history that one draft depends on."""

    wallet: str
    network: str
    lane: str | None
    network_nonce: int
    activity_source: str | None


class WalletHistory:
    """Compares the live journal with the networks' own records of the session's wallets."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._journal = runtime.journal

    @cached_property
    def _state(self) -> State:
        return self._runtime.open_state(STATE_NAMESPACE)

    def is_shared(self, wallet: str) -> bool:
        addresses = self._runtime.config.get("SHARED_WALLETS", "").replace(",", " ")
        return wallet.lower() in addresses.lower().split()

    def check_drafts(self, drafts: Sequence[tuple[Operation, Draft]]) -> list[AgentError | None]:
        """For each draft, the error that forbids signing it."""
        errors: list[AgentError | None] = [None] * len(drafts)
        if self._runtime.session.mode != "live":
            return errors
        errors_by_target: dict[_Target, AgentError | None] = {}
        duplicates = self._journal.find_duplicates(
            [operation for operation, _ in drafts if operation.key and not operation.revision]
        )
        for index, (operation, draft) in enumerate(drafts):
            step = operation.step
            # Signing again at a step's own nonce adds no payment.
            if draft.skip or step.sequence is not None:
                continue
            try:
                if self._runtime.kind(operation.kind).is_exit(operation):
                    continue
                wallet = self._runtime.address(step.network)
            except Exception as error:
                errors[index] = as_agent_error(error)
                continue
            target = _Target(wallet, step.network, draft.lane, draft.floor, draft.activity_source)
            if target not in errors_by_target:
                errors_by_target[target] = self._check_target(target)
            errors[index] = errors_by_target[target]
            if not errors[index] and operation.id in duplicates:
                errors[index] = _build_duplicate_error(duplicates[operation.id])
        return errors

    def _check_target(self, target: _Target) -> AgentError | None:
        wallet, unknown = target.wallet, None
        if self.is_shared(wallet):
            return None
        try:
            if target.lane:
                unknown = self.check_nonce(
                    wallet, target.network, target.lane, target.network_nonce
                )
            if target.activity_source and not unknown:
                unknown = self.check_source(target.activity_source)
        except Exception as error:
            return as_agent_error(error)
        if unknown is None:
            return None
        return RefusedError(
            f"The wallet {wallet} has activity that this store does not know "
            f"({unknown.description}), so this payment may have been made already. Nothing was "
            "signed. If another store has the wallet's journal, set AGENT_SDK_HOME or "
            "AGENT_SDK_DATABASE_URL to it. Otherwise check what was paid, and run `agent-sdk "
            f"wallet adopt {wallet}`. For a key that is also used elsewhere, list the address in "
            "AGENT_SDK_SHARED_WALLETS.",
            code="journal_behind",
            wallet=wallet,
            network=target.network,
        )

    def check_nonce(
        self, wallet: str, network: str, lane: str, network_nonce: int
    ) -> UnknownActivity | None:
        """Record and return the nonces below `network_nonce` that the journal lacks."""

        def compare(checkpoint: _Checkpoint | None) -> _Checkpoint:
            if checkpoint is None:
                checkpoint = _Checkpoint()
                if self._is_migrated(wallet):
                    # The journal's own nonces count too, since the node may lag behind them.
                    highest, _ = self._journal.lane(lane)
                    nonce = max(network_nonce, 0 if highest is None else highest + 1)
                    return checkpoint.adopt(UnknownActivity(description="", nonce=nonce))
            # A lagging node does not withdraw what an earlier check saw.
            observed_nonce = checkpoint.unknown.nonce if checkpoint.unknown else 0
            start = checkpoint.verified_nonce
            end = max(network_nonce, observed_nonce, checkpoint.conflict_nonce + 1, start)
            unknown_count = end - start - self._journal.count_slots(lane, start, end)
            unknown_count += checkpoint.conflict_nonce >= checkpoint.adopted_nonce
            if unknown_count:
                description = f"{unknown_count} of its {end} transactions on {network}"
                unknown = UnknownActivity(description=description, nonce=end)
                return checkpoint.model_copy(update={"unknown": unknown})
            if end - start >= CHECKPOINT_INTERVAL:
                return checkpoint.model_copy(update={"verified_nonce": end})
            return checkpoint

        return self._update(wallet, lane, compare).unknown

    def check_source(self, name: str) -> UnknownActivity | None:
        """Record and return what an activity source has and the journal lacks.

        Each job reads it once, since an older copy can replace the store between two jobs. A view
        reads it at each call.
        """
        runtime = self._runtime
        source = self.get_source(name)
        wallet = runtime.address(source.network)
        stored = self._load(wallet, source.scope)
        previous = stored or _Checkpoint()
        is_checked = previous.unknown or name in runtime.checked_activity_sources
        if is_checked and runtime.job.command != "view":
            return previous.unknown
        activity = source.get_activity(previous.cursor, self._journal.filter_unknown_references)

        def apply(checkpoint: _Checkpoint | None) -> _Checkpoint:
            current = checkpoint or _Checkpoint()
            if current.cursor != previous.cursor:
                # Another process has checked or adopted the wallet meanwhile.
                return current
            if activity.unknown and (checkpoint or not self._is_migrated(wallet)):
                description = f"{activity.unknown} on {name}"
                unknown = UnknownActivity(description=description, cursor=activity.cursor)
                return current.model_copy(update={"unknown": unknown})
            if current.unknown:
                return current
            return current.model_copy(update={"cursor": activity.cursor})

        unknown = self._update(wallet, source.scope, apply).unknown
        runtime.checked_activity_sources.add(name)
        return unknown

    def get_source(self, name: str) -> ActivitySource:
        source: ActivitySource = self._runtime.provide(
            "register_activity_sources", name, "activity source"
        )
        return source

    def record_updates(self, updates: Iterable[tuple[Operation, Operation]]) -> None:
        """Index new signatures, and note replacements by unknown ones. Call it in their commit."""
        if self._runtime.session.mode != "live":
            return
        references: set[str] = set()
        failed: list[Operation] = []
        for old, new in updates:
            references |= _get_references(new) - _get_references(old)
            if old.failure != new.failure:
                failed.append(new)
        self._journal.add_references(references)
        for operation in failed:
            self._record_conflict(operation)

    def _record_conflict(self, operation: Operation) -> None:
        failure = operation.failure
        if not (failure and (replacement := failure.facts.get("replaced_by"))):
            return
        wallet, lane, nonce = operation.wallet, operation.step.lane, operation.step.sequence
        if lane is None or nonce is None or self.is_shared(wallet):
            return
        if not self._journal.filter_unknown_references([replacement]):
            return
        checkpoint = self._load(wallet, lane)
        if checkpoint is None and self._is_migrated(wallet):
            return
        checkpoint = checkpoint or _Checkpoint()
        if nonce > checkpoint.conflict_nonce:
            self._save(wallet, lane, checkpoint.model_copy(update={"conflict_nonce": nonce}))

    def list_unknown_activity(self, wallet: str) -> dict[str, UnknownActivity]:
        """By scope, what checks have found since the wallet was last adopted."""
        checkpoints = self._load_all(wallet)
        return {scope: each.unknown for scope, each in checkpoints.items() if each.unknown}

    def adopt_activity(self, wallet: str, scope: str, activity: UnknownActivity) -> None:
        self._update(wallet, scope, lambda stored: (stored or _Checkpoint()).adopt(activity))

    def reset_checks(self, wallet: str) -> None:
        """After a restore: compare the journal with the networks again, and trust no migration."""
        with self._state.transaction():
            self._state.delete(wallet, MIGRATED_KEY)
            for scope, checkpoint in self._load_all(wallet).items():
                self._save(wallet, scope, checkpoint.model_copy(update={"unknown": None}))

    def _is_migrated(self, wallet: str) -> bool:
        return self._state.get(wallet, MIGRATED_KEY) is not None

    def _load(self, wallet: str, scope: str) -> _Checkpoint | None:
        entry = self._state.get(wallet, scope)
        return _Checkpoint.model_validate_json(entry.value) if entry else None

    def _load_all(self, wallet: str) -> dict[str, _Checkpoint]:
        return {
            scope: _Checkpoint.model_validate_json(document)
            for scope, document in self._state.items(wallet).items()
            if scope != MIGRATED_KEY
        }

    def _save(self, wallet: str, scope: str, checkpoint: _Checkpoint) -> None:
        self._state.set(wallet, scope, checkpoint.model_dump_json().encode())

    def _update(
        self, wallet: str, scope: str, change: Callable[[_Checkpoint | None], _Checkpoint]
    ) -> _Checkpoint:
        """Apply `change` atomically. The write lock is taken only if it changes something."""
        stored = self._load(wallet, scope)
        if stored is not None and change(stored) == stored:
            return stored
        with self._state.transaction():
            stored = self._load(wallet, scope)
            checkpoint = change(stored)
            self._save(wallet, scope, checkpoint)
        is_first_finding = checkpoint.unknown and not (stored and stored.unknown)
        if is_first_finding and self._runtime.job.command != "view":
            # The log shows it even if the agent ignores the refused call's result.
            self._runtime.log(
                f"New payments are refused until `agent-sdk wallet adopt {wallet}`: the wallet has "
                "activity that this store does not know.",
                error=True,
            )
        return checkpoint


def _get_references(operation: Operation) -> set[str]:
    return {attempt.reference for step in operation.steps for attempt in step.attempts}


def _build_duplicate_error(earlier: Operation) -> RefusedError:
    option = f"--session {earlier.session_id}"
    return RefusedError(
        f"Another agent's session {earlier.session_id} made the same payment from this wallet "
        f"with the idempotency key {earlier.key!r}. Nothing was signed. If this agent is that one, "
        f"renamed or moved, run `agent-sdk identity link {option}` in its directory. If both must "
        f"pay, run `agent-sdk identity separate {option}` there.",
        code="ambiguous_agent",
        earlier_operation_id=earlier.id,
    )
