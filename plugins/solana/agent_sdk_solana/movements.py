"""What a transaction moved, from the balances in its `meta` or in its simulation."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent_sdk_core import Change, Token
from agent_sdk_solana.addresses import SYSTEM, WRAPPED_SOL
from agent_sdk_solana.tokens import SOL, Mints, spl_token

# Lamports put into a new account count as rent up to this; a token account needs 2.1 million.
MOST_TOKEN_RENT = 3_000_000


@dataclass(frozen=True, slots=True)
class Movement:
    """The owner's net change in one asset."""

    mint: str
    decimals: int
    net: int
    # Who changed the other way and by how much, the largest first.
    parties: list[tuple[str, int]]

    def shares(self) -> list[tuple[str | None, int]]:
        """The amount, dealt out to the parties. What none accounts for goes with the largest."""
        left, shares = abs(self.net), list[tuple[str | None, int]]()
        for party, amount in self.parties:
            shares.append((party, min(amount, left)))
            left -= min(amount, left)
        first, amount = shares[0] if shares else (None, 0)
        return [(first, amount + left), *shares[1:]]


@dataclass(frozen=True, slots=True)
class Movements:
    fee: int = 0
    rent: int = 0
    assets: list[Movement] = field(default_factory=list)


def movements(
    keys: Sequence[str], meta: Mapping[str, Any], owner: str, rented: Collection[str] = ()
) -> Movements:
    """`rented` names new accounts, besides token accounts, whose lamports are only rent."""
    fee = meta["fee"] if keys[0] == owner else 0
    if meta["err"] is not None:
        return Movements(fee)
    lamports = [b - a for a, b in zip(meta["preBalances"], meta["postBalances"], strict=True)]
    lamports[0] += meta["fee"]
    nets: defaultdict[str, Counter[str]] = defaultdict(Counter)
    decimals, holders = {}, {}
    wrapped: Counter[int] = Counter()
    for sign, side in ((-1, "preTokenBalances"), (1, "postTokenBalances")):
        for entry in meta.get(side) or ():
            index, mint, amount = entry["accountIndex"], entry["mint"], entry["uiTokenAmount"]
            holders[index] = entry.get("owner") or keys[index]
            decimals[mint] = amount["decimals"]
            nets[mint][holders[index]] += sign * int(amount["amount"])
            if mint == WRAPPED_SOL:
                wrapped[index] += sign * int(amount["amount"])
    rent = 0
    for index, (key, net) in enumerate(zip(keys, lamports, strict=True)):
        if not meta["preBalances"][index] and (index in holders or key in rented):
            deposit = net if key in rented else min(net - wrapped[index], MOST_TOKEN_RENT)
            rent, net = rent + deposit, net - deposit
        nets[SYSTEM][holders.get(index, key)] += net
    # The wallet's own token accounts are not part of its SOL.
    own = sum(net for key, net in zip(keys, lamports, strict=True) if key == owner)
    rent = rent if keys[0] == owner else min(rent, max(-own, 0))
    nets[SYSTEM][owner] -= own
    found = [_movement(SYSTEM, SOL.decimals, own + rent, nets[SYSTEM])]
    for mint, places in decimals.items():
        net, others = nets[mint].pop(owner, 0), nets[mint]
        if mint == WRAPPED_SOL and not any(others.values()):
            # Wrapped or unwrapped, so the other side is whoever's SOL changed, the owner's too.
            others = Counter({**nets[SYSTEM], owner: own + rent})
        found.append(_movement(mint, places, net, others))
    return Movements(fee, rent, [each for each in found if each.net])


def _movement(mint: str, decimals: int, net: int, others: Counter[str]) -> Movement:
    parties = Counter({party: abs(change) for party, change in others.items() if change * net < 0})
    return Movement(mint, decimals, net, parties.most_common())


def account_keys(landed: Mapping[str, Any]) -> list[str]:
    """The accounts of a reply to `getTransaction`, in the order of its balances."""
    keys = landed["transaction"]["message"]["accountKeys"]
    if isinstance(keys[0], dict):
        return [key["pubkey"] for key in keys]
    loaded = landed["meta"].get("loadedAddresses") or {}
    return [*keys, *loaded.get("writable", ()), *loaded.get("readonly", ())]


def changes(
    moved: Movements, owner: str, mints: Mints, reference: str, timestamp: float
) -> list[Change]:
    """The history's entries: what left, what arrived, then the fee and rent as gas."""

    def change(token: Token, net: int, party: str | None, *, is_gas: bool = False) -> Change:
        # A mint stands for the other side when tokens are minted or burned.
        other = party or token.asset.address
        return Change(
            token=token,
            amount=abs(net),
            direction="in" if net > 0 else "out",
            sender=other if net > 0 else owner,
            recipient=owner if net > 0 else other,
            reference=reference,
            timestamp=timestamp,
            is_gas=is_gas,
        )

    known = {m: mint.token for m, mint in mints.find(a.mint for a in moved.assets).items()}
    known[SYSTEM] = SOL
    found = []
    for each in sorted(moved.assets, key=lambda movement: movement.net > 0):
        token = known.get(each.mint) or spl_token(each.mint, "", each.decimals)
        shares = each.shares()
        if sum(amount for _, amount in each.parties) != abs(each.net):
            # Others traded it too, as in a swap, so nothing shows whose part was ours.
            shares = [(shares[0][0], abs(each.net))]
        found += [change(token, n if each.net > 0 else -n, party) for party, n in shares]
    return found + [change(SOL, -n, None, is_gas=True) for n in (moved.fee, moved.rent) if n]
