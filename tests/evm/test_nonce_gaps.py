"""A dropped transaction of another program, or of a lost store, does not block the wallet."""

import pytest

from agent_sdk_core.operations.lanes import GAP_TIMEOUT_SECONDS
from tests.support.evm import new_address
from tests.support.evm_rig import AMOUNT
from tests.support.proxy import answer

pytestmark = pytest.mark.server

GAP_SIZE = 2


@pytest.fixture
def queued_payment(rig):
    """A payment that was signed after `GAP_SIZE` adopted transactions, which are still pending."""
    rig.node.automine(False)
    for _ in range(GAP_SIZE):
        rig.node.send(rig.key, new_address(), 1, wait=False)
    rig.adopt_wallet()
    return rig.pay(wait=False)


def report_zero_nonce(rig):
    rig.proxy.inject(answer("eth_getTransactionCount", "0x0"), times=None)


def test_next_payments_fill_dropped_nonces(rig, queued_payment, capsys):
    rig.node.rpc("anvil_dropAllTransactions")
    rig.clock.skipped += GAP_TIMEOUT_SECONDS
    assert rig.look(queued_payment).status == "pending"
    assert "waits for nonce 0" in capsys.readouterr().err
    rows = [{"network": rig.network, "to": new_address(), "amount": AMOUNT} for _ in range(3)]
    responses = rig.agent.transfer(rows, wait=False)
    assert [rig.look(each).step.sequence for each in responses] == [0, 1, GAP_SIZE + 1]
    rig.assert_sound(1)


def test_stale_nonce_is_no_gap_before_the_timeout(rig, queued_payment, monkeypatch):
    monkeypatch.setattr("agent_sdk_core.operations.lanes.GAP_TIMEOUT_SECONDS", 10**6)
    report_zero_nonce(rig)
    assert rig.look(rig.pay(wait=False)).step.sequence == GAP_SIZE + 1


def test_stale_nonce_is_no_gap_below_a_mined_payment(rig, queued_payment):
    rig.node.mine()
    rig.ends(queued_payment, "succeeded")
    rig.pay(wait=False)
    rig.clock.skipped += GAP_TIMEOUT_SECONDS
    report_zero_nonce(rig)
    assert rig.look(rig.pay(wait=False)).step.sequence == GAP_SIZE + 2
