"""Stores that are down, wiped, misspelt or not installed."""

import time

import pytest

from agent_sdk_memory import failures
from tests.support.relay import Relay
from tests.support.servers import PASSWORD, Postgres, Redis, free_port

server = pytest.mark.server


def code(response):
    return response.error_details["code"]


def every_call(memory):
    calls = memory.get, memory.delete, memory.list, memory.get_json
    return [*(call("k") for call in calls), memory.set("k", "lost")]


@pytest.mark.parametrize("shape", ["redis://:{}@127.0.0.1:{}", "postgres://u:{}@127.0.0.1:{}/d"])
def test_a_store_that_is_down_is_unavailable_and_nothing_stands_in(make_agent, shape):
    port = free_port()
    agent = make_agent(config={"MEMORY_URL": shape.format(PASSWORD, port)})
    for failed in every_call(agent.memory):
        assert (failed.error, code(failed)) == ("Unavailable", "memory_unavailable")
        assert f"127.0.0.1:{port}" in failed.error_message
        assert PASSWORD not in failed.error_message
    later = make_agent(session_id=agent.sessionId, config={"MEMORY_URL": ""})
    assert later.memory.list().unwrap().keys == []


@server
@pytest.mark.parametrize("start", [lambda: Redis(durable=True), Postgres], ids=["redis", "pg"])
def test_connections_come_back_by_themselves(make_agent, start):
    with start() as store:
        memory = make_agent(config={"MEMORY_URL": store.url}).memory
        memory.set("k", "kept").unwrap()
        store.restart()
        assert memory.get("k").unwrap().value == "kept"
        store.stop()
        assert {failed.error for failed in every_call(memory)} == {"Unavailable"}
        store.start()
        assert memory.get("k").unwrap().value == "kept"


@server
@pytest.mark.parametrize(("kind", "fixture"), [("redis", "redis_server"), ("postgres", "postgres")])
def test_one_round_trip_a_call_and_a_time_limit(make_agent, memory_url, request, kind, fixture):
    with Relay(request.getfixturevalue(fixture).port) as relay:
        memory = make_agent(config={"MEMORY_URL": relay.before(memory_url(kind))}).memory

        def calls():
            memory.set("k", "1").unwrap()
            memory.get("k").unwrap()
            memory.compare_and_set("k", "1", "2").unwrap()
            memory.list().unwrap()
            memory.delete("k").unwrap()
            assert memory.get("k").error == "Key not found"

        # The driver prepares a statement once, on its sixth use.
        for _ in range(6):
            calls()
        relay.round_trips = 0
        calls()
        assert relay.round_trips == 6
        relay.flowing.clear()
        started = time.monotonic()
        assert memory.get("k").error == "Unavailable"
        assert time.monotonic() - started < 3 * failures.TIMEOUT_SECONDS
        relay.flowing.set()
        assert memory.set("k", "back")


@server
def test_a_redis_that_lost_its_data_is_refused_even_within_a_job(make_agent, cli):
    with Redis() as store:
        agent = make_agent(config={"MEMORY_URL": store.url})
        agent.memory.set("k", "paid").unwrap()
        store.restart()
        assert {code(failed) for failed in every_call(agent.memory)} == {"memory_elsewhere"}
        later = make_agent(session_id=agent.sessionId)
        assert "agent-sdk memory reset --session 1" in later.memory.get("k").error_message
        later.job.finish("succeeded")
        assert "--yes" in cli("memory", "reset", status=2).stderr
        cli("memory", "reset", "--session", 1, "--yes")
        assert make_agent(session_id=1).memory.get("k").error == "Key not found"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("redis://:{}@127.0.0.1:port", "bad_url"),
        ("redis://:{}@127.0.0.1:1/zero", "bad_url"),
        ("redis://:{}@127.0.0.1:1?tls=yes", "bad_url"),
        ("redis://:a/{}@127.0.0.1:1", "bad_url"),
        ("redis:{}", "bad_url"),
        ("postgresql://u:{}@127.0.0.1:1/d?tls=yes", "bad_url"),
        ("postgresql://u:a@{}@127.0.0.1:1/d", "bad_url"),
        ("postgresql://u:%{}@127.0.0.1:1/d", "bad_url"),
        ("sqlite:{}", "bad_url"),
        ("reddis://:{}@127.0.0.1:1", "missing_plugin"),
        ("{}", "missing_plugin"),
    ],
)
def test_a_bad_url_is_named_without_its_password(make_agent, url, expected):
    failed = make_agent(config={"MEMORY_URL": url.format("sesame-in-a-url")}).memory.get("k")
    assert code(failed) == expected
    assert "AGENT_SDK_MEMORY_URL" in failed.error_message
    assert "sesame" not in failed.error_message


def test_a_missing_extra_says_how_to_install_it(make_agent, monkeypatch):
    monkeypatch.setattr("agent_sdk_core.extras._is_installed", lambda r: r.name != "redis")
    failed = make_agent(config={"MEMORY_URL": "redis://127.0.0.1:1"}).memory.get("k")
    assert code(failed) == "missing_extra"
    assert "pip install 'redis>=" in failed.error_message


def test_in_process_memory_may_be_forgotten_only_without_real_funds(cli, make_project):
    folder = make_project("def run(agent): agent.memory.compare_and_set('k', None, '').unwrap()")
    env = {"AGENT_SDK_MEMORY_URL": "memory:", "KEY": "0x" + "17" * 32}
    live = ["--mode", "live", "--wallet", "env:KEY", "--allocate", "all"]
    for flags in ([], [], live):
        cli("run", folder, *flags, env=env)
    assert "has lost its data" in cli("run", folder, *live, env=env, status=1).stderr
