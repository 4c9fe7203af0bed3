"""What the records ask of a database, on both."""

import gc
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from agent_sdk import AgentError
from agent_sdk.home import Home
from agent_sdk.records.state import PluginState
from tests.support.servers import wait_for

both = pytest.mark.usefixtures("each_database")


def state():
    return PluginState(Home().records.database, "test")


@both
def test_a_transaction_is_all_or_nothing_and_unseen_until_it_ends():
    ours, theirs = state(), state()
    with suppress(ZeroDivisionError), ours.transaction():
        ours.set("s", "dropped", b"")
        raise ZeroDivisionError
    with ours.transaction(), ours.transaction(), ThreadPoolExecutor(1) as thread:
        ours.set("s", "kept", b"")
        assert theirs.keys("s") == thread.submit(ours.keys, "s").result() == []
    assert theirs.keys("s") == ["kept"]


@both
def test_transactions_exclude_one_another_across_threads_and_connections():
    states = [state(), state()]

    def add_one(number):
        with (mine := states[number % 2]).transaction():
            seen = mine.get("s", "n")
            mine.set("s", "n", b"%d" % (int(seen.value if seen else 0) + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(100)))
    assert states[0].get("s", "n").value == b"100"


def test_an_error_that_was_swallowed_commits_nothing(each_database):
    database, ours = Home().records.database, state()
    row = "INSERT {} INTO state VALUES ('test', 's', ?, ?, 0)"
    fatal = row.format("OR ROLLBACK" if each_database == "sqlite" else "")

    def swallow():
        with database.transaction():
            for sql, key in [(row.format(""), b"a"), (fatal, b"a"), (row.format(""), b"b")]:
                with suppress(AgentError):
                    database.query(sql, key, b"")

    with pytest.raises(AgentError, match="an earlier error") as raised:
        swallow()
    assert raised.value.code == "store_unavailable"
    assert ours.keys("s") == []


@both
def test_a_lock_has_one_holder():
    ours, theirs = Home().records.database, Home().records.database
    held = ours.lock("name")
    assert ours.lock("name") is theirs.lock("name", wait=0.05) is None
    theirs.lock("another").release()
    held.release()
    held.release()
    theirs.lock("name").release()


@both
def test_a_killed_job_frees_its_lease_without_waiting_and_is_marked(spawn, monkeypatch):
    monkeypatch.setenv("AGENT_SDK_LEASE_SECONDS", "3600")
    job = spawn("from agent_sdk import AgentContext as A; a = A(1); print(flush=True); input()")
    jobs = Home().records.jobs
    assert jobs.running() == [1]
    job.kill()
    wait_for(lambda: not jobs.running())
    assert jobs.latest(1)[0].status == "interrupted"


@both
def test_threads_that_have_ended_leave_no_connection_behind():
    ours = state()
    gc.disable()
    try:
        before = len(os.listdir("/dev/fd"))  # noqa: PTH208
        for _ in range(50):
            (thread := threading.Thread(target=ours.keys, args=["s"])).start()
            thread.join()
        assert len(os.listdir("/dev/fd")) - before < 5  # noqa: PTH208
    finally:
        gc.enable()


def test_sqlite_imports_no_other_driver_and_no_migration_tool(cli, make_project):
    folder = make_project("import sys\ndef run(agent): agent.memory.list(); print(*sys.modules)")
    cli("run", folder)
    loaded = cli("run", folder).stdout.split()
    assert "sqlite3" in loaded
    assert not {"peewee", "psycopg", "redis"} & set(loaded)


@pytest.mark.parametrize(
    "url",
    [
        "mysql://u:{}@127.0.0.1:1/d",
        "postgresql:{}",
        "postgresql://u:a@{}@127.0.0.1:1/d",
        "postgresql://u:%{}@127.0.0.1:1/d",
        "postgresql://u:{}@127.0.0.1:1/d?tls=yes",
        "sqlite://{}",
    ],
)
def test_a_bad_url_is_named_without_its_password(monkeypatch, url):
    monkeypatch.setenv("AGENT_SDK_DATABASE_URL", url.format("sesame-in-a-url"))
    with pytest.raises(AgentError, match="AGENT_SDK_DATABASE_URL must look like") as raised:
        Home().records  # noqa: B018
    assert raised.value.code == "bad_url"
    assert "sesame" not in raised.value.message


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr("agent_sdk_core.extras._is_installed", lambda requirement: False)
    monkeypatch.setenv("AGENT_SDK_DATABASE_URL", "postgresql://127.0.0.1:1/d")
    with pytest.raises(AgentError) as raised:
        Home().records  # noqa: B018
    assert f"{sys.executable} -m pip install 'psycopg[binary]>=" in raised.value.message


@pytest.mark.server
def test_a_wrong_password_is_named_and_no_other_store_is_used(cli, postgres, home_folder):
    url = postgres.url.replace("made-up", "wrong").replace("postgresql:", " Postgres:")
    output = cli("sessions", env={"AGENT_SDK_DATABASE_URL": url}, status=1).output
    assert "password authentication failed" in output
    assert "4711" not in output
    assert not list(home_folder.glob("*.db"))
