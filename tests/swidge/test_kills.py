"""Killed at each step and run again, with no idempotency key, a bridge pays once."""

import subprocess
import sys

import pytest

from tests.support.proxy import Hangup, Proxy
from tests.support.swidge import BASE, POLYGON, SOLANA, ask

pytestmark = pytest.mark.server

AGENT = """
def run(agent):
    swap = agent.swidge.execute(agent.swidge.quote({request}).unwrap()).unwrap()
    moved = [row.amount for row in agent.transactions().unwrap()]
    agent.log(f"ended in {{swap.status}}, replayed {{swap.replayed}}, moved {{moved}}")
"""


@pytest.mark.parametrize(
    ("source", "place", "method", "nth", "forward", "fate"),
    [
        pytest.param(BASE, BASE, "eth_estimateGas", 1, False, "success", id="locked"),
        pytest.param(BASE, BASE, "eth_sendRaw", 1, False, "success", id="approval recorded"),
        pytest.param(BASE, BASE, "eth_sendRaw", 1, True, "success", id="approval sent"),
        pytest.param(BASE, BASE, "eth_estimateGas", 2, False, "success", id="approved"),
        pytest.param(BASE, BASE, "eth_sendRaw", 2, False, "success", id="deposit recorded"),
        pytest.param(BASE, BASE, "eth_sendRaw", 2, True, "refund", id="deposit sent"),
        pytest.param(BASE, "lifi", "/status", 1, True, "success", id="paid out"),
        pytest.param(BASE, POLYGON, "eth_getTransactionReceipt", 1, True, "success", id="arriving"),
        pytest.param(SOLANA, SOLANA, "sendTransaction", 1, False, "success", id="solana recorded"),
        pytest.param(SOLANA, SOLANA, "sendTransaction", 1, True, "success", id="solana sent"),
    ],
)
def test_a_killed_bridge_pays_once_and_reports_its_end(
    world, cli, make_project, child_environment, source, place, method, nth, forward, fate
):
    project = make_project(AGENT.format(request=ask(source, "USDC", POLYGON, "USDC", 100)))
    arguments = ["run", project, "--mode", "live", "--allocate", "all"]
    arguments += ["--wallet", "env:EVM_KEY", "--wallet", "env:SOLANA_KEY"]
    world.market.fate, seen = fate, []

    def kill(request):
        seen.append(request)
        if len(seen) < nth:
            return
        if forward:
            request.forward()
        process.kill()
        raise Hangup

    with Proxy(world.lifi.url) as lifi:
        config = world.config() | {"LIFI_URL": lifi.url}
        env = {f"AGENT_SDK_{name}": value for name, value in config.items()}
        env["EVM_KEY"], env["SOLANA_KEY"] = world.wallets()
        world.proxies.get(place, lifi).inject(kill, on=method, times=nth)
        command = [sys.executable, "-m", "agent_sdk", *arguments]
        with subprocess.Popen(command, env=child_environment(env)) as process:
            assert process.wait(120) < 0
        output = cli(*arguments, env=env).stdout
    assert f"ended in {fate}, replayed True, moved ['100', '99.75']" in output
    assert len(world.market.paid_orders()) == 1
