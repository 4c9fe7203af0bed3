"""One confirmed transfer at 50 ms a request: warm beside each peer, and from a cold process."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from agent_sdk_evm.crypto import KeySigner
from agent_sdk_evm.transactions import Transaction, from_hex
from benchmarks.harness import OURS, ROOT, job, peer_python, race, run
from benchmarks.peers.bare import Bare
from tests.support.evm import Anvil, new_address
from tests.support.proxy import delaying

DELAY = 0.05
ROUNDS, COLD_ROUNDS = 7, 5
WEB3, FLOOR = "web3.py with its cache", "a bare two-round-trip script"
AGENT = """
def run(agent):
    agent.transfer({{"network": {network!r}, "to": {to!r}, "amount": 1}}).unwrap()
"""


def peer_command(python, name, node, url):
    return [python, "-P", ROOT / "benchmarks/peers/evm.py", name, url, str(node.chain_id)]


def start_peer(stack, python, name, node, url, to):
    """A peer in a process of its own, held to loopback, that times each of its payments."""
    report = Path(os.environ["AGENT_SDK_HOME"], f"{name}-outside")
    stack.callback(lambda: report.exists() and sys.exit(f"{name} tried to leave this machine."))
    environment = {
        "KEY": node.wallet()[0],
        "PYTHONPATH": str(ROOT / "tests/support/guard"),
        "LOOPBACK_GUARD_REPORT": str(report),
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    command = peer_command(python, name, node, url)
    process = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))

    def pay():
        print(to, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return pay


def floor(node, url, to):
    bare, signer = Bare(url), KeySigner(from_hex(node.wallet()[0]))

    def pay():
        block, tip, nonce, gas = bare.batch(
            ("eth_getBlockByNumber", "latest", False),
            ("eth_maxPriorityFeePerGas",),
            ("eth_getTransactionCount", signer.address, "pending"),
            ("eth_estimateGas", {"from": signer.address, "to": to, "value": "0x1"}),
        )
        signed = Transaction(
            chain_id=node.chain_id,
            nonce=int(nonce, 16),
            to=to,
            value=1,
            gas=int(gas, 16),
            max_fee=2 * int(block["baseFeePerGas"], 16) + int(tip, 16),
            tip=int(tip, 16),
        ).sign(signer)
        assert bare.batch(("eth_sendRawTransactionSync", signed.raw))[0]["status"] == "0x1"

    return pay


def warm(report, node, url, web3):
    to = new_address()
    peers = {
        WEB3: (web3, "web3"),
        "Coinbase AgentKit": (
            peer_python("agentkit", "coinbase-agentkit", "solana<0.40"),
            "agentkit",
        ),
        "GOAT": (peer_python("goat", "goat-sdk", "goat-sdk-wallet-web3"), "goat"),
    }
    with ExitStack() as stack:
        agent = stack.enter_context(job(node.wallet()[0], **node.config(url)))
        request = {"network": node.network, "to": to, "amount": 1}
        contenders = {
            OURS: lambda: agent.transfer(request).unwrap(),
            FLOOR: floor(node, url, to),
            **{name: start_peer(stack, *peer, node, url, to) for name, peer in peers.items()},
        }
        times = race(contenders, ROUNDS)
    assert node.balance(to) == len(contenders) * (ROUNDS + 1)
    for name in peers:
        report.faster("One confirmed transfer", times, than=name, target=3.5)
    report.within("One confirmed transfer", times, of=FLOOR, percent=15)


def cold(report, node, url, web3):
    to, file = new_address(), Path(os.environ["AGENT_SDK_HOME"], "cold.py")
    file.write_text(AGENT.format(network=node.network, to=to), encoding="utf-8")
    live = ["--mode", "live", "--wallet", "env:KEY", "--allocate", "all"]
    commands = {
        OURS: [Path(sys.executable).with_name("agent-sdk"), "run", file, *live],
        WEB3: peer_command(web3, "web3", node, url),
    }

    def contender(command):
        environment = os.environ | {"KEY": node.wallet()[0], f"AGENT_SDK_RPC_{node.chain_id}": url}
        options = {"input": to.encode(), "capture_output": True, "check": True}
        return lambda: subprocess.run(command, env=environment, **options)

    times = race({name: contender(command) for name, command in commands.items()}, COLD_ROUNDS)
    assert node.balance(to) == len(commands) * (COLD_ROUNDS + 1)
    report.faster("A cold process to its first confirmed transfer", times, than=WEB3, target=2)


def main(report):
    web3 = peer_python("web3", "web3")
    with Anvil(chain_id=8453) as node, delaying(node.url, DELAY) as url:
        warm(report, node, url, web3)
        cold(report, node, url, web3)


if __name__ == "__main__":
    run(main)
