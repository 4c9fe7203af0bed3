"""The paper node: its JSON-RPC, and its state under threads, kills and old age."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from agent_sdk_core import AgentError, Clock, RpcError
from agent_sdk_evm.abi import Function
from agent_sdk_evm.crypto import KeySigner
from agent_sdk_evm.networks import NETWORKS
from agent_sdk_evm.paper import node as node_module
from agent_sdk_evm.paper import open_node
from agent_sdk_evm.transactions import Transaction

BASE = "ethereum:8453"
USDC = NETWORKS[BASE].addresses["USDC"]
FRIEND = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
PAY = {"network": BASE, "to": FRIEND, "token": "USDC", "amount": 1}
SIGNER = KeySigner(b"\7" * 32)


def node_of(agent):
    return agent.job.runtime.chain(BASE).node.rpc


def ask(node, method, *params):
    return node.batch([(method, params)])[0]


def held(node, owner, tag="latest"):
    data = "0x" + Function("balanceOf(address)").encode([owner]).hex()
    return int(ask(node, "eth_call", {"to": USDC, "data": data}, tag), 16)


def signed(nonce, **fields):
    usual = {"chain_id": 8453, "to": FRIEND, "value": 1, "gas": 21_000, "max_fee": 10**9, "tip": 1}
    return Transaction(nonce=nonce, **usual | fields).sign(SIGNER)


@pytest.fixture
def node(make_agent):
    node = node_of(make_agent())
    node.set_balance(SIGNER.address, None, 10**18)
    return node


def test_an_early_nonce_waits_its_turn(node):
    first, second = signed(0), signed(1, tip=None)
    assert ask(node, "eth_sendRawTransactionSync", second.raw).code == 4
    assert ask(node, "eth_sendRawTransaction", second.raw).message == "already known"
    assert ask(node, "eth_getTransactionByHash", second.hash)["blockNumber"] is None
    assert ask(node, "eth_sendRawTransaction", first.raw) == first.hash
    assert ask(node, "eth_getTransactionReceipt", second.hash)["status"] == "0x1"
    assert "nonce too low" in ask(node, "eth_sendRawTransaction", first.raw).message
    assert ask(node, "eth_getBalance", FRIEND, "latest") == "0x2"


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        (signed(0, value=10**18).raw, "insufficient funds"),
        (signed(0, gas=20_999).raw, "intrinsic gas too low"),
        (signed(0, gas=10**8).raw, "exceeds block gas limit"),
        (signed(0, max_fee=1).raw, "less than block base fee"),
        (signed(0, chain_id=1).raw, "invalid chain id"),
        (signed(0, data=b"\1" * 140_000).raw, "oversized data"),
        (signed(0).raw[:-8], "invalid sender"),
        ("0x", "invalid sender"),
    ],
    ids=lambda value: value[:24],
)
def test_it_refuses_what_a_node_refuses(node, raw, words):
    assert words in ask(node, "eth_sendRawTransaction", raw).message
    assert ask(node, "eth_getTransactionCount", SIGNER.address, "pending") == "0x0"


def test_a_send_runs_afresh_if_the_state_changed_since_its_estimate(node):
    data = Function("transfer(address,uint256)").encode([FRIEND, 5])
    call = {"from": SIGNER.address, "to": USDC, "data": "0x" + data.hex()}
    for nonce, (balance, status, left) in enumerate([(4, "0x0", 4), (7, "0x1", 2), (9, "0x1", 4)]):
        node.set_balance(SIGNER.address, USDC, 9)
        ask(node, "eth_estimateGas", call)
        node.set_balance(SIGNER.address, USDC, balance)
        coins = int(ask(node, "eth_getBalance", SIGNER.address), 16)
        raw = signed(nonce, to=USDC, value=0, data=data, gas=99_000).raw
        receipt = ask(node, "eth_sendRawTransactionSync", raw)
        assert (receipt["status"], held(node, SIGNER.address)) == (status, left)
        fee = int(receipt["gasUsed"], 16) * int(receipt["effectiveGasPrice"], 16)
        assert int(ask(node, "eth_getBalance", SIGNER.address), 16) == coins - fee


def test_a_bad_call_fails_alone(node):
    unknown, malformed, good = node.batch(
        [("eth_mine", ()), ("eth_call", [5]), ("eth_chainId", ())]
    )
    assert (unknown.code, malformed.code, good) == (-32601, -32602, hex(8453))


def test_calldata_for_an_empty_address_is_never_a_success(make_agent, node):
    request = {"network": BASE, "request": {"to_address": FRIEND, "data": "0x12345678"}}
    response = make_agent().sign_and_send(request)
    assert response.error_details["code"] == "no_contract"
    assert "--fork ethereum:8453" in response.error_message
    receipt = ask(node, "eth_sendRawTransactionSync", signed(0, data=b"\1", gas=30_000).raw)
    assert receipt["status"] == "0x0"
    assert ask(node, "eth_getBalance", FRIEND) == "0x0"


def test_past_blocks_keep_their_state_and_logs(make_agent):
    agent = make_agent()
    node = node_of(agent)
    hashes = [agent.transfer(PAY).unwrap().tx_hash for _ in range(3)]
    receipts = [ask(node, "eth_getTransactionReceipt", each) for each in hashes]
    assert [held(node, FRIEND, each["blockNumber"]) for each in receipts] == [1, 2, 3]
    assert (
        ask(node, "eth_getBlockByHash", receipts[0]["blockHash"], False)["transactions"]
        == hashes[:1]
    )
    to_friend = {
        "fromBlock": "0x0",
        "address": USDC,
        "topics": [None, None, f"0x{FRIEND[2:]:0>64}"],
    }
    assert [log["transactionHash"] for log in ask(node, "eth_getLogs", to_friend)] == hashes
    assert ask(node, "eth_getLogs", to_friend | {"address": FRIEND}) == []
    assert ask(node, "eth_getBlockByNumber", "0xffff", False) is None


def test_time_comes_from_the_clock(make_agent):
    class Moved(Clock):
        ahead = 0

        def now(self):
            return 2_000_000_000 + self.ahead

    clock = Moved()
    node = node_of(make_agent(clock=clock))
    # Returns block.timestamp.
    node.place(FRIEND, bytes.fromhex("425f5260205ff3"), {})
    clock.ahead = 500
    assert int(ask(node, "eth_call", {"to": FRIEND}), 16) == 2_000_000_500
    assert int(ask(node, "eth_getBlockByNumber", "latest")["timestamp"], 16) == 2_000_000_500


def test_a_credit_counts_once_and_cannot_overdraw(make_agent):
    agent = make_agent()
    node = node_of(agent)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: node.credit(FRIEND, USDC, 10, f"gift {n % 20}"), range(80)))
    node = node_of(make_agent(session_id=agent.sessionId))
    node.credit(FRIEND, USDC, 10, "gift 0")
    assert held(node, FRIEND) == 200
    with pytest.raises(AgentError, match="holds 200"):
        node.credit(FRIEND, USDC, -201, "bill")
    node.credit(FRIEND, USDC, -200, "bill")
    assert held(node, FRIEND) == 0


def test_a_credit_is_undone_with_the_transaction_around_it(make_agent):
    agent = make_agent()
    node = node_of(agent)
    with suppress(ZeroDivisionError), agent.job.runtime.services("any").state.transaction():
        node.credit(FRIEND, USDC, 5, "fill")
        raise ZeroDivisionError
    assert held(node, FRIEND) == 0
    node.credit(FRIEND, USDC, 5, "fill")
    assert held(node, FRIEND) == 5


def test_threads_pay_in_full_and_a_reader_sees_whole_states(make_agent):
    agent = make_agent()
    me, reader = (
        agent.sessionWalletAddress,
        open_node(agent.job.runtime.services("evm"), NETWORKS[BASE]),
    )
    calls = [
        ("eth_call", [{"to": USDC, "data": agent.evm.encode("balanceOf(address)", owner)}])
        for owner in (me, FRIEND)
    ]
    agent.balance(BASE).unwrap()
    with ThreadPoolExecutor(6) as pool:
        payments = [pool.submit(agent.transfer, PAY) for _ in range(36)]
        while not all(payment.done() for payment in payments):
            assert sum(int(word, 16) for word in reader.batch(calls)) == 10**10
    assert all(payment.result() for payment in payments)
    assert held(reader, FRIEND) == 36


def test_sessions_keep_their_own_state_across_jobs(make_agent):
    agent = make_agent()
    agent.transfer(PAY).unwrap()
    again = make_agent(session_id=agent.sessionId)
    again.transfer(PAY).unwrap()
    assert held(node_of(again), FRIEND) == 2
    assert held(node_of(make_agent()), FRIEND) == 0


def test_old_blocks_are_forgotten_but_not_by_the_job_that_made_them(make_agent, monkeypatch):
    monkeypatch.setattr(node_module, "KEPT_BLOCKS", 5)
    agent, sizes = make_agent(), []
    first = agent.transfer(PAY).unwrap().tx_hash
    for job in range(5):
        for _ in range(10):
            agent.transfer(PAY).unwrap()
        if job == 0:
            assert ask(node_of(agent), "eth_getTransactionReceipt", first)
        runtime = agent.job.runtime
        sizes.append(len(runtime.services("evm").state.keys(runtime.session.uid)))
        agent = make_agent(session_id=agent.sessionId)
    node = node_of(agent)
    assert sizes[2] == sizes[3] == sizes[4]
    assert ask(node, "eth_getTransactionReceipt", first) is None
    assert isinstance(ask(node, "eth_getBalance", FRIEND, "0x1"), RpcError)
    assert held(node, FRIEND) == 51


KEYED_PAYER = f"""
def run(agent):
    for number in range(150):
        agent.transfer({PAY}, idempotency_key=str(number)).unwrap()
        print("paid", flush=True)
    balance = "balanceOf(address)(uint256)"
    owners = "{FRIEND}", agent.sessionWalletAddress
    print("held", *(agent.evm.read("{BASE}", "USDC", balance, each).data for each in owners))
"""


def test_killed_runs_pay_each_payment_once(make_project, child_environment, cli):
    project = make_project(KEYED_PAYER)
    for lines, pause in [(10, 0.001), (50, 0.002), (90, 0.004)]:
        command = [sys.executable, "-m", "agent_sdk", "run", project]
        with subprocess.Popen(command, env=child_environment(), stdout=subprocess.PIPE) as process:
            paid = (line for line in process.stdout if line.strip() == b"paid")
            for _ in range(lines):
                next(paid)
            time.sleep(pause)
            process.kill()
    assert f"held 150 {10**10 - 150}" in cli("run", project).stdout


def test_a_paper_run_opens_no_socket(make_project, cli):
    code = f"""
    import sys

    def run(agent):
        used = []
        sys.addaudithook(lambda event, _: event.startswith("socket.") and used.append(event))
        agent.transfer({PAY}).unwrap()
        print("sockets:", used)
    """
    assert "sockets: []" in cli("run", make_project(code)).stdout
