"""Restoring a backup repeats no payment that was made after it."""

import sqlite3
from contextlib import closing

import pytest

from agent_sdk.home import Home
from tests.support.evm import ETHER

pytestmark = pytest.mark.server


def test_restore_keeps_later_keys_and_spending(payer, command):
    payer.request["amount"] = 4 * ETHER // 10
    agent = payer.start_job(allocate=[f"{payer.node.network}/NATIVE=1"])
    assert payer.pay(agent, "january") == "paid"
    command("backup", "copy.db")
    assert payer.pay(agent, "february") == "paid"
    history = agent.transactions().unwrap()
    agent.job.finish("succeeded")
    for _ in range(2):
        assert command("restore", "copy.db", "--json").json["merged"] >= 1
    command("resume", "--session", 1)
    agent = payer.start_job(session_id=1)
    assert agent.transactions().unwrap() == history
    assert [payer.pay(agent, key) for key in ("february", "march")] == ["replayed", "over_limit"]
    payer.request["amount"] = 1
    assert payer.pay(agent, "march") == "paid"


def test_backup_that_predates_the_session_keeps_its_keys(payer, command):
    project = payer.write_project(name="rent")
    command("backup", "copy.db")
    assert payer.run_project(project, "january") == "paid"
    command("restore", "copy.db")
    assert [record.status for record in Home().records.sessions.all()] == ["ended"]
    assert payer.run_project(project, "january", "--new") == "replayed"
    assert payer.run_project(project, "february") == "paid"


def test_unrelated_stores_session_ids_do_not_collide(payer, command, make_agent, switch_store):
    make_agent().job.finish("succeeded")
    command("backup", "copy.db")
    switch_store()
    project = payer.write_project(name="rent")
    assert payer.run_project(project, "january") == "paid"
    command("restore", "copy.db")
    assert make_agent(session_id=1).transactions().unwrap() == []
    assert payer.run_project(project, "january", "--new") == "replayed"


def test_restoring_a_newer_copy_loses_nothing(payer, command, switch_store):
    project = payer.write_project()
    payer.send_elsewhere()
    payer.adopt()
    assert payer.run_project(project, "january") == "paid"
    command("backup", "copy.db")
    switch_store()
    assert payer.run_project(project, "january") == "journal_behind"
    assert command("restore", "copy.db", "--json").json["merged"] == 0
    command("resume", "--session", 1)
    assert [payer.run_project(project, key) for key in ("january", "next")] == ["replayed", "paid"]


@pytest.mark.parametrize("method", ["lost store", "file copy"])
def test_backup_without_the_later_journal_is_refused(
    payer, command, switch_store, home_folder, tmp_path, method
):
    project = payer.write_project()
    assert payer.run_project(project, "january") == "paid"
    command("backup", "copy.db")
    assert payer.run_project(project, "february") == "paid"
    if method == "lost store":
        switch_store()
        command("restore", "copy.db")
        command("resume", "--session", 1)
    else:
        with (
            closing(sqlite3.connect(tmp_path / "copy.db")) as backup,
            closing(sqlite3.connect(home_folder / "records.db")) as store,
        ):
            backup.backup(store)
    assert payer.run_project(project, "february") == "journal_behind"
    assert payer.payment_count == 2
