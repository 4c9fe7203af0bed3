"""Drafts for what someone else built: a serialised transaction, or instructions."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from solders.instruction import Instruction
from solders.message import VersionedMessage, to_bytes_versioned
from solders.transaction import VersionedTransaction

from agent_sdk_core import (
    AgentError,
    Draft,
    Effects,
    Leg,
    Services,
    TransactionFailedError,
    UnavailableError,
    at_once,
    retry_while,
    sleep_before_retry,
)
from agent_sdk_solana import calls, messages
from agent_sdk_solana.accounts import Account, Accounts, token_amount
from agent_sdk_solana.addresses import COMPUTE_BUDGET, SYSTEM
from agent_sdk_solana.drafts import Block, Unsigned
from agent_sdk_solana.effects import effects, fee_flows, rented_accounts, with_leeway
from agent_sdk_solana.failures import failure, simulation_of
from agent_sdk_solana.fees import (
    Fees,
    budget_instructions,
    market_price,
    recent_fees,
    simulated_fee,
)
from agent_sdk_solana.movements import movements
from agent_sdk_solana.rpc import Rpc, need

# Another signer's blockhash may be newer than our node's last finalised block.
BLOCKHASH_PAUSES = (0.2, 0.4, 0.8)
NEXT_BLOCK_PAUSE = 0.1
NEXT_BLOCK_TRIES = 300


def claim(services: Services, message: VersionedMessage, operation_id: str) -> bool:
    """Whether no other operation has this message, and so would have the same signature."""
    scope, owner = services.session.ledger, operation_id.encode()
    key = f"messages/{hashlib.sha256(to_bytes_versioned(message)).hexdigest()}"
    if services.state.compare_and_set(scope, key, None, owner):
        return True
    entry = services.state.get(scope, key)
    return entry is not None and entry.value == owner


@dataclass(frozen=True, slots=True)
class _Trial:
    """A successful simulation, with what was read beside it."""

    simulation: dict[str, Any]
    keys: list[str]
    before: Accounts
    after: Accounts
    block: Block
    price: int
    empty_rent: int


class Transactions:
    def __init__(self, services: Services, rpc: Rpc, fees: Fees) -> None:
        self._services, self._rpc, self._fees = services, rpc, fees

    def prepare(self, legs: Sequence[Leg]) -> list[Draft | AgentError]:
        taken: Counter[str] = Counter()
        return [
            each if isinstance(each, AgentError) else _counted(*each, taken, leg.operation.wallet)
            for leg, each in zip(legs, at_once(self._try_draft, legs), strict=True)
        ]

    def _try_draft(self, leg: Leg) -> tuple[Draft, Accounts] | AgentError:
        try:
            return self._draft(leg)
        except AgentError as error:
            return error

    def _draft(self, leg: Leg) -> tuple[Draft, Accounts]:
        call, wallet = leg.step.call, leg.operation.wallet
        unpriced: list[Instruction] = []
        if "transaction" in call:
            transaction = calls.transaction_of(call)
            tables = self._tables(messages.table_addresses(transaction.message))
        else:
            tables = self._tables(call["lookup_tables"])
            transaction, unpriced = _compile(call, wallet, tables)
        message, signers = transaction.message, len(transaction.signatures)
        trial = self._simulate(transaction, tables)
        fee = simulated_fee(trial.simulation, signers)
        if unpriced:
            offer, fee = self._fees.offer(trial.simulation, trial.price)
            message = messages.compile_message(wallet, [*offer, *unpriced], tables)
        fee = fee if trial.keys[0] == wallet else 0
        self._fees.check(fee)
        rented = rented_accounts(trial.before, trial.after, trial.empty_rent)
        if trial.simulation.get("preBalances") is None:
            unknown = "the endpoint's simulation reports no balances, which needs Agave 3 or later"
            found = Effects(fee_flows(fee), unknown=unknown)
        else:
            moved = movements(trial.keys, trial.simulation, wallet, rented)
            found = effects(replace(moved, fee=fee), trial.before, trial.after, wallet)
        if leg.operation.hold and leg.operation.declared is None:
            found = with_leeway(found)
        if signers > 1:
            ready = Unsigned(message, trial.block, transaction.signatures)
        else:
            ready = self._unique(message, trial.block, leg.operation.id)
        return Draft(effects=found, unsigned=replace(ready, notes={"rented": rented})), trial.before

    def _tables(self, addresses: Sequence[str]) -> messages.Tables:
        accounts, _ = self._rpc.read(addresses)
        return {each: messages.read_table(each, account) for each, account in accounts.items()}

    def _simulate(self, transaction: VersionedTransaction, tables: messages.Tables) -> _Trial:
        rpc, message = self._rpc, transaction.message
        keys, writable = messages.accounts_of(message, messages.loaded_addresses(message, tables))
        is_ours_alone = len(transaction.signatures) == 1
        asked = [
            rpc.simulation(transaction, writable, fresh=is_ours_alone),
            rpc.latest_blockhash(),
            recent_fees(writable),
            ("getMinimumBalanceForRentExemption", [0]),
        ]
        before, (answer, latest, prices, empty_rent) = retry_while(
            rpc.clock,
            lambda: rpc.read(writable, asked),
            lambda result: simulation_of(result[1][0])["err"] == "BlockhashNotFound",
            BLOCKHASH_PAUSES,
        )
        simulation = simulation_of(answer)
        if simulation["err"] is not None:
            raise failure(simulation)
        block = Block.of(latest)
        if not is_ours_alone:
            # Its blockhash is no newer than the simulation's slot, which adds a block at most.
            ahead = max(answer["context"]["slot"] - block.slot, 0)
            block = replace(block, last_valid=block.last_valid + ahead)
        after = dict(zip(writable, map(Account.from_json, simulation["accounts"]), strict=True))
        return _Trial(
            simulation, keys, before, after, block, market_price(prices), need(empty_rent)
        )

    def _unique(self, message: VersionedMessage, block: Block, operation_id: str) -> Unsigned:
        """Put in a blockhash that no equal payment has. A memo could upset its programs."""
        for tried in range(NEXT_BLOCK_TRIES):
            if tried:
                if not sleep_before_retry(self._rpc.clock, NEXT_BLOCK_PAUSE):
                    break
                block = Block.of(self._rpc.read([], [self._rpc.latest_blockhash()])[1][0])
            fresh = messages.with_blockhash(message, block.hash)
            if claim(self._services, fresh, operation_id):
                return Unsigned(fresh, block)
        raise UnavailableError(
            "An equal transaction has the node's latest blockhash, and no free one came. Nothing "
            "was signed. Try again, or check AGENT_SDK_RPC_SOLANA.",
            code="no_fresh_blockhash",
        )


def _compile(
    call: Mapping[str, Any], wallet: str, tables: messages.Tables
) -> tuple[VersionedTransaction, list[Instruction]]:
    """The transaction to simulate and, if we are to add its compute budget, the instructions."""
    given = calls.instructions_of(call)
    if COMPUTE_BUDGET not in calls.programs_of(call):
        message = messages.compile_message(wallet, [*budget_instructions(), *given], tables)
        if len(bytes(budgeted := calls.unsigned(message))) <= calls.MAX_BYTES:
            return budgeted, given
    bare = calls.unsigned(messages.compile_message(wallet, given, tables))
    if len(bytes(bare)) > calls.MAX_BYTES:
        raise calls.oversized(len(bytes(bare)))
    return bare, []


def _counted(
    draft: Draft, before: Accounts, taken: Counter[str], wallet: str
) -> Draft | AgentError:
    """Refuse a draft that the wallet can afford alone, but not after those in `taken`."""
    held = Counter({SYSTEM: own.lamports if (own := before.get(wallet)) else 0})
    for account in before.values():
        if tokens := account and account.as_token_account():
            held[tokens.mint] += token_amount(account, wallet)
    needs: Counter[str] = Counter()
    for flow in draft.effects.outflows:
        if flow.how in ("transfer", "fee"):
            needs[flow.asset.address] += flow.amount
    for mint, amount in needs.items():
        if taken[mint] and taken[mint] + amount > held[mint]:
            return TransactionFailedError(
                f"The wallet holds {held[mint]} base units of {mint}, too few for this "
                f"transaction's {amount} after the {taken[mint]} of those sent with it.",
                code="insufficient_funds",
            )
    taken.update(needs)
    return draft
