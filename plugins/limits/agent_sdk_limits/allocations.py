"""What each session has left of a wallet.

An allocation is never rewritten by spending: what is left is its cap plus the session's net
change, which the journal keeps in the same commit as the operation. So a reorg corrects it too.
"""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, TypedDict

from agent_sdk_core import Asset, Reservation, Services, family_name
from agent_sdk_limits.rules import load_rules, parse_asset

if TYPE_CHECKING:
    from agent_sdk_wallet.hookspecs import Share


class Claim(TypedDict):
    """One session's entry in the list that all sessions of a wallet share."""

    caps: dict[str, int]
    # It keeps only what its open operations may still spend.
    ended: bool


type Claims = dict[str, Claim]
# By chain family: the wallet's list of claims, as it was read.
type Snapshot = Mapping[str, bytes | None]


def allocation_account(session_id: int, asset: Asset | str) -> str:
    """What a session's open operations hold, and the approvals that it has left standing."""
    return f"limits/allocation/{session_id}/{asset}"


def approvals_account(session_id: int, asset: Asset | str) -> str:
    """The approvals that a session has left standing."""
    return f"limits/approvals/{session_id}/{asset}"


def arrivals_account(session_id: int, asset: Asset) -> str:
    """The most that a session's open operations can bring in. It may be in the wallet already."""
    return f"limits/arrivals/{session_id}/{asset}"


def pool_accounts(services: Services, asset: Asset) -> tuple[str, str]:
    """All that a wallet's `all` sessions ever reserved, and the part of it that has ended."""
    wallet = services.address(asset.network)
    return f"limits/pool/{wallet}/{asset}", f"limits/pool-ended/{wallet}/{asset}"


def lingering_accounts(services: Services, asset: Asset) -> tuple[str, str]:
    """What the pool's open bridges and orders reserved, and the part of it that has not left."""
    wallet = services.address(asset.network)
    return f"limits/pool-open/{wallet}/{asset}", f"limits/pool-unspent/{wallet}/{asset}"


def get_pool_fee_account(services: Services, asset: Asset) -> str:
    """The fees that the pool's ended operations did not pay, but could after a reorg."""
    return f"limits/pool-fees/{services.address(asset.network)}/{asset}"


def pool_gone(services: Services, asset: Asset) -> int:
    """At the least, how much of all that the pool reserved is no longer to be sent."""
    ended = total(services, pool_accounts(services, asset)[1])
    ended -= total(services, get_pool_fee_account(services, asset))
    reserved, unspent = lingering_accounts(services, asset)
    # Read on both sides, as an operation may begin or end in between.
    before, lingering, after = (total(services, each) for each in (unspent, reserved, unspent))
    return ended + max(lingering - max(before, after), 0)


def total(services: Services, account: str) -> int:
    return services.operations.used(Reservation(account=account, amount=0, cap=0))


def claims_key(address: str) -> str:
    return f"claims/{address}"


def all_claims(services: Services) -> Snapshot:
    """Only live sessions share a wallet, and so have any."""
    session = services.session
    addresses = session.addresses if session.mode == "live" else {}
    entries = {
        family: services.state.get(session.ledger, claims_key(address))
        for family, address in addresses.items()
    }
    return {family: entry.value if entry else None for family, entry in entries.items()}


def is_allocation_released(services: Services, snapshot: Snapshot) -> bool:
    """Whether the running session, which has an allocation, has ended and released it."""
    own_claims = (
        json.loads(each or "{}").get(str(services.session.id)) for each in snapshot.values()
    )
    return any(claim is None or claim["ended"] for claim in own_claims)


def left_of(services: Services, caps: Mapping[str, int], session_id: int) -> Counter[Asset]:
    """What is left of an allocation. An overdrawn asset is negative."""
    left = Counter({parse_asset(name): cap for name, cap in caps.items()})
    left.update(services.operations.moved(session_id))
    return left


def still_claimed(
    services: Services, session_id: int, claim: Claim, wanted: Collection[Asset] = ()
) -> Counter[Asset]:
    """Of the assets that another has `wanted`, this also counts what is on its way in."""
    # Read first, so that an arrival that is seen meanwhile counts twice, not never.
    arriving = {asset: total(services, arrivals_account(session_id, asset)) for asset in wanted}
    left = left_of(services, claim["caps"], session_id)
    if claim["ended"]:
        for asset in left:
            held = total(services, allocation_account(session_id, asset))
            left[asset] = held - total(services, approvals_account(session_id, asset))
    else:
        left.update(arriving)
    return +left


def claimed_by_others(
    services: Services, family: str, stored: bytes | None, wanted: Collection[Asset]
) -> dict[int, Counter[Asset]]:
    """By session, what is left of the other allocations on the wallet of that family."""
    claims: Claims = json.loads(stored) if stored else {}
    claims.pop(str(services.session.id), None)
    found = {int(n): still_claimed(services, int(n), claim, wanted) for n, claim in claims.items()}
    return {
        each: Counter({a: n for a, n in left.items() if family_name(a.network) == family})
        for each, left in found.items()
    }


def others_have(
    services: Services, seen: Snapshot, wanted: Collection[Asset] = ()
) -> Counter[Asset]:
    """What other sessions have left of this one's wallets."""
    claimed: Counter[Asset] = Counter()
    for family, stored in seen.items():
        for left in claimed_by_others(services, family, stored, wanted).values():
            claimed.update(left)
    return claimed


def _get_other_claims(services: Services, snapshot: Snapshot) -> dict[int, Claim]:
    claims = (each for stored in snapshot.values() for each in json.loads(stored or "{}").items())
    return {int(n): claim for n, claim in claims if int(n) != services.session.id}


def list_allocated_assets(services: Services, snapshot: Snapshot) -> set[Asset]:
    """The assets in other sessions' allocations. A reorg can refill one that is used up."""
    claims = _get_other_claims(services, snapshot).values()
    return {parse_asset(name) for claim in claims for name in claim["caps"]}


def refresh_arrivals(services: Services, snapshot: Snapshot, assets: Collection[Asset]) -> None:
    """Record what has arrived for other sessions' allocations on the networks of `assets`.

    That also covers what no reservation foresees, such as a bridge that delivers another token.
    """
    claims = _get_other_claims(services, snapshot)
    session_ids = {session_id for session_id, claim in claims.items() if not claim["ended"]}
    for network in {asset.network for asset in assets} if session_ids else ():
        services.operations.refresh_inflows(network, session_ids)


def share(services: Services, assets: Collection[Asset]) -> Share:
    from agent_sdk_wallet.hookspecs import Share

    rules, session_id = load_rules(services), services.session.id
    if rules is None or not rules.grants:
        return _get_unallocated_share(services, assets)
    left = left_of(services, rules.caps(), session_id)
    return Share(
        own={a: n for a, n in left.items() if n or str(a) in rules.grants},
        reserved={a: total(services, allocation_account(session_id, a)) for a in left},
    )


def _get_unallocated_share(services: Services, assets: Collection[Asset]) -> Share:
    from agent_sdk_wallet.hookspecs import Share

    snapshot = all_claims(services)
    refresh_arrivals(services, snapshot, assets)
    others = others_have(services, snapshot)
    if not assets:
        return Share(others=others)
    with_arrivals, reserved = (
        others_have(services, snapshot, assets),
        _in_flight(services, snapshot),
    )
    for asset in assets:
        if with_arrivals[asset]:
            # Review holds the pool to its reservations, which outlast a failure until it is final.
            pooled = total(services, pool_accounts(services, asset)[0]) - pool_gone(services, asset)
            arriving = max(with_arrivals[asset] - others[asset], 0)
            reserved[asset] = max(reserved[asset], pooled) + arriving
    return Share(others=others, reserved=reserved)


def _in_flight(services: Services, snapshot: Snapshot) -> Counter[Asset]:
    """What the open operations of the sessions without an allocation may still spend."""
    claims = _get_other_claims(services, snapshot)
    reserved: Counter[Asset] = Counter()
    for operation in services.operations.list_wallet_operations():
        # A refused step is not sent again, and the next send takes its nonce and its funds.
        if not (operation.hold or operation.status == "refused" or operation.session_id in claims):
            leaving: Counter[Asset] = Counter()
            for flow in operation.effects.outflows:
                leaving[flow.asset] += flow.amount if flow.how in ("transfer", "fee") else 0
            for attempt in operation.step.attempts if operation.steps else ():
                if increase := attempt.fee_increase:
                    leaving[increase.asset] += increase.net_amount
            for change in operation.changes:
                leaving[change.token.asset] += min(change.net, 0)
            reserved += +leaving
    return reserved
