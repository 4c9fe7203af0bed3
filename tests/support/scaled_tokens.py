"""Tokens with a display multiplier and 6 decimals, on anvil and on the real Token-2022 program."""

import secrets
import struct
from base64 import b64decode
from decimal import Decimal
from pathlib import Path

from solders.keypair import Keypair
from solders.system_program import create_account

from agent_sdk_solana.addresses import MEMO, TOKEN_2022
from tests.support.solana_builders import instruction, key, open_account, token_account

RUNTIME_CODE = Path(__file__).with_name("scaled_token.hex").read_text("ascii").strip()
MULTIPLIER_SLOT = 2
EXTENDED_MINT_SIZE = 170


class Erc8056Token:
    def __init__(self, node, multiplier, address=None):
        self._node = node
        self.address = node.place(RUNTIME_CODE, address=address)
        self.set_multiplier(multiplier)

    def set_multiplier(self, multiplier):
        self._node.store(self.address, MULTIPLIER_SLOT, int(Decimal(multiplier) * 10**18))

    def mint(self, owner, amount):
        self._node.set_balance(owner, amount, self.address)


class Token2022Mint:
    """Has the scaled UI amount extension or, given `interest_bps`, the interest-bearing one."""

    def __init__(self, node, multiplier=1, *, interest_bps=None):
        self._node, self._issuer, keypair = node, node.new_wallet(), Keypair()
        self.address, authority = str(keypair.pubkey()), bytes(key(self._issuer))
        if interest_bps is None:
            extension, size = b"\x2b\0" + authority + struct.pack("<d", float(multiplier)), 56
        else:
            extension, size = b"\x21\0" + authority + struct.pack("<h", interest_bps), 52
        space = EXTENDED_MINT_SIZE + size
        creation = {"from_pubkey": key(self._issuer), "to_pubkey": key(keypair), "space": space}
        creation |= {"owner": key(TOKEN_2022), "lamports": node.bank.rent(space)}
        initialize_mint = bytes([20, 6]) + authority + b"\0"
        instructions = [
            create_account(creation),
            instruction(TOKEN_2022, extension, write=[keypair]),
            instruction(TOKEN_2022, initialize_mint, write=[keypair]),
        ]
        self._send(instructions, keypair)

    def _send(self, instructions, *signers):
        meta = self._node.find(self._node.send(instructions, self._issuer, *signers))["meta"]
        assert meta["err"] is None, meta
        return meta

    def _send_as_issuer(self, data, *accounts):
        accounts = [self.address, *accounts]
        self._send([instruction(TOKEN_2022, data, write=accounts, sign=[self._issuer])])

    def set_multiplier(self, multiplier, effective_at=0):
        self._send_as_issuer(b"\x2b\1" + struct.pack("<dq", float(multiplier), effective_at))

    def set_interest(self, interest_bps):
        self._send_as_issuer(b"\x21\1" + struct.pack("<h", interest_bps))

    def mint(self, owner, amount):
        self._send([open_account(self._issuer, owner, self.address, TOKEN_2022)])
        account = token_account(owner, self.address, TOKEN_2022)
        self._send_as_issuer(struct.pack("<BQ", 7, amount), account)

    def get_ui_amount(self, amount):
        """Return the program's own conversion, from its AmountToUiAmount instruction."""
        conversion = instruction(TOKEN_2022, struct.pack("<BQ", 23, amount), read=[self.address])
        # The memo keeps a repeated conversion from being a duplicate transaction.
        logs = self._send([instruction(MEMO, secrets.token_hex().encode()), conversion])[
            "logMessages"
        ]
        [encoded] = (line.split()[-1] for line in logs if line.startswith("Program return:"))
        return Decimal(b64decode(encoded).decode())
