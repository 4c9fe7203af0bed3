"""What a plugin implements to move money: a kind of operation, and perhaps a sender."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import BaseModel

from agent_sdk_core.assets import Change
from agent_sdk_core.errors import AgentError, OutcomeUnknownError, as_agent_error
from agent_sdk_core.models import Result
from agent_sdk_core.operations.effects import Effects
from agent_sdk_core.operations.model import Attempt, Leg, Operation, Rejection, Step

if TYPE_CHECKING:
    from agent_sdk_core.services import Services


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """How an operation will be carried out."""

    # In plain words, for the person who approves it or reads the history.
    summary: str
    steps: Sequence[Step]
    # Binds every step. If None, the effects are whatever the steps' senders find.
    effects: Effects | None = None
    # Replaces the operation's state, as when planning took a fresh quote.
    state: BaseModel | None = None
    # Operations of one wallet with the same lock send their steps one after the other.
    lock: str | None = None
    # Seconds after which a step that is still unsigned lapses.
    lifetime: float = 600


@dataclass(frozen=True, slots=True, kw_only=True)
class Draft:
    """A step that was estimated and simulated, and is ready to sign."""

    effects: Effects = Effects()
    # Whatever the sender needs in `sign`. It is not stored.
    unsigned: Any = None
    # For networks with nonces: whose sequence this is, and the count that the network reports.
    lane: str | None = None
    floor: int = 0
    # Without nonces: the name of the `ActivitySource` that lists the wallet's earlier activity.
    activity_source: str | None = None
    # The caller asked for this very sequence number.
    sequence: int | None = None
    # There is nothing to do, as when an allowance already suffices.
    skip: bool = False


@dataclass(frozen=True, slots=True)
class Report:
    """Evidence about a step.

    "unknown" changes nothing. "refused" counts only from the step's first `submit`. "expired"
    is proof that no attempt can ever land, so the step is signed afresh. An ended step is
    checked again until a report is `final`; reporting "pending" then undoes its end.
    """

    status: Literal[
        "unknown", "pending", "resting", "refused", "expired", "succeeded", "failed", "cancelled"
    ]
    landed: str | None = None
    final: bool = False
    # All of the step's changes so far, not only the new ones.
    changes: Sequence[Change] = ()
    error: AgentError | None = None
    # Replaces the step's notes, unless None.
    notes: dict[str, Any] | None = None
    # A bump or cancellation, which is committed first and then submitted. It is discarded if its
    # `fee_increase` cannot be reserved.
    replacement: Attempt | None = None
    # New values of `Attempt.rejection`, by the attempt's reference. They apply with any status.
    rejections: Mapping[str, Rejection | None] = field(default_factory=dict)


class Sender(ABC):
    """Carries steps to a network or venue. Each method answers every leg, in order.

    From `submit` or `check`, an error means "unknown": for its leg if it is returned, and for
    all if it is raised. A sender of steps that are only watched implements `check` alone.
    """

    def prepare(self, legs: Sequence[Leg]) -> Sequence[Draft | AgentError]:
        """Estimate and simulate, counting the legs' total against the balance. Sign nothing."""
        raise NotImplementedError

    def sign(self, leg: Leg, draft: Draft, sequence: int | None) -> Attempt:
        """Sign, inside the journal's commit. Be quick, and let nothing leave the process."""
        raise NotImplementedError

    def submit(self, legs: Sequence[Leg], wait: float) -> Sequence[Report | AgentError]:
        """Send each step's newest attempt. The network may be asked to answer within `wait` s."""
        raise NotImplementedError

    @abstractmethod
    def check(self, legs: Sequence[Leg]) -> Sequence[Report | AgentError]:
        """Look, without waiting. Send recorded bytes again where needed, unless refused."""

    def pause(self, checks: int) -> float:
        """Seconds to wait before the next check, after that many."""
        return min(0.02 * checks**2, 1.0)


class Outcome(Result):
    """What the data of every call that moves money has. The road fills in all but `status`."""

    status: str
    replayed: bool = False
    suggested: bool = False
    suggestionId: str | None = None
    operationId: str = ""


class OperationKind[S: BaseModel, R: Outcome](ABC):
    """A way to move money. The core gives it the journal, idempotency, review and recovery."""

    state_type: type[S]
    # Raise it when `state_type` changes, and convert older states in `upgrade`.
    version: ClassVar[int] = 1
    # Whether it can run on simulated funds. If not, it is refused outside live mode.
    on_paper: ClassVar[bool] = False
    # Whether stopping the session cancels it, as for a resting order.
    cancel_on_stop: ClassVar[bool] = False

    def __init__(self, services: Services) -> None:
        self.services = services

    @abstractmethod
    def network(self, state: S) -> str:
        """The network whose wallet pays."""

    @abstractmethod
    def identity(self, state: S) -> Any:
        """The JSON value that makes two requests the same payment. No quote, fee or message."""

    @abstractmethod
    def plan(self, state: S) -> Plan:
        """Choose the steps. Called again when a person approves, so look afresh each time."""

    @abstractmethod
    def result(self, operation: Operation) -> R:
        """The caller's data, for an operation that may be held, under way or ended."""

    def plan_all(self, states: Sequence[S]) -> Sequence[Plan | AgentError]:
        """Plan a list. Override it where planning makes requests that could be shared."""
        return [self.try_plan(state) for state in states]

    def try_plan(self, state: S) -> Plan | AgentError:
        try:
            return self.plan(state)
        except Exception as error:
            return as_agent_error(error)

    def sender(self, step: Step) -> Sender:
        """Who carries a step: by default, its network's chain. Return the same object each time."""
        return self.services.chain(step.network)

    def is_exit(self, operation: Operation) -> bool:
        """Whether it only sells or withdraws into the session's own wallet.

        An exit is signed even while the journal lacks some of the wallet's transactions.
        """
        return False

    def vet(self, operation: Operation, draft: Draft) -> None:  # noqa: B027
        """Raise to refuse the current step, for what its simulation shows."""

    def error(self, operation: Operation, *, waited: bool) -> AgentError | None:
        """The error to answer with, or None to answer with `result`."""
        facts: dict[str, Any] = {"operation_id": operation.id, "tx_hash": operation.reference}
        if failure := operation.failure:
            return failure.as_error(**(facts if operation.revision else {}))
        if operation.status == "unknown" or (waited and operation.status == "pending"):
            cause = f" {operation.rejection.message}" if operation.rejection else ""
            return OutcomeUnknownError(
                f"{operation.summary}: it is recorded and may still take effect.{cause} Do not pay "
                f"another way. Ask again with the same request, or call "
                f"agent.operation({operation.id!r}, wait=True); neither pays twice.",
                **facts,
            )
        return None

    def upgrade(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        """Convert a state that an older `version` stored."""
        raise NotImplementedError

    def state_of(self, operation: Operation) -> S:
        stored = operation.state
        if operation.version < self.version:
            stored = self.upgrade(stored, operation.version)
        return self.state_type.model_validate(stored)
