"""`agent-sdk memory`, and the refusal of a store that memory was not copied to."""

import pytest
from click.testing import CliRunner

from agent_sdk import AgentError
from agent_sdk.cli.main import cli as commands
from agent_sdk_memory.sqlite_backend import SqliteMemory


def memory(*arguments, **options):
    return CliRunner().invoke(commands, ["memory", *arguments], catch_exceptions=False, **options)


@pytest.fixture
def remembering(make_agent):
    """Leaves session 1 idle, with something in its own memory and in the shared one."""
    agent = make_agent()
    agent.memory.set("paid:*", "January\0").unwrap()
    agent.memory.set("total", "7", shared=True).unwrap()
    agent.job.finish("succeeded")


@pytest.fixture
def recall(make_agent):
    """What a new job of session 1 finds in a store: values, or the codes of its refusals."""

    def next_job(url):
        agent = make_agent(session_id=1, config={"MEMORY_URL": url})
        found = agent.memory.get("paid:*"), agent.memory.get("total", shared=True)
        agent.job.finish("succeeded")
        return [each.data.value if each else each.error_details["code"] for each in found]

    return next_job


REMEMBERED, REFUSED = ["January\0", "7"], ["memory_elsewhere"] * 2


def test_list_get_set_and_delete(remembering, cli):
    assert cli("memory", "list", "--json").json == {"keys": ["paid:*"], "count": 1}
    assert memory("get", "total", "--shared").stdout == "7\n"
    memory("set", "balance", "-5")
    memory("set", "note", "-", input="two\nlines\x1b[2J")
    assert memory("get", "balance").stdout == "-5\n"
    assert memory("get", "note").stdout == "two\nlines\\x1b[2J\n"
    memory("delete", "note", "--session", "1")
    assert memory("list").stdout.split() == ["KEY", "balance", "paid:*"]
    assert "Nothing is stored under 'note'" in cli("memory", "get", "note", status=1).stderr


def test_a_running_job_can_be_read_but_not_changed(make_agent):
    make_agent().memory.set("key", "the job's").unwrap()
    with pytest.raises(AgentError, match="is running the job"):
        memory("set", "key", "mine")
    assert memory("get", "key").stdout == "the job's\n"


def test_a_look_ties_no_session_to_a_store(make_agent, memory_url, recall):
    make_agent().job.finish("succeeded")
    memory("list", env={"AGENT_SDK_MEMORY_URL": memory_url("sqlite")})
    assert recall("") == ["key_not_found"] * 2


@pytest.mark.server
def test_memory_follows_a_copy_through_every_store_and_no_other_is_accepted(
    remembering, recall, memory_url, monkeypatch
):
    urls = ["", *map(memory_url, ["redis", "postgres", "sqlite"])]
    for old, new in zip(urls, [*urls[1:], ""], strict=True):
        assert recall(new) == REFUSED
        monkeypatch.setenv("NEW_STORE", new or "records")
        arguments = "copy", "--from", old or "records", "--to", "env:NEW_STORE"
        assert "2 keys in 2 scopes" in memory(*arguments).stderr
        assert '"already":2' in memory(*arguments, "--json").stdout
        assert [recall(url) for url in urls] == [REMEMBERED if u == new else REFUSED for u in urls]


def test_a_key_that_was_deleted_does_not_come_back_with_a_copy(remembering, recall, memory_url):
    other = {"AGENT_SDK_MEMORY_URL": memory_url("sqlite")}
    memory("copy", "--from", "records", env=other)
    memory("delete", "paid:*", env=other)
    memory("copy", "--to", "records", env=other)
    assert recall("") == ["key_not_found", "7"]


def test_a_copy_refuses_while_a_job_runs(remembering, recall, make_agent, memory_url):
    make_agent(session_id=1)
    with pytest.raises(AgentError, match="Session 1 is running a job"):
        memory("copy", "--to", memory_url("sqlite"))
    assert recall("") == REMEMBERED


def test_a_copy_that_was_killed_blocks_jobs_and_can_be_run_again(
    remembering, recall, memory_url, cli
):
    url = memory_url("sqlite")
    dying = f"""if True:
        import os, {SqliteMemory.__module__} as backend
        backend.SqliteMemory.set = lambda *arguments: os._exit(9)
        import agent_sdk.__main__"""
    cli("memory", "copy", "--to", url, program=("-c", dying), status=9)
    assert recall("") == recall(url) == ["memory_copying"] * 2
    memory("copy", "--from", "records", "--to", url)
    assert recall(url) == REMEMBERED


@pytest.mark.parametrize("target", ["records", "memory:", "env:UNSET", "redis://127.0.0.1:1"])
def test_a_bad_target_changes_nothing(remembering, recall, target):
    with pytest.raises(AgentError):
        memory("copy", "--to", target)
    assert recall("") == REMEMBERED
