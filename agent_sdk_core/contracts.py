"""What plugins and the host implement. The core implements none of it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from agent_sdk_core.errors import InvalidRequestError
from agent_sdk_core.operations.kind import Sender

if TYPE_CHECKING:
    from agent_sdk_core.assets import Asset, Change, Holding, Token
    from agent_sdk_core.operations.model import Operation, Step
    from agent_sdk_core.services import Services


class Signer(Protocol):
    """Signs for one address. What `payload` is, a digest or a message, is the family's rule."""

    @property
    def address(self) -> str: ...

    def sign(self, payload: bytes) -> bytes: ...


class SignerSource(ABC):
    """Turns a `--wallet SCHEME:...` reference into a signer."""

    @abstractmethod
    def identify(self, reference: str, families: Sequence[str]) -> tuple[str, str]:
        """Return the key's family and address. If it fits several `families`, take the first."""

    @abstractmethod
    def open(self, reference: str, family: str) -> Signer:
        """Unlock the key. Called once for a job, before the journal is locked."""

    def export_key(self, reference: str, family: str) -> str | None:
        """Unlock the key as text, for a host to hand to one job. None if it never leaves.

        That job's `open` finds it in `config["UNLOCKED_<FAMILY>_KEY"]`.
        """
        return None


class ChainFamily(ABC):
    """What the networks of one kind share: addresses and keys. It does no I/O."""

    # The built-in networks.
    networks: Sequence[str]

    @abstractmethod
    def open(self, network: str) -> Chain:
        """Return the network's chain for the session's mode, or refuse an unknown network."""

    def suggest_network(self, alias: str) -> str | None:
        """Return the network whose common name is exactly `alias`, for an error message.

        `alias` has only lower-case letters and digits. Never return a merely similar network.
        """
        return None

    @abstractmethod
    def parse_address(self, text: str) -> str:
        """Return the canonical spelling, or raise `InvalidRequestError`."""

    @abstractmethod
    def parse_key(self, text: str, *, path: str | None = None, passphrase: str = "") -> bytes:
        """Read a pasted key or phrase into 32 secret bytes. An error never quotes `text`."""

    @abstractmethod
    def format_key(self, key: bytes) -> str:
        """Write a key as this family's other tools read it."""

    @abstractmethod
    def signer(self, key: bytes) -> Signer: ...


class TransferCosts(NamedTuple):
    """What a list of plain transfers costs, in base units of the native token."""

    # For each call, the fields to merge into it so that its fee stays within `max_fee`.
    fee_fields: Sequence[dict[str, Any]]
    # Of all the calls together, with rent and L1 fees.
    max_fee: int
    # The smallest balance other than zero to leave, so that a later transfer can send it.
    min_balance: int = 0
    # For a single call: the fields, in place of its `fee_fields`, with which no part of `max_fee`
    # is refunded. None if there are none.
    exact_fee_fields: dict[str, Any] | None = None


class Chain(Sender):
    """One network. As a `Sender`, it carries the steps whose calls it built."""

    network: str
    native: Token
    # The built-in tokens, the native one first.
    tokens: Sequence[Token]

    @abstractmethod
    def asset(self, name: str | None) -> Asset:
        """Resolve a built-in symbol, an address, or None for the native token. No I/O."""

    @abstractmethod
    def token(self, asset: Asset) -> Token:
        """Look up an asset's symbol and decimals, and remember them."""

    def refresh_token(self, asset: Asset) -> Token:
        """Like `token`, but with a display multiplier that is read now."""
        return self.token(asset)

    def is_token_address(self, address: str, assets: Iterable[Asset] = ()) -> bool:
        """Whether `address` names a built-in token or one of `assets`, and so cannot be paid."""
        known = (*assets, *(token.asset for token in self.tokens))
        return any(asset.address == address for asset in known)

    @abstractmethod
    def holdings(self, owner: str, assets: Sequence[Asset]) -> list[Holding]:
        """What `owner` holds of each asset, in order, zeros too, in as few requests as possible."""

    @abstractmethod
    def transfer_call(self, to: str, asset: Asset, amount: int) -> dict[str, Any]:
        """Build the call for a plain transfer from the session's wallet. No I/O."""

    def price_transfers(self, calls: Sequence[dict[str, Any]]) -> TransferCosts:
        """Fix the fees of calls from `transfer_call`, so that "max" can subtract them."""
        raise InvalidRequestError(
            f'{self.network} does not support amount "max" for its native token. Give an amount.'
        )

    @abstractmethod
    def parse_call(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Validate the `request` of `sign_and_send`, and return it as a call. No I/O."""

    @abstractmethod
    def call_identity(self, call: Mapping[str, Any]) -> Any:
        """The JSON value that makes two calls the same payment: no fees, no blockhash."""

    def get_nonce(self, wallet: str) -> tuple[str, int] | None:
        """The `lane` and `floor` that a draft of `wallet` would have. None without nonces."""
        return None

    def get_block_time(self) -> int | None:
        """The latest block's Unix time, which can confirm the system clock. None if unknown."""
        return None

    def approval_steps(self, asset: Asset, spender: str, amount: int) -> list[Step]:
        """The steps that let `spender` take exactly `amount`. They skip themselves if it can."""
        return []

    @abstractmethod
    def changes(self, reference: str, owner: str) -> list[Change] | None:
        """What someone else's transaction moved to or from `owner`; None until it has landed.

        Raises `TransactionFailedError` if it landed and failed.
        """

    @abstractmethod
    def transaction_url(self, reference: str) -> str | None:
        """A live transaction's page on a block explorer."""

    @abstractmethod
    def set_paper_balance(self, owner: str, asset: Asset, amount: int) -> None:
        """Make a simulated balance `amount`. Refused in live mode."""

    @abstractmethod
    def credit_paper(self, owner: str, asset: Asset, amount: int, *, once: str) -> None:
        """Add to a simulated balance, or take from it, atomically and once for each `once`."""


class Entry(NamedTuple):
    """A stored value, and the Unix time of its last change."""

    value: bytes
    updated_at: float


class MemoryBackend(Protocol):
    """Values by scope and key. Every write is durable when it returns, and a failure raises."""

    def get(self, scope: str, key: str) -> Entry | None: ...

    def set(self, scope: str, key: str, value: bytes) -> None: ...

    def delete(self, scope: str, key: str) -> None: ...

    def keys(self, scope: str, prefix: str = "") -> list[str]:
        """The keys that start with `prefix`, in order of code point."""

    def compare_and_set(self, scope: str, key: str, expected: bytes | None, value: bytes) -> bool:
        """Atomically set the value if it is `expected`; None means that the key is absent."""


class State(MemoryBackend, Protocol):
    """A plugin's private data. Use `session.uid` or `session.ledger` as the scope."""

    def items(self, scope: str, prefix: str = "") -> dict[str, bytes]: ...

    def transaction(self) -> AbstractContextManager[None]:
        """Make several writes atomic. Inside a journal commit, they join that commit."""

    def ensure_lease(self) -> None:
        """Raise `RefusedError` if the job has lost its lease. For writes to other stores."""


class Journal(Protocol):
    """The operations of one ledger, as one job of one session sees them."""

    def transaction(self, *, durable: bool = True) -> AbstractContextManager[None]:
        """Exclude every other writer of this ledger. A job that lost its lease commits nothing."""

    def ensure_may_sign(self) -> None:
        """Raise `RefusedError` if the session is paused, or the job holds no lease."""

    def validate_operation(self, operation: Operation) -> None:
        """Raise `ValueError` unless `operation` can be stored and loaded again."""

    def save(self, operations: Sequence[Operation]) -> None:
        """Insert or update. A new operation is joinable until `mark_asked` says otherwise."""

    def save_changes(self, operations: Sequence[Operation]) -> None:
        """Replace these operations' entries in the history."""

    def load(self, operation_id: str) -> Operation | None: ...

    def newer(self, operations: Sequence[Operation]) -> dict[str, Operation]:
        """By id, the stored operations whose revision differs from those given."""

    def list_by_keys(self, keys: Iterable[str]) -> list[Operation]:
        """This agent's operations with `keys` on the session's wallets, oldest first for each."""

    def list_batch(self, member: Operation) -> list[Operation]:
        """The operations of the list that `member` is a row of, oldest first."""

    def list_keys(self, prefix: str) -> list[str]:
        """This agent's idempotency keys on the session's wallets that start with `prefix`."""

    def find_duplicates(self, operations: Sequence[Operation]) -> dict[str, Operation]:
        """By id, another agent's open or paid operation with the same wallet, key and fingerprint.

        Agents that a person has declared separate from this one are left out.
        """

    def add_references(self, references: Collection[str]) -> None:
        """Index the references of newly signed attempts."""

    def filter_unknown_references(self, references: Collection[str]) -> set[str]:
        """Those that `add_references` has never been given."""

    def joinable(self, fingerprints: Iterable[str]) -> list[Operation]:
        """This session's joinable operations with those fingerprints, oldest first."""

    def mark_asked(self, operation_ids: Sequence[str], *, joinable: bool) -> None:
        """Note that this job asked for them. If it is interrupted, they become joinable."""

    def release_joinable(self) -> None:
        """End joining for the session's ended operations that earlier jobs asked for."""

    def open_operations(self, *, whole_wallet: bool = False) -> list[Operation]:
        """The open operations of this session, or of its wallets, oldest first."""

    def awaiting_finality(self, limit: int) -> list[Operation]:
        """The wallets' ended operations that can still change: the oldest and newest `limit`."""

    def lock_holder(self, lock: str) -> Operation | None: ...

    def lane(self, lane: str) -> tuple[int | None, dict[int, str]]:
        """A lane's highest sequence number in use, and the released ones with their operations."""

    def count_slots(self, lane: str, start: int, end: int) -> int:
        """How many of the sequence numbers in `range(start, end)` an operation has taken."""

    def slot_holder(self, lane: str, sequence: int) -> Operation | None:
        """The operation that last took that sequence number."""

    def set_slots(self, slots: Sequence[tuple[str, int, str, bool]]) -> None:
        """Store (lane, sequence number, operation id, released)."""

    def total(self, account: str, since: int, current: int) -> int:
        """The sum of an account's buckets from `since` on.

        A rewound bucket that is later than `current` counts as the bucket it was rewound to.
        """

    def rewind_buckets(self, current: int) -> None:
        """Rewind to `current` each later minute's bucket that has not been rewound before."""

    def totals(self, prefix: str) -> dict[str, int]:
        """The sum of each account whose name starts with `prefix`."""

    def book(self, account: str, bucket: int, amount: int) -> None:
        """Add to one bucket of an account."""

    def changes(self, *, this_job: bool = False) -> list[tuple[str, Change]]:
        """The session's history, oldest first, each change with its operation's id."""


class AdoptionReport(NamedTuple):
    """The result of `Host.adopt_wallet`."""

    address: str
    # A description of each network's or venue's activity that the journal lacked.
    adopted: list[str]
    # By network or venue, why it could not be read.
    errors: dict[str, str]
    warning: str | None
    # The other database that the data directory had recorded for the wallet.
    previous_database: str | None


class Host(Protocol):
    """What a plugin's command gets as click's `obj`. Each method yields that plugin's services."""

    def detached(self, **config: str) -> AbstractContextManager[Services]:
        """With no session: for key formats and the plugin's own state. `config` overrides ours."""

    def adopt_wallet(self, wallet: str, networks: Sequence[str] = ()) -> AdoptionReport:
        """Accept what a `--wallet` value or address has signed so far, on `networks` or on all."""

    def running(self) -> list[int]:
        """The sessions that are running a job now."""

    def view(self, session_id: int | None) -> AbstractContextManager[Services]:
        """Look at a session, by default the current folder's, even while it runs."""

    def job(self, session_id: int | None) -> AbstractContextManager[Services]:
        """Run as a settle job of that session, under its lease."""

    def wallet_job(self, wallet: str) -> AbstractContextManager[Services]:
        """Run live on a `--wallet` reference, outside any agent, as for a venue's set-up."""
