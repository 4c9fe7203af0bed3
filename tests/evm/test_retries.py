"""Retries and replays across partial failures and reorgs, on anvil."""

from agent_sdk_evm.finality import NEWEST_BLOCKS
from tests.support.evm import new_address, wait_until
from tests.support.evm_rig import AMOUNT, BRIEF, SEND, code_of

REVERTING_CODE = "0x5f5ffd"


def fail_payment(rig):
    """Pay with the key "k" to a recipient that starts to revert after the simulation."""

    def install_reverting_code(request):
        rig.node.rpc("anvil_setCode", rig.to, REVERTING_CODE)
        return request.forward()

    rig.proxy.inject(install_reverting_code, on=SEND)
    failed = rig.pay(key="k")
    assert failed.error == "Transaction failed"
    rig.node.rpc("anvil_setCode", rig.to, "0x")
    return failed


def test_keyed_retry_waits_for_finality_of_revert(rig):
    fail_payment(rig)
    assert code_of(rig.pay(key="k")) == "failure_not_final"
    assert rig.node.count(rig.address) == 1
    rig.node.mine(100)
    assert not rig.pay(key="k").unwrap().replayed
    rig.assert_sound(1)


def test_keyed_retry_pays_once_when_reorg_mines_reverted_payment(rig):
    rig.node.mine(3)
    snapshot = rig.node.rpc("evm_snapshot")
    [attempt] = rig.look(fail_payment(rig)).step.attempts
    assert code_of(rig.pay(key="k")) == "failure_not_final"
    rig.node.rpc("evm_revert", snapshot)
    rig.node.mine()
    rig.node.rpc(SEND, attempt.payload)
    assert rig.pay(key="k").unwrap().replayed
    rig.assert_sound(1)


def test_replay_after_reorg_waits_for_payment(rig):
    rig.node.mine(3)
    assert rig.pay(key="k")
    rig.node.rpc("anvil_reorg", 1, [])
    rig.node.automine(False)
    assert code_of(rig.pay(key="k", timeout=BRIEF)) == "outcome_unknown"
    rig.node.mine()
    assert rig.pay(key="k").unwrap().replayed
    rig.assert_sound(1)


def test_replayed_list_makes_no_request_per_row(rig):
    rows = [{"network": rig.network, "to": new_address(), "amount": AMOUNT} for _ in range(60)]
    rig.node.automine(False)
    assert all(rig.agent.transfer(rows, wait=False, idempotency_key="k"))
    rig.node.mine()
    assert all(rig.agent.transfer(rows, idempotency_key="k"))
    call_count = len(rig.proxy.calls("eth_"))
    assert all(each.data.replayed for each in rig.agent.transfer(rows, idempotency_key="k"))
    assert 0 < len(rig.proxy.calls("eth_")) - call_count < 15


def test_replayed_list_detects_reorg_that_preceded_its_newer_rows(rig, monkeypatch):
    monkeypatch.setattr(rig.road._driver, "watch_finality", lambda: None)
    recipients = [rig.to, *(new_address() for _ in range(NEWEST_BLOCKS + 1))]
    rows = [
        {"network": rig.network, "to": each, "amount": AMOUNT, "idempotencyKey": each}
        for each in recipients
    ]
    rig.node.mine(3)
    snapshot = rig.node.rpc("evm_snapshot")
    [attempt] = rig.look(rig.agent.transfer(rows[0])).step.attempts
    rig.node.rpc("evm_revert", snapshot)
    rig.node.rpc("anvil_setCode", rig.to, REVERTING_CODE)
    rig.node.rpc(SEND, attempt.payload)
    assert all(rig.agent.transfer(row) for row in rows[1:])

    reverted, *paid = rig.agent.transfer(rows)
    assert (code_of(reverted), all(paid)) == ("failure_not_final", True)
    call_count = len(rig.proxy.calls("eth_getBlockByNumber"))
    rig.agent.transfer(rows[1:])
    # The finalized block and the newest ones, but not their ancestor.
    assert len(rig.proxy.calls("eth_getBlockByNumber")) - call_count == 1 + NEWEST_BLOCKS


def test_repeated_keyless_list_pays_each_row_once(make_rig):
    rig = make_rig(chain_id=8453)
    recipients = [new_address() for _ in range(3)]
    rows = [{"network": rig.network, "to": each, "amount": AMOUNT} for each in recipients]
    rig.node.automine(False)
    # A block then has room for only two of the three rows.
    rig.node.rpc("evm_setBlockGasLimit", hex(50_000))

    def mine_after_forwarding(request):
        response = request.forward()
        rig.node.mine()
        return response

    rig.proxy.inject(mine_after_forwarding, on=SEND)
    responses = rig.agent.transfer(rows, timeout=10)
    assert (responses[0].success, responses[2].error) == (True, "Outcome unknown")
    rig.node.rpc("evm_setBlockGasLimit", hex(30_000_000))
    rig.node.mine()
    rig.node.automine(True)
    assert all(rig.agent.transfer(rows))
    assert [rig.node.balance(each) for each in recipients] == [AMOUNT] * 3


def test_unanswered_keyless_payment_is_not_repeated_while_a_reorg_can_pay_it(rig):
    rig.node.automine(False)
    operation_id = rig.pay(timeout=BRIEF).error_details["operation_id"]
    snapshot = rig.node.rpc("evm_snapshot")
    rig.node.rpc("anvil_setCode", rig.to, REVERTING_CODE)
    rig.node.mine()
    # Not `agent.operation`, which would tell the agent of the failure.
    assert not rig.road.open(refresh=True)
    rig.node.rpc("evm_revert", snapshot)
    snapshot = rig.node.rpc("evm_snapshot")
    rig.node.mine()
    rig.next_job("failed")
    wait_until(lambda: rig.road.find(operation_id).step.attempts[-1].cancels)
    wait_until(lambda: rig.node.mine() or not rig.road.open(refresh=True))
    assert code_of(rig.pay(timeout=BRIEF)) == "failure_not_final"

    rig.node.rpc("evm_revert", snapshot)
    rig.node.rpc(SEND, rig.road.find(operation_id).step.attempts[0].payload)
    rig.node.mine(20)
    assert rig.pay().unwrap().replayed
    rig.assert_sound(1)
