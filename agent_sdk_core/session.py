"""What the host tells the core about the session and job that it runs."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

type Mode = Literal["paper", "shadow", "live"]
type ExecutionMode = Literal["auto", "manual"]


class FrozenDict(dict[str, Any]):
    """A dict that refuses changes, yet passes for a dict everywhere else."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("Settings are read-only. Change them with `agent-sdk update --setting`.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type[FrozenDict], tuple[dict[str, Any]]]:
        return FrozenDict, (dict(self),)


@dataclass(frozen=True, slots=True)
class Stake:
    """An amount of an asset as a person wrote it, in base units: required, or held on paper."""

    network: str
    token: str
    amount: int
    token_id: str | None = None
    unit_cost: str = "0"


@dataclass(frozen=True, slots=True)
class Policy:
    """The `--allocate`, `--limit` and `--allow` values. A `review_session` plugin reads them."""

    allocate: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Session:
    """An agent with a mode, a wallet, settings, limits and memory."""

    id: int
    # Random, so that sessions of two stores can share one memory server.
    uid: str
    # The agent's current name.
    agent: str
    # Owns idempotency keys and shared memory. It defaults to `agent`, and outlasts a rename.
    agent_id: str = ""
    mode: Mode
    execution_mode: ExecutionMode = "auto"
    wallet_type: str
    # By chain family: where the key is (such as "env:KEY"), and the address that it must give.
    wallets: Mapping[str, str] = field(default_factory=dict)
    addresses: Mapping[str, str] = field(default_factory=dict)
    policy: Policy = Policy()
    required_assets: tuple[Stake, ...] = ()
    # Given to a context made by hand, in place of paper's starting balances.
    holdings: tuple[Stake, ...] | None = None
    # Changes each time that holdings are given, so that they are applied once.
    holdings_stamp: str = ""
    # Networks that a shadow session runs on a fork.
    forks: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.agent_id:
            object.__setattr__(self, "agent_id", self.agent)

    @property
    def ledger(self) -> str:
        """Whose nonces, keys and reservations these are. Ledgers never mix."""
        return "live" if self.mode == "live" else f"{self.mode}:{self.uid}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """One turn of a session. A "view" holds no lease, and can sign nothing new."""

    id: str
    command: Literal["run", "stop", "settle", "view"]
    scheduled_at: str


class Clock:
    """The time, behind a seam that tests can move."""

    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        """Seconds from an arbitrary origin, for timeouts. Setting the system time has no effect."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
