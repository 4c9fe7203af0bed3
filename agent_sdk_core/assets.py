"""Assets, holdings and changes, in the terms that every chain and venue shares."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from agent_sdk_core.amounts import UNSCALED, format_units, to_base_units

# How long a chain may cache a token's display multiplier.
MULTIPLIER_CACHE_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Asset:
    """A token on a network, by its canonical address. `token_id` tells apart NFTs and shares."""

    network: str
    address: str
    token_id: str | None = None

    def __str__(self) -> str:
        return "/".join(filter(None, (self.network, self.address, self.token_id)))


@dataclass(frozen=True, slots=True)
class Token:
    """An asset with what people call it. `standard` is "native", "ERC20", "SPL" and so on."""

    asset: Asset
    symbol: str
    decimals: int
    standard: str
    name: str = ""
    # Wallets display the raw amount times this, as after a stock split. It changes over time, so
    # it is the value when the token was read. "Whole tokens" always means the displayed amount.
    multiplier: Decimal = field(default=UNSCALED, compare=False)

    def format_amount(self, base_units: int) -> str:
        """Write base units as whole tokens."""
        return format_units(base_units, self.decimals, self.multiplier)

    def to_whole_tokens(self, base_units: int) -> Decimal:
        return Decimal(base_units).scaleb(-self.decimals) * self.multiplier

    def to_base_units(self, whole_tokens: Decimal, name: str = "the amount") -> int:
        """Convert whole tokens, or raise `InvalidRequestError` about the parameter `name`."""
        return to_base_units(whole_tokens, self.decimals, name, self.multiplier)


@dataclass(frozen=True, slots=True)
class Holding:
    """An amount that the session's wallet holds. `metadata` adds fields to its position."""

    token: Token
    amount: int
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """Something that really moved, by the evidence of a chain or venue."""

    token: Token
    amount: int
    # As the session sees it. "self" is a move between its own addresses.
    direction: Literal["in", "out", "self"]
    sender: str
    recipient: str
    reference: str
    timestamp: float
    # Gas draws an allocation down, but is no entry in `transactions()`.
    is_gas: bool = False
    # USD for a whole token, where the operation itself fixes the price.
    usd_price: str | None = None

    @property
    def net(self) -> int:
        return {"in": self.amount, "out": -self.amount, "self": 0}[self.direction]
