"""The edge that differs between live and paper: an exchange, and what it has shown of an order."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from pydantic import BaseModel, ConfigDict

from agent_sdk_core import AgentError, Asset
from agent_sdk_polymarket.accounts import Account
from agent_sdk_polymarket.amounts import CENT
from agent_sdk_polymarket.books import Listing
from agent_sdk_polymarket.pricing import Terms

# How long after signing an order whose fate is unknown may be posted again.
REPOST_SECONDS = {"FAK": 60, "GTC": 600, "GTD": 600}


def paper_hash(seed: str) -> str:
    """The hash of a simulated transaction."""
    return "0x" + hashlib.sha256(seed.encode()).hexdigest()


class Fill(BaseModel):
    """Our part in one trade. `dollars` is before the fee."""

    model_config = ConfigDict(defer_build=True)

    status: Literal["pending", "confirmed", "failed"] = "pending"
    shares: int = 0
    dollars: int = 0
    fee: int = 0
    tx_hash: str = ""
    time: float = 0


class Sighting(BaseModel):
    """All the evidence about an order so far. It is kept as its step's notes."""

    model_config = ConfigDict(defer_build=True)

    # "accepted" is at the exchange, and not yet known to rest or to be done.
    state: Literal["unseen", "accepted", "open", "closed"] = "unseen"
    # What the exchange says has matched. Its trades may be listed later.
    matched_shares: int = 0
    matched_dollars: int = 0
    fills: dict[str, Fill] = {}
    # Why it closed, if not by filling.
    reason: str = ""
    # Since when the exchange has had no record of it, so that `state` is inferred.
    silent_since: float | None = None

    @property
    def confirmed(self) -> list[Fill]:
        return [fill for fill in self.fills.values() if fill.status == "confirmed"]

    @property
    def failed_trade_ids(self) -> list[str]:
        return [trade_id for trade_id, fill in self.fills.items() if fill.status == "failed"]

    @property
    def has_unlisted_trades(self) -> bool:
        """Whether more has matched than the trades show, allowing for their rounded sizes."""
        listed = sum(fill.shares for fill in self.fills.values())
        return self.matched_shares > listed + CENT * len(self.fills)

    @property
    def is_settled(self) -> bool:
        pending = any(fill.status == "pending" for fill in self.fills.values())
        return not (pending or self.has_unlisted_trades)

    @property
    def rests(self) -> bool:
        return self.state == "open" and self.is_settled


@dataclass(frozen=True, slots=True, kw_only=True)
class SignedOrder:
    """An order in the journal. `seen` is its own copy, which an exchange brings up to date."""

    id: str
    body: str
    terms: Terms
    signed_at: float
    seen: Sighting
    wants_cancel: bool
    # Whether this job is the one to send it again.
    may_post: bool


class Claim(NamedTuple):
    """Shares that one redemption takes from the wallet, and what each of them pays."""

    token_id: str
    held: int
    price: int


class Exchange(Protocol):
    """Takes orders."""

    # Tells this exchange from a stand-in or a rehearsal.
    identity: str

    def errands(self, given: Asset) -> list[Callable[[], object]]:
        """The requests that an order needs first. They are made while its book is read."""

    def get_time(self) -> float:
        """Return the Unix time by the exchange's clock. No I/O."""

    def check_funds(self, terms: Terms) -> None:
        """Raise unless the account is set up, and holds what the order gives."""

    def place(self, order: SignedOrder) -> Sighting | AgentError:
        """Post it for the first time. An error that is returned is a plain refusal."""

    def follow(self, orders: Sequence[SignedOrder]) -> list[Sighting | AgentError]:
        """Cancel those that want it, then look at each."""


class Custody(Protocol):
    """Holds the funds."""

    @property
    def account(self) -> Account: ...

    def balance(self, asset: Asset) -> int: ...

    def shares(self) -> dict[str, tuple[int, Listing]]:
        """Each outcome that the wallet holds, by token id."""


class Payouts(Protocol):
    """Knows which markets have resolved, and how."""

    def resolved(self, listings: Collection[Listing]) -> set[str]:
        """The ids of those tokens that can be redeemed now."""

    def claims(self, token_id: str, condition: str) -> tuple[list[Claim], bool]:
        """What redeeming a token takes, and whether it goes by the neg-risk route."""
