"""LiteSVM, with outcomes in the shape of a node's `meta`."""

import json
import struct
from collections.abc import Sequence
from typing import Any

from solders.account import Account as SvmAccount
from solders.litesvm import LiteSVM
from solders.message import MessageV1
from solders.pubkey import Pubkey
from solders.token.state import Mint as SvmMint
from solders.token.state import TokenAccount, TokenAccountState
from solders.transaction import VersionedTransaction
from solders.transaction_metadata import FailedTransactionMetadata, TransactionMetadata

from agent_sdk_core import InvalidRequestError, format_units
from agent_sdk_solana import messages
from agent_sdk_solana.accounts import TOKEN_ACCOUNT_SIZE, Account, Accounts, token_amount
from agent_sdk_solana.addresses import METAPLEX, SYSTEM, WRAPPED_SOL
from agent_sdk_solana.calls import MAX_AMOUNT
from agent_sdk_solana.tokens import BUILT_IN, Mint, metaplex_address, not_a_mint

_key = Pubkey.from_string
# Where both a mint and a token account keep an amount.
_SUPPLY, _AMOUNT = 36, 64


class Bank:
    """Accounts and the programs that change them. Signatures and blockhashes are not its job."""

    def __init__(self) -> None:
        svm = LiteSVM().with_sigverify(False).with_blockhash_check(False)
        self._svm = svm.with_transaction_history(0)
        # The accounts written since this was last cleared.
        self.changed: Accounts = {}
        for token in BUILT_IN[1:]:
            self.add_mint(Mint(token))

    def get(self, address: str) -> Account | None:
        return _account(self._svm.get_account(_key(address)))

    def put(self, address: str, account: Account | None) -> None:
        new = account or Account(0, SYSTEM, b"")
        stored = SvmAccount(new.lamports, new.data, _key(new.program), new.executable)
        self._svm.set_account(_key(address), stored)
        self.changed[address] = account

    def rent(self, size: int) -> int:
        return self._svm.minimum_balance_for_rent_exemption(size)

    def add_mint(self, mint: Mint) -> None:
        """Make a mint with no authorities, and a Metaplex account with its name and symbol."""
        token, address = mint.token, mint.token.asset.address
        data = bytes(SvmMint(None, 0, token.decimals, True))
        self.put(address, Account(self.rent(len(data)), mint.program, data))
        texts = (token.name.encode(), token.symbol.encode())
        label = b"\4" + bytes(32) + bytes(_key(address))
        label += b"".join(len(text).to_bytes(4, "little") + text for text in texts)
        self.put(metaplex_address(address), Account(self.rent(len(label)), METAPLEX, label))

    def balance(self, owner: str, mint: Mint | None) -> int:
        if mint:
            return token_amount(self.get(mint.account_of(owner)), owner)
        return account.lamports if (account := self.get(owner)) else 0

    def set_balance(self, owner: str, mint: Mint | None, amount: int) -> None:
        """Make the owner's SOL, or its associated account of `mint`, hold `amount`."""
        if not 0 <= amount <= MAX_AMOUNT - self.rent(TOKEN_ACCOUNT_SIZE):
            raise InvalidRequestError(
                f"A Solana account cannot hold {amount} base units.", code="amount_too_large"
            )
        if mint is None:
            old = self.get(owner) or Account(0, SYSTEM, b"")
            self.put(owner, Account(amount, old.program, old.data) if amount else None)
            return
        address, place = mint.token.asset.address, mint.account_of(owner)
        issuer = self.get(address)
        if issuer is None or (state := issuer.as_mint()) is None:
            raise not_a_mint(address)
        supply = min(max(state.supply + amount - self.balance(owner, mint), 0), MAX_AMOUNT)
        self.put(address, Account(issuer.lamports, mint.program, _patch(issuer, _SUPPLY, supply)))
        held = self.get(place)
        if held and held.as_token_account():
            data = _patch(held, _AMOUNT, amount)
        else:
            reserve = self.rent(TOKEN_ACCOUNT_SIZE) if address == WRAPPED_SOL else None
            opened = TokenAccountState.Initialized
            data = bytes(TokenAccount(_key(address), _key(owner), amount, None, opened, reserve, 0))
        wrapped = amount if address == WRAPPED_SOL else 0
        self.put(place, Account(self.rent(len(data)) + wrapped, mint.program, data))

    def error_of(self, transaction: VersionedTransaction) -> Any:
        """The `err` that it would end with. Quicker than `run`."""
        return _err(self._execute(transaction, keep=False))

    def _execute(self, transaction: VersionedTransaction, *, keep: bool) -> Any:
        run = self._svm.send_transaction if keep else self._svm.simulate_transaction
        if not (tip := _v1_priority_fee(transaction)):
            return run(transaction)
        # LiteSVM does not charge this fee, so take it first.
        address = transaction.message.account_keys[0]
        payer = self._svm.get_account(address) or SvmAccount.default()
        left = max(payer.lamports - tip, 0)
        self._svm.set_account(address, SvmAccount(left, payer.data, payer.owner))
        outcome = run(transaction)
        if not keep or (_err(outcome) and (self._svm.get_balance(address) or 0) == left):
            self._svm.set_account(address, payer)
        return outcome

    def run(
        self, transaction: VersionedTransaction, *, keep: bool
    ) -> tuple[dict[str, Any], Accounts]:
        """Execute, or only simulate. Returns the `meta`, and its accounts as they end up."""
        message = transaction.message
        tables = {a: messages.read_table(a, self.get(a)) for a in messages.table_addresses(message)}
        loaded = messages.loaded_addresses(message, tables)
        keys, writable = messages.accounts_of(message, loaded)
        before = {key: self.get(key) for key in keys}
        outcome = self._execute(transaction, keep=keep)
        if keep:
            written = {key: self.get(key) for key in writable}
            self.changed |= {key: new for key, new in written.items() if new != before[key]}
        else:
            ended = [] if _err(outcome) else outcome.post_accounts()
            written = {str(key): _account(account) for key, account in ended}
        after = before | written
        details = outcome if isinstance(outcome, TransactionMetadata) else outcome.meta()
        meta = {
            "err": _err(outcome),
            "fee": details.fee() + _v1_priority_fee(transaction),
            "computeUnitsConsumed": details.compute_units_consumed(),
            "logMessages": details.logs(),
            "loadedAddresses": loaded,
        }
        for side, accounts in (("pre", before), ("post", after)):
            ordered = [accounts[key] for key in keys]
            meta[f"{side}Balances"] = [each.lamports if each else 0 for each in ordered]
            meta[f"{side}TokenBalances"] = self._token_balances(ordered, accounts)
        return meta, after

    def _token_balances(
        self, ordered: Sequence[Account | None], accounts: Accounts
    ) -> list[dict[str, Any]]:
        entries = []
        for index, account in enumerate(ordered):
            if account is None or (held := account.as_token_account()) is None:
                continue
            issuer = accounts.get(held.mint) or self.get(held.mint)
            if mint := issuer and issuer.as_mint():
                shown = {
                    "amount": str(held.amount),
                    "decimals": mint.decimals,
                    "uiAmount": held.amount / 10**mint.decimals or None,
                    "uiAmountString": format_units(held.amount, mint.decimals),
                }
                entry = {"accountIndex": index, "mint": held.mint, "owner": held.owner}
                entries.append(entry | {"programId": account.program, "uiTokenAmount": shown})
        return entries


def _v1_priority_fee(transaction: VersionedTransaction) -> int:
    message = transaction.message
    return (message.config.priority_fee or 0) if isinstance(message, MessageV1) else 0


def _err(outcome: object) -> Any:
    if isinstance(outcome, FailedTransactionMetadata):
        return json.loads(outcome.to_json())["err"]
    return None


def _account(stored: SvmAccount | None) -> Account | None:
    if stored is None or not stored.lamports:
        return None
    # A program's code is large, and nobody here reads it.
    data = b"" if stored.executable else stored.data
    return Account(stored.lamports, str(stored.owner), data, stored.executable)


def _patch(account: Account, offset: int, amount: int) -> bytes:
    data = bytearray(account.data)
    struct.pack_into("<Q", data, offset, amount)
    return bytes(data)
