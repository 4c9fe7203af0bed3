"""`agent.memory`, which behaves alike on every store."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_sdk_core import Provider, hookimpl
from agent_sdk_memory.in_process import InProcessMemory


def test_memory_lasts_from_job_to_job_and_is_the_sessions_own(make_agent, each_store):
    first = make_agent()
    assert first.memory.set("a:*%", "nul\0 \U0001f4b8").unwrap().key == "a:*%"
    first.memory.set("b", "").unwrap()
    memory = make_agent(session_id=first.sessionId).memory
    stored = memory.get("a:*%").unwrap()
    assert (stored.key, stored.value) == ("a:*%", "nul\0 \U0001f4b8")
    assert abs(datetime.now(UTC) - datetime.fromisoformat(stored.updated_at)).total_seconds() < 60
    assert memory.list().unwrap().model_dump() == {"keys": ["a:*%", "b"], "count": 2}
    assert memory.list("a:*").unwrap().keys == ["a:*%"]
    assert memory.delete("b")
    assert memory.delete("b")
    assert memory.get("b").error == "Key not found"
    assert make_agent().memory.list().unwrap().keys == []


def test_shared_memory_spans_one_agents_sessions_of_one_mode(make_agent, each_store):
    first = make_agent()
    first.memory.set("seen", "yes", shared=True).unwrap()
    assert make_agent().memory.get("seen", shared=True).unwrap().value == "yes"
    assert first.memory.get("seen").error == "Key not found"
    for stranger in (make_agent("shadow"), make_agent(name="another")):
        assert stranger.memory.get("seen", shared=True).error == "Key not found"


def test_compare_and_set(make_agent, each_store):
    memory = make_agent().memory
    assert memory.compare_and_set("n", None, "1")
    assert memory.compare_and_set("n", None, "2").error_details["code"] == "value_changed"
    assert memory.compare_and_set("n", "1", "2")
    assert memory.get("n").unwrap().value == "2"


def test_it_acts_as_a_dict_does(make_agent, each_store):
    memory, model = make_agent().memory, {}
    keys = st.text(min_size=1, max_size=4) | st.sampled_from(["a", "a*", "a%"])

    @settings(max_examples=60, suppress_health_check=list(HealthCheck))
    @given(keys, st.none() | st.text(), st.text("a*%", max_size=1))
    def step(key, value, prefix):
        if value is None:
            memory.delete(key).unwrap()
            model.pop(key, None)
        else:
            memory.set(key, value).unwrap()
            model[key] = value
        assert getattr(memory.get(key).data, "value", None) == value
        assert memory.list(prefix).unwrap().keys == sorted(k for k in model if k.startswith(prefix))

    step()


def test_json(make_agent):
    memory = make_agent().memory
    memory.set_json("plan", {"usd": Decimal("1.10"), "wei": 10**30, "done": [None]}).unwrap()
    assert memory.get_json("plan").unwrap().value == {"usd": "1.10", "wei": 10**30, "done": [None]}
    memory.set("text", "{").unwrap()
    assert "not JSON" in memory.get_json("text").error_message
    assert memory.set_json("bad", object()).error == "Invalid request"


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("", "v", "key"),
        ("k" * 256, "v", "key"),
        (5, "v", "key"),
        ("\ud800", "v", "key"),
        ("k", 5, "value"),
        ("k", None, "value"),
        ("k", "\ud800", "value"),
        ("k", "\u00e9" * (2**19 + 1), "1 MiB"),
    ],
    ids=range(8),
)
def test_bad_input_is_named_and_stores_nothing(make_agent, key, value, named):
    memory = make_agent().memory
    refused = memory.set(key, value)
    assert refused.error == "Invalid request"
    assert named in refused.error_message
    assert memory.list().unwrap().keys == []


def test_the_limits_themselves_are_allowed(make_agent, each_store):
    memory, key = make_agent().memory, "\U0001f4b8" * 255
    memory.set(key, "x" * 2**20).unwrap()
    assert len(memory.get(key).unwrap().value) == 2**20


def test_a_third_partys_backend_is_chosen_by_its_scheme(make_agent):
    backend = InProcessMemory()

    class Plugin:
        @hookimpl
        def register_memory_backends(self):
            return [Provider("vault", lambda services: backend)]

    agent = make_agent(plugins={"vault": Plugin()}, config={"MEMORY_URL": "Vault://main"})
    agent.memory.set("key", "value").unwrap()
    assert [scope["key"].value for scope in backend._scopes.values()] == [b"value"]


@pytest.mark.server
def test_two_installations_can_share_one_redis(make_agent, redis_server, tmp_path):
    first = make_agent(config={"MEMORY_URL": redis_server.url})
    first.memory.set("key", "first", shared=True).unwrap()
    first.memory.set("key", "first").unwrap()
    second = make_agent(config={"HOME": tmp_path / "second"})
    assert second.sessionId == first.sessionId
    assert second.memory.list().unwrap().keys == []
    assert second.memory.list(shared=True).unwrap().keys == []
