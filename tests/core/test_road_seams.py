"""Where the road's rules meet: retries, people's decisions, stops, reorgs and stray threads."""

from datetime import UTC, datetime

import pytest

from agent_sdk.jobs import run_job, settling
from agent_sdk.sessions import SessionOptions, set_paused, update_session
from agent_sdk_core import Ask, Draft, Effects, Report, ServiceError, TransactionFailedError
from tests.support.interleaving import just_before
from tests.support.toy_venue import COIN, Payment, ToyKind, ToySender


def record_of(toy):
    return toy.agent.home.records.sessions.get(toy.agent.sessionId)


def refuse(toy, to, fault="refused", **options):
    toy.network.faults.append(fault)
    response = toy.pay(to, **options)
    assert response.error == "Transaction failed"
    return response.error_details["operation_id"]


def leave_half_done(toy):
    """An operation whose first step is mined, unseen, and whose second is not signed."""
    toy.network.faults.append("reply lost")
    operation = toy.pay("ann bob").error_details["operation_id"]
    toy.network.reachable = True
    return operation


def fail_for(monkeypatch, to, error):
    real = ToySender._draft
    monkeypatch.setattr(
        ToySender, "_draft", lambda self, call: error if call["to"] == to else real(self, call)
    )


def test_a_cancelled_operation_signs_no_later_step(toy):
    operation = leave_half_done(toy)
    toy.road.want([operation], "cancel")
    toy.next_job()
    assert toy.network.paid == {"ann": 1}
    assert toy.road.find(operation).status == "cancelled"


@pytest.mark.parametrize("paused", [False, True])
def test_stopping_signs_no_step_that_an_earlier_job_left(toy, paused):
    operation = leave_half_done(toy)
    toy.agent.job.finish("interrupted")
    set_paused(toy.agent.home, record_of(toy), paused=paused)
    assert run_job(toy.agent.home, record_of(toy), "stop", unwind=False).status == "succeeded"
    with settling(toy.agent.home, record_of(toy)) as runtime:
        assert toy.network.paid == {"ann": 1}
        assert runtime.road.find(operation).ended


def test_an_operation_reported_failed_signs_no_later_step_unasked(toy):
    refuse(toy, "ann bob", "refused but forwarded")
    toy.next_job()
    assert toy.network.paid == {"ann": 1}


def test_an_earlier_step_that_a_reorg_dropped_is_sent_again(toy, monkeypatch):
    def reorganise_before_the_second(self, leg):
        if leg.position == 1:
            toy.network.mined.clear()
        return submit(self, leg)

    submit, toy.network.final = ToySender._submit, False
    monkeypatch.setattr(ToySender, "_submit", reorganise_before_the_second)
    assert toy.pay("ann bob").unwrap().status == "succeeded"
    assert toy.network.paid == {"ann": 1, "bob": 1}


def test_an_operation_stays_open_while_a_later_step_can_land(toy, monkeypatch):
    toy.network.final = False
    leave_half_done(toy)
    [operation] = toy.road.open(refresh=True)
    toy.network.mining = False
    toy.road.follow(operation.id)
    look, replaced = ToySender._look, Report("failed", error=TransactionFailedError("Replaced."))
    monkeypatch.setattr(
        ToySender, "_look", lambda self, step: look(self, step) if step.sequence else replaced
    )
    found = toy.road.follow(operation.id)
    assert [step.status for step in found.steps] == ["failed", "pending"]
    assert not found.ended


def test_a_refused_send_is_not_revived_past_a_person(toy):
    refuse(toy, "ann", key="k")
    update_session(toy.agent.home, record_of(toy), SessionOptions(execution_mode="manual"))
    toy.next_job()
    held = toy.pay("ann", key="k").unwrap()
    assert (held.status, toy.network.paid) == ("suggested", {})
    toy.road.decide(held.suggestionId, approve=True)
    toy.next_job()
    assert toy.network.paid == {"ann": 1}


def test_a_retry_goes_by_its_own_expiry(toy):
    def pay():
        soon = datetime.fromtimestamp(toy.clock.now() + 60, UTC)
        return toy.road.run_all("toy", [Ask(Payment(recipients=["ann"]), expires_at=soon)])[0]

    toy.network.faults.append("refused")
    assert pay().phrase == "Transaction failed"
    toy.clock.sleep(3600)
    assert pay().status == "succeeded"
    assert toy.network.paid == {"ann": 1}


def test_a_retry_goes_by_its_own_terms(toy):
    refuse(toy, "ann", declared=5)
    paid = toy.pay("ann", declared=2).unwrap()
    assert toy.road.find(paid.operationId).state["declared"] == 2
    assert toy.network.paid == {"ann": 1}


def test_a_retry_that_is_cut_short_lapses_and_frees_its_nonce(toy, monkeypatch):
    def kill():
        raise KeyboardInterrupt

    refuse(toy, "ann")
    just_before(monkeypatch, ToySender, "prepare", kill)
    with pytest.raises(KeyboardInterrupt):
        toy.pay("ann")
    toy.clock.sleep(86_400)
    toy.next_job("interrupted")
    assert toy.pay("bob")
    assert toy.network.paid == {"bob": 1}


def test_a_list_with_a_key_conflict_revives_no_row(toy):
    toy.pay("bob", key="b")
    refuse(toy, "ann", key="a")
    asks = [Ask(Payment(recipients=["ann"]), "a"), Ask(Payment(recipients=["cy"]), "b")]
    asks.append(Ask(Payment(recipients=["dan"])))
    codes = [each.code for each in toy.road.run_all("toy", asks, whole=True)]
    assert codes == ["transaction_failed", "key_conflict", "list_refused"]
    toy.next_job()
    assert toy.network.paid == {"bob": 1}


def test_pause_keeps_refused_bytes_from_being_sent_again(toy, monkeypatch):
    sent = []

    def submit(self, leg):
        sent.append(leg)
        return Report("refused", error=TransactionFailedError("No."))

    monkeypatch.setattr(ToySender, "_draft", lambda self, call: Draft())
    monkeypatch.setattr(ToySender, "_check", lambda self, step: Report("unknown"))
    monkeypatch.setattr(ToySender, "_submit", submit)
    refuse(toy, "ann")
    set_paused(toy.agent.home, record_of(toy), paused=True)
    assert not toy.pay("ann")
    assert len(sent) == 1


def test_a_key_that_was_paid_meanwhile_is_not_reported_failed(toy, monkeypatch):
    def another_thread_spends_the_funds():
        toy.pay("ann", key="k").unwrap()
        fail_for(monkeypatch, "ann", TransactionFailedError("Insufficient balance."))

    just_before(monkeypatch, ToySender, "prepare", another_thread_spends_the_funds)
    assert toy.pay("ann", key="k").unwrap().replayed


def test_a_thread_that_outlives_an_interrupted_job_leaves_its_payment_joinable(toy, monkeypatch):
    just_before(monkeypatch, ToySender, "submit", lambda: toy.agent.job.finish("interrupted"))
    toy.pay("ann")
    toy.next_job()
    assert toy.pay("ann").unwrap().replayed
    assert toy.network.paid == {"ann": 1}


def test_a_fault_in_a_result_does_not_call_the_payment_failed(toy, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ToyKind, "result", lambda self, operation: 1 / 0)
        assert toy.pay("ann").error == "Outcome unknown"
    assert toy.pay("ann").unwrap().replayed


def test_two_rows_never_join_one_operation(toy):
    toy.network.faults.append("reply lost")
    toy.pay("ann", key="k")
    toy.network.reachable = True
    payment = Payment(recipients=["ann"])
    plain, keyed = toy.road.run_all("toy", [Ask(payment), Ask(payment, "k")])
    assert (plain.replayed, keyed.replayed) == (False, True)
    assert toy.road.moved() == {COIN.asset: -2}


def test_an_operation_named_twice_is_booked_once(toy):
    toy.network.faults.append("reply lost")
    operation = toy.pay("ann", key="k").error_details["operation_id"]
    toy.network.reachable = True
    assert [each.status for each in toy.road.want([operation, "k"], "bump")] == ["succeeded"] * 2
    assert toy.road.moved() == {COIN.asset: -1}


@pytest.mark.parametrize(("second", "paid"), [("bob", {"ann": 1, "bob": 1}), ("nobody", {})])
def test_an_approved_list_is_paid_whole_or_not_at_all(make_toy, monkeypatch, second, paid):
    toy = make_toy(execution_mode="manual")
    toy.pay("dan", key="another held one")
    held, _ = toy.agent.toy.pay_all("ann", second)
    toy.road.decide(held.suggestionId, approve=True)
    with monkeypatch.context() as patch:
        fail_for(patch, "ann", ServiceError("No reply came."))
        toy.next_job()
    toy.next_job()
    assert toy.network.paid == paid


def test_an_approval_does_not_cover_effects_that_have_become_unknown(make_toy, monkeypatch):
    toy = make_toy(execution_mode="manual")
    held = toy.pay("ann").unwrap()
    toy.road.decide(held.suggestionId, approve=True)
    blind = Draft(effects=Effects(unknown="the node cannot simulate it"), lane="toy")
    monkeypatch.setattr(ToySender, "_draft", lambda self, call: blind)
    toy.next_job()
    assert not toy.network.paid


def test_an_interrupted_runs_suggestion_is_made_again(make_toy):
    toy = make_toy(execution_mode="manual")
    toy.pay("ann")
    toy.next_job("interrupted")
    assert toy.pay("ann").unwrap().status == "suggested"


def test_a_replayed_list_is_logged_in_a_few_lines(toy, capsys):
    asks = [Ask(Payment(recipients=["ann"]), f"row {row}") for row in range(50)]
    for _ in range(2):
        toy.road.run_all("toy", asks)
    *named, rest = capsys.readouterr().out.splitlines()
    assert (len(named), rest) == (3, "Not paid again: 47 more of the list's rows.")


def test_a_job_counts_its_operations_as_they_stand_at_its_end(toy):
    toy.network.mining = False
    pending = toy.pay("ann", wait=False).unwrap()
    toy.network.mining = True
    toy.agent.operation(pending.operationId, wait=True)
    assert toy.agent.job.finish("succeeded").operations == {"succeeded": 1}
