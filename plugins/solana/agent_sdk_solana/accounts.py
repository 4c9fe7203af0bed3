"""Accounts as a node returns them, and the layouts of those that we read."""

import struct
from base64 import b64decode
from dataclasses import dataclass
from typing import Any, Self

from solders.pubkey import Pubkey

from agent_sdk_solana.addresses import TOKEN_PROGRAMS

MINT_SIZE = 82
TOKEN_ACCOUNT_SIZE = 165
MULTISIG_SIZE = 355
# An account with Token-2022 extensions has one of these bytes after a token account's length.
_MINT_MARK, _TOKEN_ACCOUNT_MARK = b"\1", b"\2"


@dataclass(frozen=True, slots=True)
class TokenAccount:
    mint: str
    owner: str
    amount: int
    delegate: str | None
    delegated: int
    close_authority: str | None
    frozen: bool


@dataclass(frozen=True, slots=True)
class MintAccount:
    decimals: int
    supply: int
    mint_authority: str | None
    freeze_authority: str | None
    # Token-2022's, by type number.
    extensions: dict[int, bytes]


@dataclass(frozen=True, slots=True)
class Account:
    lamports: int
    program: str
    data: bytes
    executable: bool = False

    @classmethod
    def from_json(cls, value: dict[str, Any] | None) -> Self | None:
        """None for an account that does not exist, or that a simulation closed."""
        if value is None or not value["lamports"]:
            return None
        data = b64decode(value["data"][0])
        return cls(value["lamports"], value["owner"], data, value["executable"])

    def as_token_account(self) -> TokenAccount | None:
        if not self._is_token_state(TOKEN_ACCOUNT_SIZE, _TOKEN_ACCOUNT_MARK):
            return None
        fields = struct.unpack_from("<32s32sQ36sB12xQ36s", self.data)
        mint, owner, amount, delegate, state, delegated, closer = fields
        if not state:
            return None
        return TokenAccount(
            mint=str(Pubkey(mint)),
            owner=str(Pubkey(owner)),
            amount=amount,
            delegate=_optional_address(delegate),
            delegated=delegated,
            close_authority=_optional_address(closer),
            frozen=state == 2,
        )

    def as_mint(self) -> MintAccount | None:
        if not self._is_token_state(MINT_SIZE, _MINT_MARK):
            return None
        minter, supply, decimals, is_open, freezer = struct.unpack_from("<36sQB?36s", self.data)
        if not is_open:
            return None
        extensions, start = {}, TOKEN_ACCOUNT_SIZE + 1
        while start + 4 <= len(self.data) and self.data[start : start + 2] != b"\0\0":
            kind, size = struct.unpack_from("<HH", self.data, start)
            extensions[kind] = self.data[start + 4 : start + 4 + size]
            start += 4 + size
        return MintAccount(
            decimals, supply, _optional_address(minter), _optional_address(freezer), extensions
        )

    def _is_token_state(self, plain_size: int, mark: bytes) -> bool:
        size = len(self.data)
        is_marked = self.data[TOKEN_ACCOUNT_SIZE : TOKEN_ACCOUNT_SIZE + 1] == mark
        return self.program in TOKEN_PROGRAMS and (
            size == plain_size or (is_marked and size != MULTISIG_SIZE)
        )


type Accounts = dict[str, Account | None]


def token_amount(account: Account | None, owner: str) -> int:
    """What a token account holds, unless it is missing or was given to another owner."""
    held = account and account.as_token_account()
    return held.amount if held and held.owner == owner else 0


def _optional_address(field: bytes) -> str | None:
    return str(Pubkey(field[4:])) if field[0] else None
