from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from agent_sdk.sessions import set_paused
from agent_sdk_core import AgentError, Reservation, UnavailableError, hookimpl
from tests.support.toy_venue import COIN, ToyKind, ToySender

pytestmark = pytest.mark.usefixtures("each_database")


def code(response):
    return response.error_details["code"]


class Cap:
    def __init__(self, cap, window=None):
        self.cap, self.window = cap, window

    @hookimpl
    def review_operation(self, operation):
        amount = sum(flow.amount for flow in operation.effects.outflows)
        follows = {"kept": amount, "window": self.window} if self.window else {"asset": COIN.asset}
        return [
            Reservation(
                account="cap", amount=amount, cap=self.cap, refusal="{used} used", **follows
            )
        ]


def test_equal_requests_are_separate_payments(toy):
    first, second = toy.pay("ann").unwrap(), toy.pay("ann").unwrap()
    assert (first.status, second.replayed) == ("succeeded", False)
    assert toy.network.paid == {"ann": 2}


def test_a_key_returns_its_operation_and_refuses_another_payment(toy):
    first = toy.pay("ann", key="k").unwrap()
    toy.next_job()
    again = toy.pay("ann", key="k").unwrap()
    assert (again.replayed, again.reference) == (True, first.reference)
    assert code(toy.pay("bob", key="k")) == "key_conflict"
    assert toy.network.paid == {"ann": 1}
    assert toy.agent.operation("k").unwrap().status == "succeeded"


def test_a_key_is_free_after_a_failure(toy):
    assert toy.pay("nobody", key="k").error == "Transaction failed"
    assert not toy.pay("ann", key="k").unwrap().replayed


@pytest.mark.parametrize("fault", ["dropped", "reply lost"])
def test_an_unknown_outcome_is_joined_once(toy, fault):
    toy.network.faults.append(fault)
    assert toy.pay("ann").error == "Outcome unknown"
    assert toy.pay("ann").error_details["replayed"]
    toy.network.reachable = True
    assert toy.pay("ann").unwrap().replayed
    assert toy.network.paid == {"ann": 1}
    assert not toy.pay("ann").unwrap().replayed


def test_joining_ends_when_a_later_job_runs_to_its_end(toy):
    toy.network.faults.append("reply lost")
    toy.pay("ann")
    toy.network.reachable = True
    toy.next_job()
    toy.next_job()
    assert not toy.pay("ann").unwrap().replayed


def test_an_interrupted_job_is_joined_payment_for_payment(toy):
    toy.pay("ann"), toy.pay("ann")
    for _ in range(2):
        toy.next_job("interrupted")
        assert [toy.pay("ann").unwrap().replayed for _ in range(2)] == [True, True]
    assert not toy.pay("ann").unwrap().replayed


def test_an_interrupt_while_sending_leaves_it_joinable(toy):
    toy.network.faults.append("killed")
    with pytest.raises(KeyboardInterrupt):
        toy.pay("ann")
    assert toy.pay("ann").unwrap().replayed
    assert toy.network.paid == {"ann": 1}


def test_a_refused_nonce_goes_to_the_next_send(toy):
    toy.network.faults.append("refused")
    assert toy.pay("ann", key="k").error == "Transaction failed"
    assert toy.pay("bob")
    assert not toy.pay("ann", key="k").unwrap().replayed
    assert [each.notes["to"] for each in toy.network.mined] == ["bob", "ann"]


def test_a_refused_send_is_tried_again_at_its_nonce(toy):
    toy.network.faults.append("refused")
    toy.pay("ann")
    assert toy.pay("ann").unwrap().status == "succeeded"
    assert [each.notes["nonce"] for each in toy.network.mined] == [0]


def test_a_refusal_that_landed_is_corrected_and_not_paid_again(toy):
    toy.network.faults.append("refused but forwarded")
    assert not toy.pay("ann")
    assert toy.pay("ann").unwrap().replayed
    assert toy.network.paid == {"ann": 1}
    assert "corrected" in [event.name for event in toy.plugin.events]


def test_a_filler_closes_the_gap_before_a_later_nonce(toy):
    toy.network.faults.append("refused")
    refused, paid = toy.agent.toy.pay_all("ann", "bob")
    assert (refused.phrase, paid.status) == ("Transaction failed", "succeeded")
    assert [each.cancels for each in toy.network.mined] == [True, False]


def test_a_waiting_send_pushes_on_the_one_ahead_of_it(toy):
    toy.network.faults.append("dropped")
    toy.pay("ann")
    toy.network.reachable = True
    assert toy.pay("bob")
    assert toy.network.paid == {"ann": 1, "bob": 1}


def test_a_list_is_checked_whole(toy):
    answers = toy.agent.toy.pay_all("ann", "nobody", "bob")
    assert [each.code for each in answers] == ["list_refused", "transaction_failed", "list_refused"]
    assert not toy.network.mined


def test_threads_share_nonces_and_one_key_pays_once(toy):
    with ThreadPoolExecutor(8) as pool:
        keyed = list(pool.map(lambda _: toy.pay("ann", key="k"), range(16)))
        plain = list(pool.map(lambda _: toy.pay("bob"), range(16)))
    toy.road.open(refresh=True)
    assert all(each or each.error == "Outcome unknown" for each in keyed + plain)
    assert toy.network.paid["ann"] == 1
    assert toy.network.paid["bob"] == sum(not _replayed(each) for each in plain)


def _replayed(response):
    return response.data.replayed if response else "replayed" in response.error_details


def test_cancelling_is_decided_by_evidence(toy):
    toy.network.mining = False
    pending = toy.pay("ann", wait=False).unwrap()
    [asked] = toy.road.want([pending.operationId], "cancel")
    assert asked.status == "pending"
    toy.network.mining = True
    assert toy.agent.operation(pending.operationId, wait=True).unwrap().status == "cancelled"
    assert not toy.network.paid


def test_a_reorg_corrects_the_history(toy):
    toy.network.final = False
    paid = toy.pay("ann").unwrap()
    toy.network.mined.clear()
    toy.network.mining = False
    assert toy.agent.operation(paid.operationId).unwrap().status == "pending"
    assert (toy.road.history(), toy.road.moved()) == ([], {COIN.asset: 0})
    toy.network.mining = toy.network.final = True
    toy.next_job()
    assert toy.road.moved() == {COIN.asset: -1}


def test_steps_resume_in_a_later_job_and_lapse_at_the_deadline(toy):
    for late, status in [(0, "succeeded"), (601, "expired")]:
        toy.network.faults.append("reply lost")
        operation = toy.pay(f"ann{late} bob{late}").error_details["operation_id"]
        toy.network.reachable = True
        toy.clock.sleep(late)
        toy.next_job()
        assert toy.road.find(operation).status == status
    assert toy.network.paid == {"ann0": 1, "bob0": 1, "ann601": 1}


def test_operations_with_one_lock_take_turns(toy):
    toy.agent.toy.pay_all("a1 a2", "b1 b2", whole=False, lock="allowance")
    assert [each.notes["to"] for each in toy.network.mined] == ["a1", "a2", "b1", "b2"]


def test_steps_are_bound_by_the_declared_effects(toy):
    assert code(toy.pay("ann bob", amount=2, declared=3)) == "beyond_effects"
    assert toy.network.paid == {"ann": 1}


def test_caps_count_open_operations_and_history(make_toy):
    toy = make_toy(plugins={"cap": Cap(10)})
    assert toy.pay("ann", amount=4)
    toy.network.mining = False
    assert toy.pay("bob", amount=4, wait=False)
    assert toy.pay("cy", amount=3).error_message == "Refused: 8 used"
    assert [each.code for each in toy.agent.toy.pay_all("d", "e", "f")][-1] == "over_limit"
    assert toy.pay("cy", amount=2, wait=False)


def test_a_rolling_cap_frees_with_time(make_toy):
    toy = make_toy(plugins={"cap": Cap(10, window=3600)})
    assert toy.pay("ann", amount=10)
    assert code(toy.pay("bob")) == "over_limit"
    toy.clock.sleep(3661)
    assert toy.pay("bob")


def test_a_failing_review_refuses(make_toy):
    class Broken:
        @hookimpl
        def review_operation(self):
            raise KeyError("oops")

    assert code(make_toy(plugins={"broken": Broken()}).pay("ann")) == "review_failed"


def test_a_kind_with_no_paper_side_is_refused(toy, monkeypatch):
    monkeypatch.setattr(ToyKind, "on_paper", False)
    assert code(toy.pay("ann")) == "no_paper_side"


def test_pause_stops_a_running_job(toy):
    home = toy.agent.home
    set_paused(home, home.records.sessions.get(toy.agent.sessionId), paused=True)
    assert code(toy.pay("ann")) == "paused"
    assert not toy.network.mined


def test_nothing_leaves_when_the_journal_is_down(toy, monkeypatch):
    def full(operations):
        raise UnavailableError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(toy.agent.job.runtime.journal, "save", full)
        assert toy.pay("ann").error == "Unavailable"
    assert not toy.network.mined
    assert toy.pay("ann")


def test_a_held_operation_pays_once_when_approved(make_toy):
    toy = make_toy(execution_mode="manual")
    held = toy.pay("ann", key="k").unwrap()
    assert (held.status, held.suggested, toy.network.mined) == ("suggested", True, [])
    toy.road.decide(held.suggestionId, approve=True)
    with pytest.raises(AgentError, match="not waiting"):
        toy.road.decide(held.suggestionId, approve=False)
    toy.next_job()
    assert toy.pay("ann", key="k").unwrap().status == "succeeded"
    assert toy.network.paid == {"ann": 1}


def test_the_next_run_ends_suggestions_without_a_key(make_toy):
    toy = make_toy(execution_mode="manual")
    toy.pay("ann"), toy.pay("bob", key="k")
    toy.next_job()
    assert [each.idempotencyKey for each in toy.agent.operations().unwrap()] == ["k"]
    assert toy.agent.clear_suggested_transactions().unwrap() == 1


def test_an_operation_whose_plugin_is_missing_is_listed_and_left_alone(toy, make_agent, capsys):
    toy.network.faults.append("dropped")
    toy.pay("ann")
    agent = make_agent(session_id=toy.agent.sessionId)
    assert [each.status for each in agent.operations().unwrap()] == ["unknown"]
    assert "left alone" in capsys.readouterr().err


def test_equal_bytes_never_stand_for_two_payments(toy, monkeypatch):
    def sign_alike(self, leg, draft, sequence):
        return replace(sign(self, leg, draft, sequence), reference=f"nonce {sequence}")

    sign = ToySender.sign
    monkeypatch.setattr(ToySender, "sign", sign_alike)
    toy.network.faults.append("refused")
    toy.pay("ann", key="first")
    assert toy.pay("ann", key="second")
    assert toy.agent.operation("first").unwrap().status == "failed"


def test_cancelling_a_refused_send_spares_the_one_that_took_its_nonce(toy):
    toy.network.mining = False
    toy.network.faults.append("refused")
    toy.pay("ann", key="k")
    toy.pay("bob", wait=False)
    toy.road.want(["k"], "cancel")
    toy.network.mining = True
    toy.network.mine()
    assert toy.network.paid == {"bob": 1}
