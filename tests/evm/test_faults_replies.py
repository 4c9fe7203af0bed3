"""Lost, false and malformed replies. None pays twice, and none ends an operation."""

import pytest

from agent_sdk_core.transport import http
from agent_sdk_evm import broadcasting
from agent_sdk_evm.dialects import REFUSALS
from tests.support.evm import Anvil, new_address, wait_until
from tests.support.evm_dialects import DIALECTS
from tests.support.evm_rig import AMOUNT, BRIEF, RECEIPT, SEND, call, code_of
from tests.support.proxy import Error, Proxy, answer, page, refuse_batches, reset, reshape_batch

pytestmark = pytest.mark.server


def broken_replies(forward):
    return {
        "reset": reset(forward=forward),
        "429": page(429, forward=forward),
        "502": page(502, forward=forward),
        "html": page(200, forward=forward),
        "empty": page(200, b"", forward=forward),
        "oversized": page(200, b" " * (http.MAX_REPLY_BYTES + 1), forward=forward),
        "nested": page(200, b"[" * 200_000, forward=forward),
    }


@pytest.mark.parametrize("forward", [True, False])
def test_a_send_whose_reply_is_lost_is_paid_once(rig, forward):
    faults = broken_replies(forward)
    for name, fault in faults.items():
        # Once for the sync send, and once for the plain one that follows it.
        rig.proxy.inject(fault, on=SEND, times=2)
        assert rig.pay().success, name
        rig.proxy.heal()
        rig.next_job()
    rig.assert_sound(len(faults))


def test_a_send_that_hangs_is_paid_once(rig, monkeypatch):
    monkeypatch.setattr(broadcasting, "SYNC_SECONDS", 0.2)
    rig.proxy.inject(reset(forward=True, hang=True), on=SEND)
    assert rig.pay().success
    assert rig.proxy.unspent == 0
    rig.assert_sound(1)


def test_a_broken_node_ends_no_operation(rig):
    rig.node.automine(False)
    sent = rig.pay(wait=False)
    for name, fault in broken_replies(False).items():
        rig.proxy.inject(fault, times=None)
        assert rig.look(sent).status == "pending", name
        rig.proxy.heal()
    for nonsense in (None, "", "0xzz", [], {}, {"status": "0x0"}, True):
        rig.proxy.inject(answer("eth_", nonsense), times=None)
        assert rig.look(sent).status == "pending", nonsense
        assert rig.pay(to=new_address()).error == "Unavailable", nonsense
        rig.proxy.heal()
    rig.node.mine()
    rig.ends(sent, "succeeded")
    rig.assert_sound(1)


def test_asking_again_after_outcome_unknown_follows_the_same_bytes(rig):
    rig.node.automine(False)
    first = rig.pay(timeout=BRIEF)
    assert (first.error, code_of(first)) == ("Outcome unknown", "outcome_unknown")
    assert rig.pay(timeout=BRIEF).tx_hash == first.tx_hash
    rig.next_job()
    rig.node.mine()
    again = rig.pay().unwrap()
    assert (again.replayed, again.tx_hash) == (True, first.tx_hash)
    rig.assert_sound(1)


def test_a_hash_returned_for_bytes_that_were_dropped(rig):
    rig.proxy.inject(answer(SEND, "0x" + "ab" * 32), times=2)
    paid = rig.pay().unwrap()
    assert rig.node.receipt(paid.tx_hash)["status"] == "0x1"
    rig.assert_sound(1)


def test_bytes_evicted_from_the_pool_are_sent_again(rig):
    rig.node.automine(False)
    sent = rig.pay(wait=False)
    assert rig.node.rpc("anvil_dropTransaction", sent.tx_hash)
    rig.node.automine(True)
    assert rig.ends(sent, "succeeded").reference == sent.tx_hash
    rig.assert_sound(1)


def test_each_error_after_the_bytes_were_forwarded(rig):
    for words in DIALECTS:
        rig.proxy.inject(answer(SEND, Error(words), forward=True))
        assert rig.pay().success, words
    assert rig.proxy.unspent == 0
    rig.assert_sound(len(DIALECTS))


def test_each_error_with_the_bytes_held_back(rig):
    paid = 0
    for number, (words, verdict) in enumerate(DIALECTS.items()):
        rig.proxy.inject(answer(SEND, Error(words)))
        result = rig.pay(key=str(number))
        assert result.success == (verdict not in REFUSALS), (words, result)
        assert result.success or result.error == "Transaction failed"
        paid += result.success
        assert rig.node.balance(rig.to) == paid * AMOUNT
    rig.assert_sound(paid)


def test_a_refusal_after_a_lost_reply_is_not_believed(rig):
    rig.proxy.inject(reset(), on=SEND)
    rig.proxy.inject(answer(SEND, Error("insufficient funds")))
    assert rig.pay().success
    rig.assert_sound(1)


def test_already_known_then_nonce_too_low_from_two_providers(rig):
    with Proxy(rig.node.url) as second:
        rig.next_job(**rig.node.config(rig.proxy.url, second.url))
        rig.proxy.inject(answer(SEND, Error("already known"), forward=True))
        rig.proxy.inject(reset(), on=RECEIPT, times=None)
        second.inject(answer(RECEIPT, None), times=3)
        second.inject(answer(SEND, Error("nonce too low")), times=None)
        assert rig.pay().success
        assert second.calls(RECEIPT)
        second.heal()
        rig.assert_sound(1)


def test_the_in_flight_limit_of_a_delegated_account_is_waited_out(rig):
    def one_at_a_time(params, _):
        if rig.node.count(rig.address, "pending") > rig.node.count(rig.address):
            return Error("in-flight transaction limit reached for delegated accounts")
        return rig.node.rpc(SEND, *params)

    rig.node.automine(False)
    rig.proxy.inject(answer(SEND, one_at_a_time), times=None)
    row = {"network": rig.network, "to": rig.to, "amount": AMOUNT}
    results = rig.agent.transfer([row] * 3, wait=False)
    assert [each.success for each in results] == [True, False, False]
    wait_until(lambda: rig.node.mine() or not rig.agent.operations().unwrap())
    assert [len(rig.ends(each, "succeeded").step.attempts) for each in results] == [1, 1, 1]
    rig.assert_sound(3)


@pytest.mark.parametrize(
    "fault",
    [reshape_batch(lambda all: all[::-1]), reshape_batch(lambda all: all[1:]), refuse_batches],
    ids=["shuffled", "short", "refused"],
)
def test_batches_that_come_back_wrong(rig, fault):
    rig.proxy.inject(fault, times=None)
    row = {"network": rig.network, "to": rig.to, "amount": AMOUNT}
    assert all(rig.agent.transfer([row] * 12, timeout=1200))
    assert rig.pay().success
    rig.assert_sound(13)


@pytest.mark.parametrize(
    "fault",
    [
        answer(SEND + "Sync", Error("the method does not exist", -32601)),
        answer(SEND + "Sync", Error("Unsupported method", -32600)),
        answer(SEND + "Sync", Error("added to the pool, not mined in time", 4), forward=True),
        answer(SEND + "Sync", Error("not added to the pool", 5)),
        page(403, b'{"error": "rpc method is not whitelisted"}'),
    ],
)
def test_sync_send_missing_or_timing_out(rig, fault):
    rig.proxy.inject(fault, on=SEND + "Sync", times=None)
    assert rig.pay().success
    assert rig.pay().success
    rig.assert_sound(2)


def test_the_wrong_chain_behind_the_fallback_gets_no_bytes(rig):
    with Anvil(chain_id=5) as other, Proxy(other.url) as fallback:
        rig.next_job(**rig.node.config(rig.proxy.url, fallback.url))
        rig.proxy.inject(reset(), on=SEND, times=3)
        assert rig.pay().success
        assert fallback.calls("eth_chainId")
        assert not fallback.calls(SEND)
        rig.assert_sound(1)
        rig.next_job(**rig.node.config(fallback.url))
        refused = rig.pay()
        assert code_of(refused) == "wrong_chain"
        assert "serves chain 5, not 1" in refused.error_message


def test_an_endpoint_that_is_down_or_lagging_is_passed_over(rig):
    with Proxy(rig.node.url) as second:
        rig.next_job(**rig.node.config(rig.proxy.url, second.url))
        assert rig.pay().success
        rig.proxy.inject(answer("eth_blockNumber", "0x0"), times=None)
        assert rig.pay().success
        assert second.calls(SEND)
        rig.proxy.heal()
        second.inject(page(503), times=None)
        assert rig.pay().success
        rig.assert_sound(3)


@pytest.mark.parametrize("method", ["debug_traceTransaction", "eth_simulateV1"])
def test_an_endpoint_that_turns_away_a_whole_request_for_a_method_it_lacks(rig, method):
    rig.proxy.inject(page(403, b'{"error": "method is not whitelisted"}'), on=method, times=None)
    sent = rig.send(rig.gadget(), call("pay(address,uint256)", rig.address, 77), wait=False)
    wait_until(lambda: rig.node.receipt(sent.unwrap().tx_hash))
    operation = rig.look(sent)
    assert (operation.status, operation.changes[0].amount) == ("succeeded", 77)
    assert operation.effects.inflows[0].amount == 77
