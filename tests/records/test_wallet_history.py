"""A wallet with transactions that the journal lacks makes no new payment until it is adopted."""

import pytest

from agent_sdk.alerts import watching
from agent_sdk.cli import run, start
from agent_sdk_core.operations import wallet_history
from agent_sdk_evm.networks import NETWORKS
from tests.support.evm import new_address
from tests.support.evm_rig import make_rig, rig  # noqa: F401
from tests.support.payer import LIVE
from tests.support.proxy import Proxy, answer
from tests.support.servers import free_port

pytestmark = pytest.mark.server


def test_new_store_refuses_a_used_wallet_until_it_is_adopted(payer, switch_store):
    assert payer.pay(payer.start_job(), "rent") == "paid"
    switch_store()
    agent = payer.start_job()
    assert [payer.pay(agent, key) for key in ("rent", None)] == ["journal_behind"] * 2
    assert payer.payment_count == 1
    printed = payer.adopt()
    assert printed.json["adopted"] == [f"1 of its 1 transactions on {payer.node.network}"]
    assert "pays it again" in printed.stderr
    assert payer.pay(agent, "tip") == "paid"
    assert payer.adopt(payer.address.lower()).json["adopted"] == []


@pytest.mark.usefixtures("each_database")
def test_adoption_covers_only_earlier_transactions(payer, monkeypatch):
    monkeypatch.setattr(wallet_history, "CHECKPOINT_INTERVAL", 2)
    payer.send_elsewhere()
    payer.adopt(payer.address)
    agent = payer.start_job()
    assert [payer.pay(agent, str(index)) for index in range(4)] == ["paid"] * 4
    payer.send_elsewhere()
    assert [payer.pay(agent, key) for key in ("0", "4")] == ["replayed", "journal_behind"]
    rows = agent.transfer([payer.request] * 3)
    assert {row.error_details["code"] for row in rows} == {"journal_behind"}
    assert payer.pay(payer.start_job(execution_mode="manual")) == "journal_behind"
    assert payer.payment_count == 4


def test_refusal_is_logged_once_and_alerts(payer, monkeypatch):
    alerts = []
    monkeypatch.setattr(watching, "send", lambda _, title, body: alerts.append(body))
    payer.send_elsewhere()
    agent = payer.start_job(config={"NOTIFY_URLS": "json://127.0.0.1:1"})
    assert [payer.pay(agent), payer.pay(agent)] == ["journal_behind"] * 2
    [line] = agent.home.records.logs.read(agent.sessionId, limit=9)
    [alert] = alerts
    assert all(f"agent-sdk wallet adopt {payer.address}" in text for text in (line.text, alert))


def test_shared_wallet_is_never_refused(payer):
    addresses = f"{new_address()}, {payer.address.lower()} "
    agent = payer.start_job(config={"SHARED_WALLETS": addresses})
    for _ in range(2):
        payer.send_elsewhere()
        assert payer.pay(agent) == "paid"
    assert payer.pay(payer.start_job(config={"SHARED_WALLETS": ""})) == "journal_behind"


def test_shared_wallet_can_be_adopted_before_it_is_unlisted(payer, monkeypatch):
    monkeypatch.setenv("AGENT_SDK_SHARED_WALLETS", payer.address)
    payer.send_elsewhere()
    payer.adopt()
    assert payer.pay(payer.start_job(config={"SHARED_WALLETS": ""})) == "paid"


def test_lagging_node_neither_causes_nor_lifts_a_refusal(payer):
    with Proxy(payer.node.url) as proxy:
        agent = payer.start_job(config=payer.node.config(proxy.url))
        assert [payer.pay(agent) for _ in range(2)] == ["paid"] * 2
        proxy.inject(answer("eth_getTransactionCount", "0x0"), times=None)
        assert payer.pay(agent) == "paid"
        proxy.heal()
        assert payer.pay(agent) == "paid"
        payer.send_elsewhere()
        assert payer.pay(agent) == "journal_behind"
        proxy.inject(answer("eth_getTransactionCount", "0x0"), times=None)
        assert payer.pay(agent) == "journal_behind"


@pytest.mark.parametrize(("action", "status"), [("bump", "succeeded"), ("cancel", "cancelled")])
def test_open_payment_can_be_replaced_while_new_ones_are_refused(rig, action, status):  # noqa: F811
    rig.node.automine(False)
    sent = rig.pay(wait=False).unwrap()
    rig.node.send(rig.key, new_address(), nonce=1, wait=False)
    assert rig.pay(wait=False).error_details["code"] == "journal_behind"
    [operation] = rig.road.want([sent.internal_transaction_id], action)
    assert len(operation.step.attempts) == 2
    rig.node.mine()
    rig.ends(sent, status)


def test_adopt_reads_every_network_and_names_those_that_fail(payer, command, monkeypatch):
    # The development node serves another chain than any built-in one, so each of those fails.
    for network in NETWORKS:
        monkeypatch.setenv(f"AGENT_SDK_RPC_{network.partition(':')[2]}", payer.node.url)
    monkeypatch.setenv("AGENT_SDK_POLYMARKET_CLOB_URL", f"http://127.0.0.1:{free_port()}")
    payer.send_elsewhere()
    printed = command("wallet", "adopt", payer.address, "--json")
    assert len(printed.json["adopted"]) == 1
    assert set(printed.json["errors"]) == {*NETWORKS, "polymarket"}
    assert "Not read, so not adopted: ethereum:1. " in printed.stderr


def test_adopt_accepts_a_recorded_refusal_without_the_endpoint(payer, monkeypatch):
    payer.send_elsewhere()
    agent = payer.start_job()
    assert payer.pay(agent) == "journal_behind"
    monkeypatch.setenv("AGENT_SDK_RPC_31337", f"http://127.0.0.1:{free_port()}")
    report = payer.adopt().json
    assert (len(report["adopted"]), list(report["errors"])) == (1, [payer.node.network])
    assert payer.pay(agent) == "paid"


def test_adopt_rejects_bad_arguments_without_echoing_a_key(payer, command):
    assert payer.key[2:] not in command("wallet", "adopt", payer.key, status=2).stderr
    assert "40" in command("wallet", "adopt", payer.address[:-1], status=2).stderr
    printed = command("wallet", "adopt", payer.address, "--network", "solana", status=2)
    assert "is not an address on solana" in printed.stderr


@pytest.fixture
def terminal(monkeypatch):
    for module in (run, start):
        monkeypatch.setattr(module, "is_interactive", lambda: True)
    monkeypatch.setenv("PAYMENT_KEY", "rent")


@pytest.mark.usefixtures("terminal")
@pytest.mark.parametrize(("reply", "payment_count"), [("y\n", 1), ("\n", 0)])
def test_terminal_offers_adoption_before_the_first_job(payer, command, reply, payment_count):
    payer.send_elsewhere()
    printed = command("run", payer.write_project(), *LIVE, input=reply)
    assert printed.stderr.count("Adopt them") == 1
    assert "pays it again" in printed.stderr
    assert payer.payment_count == payment_count


@pytest.mark.usefixtures("terminal")
def test_terminal_offers_adoption_after_a_refused_job(payer, command, monkeypatch):
    project = payer.write_project()
    assert payer.run_project(project, "first") == "paid"
    payer.send_elsewhere()
    monkeypatch.setenv("PAYMENT_KEY", "second")
    assert "--retry job_" in command("run", project, *LIVE, input="y\n").stderr
    assert payer.run_project(project, "second") == "paid"


@pytest.mark.usefixtures("terminal")
def test_terminal_offers_adoption_at_start(payer, command):
    payer.send_elsewhere()
    command("publish", payer.write_project(name="rent"))
    assert "Adopt them" in command("start", "rent", *LIVE, input="y\n").stderr
    assert command("run", "--session", 1).stdout.split() == ["paid"]
