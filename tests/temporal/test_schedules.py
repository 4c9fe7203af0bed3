"""The ticks of a Temporal schedule, and what a worker needs before it starts."""

import itertools
import math

import pytest

from agent_sdk.hosting.schedule import Schedule
from agent_sdk.temporal.schedules import tick_seconds
from tests.support.servers import free_port

NOW = 1_800_000_000


@pytest.mark.parametrize(
    "schedule",
    [
        Schedule("fixed", 60),
        Schedule("fixed", 90.5),
        Schedule("rolling", 1),
        Schedule("cron", 0, "*/7 * * * *"),
        Schedule("cron", 0, "*/20 * * * * *"),
        Schedule("cron", 0, "0,1 0 1 1 *"),
        Schedule("cron", 0, "30 2 * * *", "Europe/Berlin"),
        Schedule("cron", 0, "0 9 13 * FRI", "Asia/Kathmandu"),
    ],
    ids=str,
)
def test_a_tick_falls_between_any_two_slots(schedule):
    tick, slots = tick_seconds(schedule, NOW), [schedule.after(NOW, NOW)]
    while len(slots) < 400 and slots[-1] < NOW + 10**9:
        slots.append(schedule.after(slots[-1], slots[-1]))
    for slot, following in itertools.pairwise(slots):
        assert math.floor(following / tick) > math.floor(slot / tick)


def test_a_session_with_no_schedule_has_no_ticks():
    assert tick_seconds(Schedule("once"), NOW) is None


@pytest.mark.parametrize("address", ["", "localhost", "http://localhost:7233", "u:p@localhost:1"])
def test_a_bad_address_is_named(command, monkeypatch, address):
    monkeypatch.setenv("AGENT_SDK_TEMPORAL_ADDRESS", address)
    assert "HOST:PORT" in command("worker", status=2).stderr


@pytest.mark.parametrize("arguments", [["worker"], ["serve", "--port", "0"]])
def test_temporal_needs_postgres(command, monkeypatch, arguments):
    monkeypatch.setenv("AGENT_SDK_TEMPORAL_ADDRESS", "127.0.0.1:1")
    assert "needs the records on PostgreSQL" in command(*arguments, status=2).stderr


@pytest.mark.server
def test_a_temporal_that_is_down_is_named(command, on_postgres, monkeypatch):
    monkeypatch.setenv("AGENT_SDK_TEMPORAL_ADDRESS", address := f"127.0.0.1:{free_port()}")
    assert f"Temporal at {address} cannot be used" in command("worker", status=1).stderr


@pytest.mark.server
def test_an_unknown_namespace_is_named(cli, on_temporal):
    said = cli("worker", env={"TEMPORAL_NAMESPACE": "nowhere"}, status=1).stderr
    assert "nowhere" in said
    assert "Traceback" not in said


def test_a_missing_extra_says_how_to_install_it(cli):
    without = """if True:
        from agent_sdk_core import extras
        extras._is_installed = lambda requirement: requirement.name != "temporalio"
        import agent_sdk.__main__"""
    assert "pip install 'temporalio>=" in cli("worker", program=("-c", without), status=2).stderr
