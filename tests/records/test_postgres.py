"""Leases that lapse, replies that are lost, and a server that goes away."""

import signal
import time

import pytest

from agent_sdk import AgentError
from agent_sdk.home import Home
from agent_sdk.records.postgres_link import CONNECT_SECONDS
from tests.support.relay import Relay
from tests.support.servers import Postgres, wait_for

pytestmark = pytest.mark.server


def code(response):
    return response.error_details["code"]


@pytest.fixture
def relay(postgres, on_postgres, monkeypatch):
    """Stands between the database and every `Home` made from now on."""
    with Relay(postgres.port) as relay:
        monkeypatch.setenv("AGENT_SDK_DATABASE_URL", relay.before(on_postgres))
        yield relay


def direct(url):
    return Home({"AGENT_SDK_HOME": str(Home().folder), "AGENT_SDK_DATABASE_URL": url}).records


def test_a_lease_outlasts_a_job_that_is_only_slow(toy_job, on_postgres):
    agent = toy_job(config={"LEASE_SECONDS": 2})
    jobs, until = Home().records.jobs, time.monotonic() + 3
    while time.monotonic() < until:
        assert jobs.running() == [1]
        time.sleep(0.05)
    agent.toy.pay("ann").unwrap()


def test_a_job_that_lost_its_lease_commits_nothing(
    toy_job, venue, relay, on_postgres, redis_server
):
    agent = toy_job(config={"LEASE_SECONDS": 1, "MEMORY_URL": redis_server.url})
    agent.toy.pay("before").unwrap()
    agent.memory.set("key", "before").unwrap()
    state, others = agent.job.runtime.services("toy").state, direct(on_postgres)
    relay.flowing.clear()
    wait_for(lambda: not others.jobs.running())
    relay.flowing.set()
    wait_for(lambda: code(agent.log("after")) == "lease_lost")
    assert code(agent.toy.pay("after")) == code(agent.memory.set("key", "after")) == "lease_lost"
    with pytest.raises(AgentError, match="lost its lease"):
        state.set("scope", "key", b"after")
    assert agent.job.finish("succeeded").status == "interrupted"
    assert venue.network.paid == {"before": 1}
    assert others.database.query("SELECT COUNT(*) FROM operations") == [(1,)]
    assert toy_job(session_id=1).memory.get("key").unwrap().value == "before"


def test_a_process_frozen_inside_a_commit_holds_up_others_for_one_lease(
    spawn, on_postgres, monkeypatch
):
    monkeypatch.setenv("AGENT_SDK_LEASE_SECONDS", "2")
    frozen = spawn("""
        from agent_sdk import AgentContext, AgentError
        state = AgentContext(1)._runtime.services("test").state
        try:
            with state.transaction():
                state.set("scope", "key", b"stale")
                print(flush=True)
                input()
        except AgentError:
            print("refused")
    """)
    frozen.send_signal(signal.SIGSTOP)
    home = Home()
    with home.view(home.records.sessions.get(1)) as runtime:
        state = runtime.services("test").state
        with state.transaction():
            assert state.compare_and_set("scope", "key", None, b"fresh")
        frozen.send_signal(signal.SIGCONT)
        assert frozen.communicate("\n")[0] == "refused\n"
        assert state.get("scope", "key").value == b"fresh"


@pytest.mark.parametrize(("delivery", "paid"), [("at once", 1), ("never", 0), ("late", 0)])
def test_a_commit_whose_reply_was_lost_is_told_truly(toy_job, venue, relay, delivery, paid):
    agent = toy_job()
    relay.cut(b"COMMIT", delivery)
    response = agent.toy.pay("ann")
    assert relay.cut_at is None
    if delivery == "late":
        relay.deliver.set()
        assert relay.delivered.wait(60)
    toy_job(session_id=1)
    assert response.success == bool(paid)
    assert venue.network.paid["ann"] == paid
    assert agent.home.records.database.query("SELECT COUNT(*) FROM operations") == [(paid,)]


def test_with_the_journal_down_nothing_is_signed_and_the_job_goes_on_afterwards(toy_job, venue):
    with Postgres() as server:
        agent = toy_job(config={"DATABASE_URL": server.url})
        agent.memory.set("key", "kept").unwrap()
        server.stop()
        assert agent.toy.pay("ann").error == agent.memory.get("key").error == "Unavailable"
        assert not venue.network.pool
        assert not venue.network.mined
        server.start()
        agent.toy.pay("ann").unwrap()
        assert agent.memory.get("key").unwrap().value == "kept"
        assert Home().records.jobs.running() == [1]
        assert agent.job.finish("succeeded").status == "succeeded"
        assert venue.network.paid == {"ann": 1}


def test_a_server_that_does_not_answer_is_given_up_in_the_stated_time(make_agent, relay):
    agent = make_agent(config={"LEASE_SECONDS": 1})
    agent.memory.set("key", "kept").unwrap()
    relay.flowing.clear()
    started = time.monotonic()
    assert agent.memory.get("key").error == "Unavailable"
    assert time.monotonic() - started < 2 * (1 + 5 + CONNECT_SECONDS)
    relay.flowing.set()
    assert wait_for(lambda: agent.memory.get("key")).data.value == "kept"


def test_commits_are_durable_even_where_the_servers_default_is_not(on_postgres, monkeypatch):
    monkeypatch.setenv("AGENT_SDK_DATABASE_URL", f"{on_postgres}%20-csynchronous_commit%3Doff")
    database, setting = Home().records.database, "SELECT current_setting('synchronous_commit')"
    with database.transaction(durable=False):
        assert database.query(setting) == [("off",)]
    assert database.query(setting) == [("on",)]
