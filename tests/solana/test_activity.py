"""A job's first payment checks for transactions that the wallet signed outside the journal."""

import pytest
from solders.system_program import transfer

from agent_sdk_solana import activity
from tests.support.solana_node import new_address


def pay(agent):
    result = agent.transfer({"network": "solana", "to": new_address(), "amount": 10**7})
    return result.error_details["code"] if result.error else "paid"


def send_lamports(node, sender, recipient, *, fee_payer=None):
    """Land a transfer in a slot of its own."""
    node.advance(1)
    keys = {"from_pubkey": sender.pubkey(), "to_pubkey": recipient.pubkey(), "lamports": 1}
    return node.send([transfer(keys)], *filter(None, [fee_payer, sender]))


def test_new_store_is_refused_until_the_wallet_is_adopted(live, wallet, switch_store, command):
    assert pay(live()) == "paid"
    switch_store()
    agent = live()
    assert [pay(agent), pay(live())] == ["journal_behind"] * 2
    report = command("wallet", "adopt", wallet.pubkey(), "--json").json
    assert ([each.split()[-1] for each in report["adopted"]], report["errors"]) == (["solana"], {})
    assert [pay(agent), pay(live())] == ["paid"] * 2


def test_only_the_wallets_own_signatures_count(live, node, wallet, monkeypatch):
    monkeypatch.setattr(activity, "FIRST_PAGE_SIZE", 1)
    monkeypatch.setattr(activity, "PAGE_SIZE", 2)
    other = node.new_wallet()
    send_lamports(node, other, wallet)
    agent = live()
    assert pay(agent) == "paid"
    assert pay(live()) == "paid"
    send_lamports(node, wallet, other, fee_payer=other)
    for _ in range(5):
        send_lamports(node, other, wallet)
    assert pay(live()) == "journal_behind"
    assert pay(agent) == "journal_behind"


def test_job_reads_the_history_once(live, node):
    agent = live()
    assert [pay(agent), pay(agent), pay(agent)] == ["paid"] * 3
    assert node.calls["getSignaturesForAddress"] == 1


def test_open_session_in_a_copied_backup_is_refused(live, node, command, tmp_path, monkeypatch):
    agent = live()
    assert pay(agent) == "paid"
    agent.job.finish("succeeded")
    (copy_directory := tmp_path / "copy").mkdir(mode=0o700)
    command("backup", copy_directory / "records.db")
    node.advance(1)
    assert pay(live(session_id=agent.sessionId)) == "paid"
    monkeypatch.setenv("AGENT_SDK_HOME", str(copy_directory))
    assert pay(live(session_id=agent.sessionId)) == "journal_behind"


def test_lagging_node_causes_no_lasting_refusal(live, node, wallet):
    send_lamports(node, node.new_wallet(), wallet)
    agent = live()
    node.fault("getTransaction", lambda _: None)
    assert pay(agent) == "node_behind"
    assert pay(agent) == "paid"
    node.status_lag = 1000
    node.fault("getSignatureStatuses", lambda real: (setattr(node, "status_lag", 0), real())[1])
    assert pay(live()) == "paid"


@pytest.mark.parametrize(("count", "expected"), [(3, "paid"), (4, "journal_behind")])
def test_inspection_is_bounded(live, node, wallet, monkeypatch, count, expected):
    monkeypatch.setattr(activity, "MAX_INSPECTED_TRANSACTIONS", 3)
    for _ in range(count):
        send_lamports(node, node.new_wallet(), wallet)
    assert pay(live()) == expected
