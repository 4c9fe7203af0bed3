"""Stored times that a clock left in the future, before it was corrected, hold nothing up."""

import time
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest

from agent_sdk.alerts import watching
from agent_sdk.home import Home
from agent_sdk.hosting import publishing
from agent_sdk.hosting.clock_correction import ClockCorrector
from agent_sdk.hosting.scheduler import advance
from agent_sdk.hosting.snapshot import take_snapshot
from agent_sdk.jobs import run_job
from agent_sdk.project import Project
from agent_sdk.server.access import Access
from agent_sdk.sessions import SessionOptions
from agent_sdk_core import Policy
from tests.support.evm import Anvil, new_address
from tests.support.solana_node import SolanaNode
from tests.support.toy_venue import SkippingClock, ToyPlugin

HOUR, DAY = 3600, 86_400
JUMP = 30 * DAY
HOURLY = [
    "runtimeIntervalMinutes = 60",
    'runtimeIntervalMinutes = 60\nschedule = "fixed"',
    'cron = "@hourly"',
]


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
def start_session(make_project, clock):
    def start(manifest, mode="paper", **options):
        home = Home(clock=clock)
        project = Project.at(make_project(manifest=f"name = 'hourly'\n{manifest}"))
        publishing.publish(home, project, take_snapshot(project, home.folder))
        return home, publishing.start(home, "hourly", SessionOptions(mode=mode, **options))

    return start


def read_log(home):
    return [line.text for line in home.records.logs.read(1, limit=9)]


@pytest.mark.usefixtures("each_database")
@pytest.mark.parametrize("manifest", HOURLY)
def test_schedule_resumes_even_if_the_correction_comes_during_a_job(start_session, clock, manifest):
    home, record = start_session(manifest)
    due_at, schedule = home.schedules.due_at(1), publishing.schedule_of(home, record)
    job = replace(run_job(home, record), ended_at=clock.now() + JUMP)
    advance(home, record, schedule.latest(due_at, clock.now() + JUMP), due_at, job)
    assert home.schedules.due_at(1) > clock.now() + JUMP - HOUR
    corrector = ClockCorrector(home)
    assert [corrector.rewind_schedules(), corrector.rewind_schedules()] == [[1], []]
    assert 0 < home.schedules.due_at(1) - clock.now() <= HOUR + 0.001
    assert ["set back" in line for line in read_log(home)] == [True]


@pytest.mark.parametrize(("manifest", "max_delay"), [("", 0), (HOURLY[0], 0), (HOURLY[2], HOUR)])
def test_paper_session_started_in_the_future_gets_its_first_run(
    start_session, clock, manifest, max_delay
):
    home, _ = start_session(manifest)
    clock.ahead = -JUMP
    assert ClockCorrector(home).rewind_schedules() == [1]
    assert -1 < home.schedules.due_at(1) - clock.now() <= max_delay + 0.001


@pytest.fixture(params=["ethereum", "solana"])
def live_node(request, monkeypatch):
    """The only configured node, with a wallet for it in LIVE_KEY."""
    is_evm = request.param == "ethereum"
    with Anvil() if is_evm else SolanaNode() as node:
        monkeypatch.setenv("AGENT_SDK_RPC_31337" if is_evm else "AGENT_SDK_RPC_SOLANA", node.url)
        monkeypatch.setenv("LIVE_KEY", node.wallet()[0] if is_evm else str(node.new_wallet()))
        if not is_evm:
            clock_sysvar = node.bank._svm.get_clock()
            clock_sysvar.unix_timestamp = int(time.time())
            node.bank._svm.set_clock(clock_sysvar)
        yield request.param


@pytest.mark.server
@pytest.mark.parametrize("is_clock_correct", [True, False])
def test_live_session_started_in_the_future_resumes_once_a_block_confirms_the_clock(
    start_session, clock, live_node, is_clock_correct
):
    manifest = f"walletType = '{live_node}'\n{HOURLY[2]}"
    options = {"wallets": ["env:LIVE_KEY"], "policy": Policy(allocate=("all",))}
    clock.ahead = JUMP if is_clock_correct else 0
    with mock.patch("agent_sdk.records.sessions.time", SimpleNamespace(time=clock.now)):
        home, _ = start_session(manifest, "live", **options)
    due_at, corrector = home.schedules.due_at(1), ClockCorrector(home)
    clock.ahead -= JUMP
    moved_ids = corrector.rewind_schedules() + corrector.rewind_schedules()
    [line] = [line for line in read_log(home) if "system time" in line]
    if is_clock_correct:
        assert (moved_ids, "set back" in line) == ([1], True)
        assert 0 < home.schedules.due_at(1) - clock.now() <= HOUR
    else:
        assert (moved_ids, home.schedules.due_at(1)) == ([], due_at)
        assert "before this session's start" in line


def test_valuation_from_the_future_is_stale(start_session, monkeypatch):
    home, _ = start_session(HOURLY[0], "shadow")
    now = time.time()
    for offset, expected in [(0, []), (JUMP, [1])]:
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda offset=offset: now + offset)
            home.portfolios.save(1, "{}", None)
        assert home.portfolios.stale(now - HOUR, 9) == expected


def test_alerts_from_the_future_suppress_none(make_agent, clock, monkeypatch):
    alerts = []
    monkeypatch.setattr(watching, "send", lambda _, title, body: alerts.append(body))
    agent = make_agent(clock=clock, config={"NOTIFY_URLS": "json://127.0.0.1:1"})
    for clock.ahead in (JUMP, 0, 0):
        agent.log("Disk full", error=True)
    assert alerts == ["Disk full"] * 2


def test_log_in_from_the_future_is_rejected(monkeypatch):
    access = Access("token", "127.0.0.1", 8420, [])
    now = time.time()
    for offset, expected in [(0, True), (JUMP, False)]:
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda offset=offset: now + offset)
            cookies = {access.cookie: access.new_pass()}
        assert access.admits(SimpleNamespace(headers={}, cookies=cookies)) is expected


def test_unsigned_step_planned_in_the_future_expires(make_agent, clock):
    toy = ToyPlugin()
    wiring = {"plugins": {"toy": toy}, "config": {"DISABLE_PLUGINS": "all"}, "clock": clock}
    toy.network.mining, clock.ahead = False, JUMP
    sent = make_agent(**wiring).toy.pay("first second", wait=False).unwrap()
    toy.network.mining, clock.ahead = True, 0
    agent = make_agent(session_id=1, **wiring)
    assert agent.operation(sent.operationId, wait=True).unwrap().status == "expired"
    assert toy.network.paid == {"first": 1}


@pytest.mark.usefixtures("each_database")
def test_spending_in_the_future_counts_for_one_day_after_the_correction(make_agent, clock):
    def pay_in_job(offset):
        clock.ahead = offset
        agent = make_agent(session_id=1, clock=clock)
        request = {"network": "ethereum:8453", "token": "USDC", "amountFormatted": 60}
        return agent.transfer(request | {"to": new_address()}).success

    make_agent(limits=["per-day=100"], clock=clock)
    assert [pay_in_job(each) for each in (JUMP, 0, DAY - HOUR)] == [True, False, False]
    assert pay_in_job(DAY + HOUR)
    # A clock that is wrongly set back frees nothing for the time after its correction.
    assert [pay_in_job(each) for each in (-JUMP, DAY + 2 * HOUR)] == [False, False]
