"""A session's rules as they are stored. Every review reads them, so it sees an update at once."""

import json
import math
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Self

from agent_sdk_core import Asset, Chain, Services, format_units, to_base_units

# USD amounts are integers of millionths.
USD_DECIMALS = 6


@dataclass(frozen=True, slots=True)
class Grant:
    """One `--allocate` value."""

    # NETWORK/TOKEN, as the flag takes it.
    name: str
    decimals: int
    # In base units, so it keeps its value when the display multiplier changes.
    amount: int
    # The token's display multiplier when the grant was made or last refreshed.
    multiplier: str = "1"

    @classmethod
    def of(cls, chain: Chain, asset: Asset, amount: int = 0) -> Self:
        """A built-in token is named by its symbol. NFTs and shares are counted in base units."""
        if token := next((each for each in chain.tokens if each.asset == asset), None):
            return cls(f"{asset.network}/{token.symbol}", token.decimals, amount)
        if asset.token_id is not None:
            return cls(str(asset), 0, amount)
        token = chain.token(asset)
        return cls(str(asset), token.decimals, amount, f"{token.multiplier:f}")

    def format_amount(self, base_units: int) -> str:
        return format_units(base_units, self.decimals, Decimal(self.multiplier))

    def to_base_units(self, whole_tokens: Decimal) -> int:
        return to_base_units(whole_tokens, self.decimals, multiplier=Decimal(self.multiplier))

    @property
    def flag(self) -> str:
        """The option that allocates `amount`, rounded up so that it is never less."""
        unscaled_amount = math.ceil(self.amount * Fraction(self.multiplier))
        return f"--allocate {self.name}={format_units(unscaled_amount, self.decimals)}"


@dataclass(frozen=True, slots=True)
class Rules:
    """Assets are keyed by `str(asset)`. No `grants` stands for `--allocate all`."""

    grants: dict[str, Grant] = field(default_factory=dict)
    # What the session had moved when it went from `all` to an allocation. That does not count.
    before: dict[str, int] = field(default_factory=dict)
    limits: dict[str, int] = field(default_factory=dict)
    has_allow_list: bool = False

    def caps(self) -> dict[str, int]:
        """For each asset, the most that the session may have lost of it over its whole life."""
        caps = {asset: -moved for asset, moved in self.before.items()}
        for asset, grant in self.grants.items():
            caps[asset] = caps.get(asset, 0) + grant.amount
        return caps


def parse_asset(name: str) -> Asset:
    """The inverse of `str(asset)`."""
    return Asset(*name.split("/"))


def dollars(millionths: int) -> str:
    return format_units(millionths, USD_DECIMALS)


def load_rules(services: Services) -> Rules | None:
    entry = services.state.get(services.session.uid, "rules")
    if entry is None:
        return None
    stored = json.loads(entry.value)
    stored["grants"] = {asset: Grant(**grant) for asset, grant in stored["grants"].items()}
    return Rules(**stored)


def save_rules(services: Services, rules: Rules, allowed: Collection[str]) -> None:
    services.state.set(services.session.uid, "rules", json.dumps(asdict(rules)).encode())
    if allowed:
        services.state.set(services.session.uid, "allowed", f" {' '.join(allowed)} ".encode())


def is_allowed(services: Services, address: str) -> bool:
    """Search the stored list as it is: parsing a long one for each send would be slow."""
    entry = services.state.get(services.session.uid, "allowed")
    return entry is not None and f" {address} ".encode() in entry.value
