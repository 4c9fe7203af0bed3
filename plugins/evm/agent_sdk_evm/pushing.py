"""Keeps steps that have not landed moving: sends them again, or has them replaced."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from agent_sdk_core import Attempt, Leg, Report, Step
from agent_sdk_evm.dialects import Verdict, verdict_of
from agent_sdk_evm.rejections import get_rejection_update, must_cancel, select_active_attempt
from agent_sdk_evm.replacing import Replacing, Trouble

if TYPE_CHECKING:
    from agent_sdk_evm.chain import EvmChain

# Bytes that a node took are sent again after this, and ever more rarely as they age.
RESEND_SECONDS = (2.0, 30.0)
RETRY_SECONDS = 0.25

OTHER_CHAIN = (
    "other_chain",
    "It was signed on a block that this chain lacks, as after a reorg or a rehearsal on a fork, "
    "and held up a later send, so it was cancelled. Ask again if it is still wanted.",
)


@dataclass(slots=True)
class Row:
    """A leg on its way through one check."""

    leg: Leg
    report: Report = Report("unknown")  # noqa: RUF009

    @property
    def step(self) -> Step:
        return self.leg.step

    @property
    def nonce(self) -> int:
        return self.step.sequence or 0

    def record_response(self, attempt: Attempt, response: object, now: float) -> None:
        """Apply the node's response to `attempt` to both `report` and `leg`."""
        if verdict_of(response) is Verdict.POOLED:
            self.report = replace(self.report, status="pending")
        if update := get_rejection_update(attempt, response, now):
            self.report = replace(self.report, rejections={**self.report.rejections, **update})
            operation, index = self.leg
            self.leg = Leg(operation.with_step(index, self.step.apply_rejections(update)), index)


class Pushing:
    """Remembers what was tried for each hash and when, so that no check repeats it too soon."""

    def __init__(self, chain: EvmChain) -> None:
        self._chain = chain
        self._node = chain.node
        self._clock = chain.services.clock
        self._replacing = Replacing(chain)
        self._accepted_at = chain.broadcasting.accepted_at
        # By hash, when each sort of effort was last made for it.
        self._tried_at: dict[str, dict[object, float]] = {}
        # By lane, the highest nonce that was seen waiting to land on this copy of the chain.
        self._awaited: dict[str | None, int] = {}

    def is_pooled(self, step: Step) -> bool:
        return self._select_attempt(step).reference in self._accepted_at

    def _select_attempt(self, step: Step) -> Attempt:
        return select_active_attempt(step, self._clock.now())

    def forget(self, step: Step) -> None:
        for attempt in step.attempts:
            self._accepted_at.pop(attempt.reference, None)
            self._tried_at.pop(attempt.reference, None)

    def sendable(self, rows: Sequence[Row], is_anchored: Callable[[Step], bool]) -> list[Row]:
        """Those whose bytes may go to this node. Any other is cancelled if it holds one up."""
        found = []
        for row in reversed(rows):
            step, awaited = row.step, self._awaited.get(row.step.lane, -1)
            if is_anchored(step) or must_cancel(step):
                self._awaited[step.lane] = max(awaited, row.nonce)
                found.append(row)
            elif row.nonce < awaited and self._replacing.is_overdue(step):
                row.report = replace(row.report, notes={"unwanted": list(OTHER_CHAIN)})
            else:
                warn_elsewhere(self._chain, row.leg)
        return found[::-1]

    def push(self, rows: Sequence[Row], count: int, *, may_replace: bool) -> None:
        """Send bytes again where they may be lost, and replace those that will not do."""
        responses = self._resend_attempts(
            [(row, self._select_attempt(row.step)) for row in rows if self._should_resend(row)]
        )
        # While the payment is still rejected, retry the cancellation that was rejected with it.
        cancellations = [
            (row, newest)
            for row in rows
            if (newest := row.step.attempts[-1]).cancels and newest.reference not in responses
            if (active := self._select_attempt(row.step)).rejection
            and active.reference in responses
        ]
        responses |= self._resend_attempts(cancellations)
        troubles, candidates = [], []
        for row in rows:
            active = self._select_attempt(row.step)
            trouble = Trouble(row.leg, active, row.nonce == count, responses.get(active.reference))
            troubles.append(trouble)
            # The node's fresh answer is never held back for an earlier look that had none.
            effort = row.step.wanted, verdict_of(trouble.answer), trouble.answer is None
            if may_replace and self._replacing.is_called_for(trouble) and self.is_due(row, effort):
                candidates.append((row, trouble))
        if candidates:
            replacements = self._replacing.sign_replacements((t for _, t in candidates), troubles)
            for (row, _), replacement in zip(candidates, replacements, strict=True):
                row.report = replace(row.report, replacement=replacement)

    def _resend_attempts(self, selected: Sequence[tuple[Row, Attempt]]) -> dict[str, Any]:
        """Send each row's attempt. Returns the node's responses by transaction hash."""
        attempts = [attempt for _, attempt in selected]
        responses = self._chain.broadcasting.send_attempts(attempts) if attempts else []
        for (row, attempt), response in zip(selected, responses, strict=True):
            row.record_response(attempt, response, self._clock.now())
        return {
            each.reference: response for each, response in zip(attempts, responses, strict=True)
        }

    def _should_resend(self, row: Row) -> bool:
        active = self._select_attempt(row.step)
        if must_cancel(row.step) and not active.cancels:
            return False
        if (accepted_at := self._accepted_at.get(active.reference)) is None:
            return self.is_due(row, ("send", active.reference))
        least, most = RESEND_SECONDS
        if self._clock.monotonic() - accepted_at < min(max(self.age(row) / 4, least), most):
            return False
        self._accepted_at.pop(active.reference, None)
        return True

    def age(self, row: Row) -> float:
        return abs(self._clock.now() - row.step.attempts[-1].signed_at)

    def is_due(self, row: Row, effort: object) -> bool:
        """Whether to try something again. Tries grow rarer as the step ages."""
        now, tried = (
            self._clock.monotonic(),
            self._tried_at.setdefault(row.step.attempts[-1].reference, {}),
        )
        pause = min(max(self.age(row) / 8, RETRY_SECONDS), RESEND_SECONDS[1] / 2)
        if effort in tried and now - tried[effort] < pause:
            return False
        tried[effort] = now
        return True


def warn_elsewhere(chain: EvmChain, leg: Leg) -> None:
    chain.warn_once(
        f"Operation {leg.operation.id} was signed on another copy of {chain.network}, such as a "
        "fork, so it is not sent to this node."
    )
