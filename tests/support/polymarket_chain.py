"""Polygon for Polymarket's tests: anvil, the real ConditionalTokens, and stand-ins for the rest.

Addresses are written out here, not imported, so that a wrong one in the plugin fails a test.
"""

import json
import secrets
import threading
from pathlib import Path

from agent_sdk_evm.abi import Function
from tests.support.evm import ETHER, Anvil, wait_until
from tests.support.paths import ROOT

OPERATOR = "0x0000000000000000000000000000000000000137"
PUSD = "0xC011a7E12a19f7B1f670d46F03B03f3342E82DFB"
USDCE = "0x2791Bca1f2de4661ED88A30C99A7a9449Aa84174"
WRAPPED = "0x3A3BD7bb9528E159577F7C2e685CC81A765002E2"
CTF = "0x4D97DCd97eC945f40cF65F87097ACe5EA0476045"
MANAGER = "0x006F54F7f9A22e0000CC2AB60031000000ae9fEF"
EXCHANGE = "0xE111180000d2663C0091e4f400237545B87B996B"
NEG_RISK_EXCHANGE = "0xe2222d279d744050d28e00520010520000310F59"
EXCHANGE_V3 = "0xe3333700cA9d93003F00f0F71f8515005F6c00Aa"
ADAPTER = "0xAdA100Db00Ca00073811820692005400218FcE1f"
NEG_RISK_ADAPTER = "0xadA2005600Dec949baf300f4C6120000bDB6eAab"
RETIRED_ADAPTER = "0xd91E80cF2E7be2e162c6513ceD06f1dD0dA35296"
ROUTER = "0x12121212006e4CD160D18e3f00711DA5c3372600"
ONRAMP = "0x93070a847efEf7F70739046A929D47a521F5B8ee"
OFFRAMP = "0x2957922Eb93258b93368531d39fAcCA3B4dC5854"
FACTORY = "0x00000000000Fb5C9ADea0298D729A0CB3823Cc07"

STOCKED = (EXCHANGE, NEG_RISK_EXCHANGE, EXCHANGE_V3, ADAPTER, NEG_RISK_ADAPTER, ROUTER)
APPROVALS = [
    *((PUSD, each) for each in (EXCHANGE, NEG_RISK_EXCHANGE, RETIRED_ADAPTER, EXCHANGE_V3)),
    *((CTF, each) for each in (EXCHANGE, NEG_RISK_EXCHANGE, RETIRED_ADAPTER)),
    *((CTF, each) for each in (ADAPTER, NEG_RISK_ADAPTER)),
    *((MANAGER, each) for each in (EXCHANGE_V3, ROUTER)),
]
CODE = Path(__file__).with_name("polymarket_contracts.hex").read_text("ascii").strip()
CTF_BUILD = "node_modules/@gnosis.pm/conditional-tokens-contracts/build/contracts"
STOCK = 10**15
ZERO = bytes(32)


def calldata(signature, *arguments):
    return "0x" + Function(signature).encode(arguments).hex()


def approval(token, spender):
    if token == PUSD:
        return token, calldata("approve(address,uint256)", spender, 2**256 - 1)
    return token, calldata("setApprovalForAll(address,bool)", spender, True)


class Polygon(Anvil):
    def __init__(self):
        super().__init__("--gas-limit", 100_000_000, chain_id=137)
        self._sending = threading.Lock()
        self.rpc("anvil_impersonateAccount", OPERATOR)
        self.set_balance(OPERATOR, 10**6 * ETHER)
        build = json.loads((ROOT / CTF_BUILD / "ConditionalTokens.json").read_bytes())
        self.place(build["deployedBytecode"], address=CTF)
        self.place_token("WCOL", address=WRAPPED)
        for address in (*STOCKED, ONRAMP, OFFRAMP, MANAGER):
            self.place(CODE, address=address)
            self.set_balance(address, STOCK, PUSD)
        self.set_balance(OFFRAMP, STOCK, USDCE)
        for exchange, collateral in ((EXCHANGE, USDCE), (NEG_RISK_EXCHANGE, WRAPPED)):
            self.set_balance(exchange, STOCK * 10**6, collateral)
            allowing = calldata("approve(address,uint256)", CTF, 2**256 - 1)
            assert self.execute(exchange, [(collateral, allowing)])[1]

    def operate(self, to, signature, *arguments):
        """Send as the operator. Returns the hash, and whether it succeeded."""
        data = calldata(signature, *arguments)
        with self._sending:
            tx = {"from": OPERATOR, "to": to, "data": data, "gas": hex(30_000_000)}
            tx_hash = self.rpc("eth_sendTransaction", tx)
            return tx_hash, wait_until(lambda: self.receipt(tx_hash))["status"] == "0x1"

    def execute(self, wallet, calls, signature="0x"):
        return self.operate(wallet, "execute((address,bytes)[],bytes)", calls, signature)

    def read(self, to, signature, *arguments):
        result = self.rpc("eth_call", {"to": to, "data": calldata(signature, *arguments)}, "latest")
        return Function(signature).decode(bytes.fromhex(result[2:]))

    def has_code(self, address):
        return self.rpc("eth_getCode", address, "latest") != "0x"

    def deploy_wallet(self, address):
        self.place(CODE, address=address)

    def shares(self, owner, ledger, ids):
        signature = "balanceOfBatch(address[],uint256[])(uint256[])"
        return self.read(ledger, signature, [owner] * len(ids), list(ids))

    def is_approved(self, owner, token, spender, amount=1):
        if token == PUSD:
            return self.read(PUSD, "allowance(address,address)(uint256)", owner, spender) >= amount
        return self.read(token, "isApprovedForAll(address,address)(bool)", owner, spender)

    def new_condition(self, exchange):
        """A market on the real ConditionalTokens, with stock at its exchange.

        Returns its question id, its condition id and its two token ids.
        """
        question = secrets.token_bytes(32)
        collateral = WRAPPED if exchange == NEG_RISK_EXCHANGE else USDCE
        asked = OPERATOR, question, 2
        condition = self.read(CTF, "getConditionId(address,bytes32,uint256)(bytes32)", *asked)
        split = "splitPosition(address,bytes32,bytes32,uint256[],uint256)"
        calls = [
            (CTF, calldata("prepareCondition(address,bytes32,uint256)", *asked)),
            (CTF, calldata(split, collateral, ZERO, condition, [1, 2], STOCK)),
        ]
        assert self.execute(exchange, calls)[1]
        collections = [
            self.read(CTF, "getCollectionId(bytes32,bytes32,uint256)(bytes32)", ZERO, condition, n)
            for n in (1, 2)
        ]
        position = "getPositionId(address,bytes32)(uint256)"
        ids = [str(self.read(CTF, position, collateral, each)) for each in collections]
        return question, "0x" + condition.hex(), ids

    def mint(self, owner, ids, amount):
        assert self.operate(MANAGER, "mint(address,uint256[],uint256)", owner, ids, amount)[1]
