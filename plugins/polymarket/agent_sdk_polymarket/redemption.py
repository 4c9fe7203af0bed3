"""Redeeming resolved positions, one market at a time."""

import hashlib
import json
from collections.abc import Collection
from contextlib import suppress

from agent_sdk_core import (
    AgentError,
    Ask,
    InvalidRequestError,
    OutcomeUnknownError,
    RefusedError,
    Services,
    redact,
)
from agent_sdk_polymarket.assets import NETWORK
from agent_sdk_polymarket.models import Position, Redemption
from agent_sdk_polymarket.positions import positions
from agent_sdk_polymarket.redeem_kind import Redeemed, Redeeming, group_of, not_redeemable
from agent_sdk_polymarket.venue import Venue

KIND = "polymarket.redeem"
# Leaves room in an idempotency key for the market that it is joined with.
LONGEST_KEY = 170


def _failed(position: Position | None, error: AgentError) -> Redemption:
    return Redemption(
        status="unknown" if isinstance(error, OutcomeUnknownError) else "failed",
        operationId=error.facts.get("operation_id", ""),
        success=False,
        position=position,
        error_message=redact(str(error)),
        error_code=error.code,
    )


def _done_before(
    services: Services, key: str, groups: Collection[str]
) -> dict[str, list[Position]]:
    """The redemptions that the key already stands for, whose shares may be gone by now."""
    session, state = services.session, services.state
    digest = hashlib.sha256(f"{session.agent_id}/{services.address(NETWORK)}/{key}".encode())
    note = f"redeemed/{digest.hexdigest()}"
    entry = state.get(session.ledger, note)
    names: list[str] = json.loads(entry.value) if entry else []
    if added := [name for name in groups if name not in names]:
        state.set(session.ledger, note, json.dumps(names + added).encode())
    found = {}
    for name in names:
        with suppress(InvalidRequestError):
            operation = services.operations.find(f"{key}/{name}")
            if operation.took_effect or not operation.ended:
                found[name] = Redeeming.model_validate(operation.state).positions
    return found


def redeem(
    venue: Venue, token_ids: list[str] | None, key: str | None, timeout: float
) -> list[Redemption]:
    """Redeem the named positions, or all that can be. One failure leaves the others alone."""
    if key and len(key) > LONGEST_KEY:
        raise InvalidRequestError(
            f"A redemption's idempotency key has at most {LONGEST_KEY} characters."
        )
    held = venue.custody.shares()
    own = positions(venue, held)
    named = list(own if token_ids is None else dict.fromkeys(token_ids))
    resolved = venue.payouts.resolved([held[each][1] for each in named if each in own])
    groups: dict[str, list[Position]] = {group_of(own[e]): [] for e in named if e in resolved}
    for position in own.values():
        groups.get(group_of(position), []).append(
            position.model_copy(update={"isRedeemable": True})
        )
    if key:
        groups |= _done_before(venue.services, key, groups)
    rows = _redeem_in_turn(venue.services, groups, key, timeout)
    answered = {position.tokenId for group in groups.values() for position in group}
    for token_id in named if token_ids else ():
        if token_id not in answered:
            cause = "has not resolved" if token_id in own else "is not held by this session"
            rows.append(_failed(own.get(token_id), not_redeemable(f"Token {token_id} {cause}")))
    return rows


def _redeem_in_turn(
    services: Services, groups: dict[str, list[Position]], key: str | None, timeout: float
) -> list[Redemption]:
    rows: list[Redemption] = []
    holdup = None
    for name, group in groups.items():
        try:
            if holdup:
                raise holdup
            ask = Ask(Redeeming(positions=group), key=key and f"{key}/{name}")
            done: Redeemed = services.operations.run(KIND, ask, timeout=timeout)
        except AgentError as error:
            rows += [_failed(each, error) for each in group]
            if isinstance(error, OutcomeUnknownError):
                cause = "An earlier redemption is still under way, so this one was not sent."
                holdup = RefusedError(f"{cause} Ask again.", code="busy", retryable=True)
        else:
            shared = done.model_dump(exclude={"positions"})
            rows += [row.model_copy(update=shared) for row in done.positions]
    return rows
