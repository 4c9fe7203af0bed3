"""Reading and rebuilding messages of each version."""

from collections.abc import Mapping, Sequence

from solders.address_lookup_table_account import AddressLookupTable, AddressLookupTableAccount
from solders.hash import Hash
from solders.instruction import Instruction
from solders.message import CompileError, Message, MessageV0, MessageV1, VersionedMessage
from solders.pubkey import Pubkey

from agent_sdk_core import InvalidRequestError
from agent_sdk_solana.accounts import Account
from agent_sdk_solana.addresses import LOOKUP_TABLE

type Tables = Mapping[str, Sequence[Pubkey]]


def table_addresses(message: VersionedMessage) -> list[str]:
    lookups = message.address_table_lookups if isinstance(message, MessageV0) else []
    return [str(each.account_key) for each in lookups]


def read_table(address: str, account: Account | None) -> list[Pubkey]:
    if account is None or account.program != LOOKUP_TABLE:
        raise _bad_table(f"{address} is not a lookup table on this network")
    return AddressLookupTable.deserialize(account.data).addresses


def loaded_addresses(message: VersionedMessage, tables: Tables) -> dict[str, list[str]]:
    """The accounts that a message names through lookup tables."""
    loaded: dict[str, list[str]] = {"writable": [], "readonly": []}
    for each in message.address_table_lookups if isinstance(message, MessageV0) else ():
        table = tables[str(each.account_key)]
        if max(each.writable_indexes + each.readonly_indexes, default=0) >= len(table):
            raise _bad_table(f"The lookup table {each.account_key} lacks an entry that is used")
        loaded["writable"] += [str(table[index]) for index in each.writable_indexes]
        loaded["readonly"] += [str(table[index]) for index in each.readonly_indexes]
    return loaded


def accounts_of(
    message: VersionedMessage, loaded: Mapping[str, list[str]]
) -> tuple[list[str], list[str]]:
    """All of a message's accounts in order, and those that it may write."""
    keys, header = list(map(str, message.account_keys)), message.header
    signers = header.num_required_signatures
    writable = [
        *keys[: signers - header.num_readonly_signed_accounts],
        *keys[signers : len(keys) - header.num_readonly_unsigned_accounts],
        *loaded["writable"],
    ]
    return [*keys, *loaded["writable"], *loaded["readonly"]], writable


def compile_message(wallet: str, instructions: Sequence[Instruction], tables: Tables) -> MessageV0:
    usable = [AddressLookupTableAccount(Pubkey.from_string(a), keys) for a, keys in tables.items()]
    try:
        return MessageV0.try_compile(
            Pubkey.from_string(wallet), instructions, usable, Hash.default()
        )
    except CompileError as error:
        raise InvalidRequestError(
            f"The instructions do not fit in one transaction ({error}). Split them.",
            code="transaction_too_large",
        ) from None


def with_blockhash(message: VersionedMessage, blockhash: Hash) -> VersionedMessage:
    header, keys, instructions = message.header, message.account_keys, message.instructions
    if isinstance(message, MessageV0):
        return MessageV0(header, keys, blockhash, instructions, message.address_table_lookups)
    if isinstance(message, MessageV1):
        return MessageV1(header, message.config, blockhash, keys, instructions)
    return Message.new_with_compiled_instructions(
        header.num_required_signatures,
        header.num_readonly_signed_accounts,
        header.num_readonly_unsigned_accounts,
        keys,
        blockhash,
        instructions,
    )


def _bad_table(cause: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"{cause}. Build the transaction again, for this network.", code="bad_lookup_table"
    )
