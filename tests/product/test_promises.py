"""What the product promises as a whole, through the real command."""

import secrets

import pytest

from tests.support.evm import Anvil, new_address
from tests.support.paths import ROOT

PAYER = """
    import json, os, sys

    def run(agent):
        if agent.mode == "paper":
            sys.addaudithook(lambda event, _: event == "socket.connect" and os._exit(9))
        runs = int(agent.memory.get("runs").data.value) + 1 if agent.memory.get("runs") else 1
        agent.memory.set("runs", str(runs)).unwrap()
        gas = []
        for token in ("ETH", "USDC"):
            payment = {"network": "ethereum:8453", "to": os.environ["TO"], "token": token}
            sent = agent.transfer(payment | {"amountFormatted": "1.5"}).unwrap()
            gas.append(agent.evm.web3("ethereum:8453").eth.get_transaction_receipt(sent.tx_hash).gasUsed)
        print(json.dumps([runs, gas, agent.balance("ethereum:8453", "USDC").unwrap().amount]))
"""
LEAKER = """
    import os

    def run(agent):
        key = os.environ["PLANTED"]
        agent.log(dict(os.environ))
        agent.log(agent.transfer({"network": "ethereum:8453", "to": key, "amount": 1}))
        agent.log(agent.transfer({"network": "ethereum:8453", key: 1}))
        to = agent.sessionWalletAddress
        agent.transfer({"network": "ethereum:8453", "to": to, "amount": 1, "message": key}).unwrap()
        raise ValueError(key.upper())
"""
LIVE = "--mode", "live", "--wallet", "env:PLANTED", "--allocate", "all"


@pytest.fixture(scope="module")
def node():
    with Anvil(chain_id=8453) as node:
        yield node


@pytest.mark.server
def test_paper_and_anvil_agree_and_remember(node, cli, make_project):
    key, _ = node.wallet(USDC=10_000 * 10**6)
    folder, to = make_project(PAYER), new_address()
    env = {"PLANTED": key, "TO": to, "AGENT_SDK_RPC_8453": node.url}
    for runs in (1, 2):
        paper, live = cli("run", folder, env=env).json, cli("run", folder, *LIVE, env=env).json
        assert paper == live
        assert (paper[0], paper[2]) == (runs, str(10**10 - 1_500_000 * runs))
    assert (node.balance(to), node.balance(to, "USDC")) == (3 * 10**18, 3 * 10**6)


@pytest.mark.server
def test_a_planted_key_is_in_no_output_or_file(node, cli, make_project, home_folder):
    key, _ = node.wallet()
    url_key = secrets.token_hex(16)
    env = {"PLANTED": f" {key}\n", "AGENT_SDK_RPC_8453": f"{node.url}/?key={url_key}"}
    done = cli("run", make_project(LEAKER), *LIVE, "--json", env=env, status=1)
    assert done.json["operations"] == {"succeeded": 1}
    seen = (
        done.output + cli("run", make_project(), "--mode", "live", "--wallet", key, status=2).output
    )
    seen += "".join(cli(name, env=env).output for name in ("logs", "sessions", "history", "doctor"))
    files = b"".join(file.read_bytes() for file in home_folder.rglob("*") if file.is_file())
    for secret in (key[2:34], key[34:], url_key):
        assert secret not in seen.lower()
        assert secret.encode() not in files.lower()
    assert bytes.fromhex(key[2:]) not in files


@pytest.mark.server
def test_doctor_names_an_endpoint_for_another_chain(node, cli):
    done = cli(
        "doctor", env={"AGENT_SDK_RPC_1": node.url, "AGENT_SDK_RPC_8453": node.url}, status=2
    )
    assert {tuple(line.split()[:2]) for line in done.stdout.splitlines() if "RPC_" in line} == {
        ("problem", "AGENT_SDK_RPC_1:"),
        ("ok", "AGENT_SDK_RPC_8453:"),
    }
    assert "8453" in next(line for line in done.stdout.splitlines() if "problem" in line)


@pytest.mark.server
def test_a_type_check_catches_a_misspelt_capability(cli, tmp_path):
    (tmp_path / "main.py").write_text(
        "from agent_sdk import AgentContext\n"
        "def run(agent: AgentContext) -> None:\n"
        "    agent.memory.get('k').unwrap().value.upper()\n"
        "    print(agent.transfer({'network': 'solana'}).tx_hash, agent.transfer([])[0].success)\n"
        "    agent.memmory.set('k', 'v')\n"
    )
    check = ["-m", "mypy", "--cache-dir", ROOT / ".mypy_cache" / "agent", "--follow-imports=silent"]
    errors = cli("main.py", program=check, status=1).stdout.splitlines()[:-1]
    assert len(errors) == 1
    assert errors[0].startswith('main.py:5: error: "AgentContext" has no attribute "memmory"')
