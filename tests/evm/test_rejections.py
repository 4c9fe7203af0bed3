"""Rejected bumps, and rejections whose text the sender does not recognize."""

from dataclasses import replace

import pytest
import rlp

from agent_sdk_core.operations.commit import Ticket, committing
from agent_sdk_evm.fees import OP_ORACLE
from agent_sdk_evm.networks import GWEI
from agent_sdk_evm.offers import Offer
from agent_sdk_evm.rejections import UNRECOGNIZED_TIMEOUT_SECONDS
from tests.support.evm import ETHER, new_address
from tests.support.evm_rig import AMOUNT, BRIEF, SEND, code_of
from tests.support.proxy import Error, answer

pytestmark = pytest.mark.server

POLICY_ERROR = "denied by sequencer policy"
BUMP_SECONDS = 1000


def decode_max_fee(raw_transaction):
    return int.from_bytes(rlp.decode(bytes.fromhex(raw_transaction[4:]))[3])


def reject_transactions(rig, should_reject, message, http_status=200):
    """Answer `message` to each matching transaction. The node gets all others."""

    def fault(request):
        sends = [call for call in request.calls if call["method"].startswith(SEND)]
        if not any(should_reject(call["params"][0]) for call in sends):
            return None
        reply = answer(
            SEND,
            lambda params, _: (
                Error(message) if should_reject(params[0]) else rig.node.rpc(SEND, *params)
            ),
        )(request)
        return replace(reply, status=http_status) if len(sends) == 1 else reply

    rig.proxy.inject(fault, on=SEND, times=None)


@pytest.fixture
def rig(make_rig):
    return make_rig(chain_id=8453, config={"BUMP_SECONDS": BUMP_SECONDS})


def set_suggested_tip(rig, tip):
    rig.proxy.inject(answer("eth_maxPriorityFeePerGas", hex(tip)), times=None)


def check_after_delays(rig, result, delays):
    for delay in delays:
        rig.clock.skipped += delay
        operation = rig.look(result)
    return operation


@pytest.mark.parametrize(
    "message", ["insufficient funds", "tx fee exceeds the configured cap", POLICY_ERROR]
)
def test_rejected_bump_keeps_pooled_payment(rig, message):
    rig.node.automine(False)
    sent = rig.pay(wait=False)
    reject_transactions(rig, lambda raw: decode_max_fee(raw) > 3.1 * GWEI, message)
    operation = check_after_delays(rig, sent, [BUMP_SECONDS, 30, 30] * 3)
    original, *bumps = operation.step.attempts
    assert bumps
    assert not any(each.cancels for each in bumps)
    assert all(message in each.rejection.message for each in bumps)
    # Each one outbids the pooled attempt, not the rejected one before it.
    assert {Offer.of(each).fees for each in bumps} == {Offer.of(original).fees.raised()}
    assert (operation.status, operation.reference) == ("pending", sent.tx_hash)
    rig.node.rpc("anvil_dropAllTransactions")
    rig.next_job()
    rig.node.mine()
    assert rig.ends(sent, "succeeded").reference == sent.tx_hash
    rig.assert_sound(1)


def test_bump_after_rejected_bump_offers_less(make_rig):
    rig = make_rig(chain_id=8453, config={"BUMP_SECONDS": 30})
    rig.node.automine(False)
    reject_transactions(rig, lambda raw: decode_max_fee(raw) > 60 * GWEI, "fee cap exceeded")
    sent = rig.pay(wait=False)
    set_suggested_tip(rig, 98 * GWEI)
    _, rejected, accepted = check_after_delays(rig, sent, [30, 30]).step.attempts
    assert [each.notes["max_fee"] for each in (rejected, accepted)] == [100 * GWEI, 50 * GWEI]
    rig.node.mine()
    assert rig.ends(sent, "succeeded").reference == accepted.reference


def test_bump_leaves_funds_for_l1_fee_and_later_transactions(rig):
    l1_fee, spare = 10**12, 5 * 10**14
    # An oracle that answers `l1_fee` as both the L1 fee and the operator fee.
    rig.node.place(f"0x64{l1_fee:010x}5f5260205ff3", address=OP_ORACLE)
    rig.node.automine(False)
    value = (100 * ETHER - spare) // 2
    results = [rig.pay(amount=value, wait=False) for _ in range(2)]
    set_suggested_tip(rig, 100 * GWEI)
    rig.clock.skipped += BUMP_SECONDS
    offers = [Offer.of(each.step.attempts[-1]) for each in rig.road.open(refresh=True)]
    assert [offer.surcharge for offer in offers] == [2 * l1_fee] * 2
    assert spare - 21_000 < sum(offer.max_total_fee for offer in offers) <= spare
    rig.node.mine()
    for result in results:
        rig.ends(result, "succeeded")


def test_rejected_bump_stored_by_first_release_keeps_pooled_payment(rig):
    rig.node.automine(False)
    sent = rig.pay(wait=False)
    reject_transactions(rig, lambda raw: decode_max_fee(raw) > 3.1 * GWEI, "insufficient funds")
    [operation] = rig.road.want([sent.internal_transaction_id], "bump")
    attempts = tuple(
        replace(each, rejection=None, fee_increase=None) for each in operation.step.attempts
    )
    for attempt in attempts:
        del attempt.notes["surcharge"]
    with committing(rig.agent.job.runtime, [ticket := Ticket(operation)]) as commit:
        commit.put(ticket, operation.with_step(0, replace(operation.step, attempts=attempts)))
    rig.next_job()
    assert len(check_after_delays(rig, sent, [30, 30]).step.attempts) == 2
    rig.node.mine()
    assert rig.ends(sent, "succeeded").reference == sent.tx_hash


@pytest.mark.parametrize("http_status", [200, 400, 403, 500])
def test_unrecognized_rejection_is_shown_and_then_cancelled(rig, http_status):
    reject_transactions(rig, lambda raw: rig.to[2:].lower() in raw, POLICY_ERROR, http_status)
    rejected = rig.pay(timeout=5)
    assert code_of(rejected) == "outcome_unknown"
    assert POLICY_ERROR in rejected.error_message
    assert POLICY_ERROR in rig.agent.operations().unwrap()[0].error
    rig.clock.skipped += UNRECOGNIZED_TIMEOUT_SECONDS
    assert rig.pay(to=new_address()).success
    failure = rig.ends(rejected, "failed").failure
    assert (failure.code, failure.retryable) == ("node_refused", False)
    assert POLICY_ERROR in failure.message
    assert "Try again" not in failure.message
    rig.assert_sound(0)


@pytest.mark.parametrize("http_status", [200, 400])
def test_policy_rejection_fails_at_once_and_costs_no_gas(rig, http_status):
    assert rig.pay(to=new_address()).success
    balance = rig.node.balance(rig.address)
    reject_transactions(rig, lambda _: True, "transaction rejected", http_status)
    result = rig.pay()
    assert (code_of(result), result.error_details["retryable"]) == ("node_refused", False)
    assert rig.node.balance(rig.address) == balance
    rig.assert_sound(0)


@pytest.mark.parametrize("message", ["upstream error", "header not found"])
def test_payment_survives_outage_in_which_node_rejects_everything(rig, message):
    reject_transactions(rig, lambda _: True, message)
    sent = rig.pay(timeout=BRIEF)
    attempts = check_after_delays(rig, sent, [60] * 5).step.attempts
    assert [each.cancels for each in attempts] == [False] + [True] * (message == "upstream error")
    rig.proxy.heal()
    rig.clock.skipped += 60
    rig.ends(sent, "succeeded")
    rig.assert_sound(1)


@pytest.mark.parametrize("message", ["insufficient funds", POLICY_ERROR])
def test_rejection_of_transaction_that_node_has_does_not_cancel_it(rig, message):
    rig.node.automine(False)
    sent = rig.pay(wait=False)
    reject_transactions(rig, lambda _: True, message)
    operation = check_after_delays(rig, sent, [60] * 3)
    assert (len(operation.step.attempts), operation.rejection) == (1, None)
    rig.node.mine()
    rig.ends(sent, "succeeded")


def test_rejected_payment_that_is_mined_before_its_cancellation_succeeds(rig):
    rig.node.automine(False)
    reject_transactions(rig, lambda raw: rig.to[2:].lower() in raw, POLICY_ERROR)
    sent = rig.pay(timeout=BRIEF)
    payment, cancellation = check_after_delays(rig, sent, [60, 60]).step.attempts
    assert rig.node.rpc("anvil_dropTransaction", cancellation.reference)
    rig.node.rpc(SEND, payment.payload)
    rig.node.mine()
    rig.ends(sent, "succeeded")
    assert rig.node.balance(rig.to) == AMOUNT
