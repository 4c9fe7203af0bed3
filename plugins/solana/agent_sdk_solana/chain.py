"""The Solana network, as the core and other plugins see it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from solders.message import to_bytes_versioned
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from agent_sdk_core import (
    AgentError,
    Asset,
    Attempt,
    Chain,
    Change,
    Draft,
    Holding,
    Leg,
    RefusedError,
    Report,
    Services,
    Token,
    TransactionFailedError,
    TransferCosts,
)
from agent_sdk_solana import calls
from agent_sdk_solana.accounts import token_amount
from agent_sdk_solana.addresses import NETWORK, SYSTEM
from agent_sdk_solana.drafts import Unsigned
from agent_sdk_solana.failures import already_sent
from agent_sdk_solana.fees import Fees
from agent_sdk_solana.landing import Landing
from agent_sdk_solana.movements import account_keys, changes, movements
from agent_sdk_solana.multipliers import CLOCK_SYSVAR, get_cluster_time
from agent_sdk_solana.rpc import Batcher, Rpc, encode, need
from agent_sdk_solana.tokens import BUILT_IN, SOL, Mint, Mints, find_asset, not_a_mint
from agent_sdk_solana.transactions import Transactions, claim
from agent_sdk_solana.transfers import TransferBatch


class SolanaChain(Chain):
    network = NETWORK
    native = SOL
    tokens = BUILT_IN
    # Seconds from a node's acceptance to our first look. Finality takes about 0.15.
    first_look = 0.1

    def __init__(self, services: Services, node: Batcher) -> None:
        self._services = services
        self._rpc = Rpc(node, services.clock)
        self._mints = Mints(services, self._rpc)
        self._fees = Fees(services.config)
        self._transactions = Transactions(services, self._rpc, self._fees)
        self._landing = Landing(services, self._rpc, self._mints, self.first_look)

    def asset(self, name: str | None) -> Asset:
        return find_asset(name)

    def token(self, asset: Asset) -> Token:
        return SOL if asset == SOL.asset else self._mints_of([asset])[asset.address].token

    def refresh_token(self, asset: Asset) -> Token:
        self._mints_of([asset], refresh=True)
        return self.token(asset)

    def _mints_of(self, assets: Sequence[Asset], *, refresh: bool = False) -> dict[str, Mint]:
        found = self._mints.find((asset.address for asset in assets), refresh=refresh)
        for asset in assets:
            if asset.address != SYSTEM and asset.address not in found:
                raise not_a_mint(asset.address)
        return found

    def get_block_time(self) -> int | None:
        accounts, _ = self._rpc.read([CLOCK_SYSVAR])
        clock_sysvar = accounts[CLOCK_SYSVAR]
        return get_cluster_time(clock_sysvar) if clock_sysvar else None

    def holdings(self, owner: str, assets: Sequence[Asset]) -> list[Holding]:
        mints = self._mints_of(assets)
        places = {address: mint.account_of(owner) for address, mint in mints.items()}
        multiplier_accounts = self._mints.list_multiplier_accounts(mints)
        accounts, _ = self._rpc.read([owner, *places.values(), *multiplier_accounts])
        mints = self._mints.update_multipliers(mints, accounts)
        held = {
            address: Holding(mint.token, token_amount(accounts[places[address]], owner))
            for address, mint in mints.items()
        }
        held[SYSTEM] = Holding(SOL, own.lamports if (own := accounts[owner]) else 0)
        return [held[asset.address] for asset in assets]

    def transfer_call(self, to: str, asset: Asset, amount: int) -> dict[str, Any]:
        return calls.transfer_call(to, asset.address, amount)

    def price_transfers(self, calls: Sequence[dict[str, Any]]) -> TransferCosts:
        # A label as long as an operation id makes the memo cost as many compute units.
        labelled_calls = {f"op_{index:020x}": call for index, call in enumerate(calls)}
        return self._read_transfers(self._services.address(NETWORK), labelled_calls).compute_costs()

    def _read_transfers(
        self, wallet: str, labelled_calls: dict[str, dict[str, Any]]
    ) -> TransferBatch:
        return TransferBatch(self._rpc, self._mints, self._fees, wallet, labelled_calls)

    def parse_call(self, request: Mapping[str, Any]) -> dict[str, Any]:
        return calls.parse_call(request, self._services.address(NETWORK))

    def call_identity(self, call: Mapping[str, Any]) -> Any:
        return calls.identity(call)

    def changes(self, reference: str, owner: str) -> list[Change] | None:
        landed = need(self._rpc.batch([self._rpc.transaction(reference)])[0])
        if landed is None or landed["meta"] is None:
            return None
        self._rpc.saw(landed["slot"])
        if landed["meta"]["err"] is not None:
            raise TransactionFailedError(f"The transaction {reference} failed.", code="reverted")
        moved = movements(account_keys(landed), landed["meta"], owner)
        timestamp = landed.get("blockTime") or self._services.clock.now()
        return changes(moved, owner, self._mints, reference, timestamp)

    def transaction_url(self, reference: str) -> str | None:
        return f"https://solscan.io/tx/{reference}"

    def set_paper_balance(self, owner: str, asset: Asset, amount: int) -> None:
        raise _only_on_paper()

    def credit_paper(self, owner: str, asset: Asset, amount: int, *, once: str) -> None:
        raise _only_on_paper()

    def prepare(self, legs: Sequence[Leg]) -> Sequence[Draft | AgentError]:
        plain = {leg.operation.id: leg.step.call for leg in legs if "to" in leg.step.call}
        batch = self._read_transfers(legs[0].operation.wallet, plain) if plain else None
        built = iter(batch.prepare_drafts() if batch else ())
        given = iter(self._transactions.prepare([leg for leg in legs if "to" not in leg.step.call]))
        drafts = [next(built if "to" in leg.step.call else given) for leg in legs]
        return [
            replace(each, activity_source=NETWORK) if isinstance(each, Draft) else each
            for each in drafts
        ]

    def sign(self, leg: Leg, draft: Draft, sequence: int | None) -> Attempt:
        ready: Unsigned = draft.unsigned
        message, block = ready.message, ready.block
        signatures = [
            Signature(self._services.signer(NETWORK).sign(to_bytes_versioned(message))),
        ]
        if ready.signatures:
            # Its blockhash cannot change, so a second operation would count one payment twice.
            if not claim(self._services, message, leg.operation.id):
                raise already_sent()
            place = message.account_keys.index(Pubkey.from_string(leg.operation.wallet))
            signatures = [*ready.signatures[:place], *signatures, *ready.signatures[place + 1 :]]
        return Attempt(
            reference=str(signatures[0]),
            payload=encode(VersionedTransaction.populate(message, signatures)),
            signed_at=self._services.clock.now(),
            notes={
                "slot": block.slot,
                "blockhash": str(block.hash),
                "last_valid": block.last_valid,
                "cosigned": bool(ready.signatures),
                **ready.notes,
            },
        )

    def submit(self, legs: Sequence[Leg], wait: float) -> Sequence[Report]:
        return self._landing.submit(legs, wait)

    def check(self, legs: Sequence[Leg]) -> Sequence[Report]:
        return self._landing.check(legs)

    def pause(self, checks: int) -> float:
        return min(0.01 + 0.02 * checks**2, 1.0)


def _only_on_paper() -> AgentError:
    return RefusedError("A live balance cannot be set.", code="not_on_paper")
