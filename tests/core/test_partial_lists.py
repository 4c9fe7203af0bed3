"""Repeating a keyless list in which only some rows succeeded."""

from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_sdk_core import AgentError

ROWS = ("ann", "bob", "cy")


def pay_list(toy, *recipients, faults=(), whole=True):
    """Pay with the given submission faults. Returns the results and whether all succeeded."""
    toy.network.faults.extend(faults)
    results = toy.agent.toy.pay_all(*recipients, whole=whole)
    toy.network.faults.clear()
    toy.network.reachable = True
    return results, not any(isinstance(result, AgentError) for result in results)


@pytest.fixture(autouse=True)
def isolate_submission_faults(monkeypatch):
    """Make a lost request fail only its own row, as in a JSON-RPC batch."""

    def submit(self, legs, wait):
        reports = []
        for leg in legs:
            try:
                reports.append(self._submit(leg))
            except AgentError as error:
                reports.append(error)
        return reports

    monkeypatch.setattr("tests.support.toy_venue.ToySender.submit", submit)


@pytest.mark.usefixtures("each_database")
@pytest.mark.parametrize("previous_status", [None, "succeeded", "failed", "interrupted"])
def test_repeated_list_pays_each_row_once(toy, previous_status):
    results, _ = pay_list(toy, *ROWS, faults=[None, None, "dropped"])
    assert (results[0].status, results[2].code) == ("succeeded", "outcome_unknown")
    if previous_status:
        toy.next_job(previous_status)
    results, _ = pay_list(toy, *ROWS)
    assert all(result.replayed for result in results)
    assert toy.network.paid == Counter(ROWS)

    pay_list(toy, *ROWS)
    assert toy.network.paid == Counter(ROWS * 2)


@pytest.mark.parametrize("retry", ["request", "lookup"])
def test_resolving_failed_rows_releases_list(toy, retry):
    results, _ = pay_list(toy, *ROWS, faults=[None, None, "dropped"])
    if retry == "request":
        assert toy.pay("cy").unwrap().replayed
    else:
        assert toy.agent.operation(results[2].facts["operation_id"], wait=True)
    toy.next_job()
    pay_list(toy, *ROWS)
    assert toy.network.paid == Counter(ROWS * 2)


def test_lookup_of_successful_row_does_not_release_it(toy):
    results, _ = pay_list(toy, *ROWS, faults=[None, None, "dropped"])
    assert toy.agent.operation(results[0].operationId).unwrap().status == "succeeded"
    pay_list(toy, *ROWS)
    assert toy.network.paid == Counter(ROWS)


@pytest.mark.parametrize("fault", ["dropped", "refused"])
def test_retry_of_failed_row_does_not_join_equal_successful_row(toy, fault):
    results, _ = pay_list(toy, "ann", "ann", faults=[None, fault])
    assert toy.pay("ann").unwrap().operationId != results[0].operationId
    assert toy.network.paid == {"ann": 2}


@pytest.mark.parametrize(
    ("previous_status", "payment_count"), [(None, 1), ("failed", 1), ("succeeded", 2)]
)
def test_permanent_failure_retains_list_until_job_succeeds(toy, previous_status, payment_count):
    pay_list(toy, "ann", "nobody", whole=False)
    if previous_status:
        toy.next_job(previous_status)
    pay_list(toy, "ann", "nobody", whole=False)
    assert toy.network.paid == {"ann": payment_count}


def test_any_sequence_of_retries_pays_each_row_once(toy):
    faults = st.lists(st.sampled_from([None, None, "dropped", "reply lost", "refused"]), max_size=4)

    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    @given(
        st.lists(st.sampled_from(ROWS), min_size=2, max_size=4),
        st.lists(st.tuples(faults, st.booleans()), min_size=1, max_size=3),
    )
    def check_retries(rows, attempts):
        paid_before, remaining = toy.network.paid, rows
        for attempt_faults, retries_only_failures in [*attempts, ([], False), ([], False)]:
            results, is_complete = pay_list(toy, *remaining, faults=attempt_faults)
            if is_complete:
                break
            if retries_only_failures:
                pairs = zip(remaining, results, strict=True)
                remaining = [row for row, result in pairs if isinstance(result, AgentError)]
        assert toy.network.paid - paid_before == Counter(rows)

    check_retries()
