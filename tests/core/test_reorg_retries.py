"""Retries and replays of operations whose outcome is not final."""

from dataclasses import replace

import pytest

from agent_sdk_core import Ask, Asset, Effects, Flow, Report, TransactionFailedError
from agent_sdk_core.operations.replays import BURST_SECONDS, MAX_SINGLE_CHECKS
from tests.support.toy_venue import COIN, Payment, ToyKind, ToySender

SHARE = Asset("toy", "share")


@pytest.fixture
def toy(make_toy):
    toy = make_toy()
    toy.network.final = False
    return toy


@pytest.fixture
def reverted_nonces(monkeypatch):
    """The nonces whose transactions revert on the current branch of the chain."""
    nonces, get_report = {0}, ToySender._look

    def get_report_with_revert(self, step):
        report = get_report(self, step)
        if report.status == "succeeded" and step.sequence in nonces:
            return Report("failed", final=report.final, error=TransactionFailedError("Reverted."))
        return report

    monkeypatch.setattr(ToySender, "_look", get_report_with_revert)
    return nonces


@pytest.fixture
def checked_counts(toy, monkeypatch):
    """The number of steps in each call of the sender's `check`, without the background check."""
    counts, check = [], ToySender.check
    monkeypatch.setattr(toy.road._driver, "watch_finality", lambda: None)
    monkeypatch.setattr(
        ToySender, "check", lambda self, legs: counts.append(len(legs)) or check(self, legs)
    )
    return counts


def build_requests(row_count):
    return [Ask(Payment(recipients=["ann"]), f"row/{index}") for index in range(row_count)]


@pytest.mark.parametrize("recipient", ["ann", "bob"])
def test_key_is_blocked_until_failure_is_final(toy, reverted_nonces, recipient):
    failed_id = toy.pay("ann", key="k").error_details["operation_id"]
    details = toy.pay(recipient, key="k").error_details
    assert (details["code"], details["retryable"]) == ("failure_not_final", True)
    assert (details["operation_id"], len(toy.network.mined)) == (failed_id, 1)
    toy.network.final = True
    assert not toy.pay(recipient, key="k").unwrap().replayed


def test_failure_that_reorg_turned_into_payment_owns_its_key(toy, reverted_nonces):
    for index, key in enumerate(["equal", "changed"]):
        reverted_nonces.add(index)
        assert not toy.pay("ann", key=key)
    reverted_nonces.clear()
    assert toy.pay("ann", key="equal").unwrap().replayed
    assert toy.pay("bob", key="changed").error_details["code"] == "key_conflict"
    assert len(toy.network.mined) == 2


def test_key_is_blocked_until_cancellation_is_final(toy):
    toy.network.mining = False
    toy.pay("ann", key="k", wait=False)
    toy.road.want(["k"], "cancel")
    toy.network.mining = True
    assert toy.agent.operation("k", wait=True).unwrap().status == "cancelled"
    assert toy.pay("ann", key="k").error_details["code"] == "failure_not_final"


def test_key_is_blocked_until_replacement_of_refused_send_is_final(toy):
    toy.network.faults.append("refused")
    toy.pay("ann", key="k")
    assert toy.pay("bob")
    assert toy.pay("ann", key="k").error_details["code"] == "failure_not_final"
    toy.network.final = True
    assert toy.pay("ann", key="k")
    assert toy.network.paid == {"ann": 1, "bob": 1}


@pytest.mark.parametrize("is_failure_recorded", [False, True])
def test_keyless_retry_waits_until_replacement_of_refused_send_is_final(toy, is_failure_recorded):
    toy.network.faults.append("refused")
    toy.pay("ann")
    assert toy.pay("bob")
    if is_failure_recorded:
        assert not toy.road.open(refresh=True)
    for _ in range(2):
        assert toy.pay("ann").error_details["code"] == "failure_not_final"
    toy.network.final = True
    assert toy.pay("ann")
    assert toy.network.paid == {"ann": 1, "bob": 1}


def test_blocked_row_does_not_block_its_list(toy, reverted_nonces):
    toy.road.run_all("toy", build_requests(1))
    blocked, paid = toy.road.run_all("toy", build_requests(2), whole=True)
    assert (blocked.code, paid.status) == ("failure_not_final", "succeeded")


@pytest.mark.parametrize(("received_asset", "is_retried"), [(SHARE, True), (COIN.asset, False)])
def test_only_trade_is_retried_before_finality(
    toy, reverted_nonces, monkeypatch, received_asset, is_retried
):
    plan = ToyKind.plan
    effects = Effects((Flow(COIN.asset, 1, "ann"),), (Flow(received_asset, 1),))
    monkeypatch.setattr(ToyKind, "plan", lambda *args: replace(plan(*args), effects=effects))
    assert not toy.pay("ann", key="k")
    assert toy.pay("ann", key="k").success == is_retried


def test_reorg_of_reported_failure_signs_no_later_step(toy, reverted_nonces):
    failed_id = toy.pay("ann bob").error_details["operation_id"]
    reverted_nonces.clear()
    assert toy.agent.operation(failed_id, wait=True).unwrap().status == "failed"
    assert "bob" not in toy.network.paid


@pytest.mark.parametrize("key", ["k", None])
def test_replay_does_not_report_dropped_payment_as_success(toy, key):
    assert toy.pay("ann", key=key)
    toy.next_job("interrupted")
    toy.road._driver.finish()
    toy.network.mined.clear()
    toy.network.mining = False
    assert toy.pay("ann", key=key).error == "Outcome unknown"
    toy.network.mining = True
    assert toy.pay("ann", key=key).unwrap().replayed
    assert toy.network.paid == {"ann": 1}


def test_replayed_list_is_checked_in_one_call_until_final(toy, checked_counts):
    for is_final in (False, False, True, True):
        toy.network.final = is_final
        toy.road.run_all("toy", build_requests(30))
    assert checked_counts == [30, 30]


def test_loop_of_lookups_shares_one_check_until_it_expires(toy, checked_counts, monkeypatch):
    toy.road.run_all("toy", requests := build_requests(30))
    now = toy.clock.monotonic()
    monkeypatch.setattr(toy.clock, "monotonic", lambda: now)
    for request in requests:
        assert toy.agent.operation(request.key).unwrap().status == "succeeded"
        assert toy.pay("ann", key=request.key).unwrap().replayed
    assert checked_counts == [1, 1] * MAX_SINGLE_CHECKS + [30]

    toy.network.mined.pop()
    toy.network.mining = False
    now += BURST_SECONDS
    assert toy.agent.operation("row/29").unwrap().status == "pending"
