"""Instructions and transactions as an agent's author, or a swap engine, would build them."""

import struct

from solders.hash import Hash
from solders.instruction import AccountMeta, Instruction
from solders.message import MessageV0, to_bytes_versioned
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.system_program import transfer
from solders.token.associated import get_associated_token_address
from solders.transaction import VersionedTransaction

from agent_sdk_solana.addresses import ASSOCIATED_TOKEN, SYSTEM, TOKEN

LAMPORTS = 10**9


def key(address):
    return Pubkey.from_string(str(address.pubkey() if hasattr(address, "pubkey") else address))


def token_account(owner, mint, program=TOKEN):
    return get_associated_token_address(key(owner), key(mint), key(program))


def pay(source, target, lamports):
    return transfer({"from_pubkey": key(source), "to_pubkey": key(target), "lamports": lamports})


def instruction(program, data, *, write=(), read=(), sign=()):
    accounts = [AccountMeta(key(each), False, True) for each in write]
    accounts += [AccountMeta(key(each), False, False) for each in read]
    accounts += [AccountMeta(key(each), True, False) for each in sign]
    return Instruction(key(program), data, accounts)


def open_account(payer, owner, mint, program=TOKEN):
    accounts = [
        AccountMeta(key(payer), True, True),
        AccountMeta(token_account(owner, mint, program), False, True),
        *(AccountMeta(key(each), False, False) for each in (owner, mint, SYSTEM, program)),
    ]
    return Instruction(key(ASSOCIATED_TOKEN), b"\1", accounts)


def pay_tokens(owner, to, mint, amount):
    accounts = [token_account(owner, mint), token_account(to, mint)]
    return instruction(TOKEN, struct.pack("<BQ", 3, amount), write=accounts, sign=[owner])


def approve(owner, mint, delegate, amount):
    data, account = struct.pack("<BQ", 4, amount), token_account(owner, mint)
    return instruction(TOKEN, data, write=[account], read=[delegate], sign=[owner])


def set_authority(account, authority, role, new):
    number = ["mint", "freeze", "owner", "close"].index(role)
    data = bytes([6, number, 1]) + bytes(key(new))
    return instruction(TOKEN, data, write=[account], sign=[authority])


def v0(payer, instructions, tables=(), blockhash=None):
    return MessageV0.try_compile(key(payer), instructions, tables, blockhash or Hash.default())


def partly_signed(message, *signers):
    """A transaction with those signatures, and blanks for the rest."""
    made = {each.pubkey(): each.sign_message(to_bytes_versioned(message)) for each in signers}
    needed = message.account_keys[: message.header.num_required_signatures]
    return VersionedTransaction.populate(
        message, [made.get(signer, Signature.default()) for signer in needed]
    )


def sending(message, *signers):
    """The argument of `sign_and_send`."""
    transaction = partly_signed(message, *signers)
    return {"network": "solana", "request": {"hex_transaction": bytes(transaction).hex()}}


def paying(to, amount=LAMPORTS, token=None, **more):
    """The argument of `transfer`."""
    return {"network": "solana", "to": str(to), "amount": amount, "token": token, **more}


def as_json(each):
    """An instruction in Relay's form."""
    keys = [
        {"pubkey": str(meta.pubkey), "isSigner": meta.is_signer, "isWritable": meta.is_writable}
        for meta in each.accounts
    ]
    return {"programId": str(each.program_id), "keys": keys, "data": each.data.hex()}


def code(response):
    assert not response.success, response
    return response.error_details["code"]
