"""The built-in tokens, and what the chain says of the others."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace

from solders.pubkey import Pubkey
from solders.token.associated import get_associated_token_address

from agent_sdk_core import (
    MULTIPLIER_CACHE_SECONDS,
    Asset,
    InvalidRequestError,
    ServiceError,
    Services,
    Token,
    printable,
)
from agent_sdk_solana.accounts import Account, Accounts
from agent_sdk_solana.addresses import (
    METAPLEX,
    NETWORK,
    SYSTEM,
    TOKEN,
    WRAPPED_SOL,
    parse_address,
)
from agent_sdk_solana.multipliers import (
    CLOCK_SYSVAR,
    compute_multiplier,
    get_cluster_time,
    has_multiplier,
)
from agent_sdk_solana.rpc import Rpc

SHORTEST_ADDRESS = 32
# Token-2022's numbers for its extensions.
_TRANSFER_HOOK, _METADATA = 14, 19


def spl_token(mint: str, symbol: str, decimals: int, name: str = "") -> Token:
    return Token(Asset(NETWORK, mint), symbol or f"{mint[:4]}..{mint[-4:]}", decimals, "SPL", name)


SOL = Token(Asset(NETWORK, SYSTEM), "SOL", 9, "native", "Solana")
USDC = spl_token("EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v", "USDC", 6, "USD Coin")
BUILT_IN = (
    SOL,
    spl_token(WRAPPED_SOL, "WSOL", 9, "Wrapped SOL"),
    USDC,
    spl_token("Es9vMFrzaCERmJfrF4H2FYD4KCoNkY11McCe8BenwNYB", "USDT", 6, "Tether USD"),
)


def find_asset(name: str | None) -> Asset:
    """Resolve a built-in symbol, a mint's address, or None for SOL."""
    if name is None or (name := name.strip()).lower() in ("0x" + "00" * 20, "0x" + "ee" * 20):
        return SOL.asset
    if len(name) >= SHORTEST_ADDRESS:
        return Asset(NETWORK, parse_address(name, "The token"))
    symbols = {token.symbol: token.asset for token in BUILT_IN}
    if name.upper() not in symbols:
        raise InvalidRequestError(
            f"Solana has no built-in token {name!r}. Built in: {', '.join(symbols)}. "
            "For any other token, give its mint's address.",
            code="unknown_token",
        )
    return symbols[name.upper()]


@dataclass(frozen=True, slots=True)
class Mint:
    token: Token
    # Token or Token-2022.
    program: str = TOKEN
    has_hook: bool = False
    has_multiplier: bool = False

    def account_of(self, owner: str) -> str:
        return associated_account(owner, self.token.asset.address, self.program)


def associated_account(owner: str, mint: str, program: str) -> str:
    return str(get_associated_token_address(*map(Pubkey.from_string, (owner, mint, program))))


class Mints:
    """Looks up each mint once for a job, and its display multiplier again when that expires."""

    def __init__(self, services: Services, rpc: Rpc) -> None:
        self._state, self._scope, self._rpc = services.state, services.session.ledger, rpc
        self._known = {token.asset.address: Mint(token) for token in BUILT_IN[1:]}
        self._clock = services.clock
        # By address, the monotonic time at which a cached multiplier expires.
        self._expires_at: dict[str, float] = {}

    def remember(self, mint: Mint) -> None:
        self._known[mint.token.asset.address] = mint

    def find(self, addresses: Iterable[str], *, refresh: bool = False) -> dict[str, Mint]:
        """Those of the addresses that are mints, in one round trip at most.

        With `refresh`, no cached multiplier is used.
        """
        addresses = set(addresses) - {SYSTEM}
        labels = {each: metaplex_address(each) for each in addresses if each not in self._known}
        now = self._clock.monotonic()
        expired = [each for each in addresses if refresh or now >= self._expires_at.get(each, 0)]
        unknown = [*labels, *labels.values(), CLOCK_SYSVAR] if labels else []
        accounts, _ = self._rpc.read([*unknown, *self.list_multiplier_accounts(expired)])
        for address, label in labels.items():
            if mint := _read_mint(address, accounts[address], accounts[label]):
                self._store(mint)
            elif accounts[address] is None:
                self._recall(address)
        return self.update_multipliers(addresses, accounts)

    def list_multiplier_accounts(self, addresses: Iterable[str]) -> list[str]:
        """Return the accounts to read for `update_multipliers`, if any mint has a multiplier."""
        scaled = [a for a in addresses if a in self._known and self._known[a].has_multiplier]
        return [*scaled, CLOCK_SYSVAR] if scaled else []

    def update_multipliers(self, addresses: Iterable[str], accounts: Accounts) -> dict[str, Mint]:
        """Return the known mints of `addresses`, with the multipliers that `accounts` has."""
        mints = {each: self._known[each] for each in addresses if each in self._known}
        for address, mint in mints.items():
            account = accounts.get(address)
            if mint.has_multiplier and account and (state := account.as_mint()):
                if (clock_sysvar := accounts[CLOCK_SYSVAR]) is None:
                    raise ServiceError(
                        f"The node did not return the account {CLOCK_SYSVAR}, which the display "
                        f"multiplier of {address} depends on."
                    )
                multiplier = compute_multiplier(state, get_cluster_time(clock_sysvar))
                mints[address] = replace(mint, token=replace(mint.token, multiplier=multiplier))
                self.remember(mints[address])
                self._expires_at[address] = self._clock.monotonic() + MULTIPLIER_CACHE_SECONDS
        return mints

    def _store(self, mint: Mint) -> None:
        """A mint can be closed, as a liquidity position's is, while the history still names it."""
        self.remember(mint)
        key, token = f"mints/{mint.token.asset.address}", mint.token
        if self._state.get(self._scope, key) is None:
            kept = json.dumps([token.symbol, token.decimals, mint.program])
            self._state.set(self._scope, key, kept.encode())

    def _recall(self, address: str) -> None:
        if entry := self._state.get(self._scope, f"mints/{address}"):
            symbol, decimals, program = json.loads(entry.value)
            self.remember(Mint(spl_token(address, symbol, decimals), program))


def not_a_mint(address: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"{address} is not a token's mint. Give the mint's address, not a token account's or a "
        "wallet's. On paper, declare a token that is not built in, in paper.toml.",
        code="unknown_token",
        asset=str(Asset(NETWORK, address)),
    )


def metaplex_address(mint: str) -> str:
    program = Pubkey.from_string(METAPLEX)
    seeds = [b"metadata", bytes(program), bytes(Pubkey.from_string(mint))]
    return str(Pubkey.find_program_address(seeds, program)[0])


def _read_mint(address: str, account: Account | None, label: Account | None) -> Mint | None:
    if account is None or (state := account.as_mint()) is None:
        return None
    # Both kinds of metadata start with an authority and the mint; Metaplex puts a tag first.
    metadata = state.extensions.get(_METADATA) or (label.data[1:] if label else b"")
    name, rest = _text(metadata[64:])
    symbol, _ = _text(rest)
    has_hook = any(state.extensions.get(_TRANSFER_HOOK, b"")[32:])
    token = spl_token(address, symbol, state.decimals, name)
    return Mint(token, account.program, has_hook, has_multiplier(state))


def _text(data: bytes) -> tuple[str, bytes]:
    """Split off a string that follows its length. Anyone may have written it."""
    end = 4 + int.from_bytes(data[:4], "little")
    words = data[4:end].decode("utf-8", "replace").strip("\0").split()
    return printable(" ".join(words)[:64]), data[end:]
