from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_sdk.hosting.orders import Order
from agent_sdk.hosting.schedule import Schedule
from agent_sdk.manifest import Manifest


def at(text):
    return datetime.fromisoformat(text).timestamp()


def schedule(**keys):
    return Schedule.of(Manifest(**keys))


def test_rolling_counts_from_the_end_of_a_run():
    rolling = schedule(runtimeIntervalMinutes=5)
    assert rolling.first(1000.0) == 1000
    assert rolling.after(1000, ended=1042) == 1342
    assert rolling.latest(1342, now=99_999) == 1342


def test_fixed_starts_at_once_and_then_keeps_to_the_clock():
    fixed = schedule(runtimeIntervalMinutes=15, schedule="fixed")
    start = at("2027-01-05T10:07:30Z")
    assert fixed.first(start) == fixed.latest(start, start + 1) == start
    assert fixed.after(start, ended=start + 9) == at("2027-01-05T10:15Z")
    assert fixed.latest(start, now=at("2027-01-06T08:20Z")) == at("2027-01-06T08:15Z")


def test_cron_waits_for_its_time_in_its_zone():
    cron = schedule(cron=" 30  9 * * mon-fri ", timezone="europe/berlin")
    assert cron.first(at("2027-01-08T12:00Z")) == at("2027-01-11T08:30Z")
    assert cron.latest(at("2027-01-11T08:30Z"), at("2027-01-14T08:00Z")) == at("2027-01-13T08:30Z")
    assert cron.latest(at("2027-01-11T08:30Z"), at("2027-01-14T08:30Z")) == at("2027-01-14T08:30Z")


@pytest.mark.parametrize("eve", ["2027-03-27T00:00Z", "2027-10-30T00:00Z"])
def test_a_daily_time_that_the_clock_skips_or_repeats_runs_once(eve):
    cron, slot, days = schedule(cron="30 2 * * *", timezone="Europe/Berlin"), at(eve), []
    for _ in range(3):
        slot = cron.after(slot, slot)
        days.append(int(slot - at(eve)) // 86_400)
    assert days == [0, 1, 2]


def test_with_no_schedule_an_agent_runs_once():
    assert (schedule().first(5.0), schedule().after(5, 6)) == (5, None)


@given(
    st.sampled_from(
        [
            {"runtimeIntervalMinutes": 0.007, "schedule": "fixed"},
            {"runtimeIntervalMinutes": 7, "schedule": "fixed"},
            {"runtimeIntervalMinutes": 1},
            {"cron": "*/20 * * * * *"},
            {"cron": "*/10 * * * *", "timezone": "America/New_York"},
            {"cron": "30 1 * * *", "timezone": "America/New_York"},
        ]
    ),
    st.floats(at("2027-11-07T03:00Z"), at("2027-11-07T08:00Z")),
    st.lists(st.floats(0, 7200), min_size=1, max_size=8),
)
def test_no_slot_runs_twice_or_early_however_late_the_host_is(keys, now, delays):
    plan, ids = Schedule.of(Manifest.model_construct(**keys)), []
    due = plan.first(now)
    for delay in delays:
        now = max(now, due) + delay
        slot = plan.latest(due, now)
        assert due <= slot <= now + 0.001
        ids.append(Order.for_slot(1, slot).job_id)
        due = plan.after(slot, now)
        # Whatever was missed has been made up for by that one run.
        assert due > now - 0.001
    assert len(set(ids)) == len(ids)


def test_a_job_id_comes_from_its_session_and_slot():
    order = Order.for_slot(7, at("2027-01-05T10:15Z"))
    assert (order.job_id, order.scheduled_at) == (
        "job_7_20270105T101500Z",
        "2027-01-05T10:15:00.000Z",
    )
    assert Order.for_slot(7, 1799144100.001).scheduled_at.endswith(".001Z")
