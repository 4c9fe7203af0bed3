"""Log retention, backups and the systemd unit."""

import re
import shutil
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

import pytest

from agent_sdk.home import Home
from agent_sdk.records import logs
from tests.support.evm import new_address
from tests.support.paths import ROOT
from tests.support.toy_venue import SkippingClock, ToyPlugin

COUNTS = """
    def run(agent):
        count = int(found.data.value) + 1 if (found := agent.memory.get("count")) else 1
        agent.memory.set("count", str(count))
        agent.log(f"run {count}")
"""


def texts(agent):
    return [line.text for line in agent.home.records.logs.read(agent.sessionId, limit=1000)]


def test_one_job_cannot_fill_the_log(make_agent, monkeypatch):
    monkeypatch.setattr(logs, "LINES_PER_JOB", 3)
    agent = make_agent()
    results = [agent.log(number) for number in range(6)]
    assert [bool(each) for each in results] == [True] * 3 + [False] * 3
    assert results[-1].error_details["code"] == "log_full"
    assert agent.log("the end", error=True)
    assert [text[:8] for text in texts(agent)] == ["0", "1", "2", "This job", "the end"]
    assert make_agent(session_id=agent.sessionId).log("next job")


@pytest.mark.usefixtures("each_database")
def test_old_and_excess_lines_go_but_history_stays(make_agent, monkeypatch):
    monkeypatch.setattr(logs, "PRUNE_EVERY", 1)
    monkeypatch.setattr(logs, "LINES_PER_SESSION", 3)
    quiet, busy = make_agent(config={"LOG_DAYS": 2}), make_agent()
    now = time.time()
    for days in (3, 1):
        with monkeypatch.context() as past:
            past.setattr(time, "time", lambda days=days: now - days * 86_400)
            quiet.log(f"{days} days ago")
            quiet.transfer({"network": "ethereum:1", "to": new_address(), "amount": 1}).unwrap()
    for number in range(5):
        busy.log(number)
    assert (texts(quiet), texts(busy)) == (["1 days ago"], ["2", "3", "4"])
    assert len(quiet.transactions().unwrap()) == 2


@pytest.mark.usefixtures("each_database")
def test_a_long_chart_is_thinned_but_keeps_its_ends(monkeypatch):
    home = Home()
    for second in range(100):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda second=second: 1000.0 + second)
            home.portfolios.save(1, "{}", Decimal(second))
    values = [usd for _, usd in home.portfolios.values(1, 10)]
    assert (values[0], values[-1]) == (0, 99)
    assert 10 <= len(values) <= 13


def test_restore_goes_back_and_keeps_what_it_replaced(command, make_project):
    project = make_project(COUNTS)
    command("run", project)
    file = Path(command("backup", "--json").json["file"])
    assert file.stat().st_mode & 0o077 == 0
    assert "never overwritten" in command("backup", file, status=2).stderr
    command("run", project)
    previous = command("restore", file, "--json").json["previous"]
    assert "run 2" in command("run", project).stdout
    command("run", project)
    command("restore", previous)
    assert "run 3" in command("run", project).stdout


@pytest.mark.parametrize("store", ["missing", "damaged"])
def test_a_lost_store_is_restored(cli, command, make_project, home_folder, store):
    project = make_project(COUNTS)
    command("run", project)
    command("backup", "copy.db")
    other = home_folder / "other"
    if store == "damaged":
        other.mkdir()
        (other / "records.db").write_bytes(b"scrambled" * 999)
    cli("restore", "copy.db", env={"AGENT_SDK_HOME": other})
    home = Home({"AGENT_SDK_HOME": str(other)})
    assert [line.text for line in home.records.logs.read(1, limit=9)] == ["run 1"]
    assert home.records.database.query("PRAGMA journal_mode") == [("wal",)]


def test_a_bad_backup_changes_nothing(command, make_project, tmp_path):
    project = make_project(COUNTS)
    command("run", project)
    command("backup", "copy.db")
    whole = (tmp_path / "copy.db").read_bytes()
    for name, content in [
        ("cut.db", whole[: len(whole) // 2]),
        ("empty.db", b""),
        ("a.txt", b"hi"),
    ]:
        (tmp_path / name).write_bytes(content)
    for name in ("cut.db", "empty.db", "a.txt", "absent.db"):
        assert command("restore", name, "--json", status=2).json["code"] == "bad_backup"
    assert "run 2" in command("run", project).stdout


def test_restoring_in_place_drops_approvals(command, make_agent):
    agent = make_agent(execution_mode="manual")
    held = agent.transfer({"network": "ethereum:1", "to": new_address(), "amount": 1}).unwrap()
    assert command("restore", "--in-place", "--json").json["dropped"] == 1
    assert agent.operation(held.suggestionId).unwrap().status == "cancelled"


def test_after_a_restore_a_step_in_flight_lands_but_the_next_is_not_signed(command, make_agent):
    toy = ToyPlugin()
    wiring = {"plugins": {"toy": toy}, "config": {"DISABLE_PLUGINS": "all"}}
    toy.network.mining = False
    agent = make_agent(clock=SkippingClock(), **wiring)
    sent = agent.toy.pay("first second", wait=False).unwrap()
    command("restore", "--in-place")
    toy.network.mining = True
    agent = make_agent(session_id=agent.sessionId, clock=SkippingClock(), **wiring)
    assert agent.operation(sent.operationId, wait=True).unwrap().status == "expired"
    assert toy.network.paid == {"first": 1}


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit_in_the_docs(tmp_path):
    page = (ROOT / "docs/hosting.md").read_text(encoding="utf-8")
    unit = re.search(r"```ini\n(.*?)```", page, re.DOTALL)[1]
    file = tmp_path / "agent-sdk.service"
    file.write_text(re.sub(r"(?<=ExecStart=)\S+", sys.executable, unit), encoding="utf-8")
    checked = subprocess.run(["systemd-analyze", "verify", file], capture_output=True, text=True)
    assert checked.returncode == 0
    assert "agent-sdk.service" not in checked.stderr
