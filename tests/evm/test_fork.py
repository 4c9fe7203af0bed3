"""Shadow mode against an anvil that stands for the real network."""

import json
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from agent_sdk_evm.abi import Function
from agent_sdk_evm.crypto import checksum
from tests.support.evm import ETHER, Anvil, anvil_path, new_address, wait_until
from tests.support.paths import ROOT
from tests.support.proxy import Proxy

pytestmark = pytest.mark.server

BASE = "ethereum:8453"
SECRET = "k3y0fthepr0v1der"
RESERVES = "getReserves()(uint112,uint112,uint32)"


def calldata(signature, *args):
    return "0x" + Function(signature).encode(args).hex()


@pytest.fixture(scope="module")
def real():
    """A network with a Uniswap V2 pool of 100 WETH and 300,000 USDC."""
    with Anvil(chain_id=8453) as node:
        weth, usdc = node.spec.wrapper, node.spec.addresses["USDC"]
        key, owner = node.wallet()
        build = ROOT / "node_modules/@uniswap/v2-core/build/UniswapV2Factory.json"
        code = "0x" + json.loads(build.read_text(encoding="utf-8"))["bytecode"] + "00" * 32
        factory = node.receipt(node.send(key, None, data=code, gas=5_000_000))["contractAddress"]
        node.send(
            key, factory, data=calldata("createPair(address,address)", weth, usdc), gas=5_000_000
        )
        pair = checksum(f"0x{node.call(factory, calldata('allPairs(uint256)', 0)):040x}")
        node.set_balance(pair, 100 * ETHER, "WETH")
        node.set_balance(weth, 100 * ETHER)
        node.set_balance(pair, 300_000 * 10**6, "USDC")
        node.send(key, pair, data=calldata("mint(address)", owner))
        yield SimpleNamespace(node=node, pair=pair, weth=weth)


@pytest.fixture
def forked(make_agent, real):
    def make(url=real.node.url, **options):
        config = real.node.config(url) | {"ANVIL": anvil_path()}
        return make_agent("shadow", forks=[BASE], config=config, **options)

    return make


def send(agent, to, signature, *args):
    request = {"to_address": to, "data": calldata(signature, *args)}
    return agent.sign_and_send({"network": BASE, "request": request})


def buy_weth(agent, pair, dollars):
    wei, units, _ = agent.evm.read(BASE, pair, RESERVES).unwrap()
    paid = dollars * 10**6
    bought = paid * 997 * wei // (units * 1000 + paid * 997)
    agent.transfer({"network": BASE, "to": pair, "token": "USDC", "amount": paid}).unwrap()
    swap = "swap(uint256,uint256,address,bytes)"
    assert (
        "UniswapV2: K" in send(agent, pair, swap, bought + 1, 0, new_address(), b"").error_message
    )
    send(agent, pair, swap, bought, 0, agent.sessionWalletAddress, b"").unwrap()
    return bought


def test_a_trade_on_a_real_pool_lasts_across_jobs_and_leaves_the_network_alone(forked, real):
    node, pair = real.node, real.pair
    before = node.rpc("eth_blockNumber")
    with Proxy(node.url) as proxy:
        agent = forked(proxy.url)
        first = buy_weth(agent, pair, 3_000)
        later = forked(proxy.url, session_id=agent.sessionId)
        assert later.balance(BASE, "WETH").unwrap().amount == str(first)
        second = buy_weth(later, pair, 7_000)
        send(later, real.weth, "withdraw(uint256)", first).unwrap()
        last = forked(proxy.url, session_id=agent.sessionId)
        assert last.balance(BASE, "USDC").unwrap().amount == "0"
        assert last.balance(BASE, "WETH").unwrap().amount == str(second)
        assert last.evm.read(BASE, pair, RESERVES).unwrap()[1] == 310_000 * 10**6
        history = last.transactions().unwrap()
        assert last.evm.web3(BASE).eth.get_transaction_receipt(history[0].transactionHash).status
        assert str(first) == history[-1].amountRaw
        last.job.finish("succeeded")
        methods = {method for request in proxy.requests for method in request.methods}
    assert not [method for method in methods if "send" in method or "anvil" in method]
    assert node.rpc("eth_blockNumber") == before
    assert (node.balance(pair, "USDC"), node.balance(pair, "WETH")) == (3 * 10**11, 100 * ETHER)
    assert node.balance(agent.sessionWalletAddress) == 0


def test_each_job_sees_the_network_as_it_is_now(forked, real):
    agent, other = forked(), new_address()
    read = (BASE, "USDC", "balanceOf(address)(uint256)", other)
    assert agent.evm.read(*read).unwrap() == 0
    key, _ = real.node.wallet(USDC=5)
    real.node.send(
        key, real.node.spec.addresses["USDC"], data=calldata("transfer(address,uint)", other, 5)
    )
    assert forked(session_id=agent.sessionId).evm.read(*read).unwrap() == 5


def test_lists_and_credits_on_a_fork(forked, real):
    agent, friend = forked(), new_address()
    rows = [{"network": BASE, "to": friend, "amount": 2}] * 5
    assert all(agent.transfer(rows))
    for _ in range(2):
        chain = agent.job.runtime.chain(BASE)
        for asset in (chain.asset(None), chain.asset(real.pair)):
            chain.credit_paper(friend, asset, 7, once=f"gift of {asset}")
        agent = forked(session_id=agent.sessionId)
    assert agent.evm.web3(BASE).eth.get_balance(friend) == 17
    assert agent.evm.read(BASE, real.pair, "balanceOf(address)(uint256)", friend).unwrap() == 7


def test_a_missing_anvil_says_how_to_install_it(make_agent, real, tmp_path):
    config = real.node.config() | {"ANVIL": tmp_path / "anvil"}
    response = make_agent("shadow", forks=[BASE], config=config).balance(BASE)
    assert response.error_details["code"] == "missing_anvil"
    assert "npm install" in response.error_message


def test_an_anvil_that_cannot_start_is_reported(make_agent, real):
    config = real.node.config() | {"ANVIL": sys.executable}
    response = make_agent("shadow", forks=[BASE], config=config).balance(BASE)
    assert response.error_details["code"] == "fork_failed"
    assert "--host" in response.error_message


def test_a_dead_endpoint_is_named_without_its_key(forked):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        response = forked(f"http://127.0.0.1:{unlistening.getsockname()[1]}/{SECRET}").balance(BASE)
    assert "AGENT_SDK_RPC_8453" in response.error_message
    assert SECRET not in response.model_dump_json()


def test_anvil_never_sees_the_url_and_dies_with_a_killed_job(
    make_project, child_environment, real, tmp_path
):
    # Like npm's, this anvil is a script that starts the real one.
    script, seen = tmp_path / "anvil", tmp_path / "seen"
    script.write_text(f'#!/bin/sh\n(echo "$@"; env) > {seen}\n{anvil_path()} "$@"\n', "utf-8")
    script.chmod(0o700)
    code = f"""
    import time

    def run(agent):
        agent.balance("{BASE}").unwrap()
        print("at", agent._runtime.chain("{BASE}").node.rpc._anvil.url, flush=True)
        time.sleep(300)
    """
    variables = {"AGENT_SDK_RPC_8453": f"{real.node.url}/?key={SECRET}", "AGENT_SDK_ANVIL": script}
    flags = ["--mode", "shadow", "--fork", BASE]
    with subprocess.Popen(
        [sys.executable, "-m", "agent_sdk", "run", make_project(code), *flags],
        env=child_environment(variables),
        stdout=subprocess.PIPE,
    ) as job:
        try:
            port = int(next(line for line in job.stdout if line.startswith(b"at ")).split(b":")[-1])
            assert is_listening(port)
        finally:
            job.kill()
    wait_until(lambda: not is_listening(port))
    assert "--fork-url" in seen.read_text("utf-8")
    assert SECRET not in seen.read_text("utf-8")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_without_a_fork_shadow_mirrors_a_real_token(make_agent, real):
    token = real.node.place_token("DEGEN", 8)
    agent = make_agent(
        "shadow", config=real.node.config(), paper=f'[balances."{BASE}"]\n"{token}" = 2'
    )
    agent.transfer({"network": BASE, "to": new_address(), "token": token, "amount": 1}).unwrap()
    assert agent.token(BASE, token).unwrap().symbol == "DEGEN"
    assert agent.balance(BASE, token).unwrap().amountFormatted == "1.99999999"
    assert real.node.balance(agent.sessionWalletAddress, token) == 0
    assert agent.evm.read(BASE, real.pair, RESERVES).error_details["code"] == "no_contract"
    assert not agent.token(BASE, new_address())
