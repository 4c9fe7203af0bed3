"""Which of a step's attempts the node has rejected, and which one its pool should hold."""

from agent_sdk_core import Attempt, Rejection, RpcError, Step
from agent_sdk_evm.dialects import (
    REFUSALS,
    Verdict,
    is_internal_error,
    is_transient,
    quoted,
    refusal_error,
    verdict_of,
)

UNRECOGNIZED = "node_error"
# An unrecognized error counts as permanent once the node has repeated it for this long.
UNRECOGNIZED_TIMEOUT_SECONDS = 20


def must_cancel(step: Step) -> bool:
    return step.wanted == "cancel" or "unwanted" in step.notes


def parse_rejection(response: object, now: float) -> Rejection | None:
    """The rejection in a response to signed bytes. None if a resend or a higher fee may succeed."""
    if not isinstance(response, RpcError):
        return None
    if (verdict := verdict_of(response)) in REFUSALS:
        error = refusal_error(response)
        return Rejection(error.code, error.message, now)
    # Some gateways relay every rejection with HTTP 500.
    if verdict is Verdict.UNFAMILIAR and (
        is_internal_error(response) or not is_transient(response)
    ):
        return Rejection(UNRECOGNIZED, f"The node rejected it: {quoted(response)}.", now)
    return None


def get_rejection_update(
    attempt: Attempt, response: object, now: float
) -> dict[str, Rejection | None]:
    """What `response` changes about `attempt`, as an entry of `Report.rejections`."""
    previous, current = attempt.rejection, parse_rejection(response, now)
    is_inconclusive = current is None and verdict_of(response) is Verdict.UNFAMILIAR
    if is_inconclusive or (previous and previous.code) == (current and current.code):
        return {}
    return {attempt.reference: current}


def is_permanently_rejected(attempt: Attempt, now: float) -> bool:
    rejection = attempt.rejection
    return rejection is not None and (
        rejection.code != UNRECOGNIZED or abs(now - rejection.since) >= UNRECOGNIZED_TIMEOUT_SECONDS
    )


def select_active_attempt(step: Step, now: float) -> Attempt:
    """The attempt to rebroadcast and to outbid: the newest that the node does not reject."""
    newest_first = step.attempts[::-1]
    if must_cancel(step):
        candidates = [each for each in newest_first if each.cancels] or list(newest_first)
    else:
        # A node that rejects an automatic cancellation too may be failing, so retry the payment.
        candidates = [each for each in newest_first if not (each.cancels and each.rejection)]
    return min(candidates, key=lambda attempt: is_permanently_rejected(attempt, now))
