"""What a swap engine implements. It describes; swidge checks, signs, sends and records."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from agent_sdk_core import AgentError, Services, Token

type SwapStatus = Literal["success", "failure", "refund", "delayed"]


class QuoteError(AgentError):
    """There is no quote. If it is `retryable` we ask again, unless another engine has one."""

    phrase = "Quote failed"
    code = "no_route"


@dataclass(frozen=True, slots=True, kw_only=True)
class Trade:
    """A checked request. Addresses are canonical, and limits are percentages."""

    source: Token
    target: Token
    amount: int
    sender: str
    recipient: str
    slippage: Decimal
    max_impact: Decimal

    @property
    def is_bridge(self) -> bool:
        return self.source.asset.network != self.target.asset.network


@dataclass(frozen=True, slots=True, kw_only=True)
class Side:
    """One end of an offer, as the service's reply states it. Never copy it from the trade."""

    token: Token
    wallet: str
    amount: int
    # None or zero means unknown.
    usd: Decimal | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Cost:
    """A fee that is "included" in the output, an "extra" one in the native token, or "gas"."""

    name: str
    kind: Literal["included", "extra", "gas"]
    token: Token
    amount: int
    usd: Decimal | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Offer:
    """An engine's answer to a trade."""

    send: Side
    receive: Side
    # The least that the route will deliver.
    minimum: int
    # The one transaction that pays, as the `request` of `sign_and_send`.
    transaction: dict[str, Any]
    # The contract that takes the token. Swidge approves it for the exact amount.
    spender: str | None = None
    costs: Sequence[Cost] = ()
    # Whatever `status` needs besides the transaction's hash.
    reference: str = ""
    seconds: int | None = None
    # The transaction itself pays out, so its simulation must show the minimum.
    is_atomic: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Deposit:
    """An offer's transaction, which has succeeded on the source network."""

    source: str
    target: str
    tx_hash: str
    reference: str


@dataclass(frozen=True, slots=True)
class Progress:
    """What the service says of a deposit. Swidge confirms a payout on the chain."""

    status: SwapStatus
    detail: str = ""
    # The transactions that paid out or refunded and, where the service says, what they paid.
    txs: Sequence[str] = ()
    network: str | None = None
    token: str | None = None
    amount: int | None = None


class Engine(ABC):
    """A service that quotes swaps and bridges. It is built once for a job, and used by threads."""

    def __init__(self, services: Services) -> None:
        self.services = services

    def missing(self) -> str | None:
        """Why it cannot quote, such as a key that is not set, with the remedy. No I/O."""
        return None

    @abstractmethod
    def contracts(self, network: str) -> Collection[str]:
        """The contracts that its offers may call on an EVM network. A fixed list: no I/O."""

    def spenders(self, network: str) -> Collection[str]:
        """Those of `contracts` that may be approved to take a token."""
        return self.contracts(network)

    @abstractmethod
    def quote(self, trade: Trade) -> Offer:
        """Ask the service, or raise `QuoteError`."""

    @abstractmethod
    def status(self, deposit: Deposit) -> Progress:
        """Look once, with a time-out. An exception, like any doubt, means "delayed"."""
