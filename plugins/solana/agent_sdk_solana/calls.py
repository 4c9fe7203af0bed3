"""The three forms of a call: a transfer, a serialised transaction, or instructions."""

from base64 import b64decode
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, StrictBool
from solders.instruction import AccountMeta, Instruction
from solders.message import MessageV0, MessageV1, VersionedMessage
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.transaction import SanitizeError, VersionedTransaction

from agent_sdk_core import InvalidRequestError, Request, explain
from agent_sdk_solana.addresses import COMPUTE_BUDGET, SYSTEM, parse_address
from agent_sdk_solana.rpc import encode

MAX_AMOUNT = 2**64 - 1
MAX_BYTES = 1_232
MAX_V1_BYTES = 4_096
_ADVANCE_NONCE = (4).to_bytes(4, "little")


class _Key(Request):
    pubkey: str
    isSigner: StrictBool
    isWritable: StrictBool


class _Instruction(Request):
    programId: str
    keys: Annotated[list[_Key], Field(max_length=256)]
    data: Annotated[str, Field(max_length=2 * MAX_BYTES + 2)]


class _Given(Request):
    hex_transaction: str | None = None
    base64_transaction: str | None = None
    instructions: Annotated[list[_Instruction], Field(min_length=1, max_length=64)] | None = None
    lookup_tables: Annotated[list[str], Field(max_length=32)] = []


def transfer_call(to: str, mint: str, amount: int) -> dict[str, Any]:
    if amount > MAX_AMOUNT:
        raise InvalidRequestError(
            "The amount is more than a Solana account can hold, which is 2**64 - 1 base units.",
            code="amount_too_large",
        )
    return {"to": parse_address(to, "The recipient"), "mint": mint, "amount": str(amount)}


def parse_call(request: Mapping[str, Any], wallet: str) -> dict[str, Any]:
    try:
        given = _Given.model_validate(request)
    except ValueError as error:
        raise InvalidRequestError(explain(error, "request")) from None
    forms = (given.hex_transaction, given.base64_transaction, given.instructions)
    if forms.count(None) != 2 or (given.lookup_tables and not given.instructions):
        raise InvalidRequestError(
            "A Solana request takes exactly one of hex_transaction, base64_transaction, and "
            "instructions with their lookup_tables."
        )
    if given.instructions:
        return {
            "instructions": [_parse_instruction(each, wallet) for each in given.instructions],
            "lookup_tables": [parse_address(t, "A lookup table") for t in given.lookup_tables],
        }
    transaction = _parse_transaction(_decode(given))
    _check_signatures(transaction, wallet)
    return {"transaction": encode(transaction)}


def identity(call: Mapping[str, Any]) -> Any:
    """What a call does, whatever its blockhash, fees and lookup tables' order."""
    if "instructions" in call:
        return [each for each in call["instructions"] if each["program"] != COMPUTE_BUDGET]
    if "transaction" not in call:
        return dict(call)
    message = transaction_of(call).message
    lookups = message.address_table_lookups if isinstance(message, MessageV0) else []
    keys = [
        *map(str, message.account_keys),
        *(f"{each.account_key}/{index}" for each in lookups for index in each.writable_indexes),
        *(f"{each.account_key}/{index}" for each in lookups for index in each.readonly_indexes),
    ]
    return [
        [keys[each.program_id_index], [keys[index] for index in each.accounts], each.data.hex()]
        for each in message.instructions
        if keys[each.program_id_index] != COMPUTE_BUDGET
    ]


def transaction_of(call: Mapping[str, Any]) -> VersionedTransaction:
    return VersionedTransaction.from_bytes(b64decode(call["transaction"]))


def instructions_of(call: Mapping[str, Any]) -> list[Instruction]:
    return [
        Instruction(
            Pubkey.from_string(each["program"]),
            bytes.fromhex(each["data"]),
            [AccountMeta(Pubkey.from_string(key), *flags) for key, *flags in each["keys"]],
        )
        for each in call["instructions"]
    ]


def programs_of(call: Mapping[str, Any]) -> list[str]:
    """The programs that someone else's transaction or instructions call directly."""
    if "transaction" not in call:
        return [each["program"] for each in call.get("instructions", ())]
    message = transaction_of(call).message
    return [str(message.account_keys[each.program_id_index]) for each in message.instructions]


def unsigned(message: VersionedMessage) -> VersionedTransaction:
    blanks = [Signature.default()] * message.header.num_required_signatures
    return VersionedTransaction.populate(message, blanks)


def oversized(size: int) -> InvalidRequestError:
    return InvalidRequestError(
        f"The transaction has {size:,} bytes, over the limit of {MAX_BYTES:,}, or "
        f"{MAX_V1_BYTES:,} for version 1. Split it, or use lookup tables.",
        code="transaction_too_large",
    )


def _decode(given: _Given) -> bytes:
    try:
        if given.hex_transaction is not None:
            return _from_hex(given.hex_transaction)
        return b64decode("".join((given.base64_transaction or "").split()), validate=True)
    except ValueError:
        name = "base64" if given.hex_transaction is None else "hex"
        raise _no_transaction(f"{name}_transaction is not {name}, or is cut short") from None


def _from_hex(text: str) -> bytes:
    return bytes.fromhex("".join(text.split()).lower().removeprefix("0x"))


def _parse_transaction(raw: bytes) -> VersionedTransaction:
    if len(raw) > MAX_V1_BYTES:
        raise oversized(len(raw))
    try:
        transaction = VersionedTransaction.from_bytes(raw)
        transaction.sanitize()
    except (ValueError, SanitizeError) as error:
        raise _no_transaction(f"These {len(raw)} bytes are no transaction ({error})") from None
    if len(bytes(transaction)) != len(raw):
        raise _no_transaction("More bytes follow the end of the transaction")
    if len(raw) > MAX_BYTES and not isinstance(transaction.message, MessageV1):
        raise oversized(len(raw))
    if transaction.uses_durable_nonce():
        raise _durable_nonce()
    return transaction


def _check_signatures(transaction: VersionedTransaction, wallet: str) -> None:
    message = transaction.message
    signers = [str(key) for key in message.account_keys[: message.header.num_required_signatures]]
    if wallet not in signers:
        raise InvalidRequestError(
            f"The transaction does not need the signature of this session's wallet, {wallet}. "
            f"Its fee payer is {signers[0]}. Build it for agent.address('solana').",
            code="not_our_transaction",
        )
    for signer, is_valid in zip(signers, transaction.verify_with_results(), strict=True):
        if signer != wallet and not is_valid:
            raise _missing_signature(signer)


def _parse_instruction(given: _Instruction, wallet: str) -> dict[str, Any]:
    program = parse_address(given.programId, "An instruction's programId")
    keys = [
        [parse_address(key.pubkey, "An instruction's pubkey"), key.isSigner, key.isWritable]
        for key in given.keys
    ]
    try:
        data = _from_hex(given.data)
    except ValueError:
        raise InvalidRequestError("An instruction's data must be hex.") from None
    if other := next((key for key, signs, _ in keys if signs and key != wallet), None):
        raise _missing_signature(str(other))
    if program == SYSTEM and data.startswith(_ADVANCE_NONCE):
        raise _durable_nonce()
    return {"program": program, "keys": keys, "data": data.hex()}


def _no_transaction(cause: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"{cause}. Give the whole of a serialised transaction, such as bytes(transaction) of a "
        "solders VersionedTransaction.",
        code="bad_transaction",
    )


def _missing_signature(signer: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"The transaction lacks a valid signature of {signer}. Have every other signer sign "
        "first, and change nothing afterwards.",
        code="missing_signature",
    )


def _durable_nonce() -> InvalidRequestError:
    return InvalidRequestError(
        "The transaction uses a durable nonce, so it would never expire, and could never be "
        "called failed. Build it on a recent blockhash.",
        code="durable_nonce",
    )
