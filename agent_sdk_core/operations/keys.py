"""Idempotency keys: what the earlier operations with a key mean for a new request."""

from collections.abc import Sequence

from agent_sdk_core.errors import InvalidRequestError, RefusedError, UnavailableError
from agent_sdk_core.operations.commit import Ticket
from agent_sdk_core.operations.effects import Effects
from agent_sdk_core.operations.model import Operation


def find_key_owner(operations: Sequence[Operation]) -> Operation | None:
    """Return the latest of one key's `operations` that is open or moved funds.

    A failure that a reorg turned into a payment therefore outranks a later failure.
    """
    return next((o for o in reversed(operations) if not o.ended or o.took_effect), None)


def resolve_key(ticket: Ticket, history: Sequence[Operation]) -> bool:
    """Deduplicate or refuse `ticket` by its key's `history`. Return False if the key is free."""
    request = ticket.operation
    if owner := find_key_owner(history):
        if owner.fingerprint == request.fingerprint:
            ticket.operation, ticket.replayed = owner, True
        else:
            ticket.operation = request.stop("failed", _build_conflict_error(owner))
        return True
    equal = next((o for o in reversed(history) if o.fingerprint == request.fingerprint), None)
    if equal and equal.status == "rejected" and not equal.reopened:
        ticket.operation, ticket.replayed = equal, True
        ticket.refusal = _build_rejection_error(equal)
        return True
    if failed := next(filter(may_still_pay, reversed(history)), None):
        ticket.operation, ticket.replayed = failed, True
        ticket.refusal = build_finality_error(failed)
        return True
    return False


def may_still_pay(failed: Operation) -> bool:
    """Whether a reorg could turn the `failed` operation into a payment to another party."""
    is_reversible = any(step.is_watched and step.status != "succeeded" for step in failed.steps)
    return is_reversible and not _is_trade(failed.effects)


def _is_trade(effects: Effects) -> bool:
    """Whether the wallet receives an asset in exchange, as opposed to nothing or its change."""
    paid_assets = {f.asset for f in effects.outflows if f.how == "transfer" and not f.trusted}
    return not effects.unknown and any(f.asset not in paid_assets for f in effects.inflows)


def _build_conflict_error(owner: Operation) -> InvalidRequestError:
    return InvalidRequestError(
        f"The idempotency key {owner.key!r} belongs to another payment ({owner.summary}). "
        "Use a new key for a new payment.",
        code="key_conflict",
        operation_id=owner.id,
    )


def build_finality_error(failed: Operation) -> UnavailableError:
    relation = f"with the idempotency key {failed.key!r}" if failed.key else "that this repeats"
    return UnavailableError(
        f"The operation {relation} ({failed.summary}) has the status {failed.status}, but that is "
        "not final: a reorg could still pay it. Nothing was signed. Do not pay another way. Repeat "
        "the request after the network has finalized the block.",
        code="failure_not_final",
        operation_id=failed.id,
    )


def _build_rejection_error(rejected: Operation) -> RefusedError:
    return RefusedError(
        f"A person rejected this request under the idempotency key {rejected.key!r} "
        f"({rejected.summary}). To allow it again, run: agent-sdk approvals reopen {rejected.id}",
        code="rejected",
        operation_id=rejected.id,
    )
