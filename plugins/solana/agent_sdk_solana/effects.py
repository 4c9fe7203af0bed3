"""What a simulated transaction lets out of the wallet: now, or later through a grant."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from solders.pubkey import Pubkey

from agent_sdk_core import Asset, Effects, Flow
from agent_sdk_solana.accounts import Account, Accounts, MintAccount, TokenAccount
from agent_sdk_solana.addresses import NETWORK, STAKE, SYSTEM, WRAPPED_SOL
from agent_sdk_solana.calls import MAX_AMOUNT
from agent_sdk_solana.movements import MOST_TOKEN_RENT, Movements
from agent_sdk_solana.tokens import SOL, associated_account

# More than this in one new account is a payment, even if the account is large enough to need it.
MOST_RENT = 20_000_000
# Rent is charged for this many bytes on top of an account's data.
ACCOUNT_OVERHEAD = 128
# A person who approves a held transaction accepts this share of what it was simulated to bring in.
APPROVED_INFLOW_PERCENT = 99


def with_leeway(found: Effects) -> Effects:
    """The effects of a held transaction, whose price will have moved when it is approved."""
    inflows = (
        replace(flow, amount=-(-flow.amount * APPROVED_INFLOW_PERCENT // 100))
        for flow in found.inflows
    )
    return replace(found, inflows=tuple(inflows))


def fee_flows(lamports: int) -> tuple[Flow, ...]:
    return (Flow(SOL.asset, lamports, how="fee"),) if lamports else ()


def rented_accounts(before: Accounts, after: Accounts, empty_rent: int) -> list[str]:
    """New accounts of a program that hold no more than their rent, token accounts aside."""
    return [
        address
        for address, new in after.items()
        if new and new.data and not before[address] and not new.as_token_account()
        if new.lamports <= MOST_RENT
        if new.lamports * ACCOUNT_OVERHEAD <= empty_rent * (ACCOUNT_OVERHEAD + len(new.data))
    ]


def effects(moved: Movements, before: Accounts, after: Accounts, wallet: str) -> Effects:
    outflows = [
        Flow(Asset(NETWORK, each.mint), amount, party)
        for each in moved.assets
        if each.net < 0
        for party, amount in each.shares()
    ]
    inflows = [Flow(Asset(NETWORK, each.mint), each.net) for each in moved.assets if each.net > 0]
    unknown = _loose_sol_lost(moved, before, after, wallet)
    for address, new in after.items():
        if new != (old := before[address]):
            outflows += _grants(address, old, new, wallet)
            unknown = unknown or _unreadable_loss(address, old, new, wallet)
    return Effects((*outflows, *fee_flows(moved.fee + moved.rent)), tuple(inflows), unknown)


def _grants(address: str, old: Account | None, new: Account | None, wallet: str) -> Iterator[Flow]:
    if new is None:
        return
    if address == wallet and new.program != (old.program if old else SYSTEM):
        yield _grant(SYSTEM, new.program)
    elif held := new.as_token_account():
        was_held = old.as_token_account() if old else None
        if held.owner == wallet:
            yield from _token_grants(was_held, held, wallet)
        elif _was_ours(address, was_held, held, new.program, wallet):
            yield _grant(held.mint, held.owner)
    elif (mint := new.as_mint()) and old and (was := old.as_mint()):
        yield from _mint_grants(address, was, mint, wallet)


def _was_ours(
    address: str, old: TokenAccount | None, new: TokenAccount, program: str, wallet: str
) -> bool:
    """The wallet's associated account counts from its opening: deposits will go there."""
    return old.owner == wallet if old else address == associated_account(wallet, new.mint, program)


def _token_grants(old: TokenAccount | None, new: TokenAccount, wallet: str) -> Iterator[Flow]:
    allowed = old.delegated if old and old.delegate == new.delegate else 0
    if new.delegate not in (None, wallet) and new.delegated > allowed:
        yield _grant(new.mint, new.delegate, "approval", new.delegated)
    if new.close_authority not in (None, wallet, old and old.close_authority):
        yield _grant(new.mint, new.close_authority)


def _mint_grants(address: str, old: MintAccount, new: MintAccount, wallet: str) -> Iterator[Flow]:
    for was, now in (
        (old.mint_authority, new.mint_authority),
        (old.freeze_authority, new.freeze_authority),
    ):
        if was == wallet and now != wallet:
            yield _grant(address, now)


def _grant(
    mint: str,
    party: str | None,
    how: Literal["approval", "authority"] = "authority",
    amount: int = MAX_AMOUNT,
) -> Flow:
    return Flow(Asset(NETWORK, mint), amount, party, how)


def _loose_sol_lost(moved: Movements, before: Accounts, after: Accounts, wallet: str) -> str | None:
    """Notice SOL that lay in the wallet's token accounts, in no balance, going to another."""

    def loose(account: Account | None) -> int:
        if not (account and (held := account.as_token_account()) and held.owner == wallet):
            return 0
        wrapped = held.amount if held.mint == WRAPPED_SOL else 0
        return max(account.lamports - wrapped - MOST_TOKEN_RENT, 0)

    drawn = {a: lost for a in after if (lost := loose(before[a]) - loose(after[a])) > 0}
    gained = sum(each.net for each in moved.assets if each.mint in (SYSTEM, WRAPPED_SOL))
    if sum(drawn.values()) > max(gained, 0):
        return f"it takes the SOL that lies in the wallet's token account {next(iter(drawn))}"
    return None


def _unreadable_loss(
    address: str, old: Account | None, new: Account | None, wallet: str
) -> str | None:
    """Notice the wallet losing what no balance shows: a stake, an NFT, a role in a program."""
    if address == wallet and new and len(new.data) > len(old.data if old else b""):
        return "it gives the wallet's own account data, after which it can pay no fees"
    if old is None or old.as_token_account():
        return None
    name = bytes(Pubkey.from_string(wallet))
    if mint := old.as_mint():
        now = new.as_mint() if new else None
        if now and now.supply > mint.supply and mint.mint_authority == wallet:
            return f"it mints {address} on the wallet's authority"
        was, still = (b"".join(m.extensions.values()) if m else b"" for m in (mint, now))
    else:
        was, still = old.data, new.data if new else b""
    is_drawn = old.program in (SYSTEM, STAKE) and old.lamports > (new.lamports if new else 0)
    if name in was and (is_drawn or still.count(name) < was.count(name)):
        return f"it takes funds or rights from the wallet's account {address} at {old.program}"
    return None
