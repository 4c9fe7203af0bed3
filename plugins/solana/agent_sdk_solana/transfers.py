"""Drafts for plain transfers. A whole list takes one round trip."""

import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from solders.hash import Hash
from solders.instruction import AccountMeta, Instruction
from solders.message import Message
from solders.pubkey import Pubkey
from solders.system_program import transfer

from agent_sdk_core import (
    AgentError,
    Draft,
    Effects,
    Flow,
    InvalidRequestError,
    TransactionFailedError,
    TransferCosts,
    format_units,
)
from agent_sdk_solana.accounts import Account, Accounts, token_amount
from agent_sdk_solana.addresses import ASSOCIATED_TOKEN, MEMO, SYSTEM, SYSVAR, WRAPPED_SOL
from agent_sdk_solana.calls import unsigned
from agent_sdk_solana.drafts import Block, Unsigned, too_little
from agent_sdk_solana.effects import fee_flows
from agent_sdk_solana.failures import failure, simulation_of
from agent_sdk_solana.fees import (
    HIGHEST_PRICE,
    Fees,
    budget_instructions,
    market_price,
    recent_fees,
)
from agent_sdk_solana.rpc import Rpc, need
from agent_sdk_solana.tokens import SOL, Mint, Mints, not_a_mint

_key = Pubkey.from_string
_MEMO = _key(MEMO)
_OPEN_IF_MISSING, _TRANSFER_CHECKED = b"\1", 12


class Transfer:
    """One payment of SOL or, given a mint, of a token."""

    def __init__(
        self, wallet: str, to: str, amount: int, label: str, mint: Mint | None = None
    ) -> None:
        self.to, self.amount, self.mint = to, amount, mint
        self.token = mint.token if mint else SOL
        self.source, self.target = map(mint.account_of, (wallet, to)) if mint else (wallet, to)
        self._payer = _key(wallet)
        # Equal payments under one blockhash would share a signature, and only one would land.
        # The memo also stands just before the transfer, as some Token-2022 accounts demand.
        memo = Instruction(_MEMO, label.encode(), [])
        if mint:
            self._instructions = [self._open_target(mint), memo, self._move_tokens(mint)]
        else:
            move = transfer({"from_pubkey": self._payer, "to_pubkey": _key(to), "lamports": amount})
            self._instructions = [memo, move]

    def message(self, budget: Sequence[Instruction], blockhash: Hash) -> Message:
        return Message.new_with_blockhash([*budget, *self._instructions], self._payer, blockhash)

    def _open_target(self, mint: Mint) -> Instruction:
        read = (self.to, self.token.asset.address, SYSTEM, mint.program)
        accounts = [
            AccountMeta(self._payer, True, True),
            AccountMeta(_key(self.target), False, True),
            *(AccountMeta(_key(address), False, False) for address in read),
        ]
        return Instruction(_key(ASSOCIATED_TOKEN), _OPEN_IF_MISSING, accounts)

    def _move_tokens(self, mint: Mint) -> Instruction:
        accounts = [
            AccountMeta(_key(self.source), False, True),
            AccountMeta(_key(self.token.asset.address), False, False),
            AccountMeta(_key(self.target), False, True),
            AccountMeta(self._payer, True, False),
        ]
        data = struct.pack("<BQB", _TRANSFER_CHECKED, self.amount, self.token.decimals)
        return Instruction(_key(mint.program), data, accounts)


class TransferBatch:
    """One wallet's transfers, with their accounts and simulations from one round trip."""

    def __init__(
        self, rpc: Rpc, mints: Mints, fees: Fees, wallet: str, calls: Mapping[str, dict[str, Any]]
    ) -> None:
        """`calls` is keyed by the label in each transfer's memo."""
        self._fees, self._wallet, self._calls = fees, wallet, list(calls.values())
        known = mints.find(call["mint"] for call in self._calls)
        self._rows = [_read(wallet, call, label, known) for label, call in calls.items()]
        transfers = [row for row in self._rows if isinstance(row, Transfer)]
        # Balances alone decide a transfer of SOL, so one simulation prices them all.
        self._sample = Transfer(wallet, wallet, 0, next(iter(calls)))
        simulated = list(dict.fromkeys(row if row.mint else self._sample for row in transfers))
        written = [wallet, *(address for row in transfers for address in (row.source, row.target))]
        budget = budget_instructions()
        self._accounts, (empty_rent, prices, *answers, latest) = rpc.read(
            [*written, *(row.to for row in transfers), *mints.list_multiplier_accounts(known)],
            [
                ("getMinimumBalanceForRentExemption", [0]),
                recent_fees(written),
                *(
                    rpc.simulation(unsigned(row.message(budget, Hash.default())), [row.target])
                    for row in simulated
                ),
                # Last, so that a rate limit's delays do not use up its lifetime.
                rpc.latest_blockhash(),
            ],
        )
        mints.update_multipliers(known, self._accounts)
        self._block, self._price = Block.of(latest), market_price(prices)
        self._empty_rent: int = need(empty_rent)
        self._simulations = dict(zip(simulated, answers, strict=True))

    def prepare_drafts(self) -> list[Draft | AgentError]:
        purse = _Purse(self._wallet, self._accounts, self._empty_rent)
        drafts: list[Draft | AgentError] = []
        for row, call in zip(self._rows, self._calls, strict=True):
            try:
                if isinstance(row, AgentError):
                    raise row
                drafts.append(self._prepare_draft(row, call.get("fee"), purse))
            except AgentError as error:
                drafts.append(error)
        return drafts

    def compute_costs(self) -> TransferCosts:
        """A row that is invalid counts as free: `prepare_drafts` reports its error."""
        fee_fields: list[dict[str, Any]] = [{} for _ in self._rows]
        rents = {}
        for fields, row in zip(fee_fields, self._rows, strict=True):
            if isinstance(row, Transfer):
                simulation = self._get_simulation(row)
                _, fields["fee"] = self._fees.offer(simulation, self._price)
                rents[row.target] = _rent(row, self._accounts[row.target], simulation)
        total_fee = sum(fields.get("fee", 0) for fields in fee_fields)
        min_balance = self._empty_rent
        if self._sample in self._simulations:
            # A fee payer must keep the rent minimum after its fee, or its SOL cannot be sent.
            min_balance += self._fees.offer(self._get_simulation(self._sample), HIGHEST_PRICE)[1]
        return TransferCosts(fee_fields, total_fee + sum(rents.values()), min_balance)

    def _get_simulation(self, row: Transfer) -> dict[str, Any]:
        return simulation_of(self._simulations[row if row.mint else self._sample])

    def _prepare_draft(self, row: Transfer, exact_fee: int | None, purse: _Purse) -> Draft:
        accounts, block = self._accounts, self._block
        _check_recipient(row.to, accounts[row.to])
        _check_not_frozen(row, accounts)
        simulation = self._get_simulation(row)
        offer, fee = self._fees.offer(simulation, self._price, exact_fee)
        rent = _rent(row, accounts[row.target], simulation)
        purse.check(row, fee, rent)
        if simulation["err"] is not None:
            raise failure(simulation)
        notes = {"fee": fee, "rent": purse.get_rent_due(row, rent)}
        purse.take(row, fee, rent)
        flows = (Flow(row.token.asset, row.amount, row.to), *fee_flows(fee + rent))
        message = row.message(offer, block.hash)
        return Draft(effects=Effects(flows), unsigned=Unsigned(message, block, notes=notes))


def _read(
    wallet: str, call: Mapping[str, Any], label: str, known: dict[str, Mint]
) -> Transfer | AgentError:
    mint = known.get(call["mint"])
    if mint is None and call["mint"] != SYSTEM:
        return not_a_mint(call["mint"])
    if mint and mint.has_hook:
        return InvalidRequestError(
            f"{mint.token.symbol} calls a program of its own on each transfer, which needs "
            "accounts that only its issuer's tools know. Build the transaction with those, and "
            "give it to sign_and_send.",
            code="transfer_hook",
        )
    return Transfer(wallet, call["to"], int(call["amount"]), label, mint)


def _check_recipient(address: str, account: Account | None) -> None:
    if account and account.as_mint():
        what = "a token's mint"
    elif account and (held := account.as_token_account()):
        what = f"a token account, whose owner is {held.owner}"
    elif account and (account.executable or account.program == SYSVAR):
        what = "a program or a part of the network itself"
    else:
        return
    raise InvalidRequestError(
        f"The recipient {address} is {what}. Funds sent there could be lost. Give a wallet's "
        "address.",
        code="not_a_wallet",
    )


def _check_not_frozen(row: Transfer, accounts: Accounts) -> None:
    for account in (accounts[row.source], accounts[row.target]):
        if account and (held := account.as_token_account()) and held.frozen:
            raise TransactionFailedError(
                f"The issuer of {row.token.symbol} has frozen the account of {held.owner}. Only "
                "the issuer can thaw it.",
                code="account_frozen",
            )


def _rent(row: Transfer, target: Account | None, simulation: dict[str, Any]) -> int:
    """What opening the recipient's token account costs."""
    if row.mint is None or simulation["err"] is not None:
        return 0
    if target and target.as_token_account():
        return 0
    [opened] = simulation["accounts"]
    wrapped = row.amount if row.token.asset.address == WRAPPED_SOL else 0
    return max(int(opened["lamports"]) - wrapped - (target.lamports if target else 0), 0)


class _Purse:
    """The wallet's funds, less what earlier rows take. Rows may land in any order."""

    def __init__(self, wallet: str, accounts: Accounts, empty_rent: int) -> None:
        self._wallet, self._accounts, self._empty_rent = wallet, accounts, empty_rent
        self._taken: Counter[str] = Counter()
        self._opened: set[str] = set()
        self._smallest = empty_rent

    def check(self, row: Transfer, fee: int, rent: int) -> None:
        if row.mint:
            held = token_amount(self._accounts[row.source], self._wallet)
            if self._taken[row.source] + row.amount > held:
                raise too_little(row.token, held, self._taken[row.source], row.amount)
        elif 0 < row.amount < self._empty_rent and not self._accounts[row.to]:
            raise self._below_rent("The recipient has no account yet", "Send at least that")
        account, taken = self._accounts[self._wallet], self._taken[self._wallet]
        held, cost = account.lamports if account else 0, self._cost(row, fee, rent)
        needed = cost + (row.amount if not row.mint and row.to == self._wallet else 0)
        if taken + needed > held:
            raise too_little(SOL, held, taken, needed)
        left = held - taken - cost
        # A list that empties the wallet passes through whatever its smallest row leaves.
        if 0 < (left or min(self._smallest, cost - fee)) < self._empty_rent:
            raise self._below_rent(
                f"It would leave the wallet with {format_units(left or cost, 9)} SOL",
                f"Send less, or add SOL; its fee is {format_units(fee, 9)} SOL",
            )

    def take(self, row: Transfer, fee: int, rent: int) -> None:
        cost = self._cost(row, fee, rent)
        self._taken[self._wallet] += cost
        self._smallest = min(self._smallest, cost - fee or cost)
        if row.mint and row.to != self._wallet:
            self._taken[row.source] += row.amount
        self._opened.add(row.target)

    def get_rent_due(self, row: Transfer, rent: int) -> int:
        """Only the first row for a new token account pays its `rent`."""
        return 0 if row.target in self._opened else rent

    def _cost(self, row: Transfer, fee: int, rent: int) -> int:
        if row.mint:
            return fee + self.get_rent_due(row, rent)
        return fee + (0 if row.to == self._wallet else row.amount)

    def _below_rent(self, cause: str, remedy: str) -> AgentError:
        return TransactionFailedError(
            f"{cause}, and an account must be empty or hold the rent minimum of "
            f"{format_units(self._empty_rent, 9)} SOL. {remedy}.",
            code="below_rent_minimum",
        )
