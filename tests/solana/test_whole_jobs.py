"""Real processes, a proxy with faults, and both chain families in one job."""

import json
import signal
from textwrap import dedent

import pytest

from agent_sdk_solana import landing
from tests.support import evm
from tests.support.installs import Install, build_wheel
from tests.support.paths import ROOT
from tests.support.proxy import Error, Proxy, answer, page, reset, reshape_batch
from tests.support.soak import Target, soak
from tests.support.solana_builders import LAMPORTS, paying
from tests.support.solana_node import SolanaNode, new_address

MANIFEST = 'name = "payer"\nwalletType = "solana"'
REPORTING = """
    import json, sys

    def run(agent):
        before = agent.balance("solana", "USDC").unwrap().amountFormatted
        seen = [change.amount for change in agent.transactions().unwrap()]
        for token, amount in [("SOL", "0.5"), ("USDC", "25")]:
            row = {"network": "solana", "to": TO, "token": token, "amountFormatted": amount}
            agent.transfer(row).unwrap()
        evm = ("web3", "eth", "rlp", "btclib", "agent_sdk_evm.")
        loaded = [m for m in sys.modules if m.startswith(evm) and m != "agent_sdk_evm.plugin"]
        print(json.dumps([before, seen, loaded]))
"""
# Dies for real as the method named in DIE_IN starts, or as it ends.
DYING = """
    import os, signal
    from agent_sdk_solana.chain import SolanaChain
    from agent_sdk_solana.paper.saved import SavedNode

    def run(agent):
        agent.balance("solana").unwrap()
        if place := os.environ.get("DIE_IN"):
            moment, name = place.split()
            owner = SavedNode if name == "_save" else SolanaChain
            real = getattr(owner, name)

            def dying(*arguments):
                if moment == "after":
                    real(*arguments)
                os.kill(os.getpid(), signal.SIGKILL)

            setattr(owner, name, dying)
        agent.transfer({"network": "solana", "to": TO, "amountFormatted": 1}).unwrap()
        print("left", agent.balance("solana").unwrap().amountFormatted[:6])
"""


def pay_twice_from_a_new_project(command, folder):
    command("init", folder)
    (folder / "circuit.toml").write_text(MANIFEST, encoding="utf-8")
    (folder / "main.py").write_text(f"TO = {new_address()!r}{dedent(REPORTING)}", encoding="utf-8")
    lines = (command("run", folder) + command("run", folder)).splitlines()
    reports = [json.loads(line) for line in lines if line.startswith('["')]
    assert reports == [["10000", [], []], ["9975", ["0.5", "25"], []]]


def test_a_paper_agent_imports_nothing_of_evm_though_it_is_installed(cli, tmp_path):
    pay_twice_from_a_new_project(lambda *words: cli(*words).stdout, tmp_path / "payer")


@pytest.mark.server
def test_with_the_solana_extra_alone_the_next_run_sees_what_was_paid(tmp_path):
    wheel = build_wheel(ROOT, tmp_path / "dist")
    install = Install(tmp_path / "env").add(f"agent-sdk[solana] @ {wheel.as_uri()}")
    assert not list(install.folder.glob("lib/*/site-packages/web3"))
    pay_twice_from_a_new_project(install.agent_sdk, tmp_path / "payer")


@pytest.mark.parametrize(
    ("mode", "place"),
    [
        ("live", "after sign"),
        ("live", "before submit"),
        ("live", "before check"),
        ("live", "after submit"),
        ("paper", "after _save"),
        ("paper", "after submit"),
    ],
)
def test_a_killed_job_pays_once(cli, make_project, node, wallet, mode, place):
    node.finality = 0.5 if place == "before check" else 0
    folder = make_project(DYING.replace("TO", repr(new_address())), MANIFEST)
    command, env = ["run", folder], {"KEY": wallet, "AGENT_SDK_RPC_SOLANA": node.url}
    if mode == "live":
        command += ["--mode", "live", "--wallet", "env:KEY", "--allocate", "all"]
    cli(*command, env=env | {"DIE_IN": place}, status=-signal.SIGKILL)
    assert "left 8.9999" in cli(*command, env=env).stdout
    assert len(node.landed) == (mode == "live")


@pytest.mark.parametrize(
    ("fault", "method"),
    [
        *((reset(forward=forward), "sendTransaction") for forward in (False, True)),
        *((page(status, forward=True), "sendTransaction") for status in (200, 429, 502)),
        (page(200, b""), "getSignatureStatuses"),
        (reshape_batch(lambda replies: replies[::-1]), "simulateTransaction"),
        (reshape_batch(lambda replies: replies[1:]), "getSignatureStatuses"),
        (page(413), "simulateTransaction"),
    ],
    ids=range(9),
)
def test_a_broken_reply_ends_nothing(live, node, monkeypatch, fault, method):
    monkeypatch.setattr(landing, "REBROADCAST_SECONDS", 0)
    with Proxy(node.url) as proxy:
        agent, to = live(config={"RPC_SOLANA": proxy.url}), new_address()
        proxy.inject(fault, on=method)
        for _ in range(2):
            agent.transfer(paying(to)).unwrap()
        assert (proxy.unspent, node.balance(to)) == (0, 2 * LAMPORTS)


def test_after_a_failover_a_refusal_may_describe_our_own_first_copy(live, node):
    refusal = Error("Transaction signature verification failure", -32003)
    with Proxy(node.url) as first, Proxy(node.url) as second:
        agent, to = live(config={"RPC_SOLANA": f"{first.url},{second.url}"}), new_address()
        first.inject(reset(forward=True), on="sendTransaction")
        second.inject(answer("sendTransaction", refusal))
        agent.transfer(paying(to)).unwrap()
        assert (second.unspent, node.balance(to)) == (0, LAMPORTS)


@pytest.fixture
def target():
    with SolanaNode(finality=0.05) as node:

        def expiring(request):
            node.advance(151)
            return answer("sendTransaction", Error("Node is behind", -32005))(request)

        expiring.on = "sendTransaction"
        yield Target(
            network="solana",
            url=node.url,
            setting="RPC_SOLANA",
            key=str(node.new_wallet(lamports=1000 * LAMPORTS)),
            send_method="sendTransaction",
            amounts=range(10**6, 10**7),
            new_address=new_address,
            balance=node.balance,
            landed=lambda signature: node.find(signature)["meta"]["err"] is None,
            faults=[
                *[expiring] * 3,
                answer("sendTransaction", Error("Something new", -32099), forward=True),
                answer("getSignatureStatuses", Error("History is not available", -32011)),
            ],
        )


def test_soak(target, tmp_path, child_environment):
    problems, counts = soak(target, tmp_path, child_environment(), payments=60, kills=4)
    assert problems == []
    assert counts["kills"]
    assert counts["faults"]


def test_the_soak_catches_a_broadcast_before_the_commit(target, tmp_path, child_environment):
    environment = child_environment()
    # Only some kills fall between a broadcast and its commit, so there must be many.
    problems, _ = soak(target, tmp_path, environment, payments=32, kills=16, broadcast_first=True)
    assert any(problem.startswith("doubled") for problem in problems)


def pay_on_both(agent):
    on_evm, on_solana = evm.new_address(), new_address()
    rows = [
        {"network": "ethereum:8453", "to": on_evm, "token": "USDC", "amountFormatted": 3},
        {"network": "solana", "to": on_solana, "token": "USDC", "amountFormatted": 4},
    ]
    hashes = [each.unwrap().tx_hash for each in agent.transfer(rows)]
    history = agent.transactions().unwrap()
    assert {(c.network, c.to, c.amount, c.transactionHash) for c in history} == {
        ("ethereum:8453", on_evm, "3", hashes[0]),
        ("solana", on_solana, "4", hashes[1]),
    }


def test_one_paper_job_pays_on_both_families(on_paper):
    pay_on_both(on_paper())


@pytest.mark.server
def test_one_live_job_pays_on_both_families(make_agent, node, wallet):
    with evm.Anvil(chain_id=8453) as anvil:
        key, _ = anvil.wallet(USDC=10**7)
        config = anvil.config() | {"RPC_SOLANA": node.url}
        pay_on_both(make_agent("live", keys=[key, str(wallet)], config=config))


def test_a_key_file_is_imported_encrypted_and_pays(cli, make_project, node, wallet, home_folder):
    folder = make_project(DYING.replace("TO", repr(new_address())), MANIFEST)
    env = {"AGENT_SDK_PASSWORD": "correct horse battery", "AGENT_SDK_RPC_SOLANA": node.url}
    imported = cli("wallet", "import", "sol", env=env, input=wallet.to_json())
    assert str(wallet.pubkey()) in imported.stdout
    cli("run", folder, "--mode", "live", "--wallet", "sol", "--allocate", "all", env=env)
    assert len(node.landed) == 1
    stored = b"".join(file.read_bytes() for file in home_folder.rglob("*") if file.is_file())
    for secret in (wallet.secret(), wallet.secret().hex().encode(), str(wallet).encode()):
        assert secret not in stored
