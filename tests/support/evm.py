"""anvil from node_modules, on a free port, with helpers to fund wallets and place tokens.

with Anvil(chain_id=8453) as node:  # The built-in tokens are at their real addresses.
    key, address = node.wallet(USDC=100 * 10**6)
    agent = make_agent("live", keys=[key], config=node.config())
"""

import json
import re
import secrets
import subprocess
import threading
import time
from http.client import HTTPConnection

from agent_sdk_evm.calldata import BALANCE_OF, encode
from agent_sdk_evm.crypto import KeySigner, checksum
from agent_sdk_evm.networks import GWEI, find_network
from agent_sdk_evm.paper.tokens import balance_slot, built_in_contracts, token_contract
from agent_sdk_evm.transactions import Transaction, from_hex
from tests.support.paths import ROOT

ETHER = 10**18


class NodeError(Exception):
    pass


def anvil_path():
    found = next(ROOT.glob("node_modules/@foundry-rs/anvil-*/bin/anvil*"), None)
    assert found, "anvil is missing: run `npm ci`"
    return found


def new_address():
    return checksum("0x" + secrets.token_hex(20))


def wait_until(condition, timeout=60):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.02)
    return value


class Anvil:
    """`flags` go to anvil, such as "--block-time", "0.1". By default each send is mined at once."""

    def __init__(self, *flags, chain_id=31337):
        self.chain_id = chain_id
        self.network = f"ethereum:{chain_id}"
        self.spec = find_network(self.network)
        fixed = ["--host", "127.0.0.1", "--port", "0", "--accounts", "0"]
        self._process = subprocess.Popen(
            [anvil_path(), *fixed, "--chain-id", str(chain_id), *map(str, flags)],
            stdout=subprocess.PIPE,
        )
        found = (re.search(rb"Listening on \S+:(\d+)", line) for line in self._process.stdout)
        self.port = int(next(filter(None, found))[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self._drain = threading.Thread(target=self._discard_output, daemon=True)
        self._drain.start()
        for address, contract in built_in_contracts(self.spec).items():
            self.place(contract.code, contract.storage, address)

    def _discard_output(self):
        # Large, rare reads: anvil logs a line for each call, and a benchmark shares this process.
        while self._process.stdout.read(2**15):
            pass

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.wait()
        self._drain.join()
        self._process.stdout.close()

    def config(self, *urls):
        """The setting that points a session at this node, or at `urls` in front of it."""
        return {f"RPC_{self.chain_id}": ",".join(urls or [self.url])}

    def rpc(self, method, *params):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
            connection.request("POST", "/", body, {"Content-Type": "application/json"})
            reply = json.load(connection.getresponse())
        finally:
            connection.close()
        if "error" in reply:
            raise NodeError(reply["error"])
        return reply["result"]

    def wallet(self, coins=100 * ETHER, **tokens):
        """A new private key and its address, with `coins` wei and built-in tokens by symbol."""
        key = secrets.token_bytes(32)
        address = KeySigner(key).address
        self.set_balance(address, coins)
        for symbol, amount in tokens.items():
            self.set_balance(address, amount, symbol)
        return "0x" + key.hex(), address

    def place(self, code, storage=None, address=None):
        """Put runtime code, as bytes or hex, at an address, and return that."""
        address = address or new_address()
        self.rpc("anvil_setCode", address, code if isinstance(code, str) else "0x" + code.hex())
        for slot, value in (storage or {}).items():
            self.store(address, slot, value)
        return address

    def store(self, address, slot, value):
        self.rpc("anvil_setStorageAt", address, f"{slot:#066x}", f"{value:#066x}")

    def place_token(self, symbol="TKN", decimals=6, style="plain", address=None):
        """Put an ERC-20 of paper's on the node. `style` may be "tether" or "wrapped"."""
        return self.place(*token_contract(symbol, decimals, style=style), address)

    def set_balance(self, owner, amount, token=None):
        """`token` is a built-in symbol or an address; None is the native token."""
        if token is None:
            self.rpc("anvil_setBalance", owner, hex(amount))
        else:
            self.store(self.spec.addresses.get(token, token), balance_slot(owner), amount)

    def balance(self, owner, token=None):
        if token is None:
            return int(self.rpc("eth_getBalance", owner, "latest"), 16)
        return self.call(self.spec.addresses.get(token, token), encode(BALANCE_OF, owner))

    def call(self, to, data):
        """The number that a contract returns."""
        return int(self.rpc("eth_call", {"to": to, "data": data}, "latest"), 16)

    def count(self, address, block="latest"):
        return int(self.rpc("eth_getTransactionCount", address, block), 16)

    def receipt(self, tx_hash):
        return self.rpc("eth_getTransactionReceipt", tx_hash)

    def mine(self, blocks=1):
        self.rpc("anvil_mine", hex(blocks))

    def automine(self, enabled):
        self.rpc("evm_setAutomine", enabled)

    def sign(self, key, to, value=0, data="0x", *, nonce=None, tip=GWEI, gas=500_000):
        """A transaction signed outside the SDK's road, as another program would."""
        signer = KeySigner(from_hex(key))
        return Transaction(
            chain_id=self.chain_id,
            nonce=self.count(signer.address, "pending") if nonce is None else nonce,
            to=to,
            value=value,
            data=from_hex(data),
            gas=gas,
            max_fee=10 * GWEI + tip,
            tip=tip,
        ).sign(signer)

    def send(self, key, to, value=0, data="0x", *, wait=True, **options):
        """Send such a transaction, and return its hash."""
        signed = self.sign(key, to, value, data, **options)
        self.rpc("eth_sendRawTransaction", signed.raw)
        if wait:
            wait_until(lambda: self.receipt(signed.hash))
        return signed.hash
