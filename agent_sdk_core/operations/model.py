"""An operation as the journal stores it. A change to these fields needs a migration."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field

from agent_sdk_core.amounts import UNSCALED
from agent_sdk_core.assets import Asset, Change
from agent_sdk_core.errors import AgentError, restore_error
from agent_sdk_core.operations.effects import Effects, Flow
from agent_sdk_core.redaction import printable, redact, redact_values

type StepStatus = Literal[
    "waiting",  # Not signed yet.
    "skipped",
    "unknown",  # Signed and recorded, with no evidence of what became of it.
    "pending",  # The network has it.
    "resting",  # Accepted, and may stay so for long: nobody waits for it.
    "refused",  # Reported as failed, but its bytes could still land.
    "succeeded",
    "failed",
    "cancelled",
]

IN_FLIGHT = frozenset({"unknown", "pending", "resting", "refused"})
ENDED = frozenset({"succeeded", "failed", "cancelled", "expired", "rejected"})
_STORED_FIELDS = frozenset({"phrase", "code", "message", "retryable", "facts"})


@dataclass(frozen=True, slots=True)
class Failure:
    """An `AgentError` that can be stored."""

    phrase: str
    code: str
    message: str
    retryable: bool = False
    facts: dict[str, Any] = field(default_factory=dict)
    # The error's class and its own attributes, until the operation is reloaded.
    error_type: Annotated[Any, Field(exclude=True)] = field(default=None, compare=False)
    attributes: Annotated[Any, Field(exclude=True)] = field(default=(), compare=False, repr=False)

    @classmethod
    def of(cls, error: AgentError) -> Self:
        message = printable(redact(error.message))
        attributes = tuple(item for item in vars(error).items() if item[0] not in _STORED_FIELDS)
        facts = redact_values(error.facts)
        return cls(
            error.phrase, error.code, message, error.retryable, facts, type(error), attributes
        )

    def as_error(self, **facts: Any) -> AgentError:
        details = self.facts | facts | {"code": self.code, "retryable": self.retryable}
        error = restore_error(self.phrase, self.message, details, self.error_type)
        vars(error).update(self.attributes)
        return error


@dataclass(frozen=True, slots=True, kw_only=True)
class FeeIncrease:
    """How far a replacement's maximum fee exceeds `previous_fee`, the highest reserved so far.

    A sender sets the first four fields, and the engine the payer and its reservations.
    """

    asset: Asset
    previous_fee: int
    amount: int
    # The part of `amount` that is reserved already, as the value that a cancellation does not send.
    offset: int = 0
    session_id: int | None = None
    reservations: tuple[Reservation, ...] = ()

    @property
    def net_amount(self) -> int:
        """The increase in the step's maximum outflow."""
        return self.amount - self.offset

    def get_paid_amount(self, step: Step) -> int:
        """The part of the step's actual fee that this increase covers."""
        fee = step.get_paid_fee(self.asset)
        return min(max(fee - self.previous_fee - self.offset, 0), self.net_amount)


@dataclass(frozen=True, slots=True)
class Rejection:
    """The network's error for an attempt since the Unix time `since`. It can still take effect."""

    code: str
    message: str
    since: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt:
    """Signed bytes, and the hash or id by which the network will know them."""

    reference: str
    payload: str = field(repr=False)
    signed_at: float
    # These bytes take the step's place and move nothing.
    cancels: bool = False
    fee_increase: FeeIncrease | None = None
    rejection: Rejection | None = None
    # The sender's own record, such as the fees that it offered.
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Step:
    """One thing to sign and send, or to wait for. A kind sets the first four fields."""

    name: str
    network: str
    # What to do, as JSON in the sender's own terms.
    call: dict[str, Any] = field(default_factory=dict)
    # False for a step that is only watched, such as a bridge's arrival.
    signs: bool = True

    status: StepStatus = "waiting"
    # At most one attempt can take effect: they share a sequence number, or the others expired.
    attempts: tuple[Attempt, ...] = ()
    lane: str | None = None
    sequence: int | None = None
    # The most that its fees can cost without a fee increase.
    max_fees: tuple[Flow, ...] = ()
    # What a person, or a gap in the lane, asks of the sender.
    wanted: Literal["bump", "cancel"] | None = None
    # The hash or id of what took effect.
    landed: str | None = None
    final: bool = False
    changes: tuple[Change, ...] = ()
    failure: Failure | None = None
    # The sender's own record of its evidence, such as the block.
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def reference(self) -> str | None:
        """The hash or id to show: what landed, else that of `payment_attempt`."""
        attempt = self.payment_attempt
        return self.landed or (attempt.reference if attempt else None)

    @property
    def payment_attempt(self) -> Attempt | None:
        """The latest attempt that pays, preferring one without a rejection."""
        paying = (each for each in reversed(self.attempts) if not each.cancels)
        return min(paying, key=lambda attempt: attempt.rejection is not None, default=None)

    def get_paid_fee(self, asset: Asset) -> int:
        return sum(c.amount for c in self.changes if c.is_gas and c.token.asset == asset)

    def apply_rejections(self, rejections: Mapping[str, Rejection | None]) -> Self:
        """A copy whose attempts have `rejections`, which are keyed by reference."""
        attempts = tuple(
            replace(each, rejection=rejections.get(each.reference, each.rejection))
            for each in self.attempts
        )
        return replace(self, attempts=attempts)

    @property
    def is_watched(self) -> bool:
        """Whether evidence can still change it."""
        return self.status in IN_FLIGHT or (self.status in ENDED and not self.final)


@dataclass(frozen=True, slots=True, kw_only=True)
class Reservation:
    """A claim on a budget, which is refused if it takes the account past `cap`.

    `amount` is held until the operation's bytes can no longer land. After that `kept` stays on
    the account if the operation took effect, or `wasted` if it only paid fees, for `window`
    seconds or for good. With `asset` set, the account also follows what the session really
    moved of that asset, and the unpaid part of `max_fee` is held until a success is final, since
    a reorg can mine it again at a higher price.
    """

    account: str
    amount: int
    cap: int
    kept: int = 0
    wasted: int = 0
    window: int | None = None
    asset: Asset | None = None
    max_fee: int = 0
    # The refusal's message. "{used}" becomes what is in use, by `decimals` and `multiplier`.
    refusal: str = ""
    decimals: int = 0
    multiplier: Annotated[Decimal, Field(exclude=True)] = field(default=UNSCALED, compare=False)
    # Asked inside the commit: whether what the review read has changed, so that it must be redone.
    is_outdated: Annotated[Callable[[], bool] | None, Field(exclude=True)] = field(
        default=None, compare=False
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class Operation:
    """One request to move money, from the asking to the final outcome."""

    id: str
    # Counts its commits. 0 means that it is not in the journal.
    revision: int = 0
    kind: str
    version: int
    state: dict[str, Any]
    session_id: int
    job_id: str
    network: str
    wallet: str
    # A digest of its identity: what makes two requests the same payment.
    fingerprint: str
    key: str | None = None
    # Shared by the rows of a list, which a person approves together.
    batch: str
    message: str | None = None
    created_at: float
    expires_at: float | None = None

    summary: str = ""
    steps: tuple[Step, ...] = ()
    # What its kind declared, which binds each step; and that with the fees, as last reviewed.
    declared: Effects | None = None
    effects: Effects = Effects()
    reservations: tuple[Reservation, ...] = ()
    # No step is signed after this.
    deadline: float | None = None
    lock: str | None = None
    locked: bool = False

    hold: Literal["suggested", "approved"] | None = None
    # What the person saw when they approved it.
    approved: Effects | None = None
    # Why it ended without signing its next step.
    stopped: Literal["failed", "cancelled", "expired", "rejected"] | None = None
    stop_reason: Failure | None = None
    # It was reported failed, or is no longer wanted: whatever lands, no further step is signed.
    abandoned: Literal["failed", "cancelled"] | None = None
    # A person lifted its rejection, so an equal request with its key is a new operation.
    reopened: bool = False

    @property
    def index(self) -> int:
        """The first step that is not done, else the last."""
        for index, step in enumerate(self.steps):
            if step.status in ("succeeded", "skipped"):
                continue
            # A reorg can undo a step after the next was signed, and that one may still pay.
            if step.status not in ENDED or not any(s.attempts for s in self.steps[index + 1 :]):
                return index
        return len(self.steps) - 1

    @property
    def step(self) -> Step:
        return self.steps[self.index]

    @property
    def status(self) -> str:
        if self.stopped or self.hold or not self.steps:
            return self.stopped or self.hold or "pending"
        status = self.step.status
        return "pending" if status == "waiting" else "succeeded" if status == "skipped" else status

    @property
    def ended(self) -> bool:
        return self.status in ENDED

    @property
    def is_watched(self) -> bool:
        return not self.ended or any(step.is_watched for step in self.steps)

    @property
    def awaits_signature(self) -> bool:
        if self.stopped or self.hold == "suggested":
            return False
        return not self.steps or self.step.status == "waiting"

    @property
    def is_sending(self) -> bool:
        """Whether a step that we sign is still to be signed, or has yet to land."""
        return self.status in ("approved", "pending", "unknown") and (
            not self.steps
            or any(
                step.signs and step.status in ("waiting", "unknown", "pending")
                for step in self.steps
            )
        )

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(change for step in self.steps for change in step.changes)

    @property
    def took_effect(self) -> bool:
        """It succeeded, or moved funds on its way to another end."""
        return self.status == "succeeded" or any(not change.is_gas for change in self.changes)

    @property
    def failure(self) -> Failure | None:
        if self.status == "succeeded" or not (self.ended or self.status == "refused"):
            return None
        return self.stop_reason or self.step.failure

    @property
    def rejection(self) -> Rejection | None:
        """Why the network rejects the current step, while its outcome is unknown."""
        if self.status not in ("unknown", "pending") or not self.steps:
            return None
        return attempt.rejection if (attempt := self.step.payment_attempt) else None

    @property
    def reference(self) -> str | None:
        """The hash or id of the latest step that we signed."""
        return next((step.reference for step in reversed(self.steps) if step.attempts), None)

    def with_step(self, index: int, step: Step) -> Self:
        return replace(self, steps=(*self.steps[:index], step, *self.steps[index + 1 :]))

    def stop(
        self, how: Literal["failed", "cancelled", "expired", "rejected"], error: AgentError
    ) -> Self:
        """End it before its next step is signed."""
        return replace(self, stopped=how, stop_reason=Failure.of(error), hold=None)


class Leg(NamedTuple):
    """One step of one operation, as a sender gets it."""

    operation: Operation
    position: int

    @property
    def step(self) -> Step:
        return self.operation.steps[self.position]
