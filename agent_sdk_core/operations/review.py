"""Review: a step stays within what was declared, what a person saw, and each plugin's rules."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from agent_sdk_core.errors import AgentError, RefusedError, as_agent_error
from agent_sdk_core.operations.effects import Effects, Flow
from agent_sdk_core.operations.kind import Draft
from agent_sdk_core.operations.model import Operation

if TYPE_CHECKING:
    from agent_sdk_core.runtime import Runtime


def review(runtime: Runtime, operation: Operation, draft: Draft) -> Operation:
    """Return the operation with its effects and reservations, or raise `RefusedError`."""
    if runtime.session.mode == "live" and (faults := runtime.plugin_faults):
        raise RefusedError(
            f"Nothing live starts while a plugin is at fault. {faults[0]}", code="broken_plugin"
        )
    runtime.kind(operation.kind).vet(operation, draft)
    operation = replace(operation, effects=_effects(runtime, operation, draft))
    if (seen := operation.approved) and not (seen.unknown and not seen.outflows):
        now = operation.effects
        hidden = None if seen.unknown else now.unknown
        worse = hidden or now.stranger_to(seen) or now.excess_over(seen) or now.shortfall_from(seen)
        if worse:
            raise RefusedError(
                f"It is no longer what was approved: {worse}. Suggest it again.",
                code="beyond_approval",
            )
    try:
        found = runtime.call_hook("review_operation", operation=operation)
    except RefusedError:
        raise
    except Exception as raised:
        error = as_agent_error(raised)
        raise RefusedError(
            f"Its review failed. {error.message}", code="review_failed", retryable=error.retryable
        ) from raised
    return replace(operation, reservations=tuple(each for some in found for each in some))


def _effects(runtime: Runtime, operation: Operation, draft: Draft) -> Effects:
    """All that the operation may let out: what earlier steps did, and what is still to come."""
    spent = tuple(
        Flow(
            change.token.asset,
            change.amount,
            change.recipient,
            "fee" if change.is_gas else "transfer",
        )
        for change in operation.changes
        if change.direction == "out"
    )
    unpaid_fees = tuple(
        replace(fee, amount=amount)
        for step in operation.steps
        if step.status == "succeeded" and not step.final
        for fee in step.max_fees
        if (amount := fee.amount - step.get_paid_fee(fee.asset)) > 0
    )
    so_far = replace(draft.effects, outflows=spent + unpaid_fees + draft.effects.outflows)
    if (declared := operation.declared) is None:
        return so_far
    # Earlier steps passed this review, so they only use up what was declared for their parties.
    parties = {(flow.asset, flow.party) for flow in declared.outflows}
    transfers = Effects(
        (*(f for f in spent if (f.asset, f.party) in parties), *draft.effects.outflows)
    )
    excess = so_far.excess_over(declared) or (
        transfers.find_misdirected_transfer(declared)
        and transfers.find_misdirected_transfer(_normalize_parties(runtime, declared))
    )
    if excess:
        raise RefusedError(
            f"Its step {operation.step.name!r} goes beyond what it declared: {excess}.",
            code="beyond_effects",
        )
    # A venue's known contract may go unsimulated. Other code can move more than was declared.
    is_trusted = any(flow.trusted for flow in declared.outflows)
    unknown = declared.unknown or (None if is_trusted else so_far.unknown)
    return replace(declared, outflows=declared.outflows + so_far.fees, unknown=unknown)


def _normalize_parties(runtime: Runtime, declared: Effects) -> Effects:
    """Return `declared` with each address in the canonical spelling that senders report."""

    def normalize_party(flow: Flow) -> Flow:
        with suppress(AgentError):
            family = runtime.family(flow.asset.network)
            return replace(flow, party=flow.party and family.parse_address(flow.party))
        return flow

    return replace(declared, outflows=tuple(map(normalize_party, declared.outflows)))
