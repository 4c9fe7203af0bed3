"""Paper against anvil: the same bytes must give the same gas, logs and balances."""

import json

import pytest

from agent_sdk_core import RpcError
from agent_sdk_evm.abi import Function
from agent_sdk_evm.crypto import KeySigner, checksum
from agent_sdk_evm.networks import Network
from agent_sdk_evm.transactions import Transaction, from_hex
from tests.support.evm import ETHER, Anvil, new_address
from tests.support.paths import ROOT

pytestmark = pytest.mark.server


@pytest.fixture(autouse=True)
def disable_amsterdam(monkeypatch):
    """anvil does not implement Amsterdam's gas costs."""
    monkeypatch.setattr(Network, "has_amsterdam_gas", lambda *_: False)


@pytest.fixture(scope="module")
def anvil():
    with Anvil(chain_id=1) as node:
        yield node


def test_one_agent_pays_alike_on_paper_and_on_anvil(make_agent, anvil):
    friend, (key, _) = new_address(), anvil.wallet(USDC=10**10)
    paper, live = make_agent(), make_agent("live", keys=[key], config=anvil.config())

    def pay(agent):
        rows = [{"network": anvil.network, "to": friend, "token": each} for each in ("ETH", "USDC")]
        sent = [agent.transfer(row | {"amount": 25}).unwrap().tx_hash for row in rows * 2]
        eth = agent.evm.web3(anvil.network).eth
        return (
            [eth.get_transaction_receipt(each).gasUsed for each in sent],
            eth.get_balance(friend),
            agent.evm.read(anvil.network, "USDC", "balanceOf(address)(uint256)", friend).unwrap(),
            agent.balance(anvil.network, "USDC").unwrap().amount,
        )

    assert (on_paper := pay(paper)) == pay(live)
    assert on_paper[1:] == (50, 50, str(10**10 - 50))


class Twins:
    """Sends each transaction to both nodes, and compares what they say."""

    def __init__(self, anvil, paper):
        self.anvil, self.paper, self.nonce = anvil, paper, 0
        key, self.me = anvil.wallet(USDC=10**12, USDT=10**12)
        self.signer = KeySigner(from_hex(key))
        paper.set_balance(self.me, None, 100 * ETHER)
        for symbol in ("USDC", "USDT"):
            paper.set_balance(self.me, anvil.spec.addresses[symbol], 10**12)

    def send(self, to, data=b"", value=0, *, gas=None, status="0x1", **fields):
        call = {"from": self.me, "to": to, "data": "0x" + data.hex(), "value": hex(value)}
        [estimate] = self.paper.batch([("eth_estimateGas", [call])])
        assert gas or isinstance(estimate, RpcError) == (status == "0x0")
        gas = gas or (1_000_000 if status == "0x0" else int(estimate, 16))
        fields |= {"to": to, "value": value, "data": data, "gas": gas, "nonce": self.nonce}
        raw = Transaction(chain_id=1, max_fee=10**10, tip=1, **fields).sign(self.signer).raw
        self.nonce += 1
        theirs = self.anvil.rpc("eth_sendRawTransactionSync", raw)
        [ours] = self.paper.batch([("eth_sendRawTransactionSync", [raw])])
        assert _essence(ours) == _essence(theirs)
        assert ours["status"] == status
        return ours

    def call(self, to, signature, *args, **options):
        return self.send(to, Function(signature).encode(args), **options)


def _essence(receipt):
    logs = [(log["address"], log["topics"], log["data"]) for log in receipt["logs"]]
    return receipt["status"], receipt["gasUsed"], receipt["transactionHash"], logs


@pytest.fixture
def twins(make_agent, anvil):
    return Twins(anvil, make_agent().job.runtime.chain(anvil.network).simulated_node())


def test_tokens_refunds_floors_and_failures(twins):
    usdc, usdt, weth = (twins.anvil.spec.addresses[each] for each in ("USDC", "USDT", "WETH"))
    friend = new_address()
    twins.send(friend, value=3)
    twins.send(friend, gas=30_000, access_list=((usdc, ()),))
    twins.call(usdt, "approve(address,uint256)", friend, 5)
    twins.call(usdt, "approve(address,uint256)", friend, 6, status="0x0")
    twins.call(usdt, "approve(address,uint256)", friend, 0)
    twins.call(weth, "deposit()", value=ETHER)
    twins.send(weth, value=1)
    twins.call(weth, "withdraw(uint256)", ETHER + 1)
    twins.call(usdc, "transfer(address,uint256)", friend, 1, gas=30_000, status="0x0")
    listed = ((usdc, ("0x" + "00" * 32,)),)
    twins.call(usdc, "transfer(address,uint256)", twins.me, 1, gas=99_000, access_list=listed)
    twins.call(usdc, "transfer(address,uint256)", friend, 10**12)
    twins.send("0x" + "00" * 19 + "04", b"\1" * 3000)
    # Uses transient storage, then destroys itself in its constructor.
    twins.send(None, bytes.fromhex("60015f5d5f5c5f5533ff"), value=7)


def test_a_uniswap_pool(twins):
    usdc, weth = (twins.anvil.spec.addresses[each] for each in ("USDC", "WETH"))
    build = ROOT / "node_modules/@uniswap/v2-core/build/UniswapV2Factory.json"
    code = bytes.fromhex(json.loads(build.read_text(encoding="utf-8"))["bytecode"])
    factory = twins.send(None, code + bytes(32))["contractAddress"]
    created = twins.call(factory, "createPair(address,address)", usdc, weth)
    pair = checksum("0x" + created["logs"][0]["data"][26:66])
    twins.call(weth, "deposit()", value=ETHER)
    twins.call(weth, "transfer(address,uint256)", pair, ETHER)
    twins.call(usdc, "transfer(address,uint256)", pair, 3000 * 10**6)
    twins.call(pair, "mint(address)", twins.me)
    twins.call(pair, "swap(uint,uint,address,bytes)", 0, 1, twins.me, b"", status="0x0")


def test_a_simulation_traces_native_moves_as_anvil_does(twins):
    weth = twins.anvil.spec.wrapper
    withdraw = "0x" + Function("withdraw(uint256)").encode([4]).hex()
    calls = [{"value": "0x2", "to": new_address()}, {"value": "0x9"}, *[{"data": withdraw}] * 3]
    block = {"calls": [{"from": twins.me, "to": weth, **call} for call in calls]}
    params = {"blockStateCalls": [block], "traceTransfers": True}, "latest"

    def essence(blocks):
        return [
            (
                call["status"],
                call["gasUsed"],
                [(log["address"], log["topics"], log["data"]) for log in call["logs"]],
            )
            for call in blocks[0]["calls"]
        ]

    [ours] = twins.paper.batch([("eth_simulateV1", params)])
    assert essence(ours) == essence(twins.anvil.rpc("eth_simulateV1", *params))
    assert [call["status"] for call in ours[0]["calls"]] == ["0x1"] * 4 + ["0x0"]
