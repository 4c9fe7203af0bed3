"""Accepting a session's policy, and giving its allocation back when it ends."""

import json
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from agent_sdk_core import Asset, ConfigurationError, Policy, Services, family_name
from agent_sdk_limits.allocations import (
    Claim,
    Claims,
    Snapshot,
    all_claims,
    approvals_account,
    claimed_by_others,
    claims_key,
    left_of,
    pool_accounts,
    pool_gone,
    refresh_arrivals,
    still_claimed,
    total,
)
from agent_sdk_limits.parsing import parse_allowed, parse_grants, parse_limits
from agent_sdk_limits.rules import Grant, Rules, load_rules, parse_asset, save_rules


class _Overtaken(Exception):
    """Another session claimed or spent from the wallet after it was read."""


class _Commitments(NamedTuple):
    """What the wallet's balance of one asset must cover."""

    # What would be left of this session's allocation.
    own: int
    # What the sessions in `session_ids` have left, and the `all` sessions may still send.
    taken: int
    session_ids: list[int]
    pool_reserved: int


def accept(services: Services, policy: Policy) -> None:
    """Check a policy against the wallet and its other sessions, and put it in force."""
    if services.session.mode == "live" and not policy.allocate:
        raise ConfigurationError(
            "A live session needs an allocation: --allocate NETWORK/TOKEN=AMOUNT for each asset "
            "and its gas, or --allocate all.",
            code="allocation_required",
        )
    earlier = load_rules(services)
    allowed = parse_allowed(services, policy.allow)
    limits = parse_limits(policy.limits)
    grants = parse_grants(services, policy.allocate, earlier.grants if earlier else {})
    rules = Rules(grants, {}, limits, bool(allowed))
    if rules.grants:
        rules = replace(rules, before=_moved_before(services, earlier))
        if earlier is None:
            _ensure_required_assets(services, rules)
    while True:
        seen = all_claims(services)
        ceilings = _ensure_held(services, rules, earlier, seen)
        try:
            with services.state.transaction():
                if any(_pool_reserved(services, asset) > most for asset, most in ceilings.items()):
                    raise _Overtaken
                claim = Claim(caps=rules.caps(), ended=False) if rules.grants else None
                if claim or (earlier and earlier.grants):
                    _write_claim(services, seen, claim)
                save_rules(services, rules, allowed)
        except _Overtaken:
            continue
        return


def release(services: Services) -> None:
    rules = load_rules(services)
    while rules and rules.grants:
        seen = all_claims(services)
        try:
            with services.state.transaction():
                _write_claim(services, seen, Claim(caps=rules.caps(), ended=True))
        except _Overtaken:
            continue
        return


def _write_claim(services: Services, seen: Snapshot, claim: Claim | None) -> None:
    session = services.session
    for family, stored in seen.items():
        claims: Claims = json.loads(stored) if stored else {}
        claims.pop(str(session.id), None)
        if claim:
            claims[str(session.id)] = claim
        kept = {
            each: other
            for each, other in claims.items()
            if not other["ended"] or still_claimed(services, int(each), other)
        }
        key, value = claims_key(session.addresses[family]), json.dumps(kept).encode()
        if not services.state.compare_and_set(session.ledger, key, stored, value):
            raise _Overtaken


def _moved_before(services: Services, earlier: Rules | None) -> dict[str, int]:
    """A session that leaves `all` starts afresh, but keeps the shares and NFTs that it bought."""
    if earlier and earlier.grants:
        return earlier.before
    moved = services.operations.moved()
    return {str(asset): net for asset, net in moved.items() if asset.token_id is None or net < 0}


def _ensure_required_assets(services: Services, rules: Rules) -> None:
    for stake in services.session.required_assets:
        chain = services.chain(stake.network)
        asset = replace(chain.asset(stake.token), token_id=stake.token_id)
        grant = rules.grants.get(str(asset))
        if (grant.amount if grant else 0) < stake.amount:
            needed = Grant.of(chain, asset, stake.amount)
            raise ConfigurationError(
                f"The manifest requires more than is allocated. Give {needed.flag}.",
                code="allocation_too_small",
            )


def _ensure_held(
    services: Services, rules: Rules, earlier: Rules | None, seen: Snapshot
) -> dict[Asset, int]:
    """Refuse to add to an allocation what the wallet lacks, or others have. Less always passes.

    Returns how far the `all` sessions' reservations may grow before that must be checked again.
    """
    from agent_sdk_wallet.balances import holdings_of

    had = earlier.grants if earlier else {}
    raised = {
        parse_asset(name): grant
        for name, grant in rules.grants.items()
        if grant.amount > (had[name].amount if name in had else 0)
    }
    if not raised:
        return {}
    refresh_arrivals(services, seen, raised)
    # Read on both sides of the balances, so that neither a send nor a reorg in between is missed.
    before = _read_commitments(services, rules, seen, raised)
    held = holdings_of(services, raised)
    services.operations.refresh_outcomes({asset.network for asset in raised}, (held, before))
    after = _read_commitments(services, rules, seen, raised)
    ceilings = {}
    for asset, grant in raised.items():
        commitments = max(before[asset], after[asset], key=lambda each: each.own + each.taken)
        taken = commitments.taken
        if (short := commitments.own + taken - held[asset].amount) > 0:
            holds, lacks, busy = map(grant.format_amount, (held[asset].amount, short, taken))
            sessions = ", ".join(map(str, commitments.session_ids))
            whose = f"allocated to session {sessions}" if sessions else "being sent"
            raise ConfigurationError(
                f"{grant.flag} is {lacks} too much: the wallet holds {holds}"
                + (f", of which {busy} is {whose}" if taken else "")
                + ". Allocate less, fund the wallet, or stop a session that shares it.",
                code="over_allocated",
            )
        ceilings[asset] = commitments.pool_reserved - short
    return ceilings


def _read_commitments(
    services: Services, rules: Rules, snapshot: Snapshot, assets: Collection[Asset]
) -> dict[Asset, _Commitments]:
    session_id = services.session.id
    left = left_of(services, rules.caps(), session_id)
    others = {
        family: claimed_by_others(services, family, stored, assets)
        for family, stored in snapshot.items()
    }
    commitments = {}
    for asset in assets:
        claims = others.get(family_name(asset.network), {})
        gone, reserved = pool_gone(services, asset), _pool_reserved(services, asset)
        commitments[asset] = _Commitments(
            own=left[asset] - total(services, approvals_account(session_id, asset)),
            taken=sum(claim[asset] for claim in claims.values()) + reserved - gone,
            session_ids=[each for each, claim in claims.items() if claim[asset]],
            pool_reserved=reserved,
        )
    return commitments


def _pool_reserved(services: Services, asset: Asset) -> int:
    return total(services, pool_accounts(services, asset)[0])
