"""Naming, renaming, moving or copying an agent neither repeats nor skips a keyed payment."""

import shutil

import pytest

from agent_sdk import AgentContext, AgentError
from agent_sdk.agent import load_agent
from agent_sdk.handler import handle
from agent_sdk.home import Home
from agent_sdk.mcp.session import client_session
from agent_sdk.sessions import SessionOptions
from agent_sdk_core import Policy
from tests.support.payer import LIVE

pytestmark = pytest.mark.server


def set_name(project, name):
    (project / "circuit.toml").write_text(f"name = '{name}'" if name else "", encoding="utf-8")


def list_agents():
    return [record.session.agent for record in Home().records.sessions.all()]


@pytest.mark.parametrize(("old_name", "new_name"), [(None, "rent"), ("rent", "Rent")])
def test_naming_or_changing_case_keeps_the_session_and_keys(payer, old_name, new_name):
    project = payer.write_project(name=old_name)
    assert payer.run_project(project, "january") == "paid"
    set_name(project, new_name)
    assert payer.run_project(project, "january") == "replayed"
    assert list_agents() == [new_name]


@pytest.mark.parametrize("arguments", [("stop",), ("run", "--session", 1), ("publish",)])
def test_every_command_follows_a_new_name(payer, command, arguments):
    project = payer.write_project()
    assert payer.run_project(project, "january") == "paid"
    set_name(project, "rent")
    command(*arguments, project)
    assert (list_agents(), payer.payment_count) == (["rent"], 1)


def test_published_agent_keeps_the_keys_of_its_nameless_runs(payer, command):
    project = payer.write_project()
    assert payer.run_project(project, "january") == "paid"
    set_name(project, "rent")
    command("publish", project)
    command("start", "rent", *LIVE)
    assert "replayed" in command("run", "--session", 2).stdout


@pytest.mark.usefixtures("each_database")
@pytest.mark.parametrize("new_name", ["housing", None])
def test_rename_is_refused_until_it_is_linked(payer, command, new_name):
    project = payer.write_project(name="rent")
    assert payer.run_project(project, "january") == "paid"
    set_name(project, new_name)
    refusal = command("run", project, *LIVE, status=2).stderr
    assert f"identity link {project / 'main.py'} --session 1" in refusal
    command("identity", "link", project, "--session", 1)
    assert payer.run_project(project, "january") == "replayed"
    # The old name is free for another agent, whose keys are its own.
    other = payer.write_project("other", name="rent")
    assert payer.run_project(project, "february") == "paid"
    payer.request["amount"] = 1
    assert payer.pay(payer.start_job(name=other.name), "february") == "paid"


@pytest.mark.usefixtures("each_database")
@pytest.mark.parametrize("memory", [None, "session", "shared"])
def test_rename_without_keys_is_in_doubt_only_with_memory(payer, memory):
    agent = payer.start_job(manifest="name = 'rent'")
    assert payer.pay(agent) == "paid"
    if memory:
        agent.memory.set("paid", "january", shared=memory == "shared").unwrap()
    project = payer.write_project(name="housing")
    assert payer.run_project(project, "february") == ("ambiguous_agent" if memory else "paid")


def test_rename_keeps_shared_memory(make_agent, command, tmp_path):
    agent = make_agent(manifest="name = 'rent'")
    agent.memory.set("key", "kept", shared=True).unwrap()
    set_name(tmp_path / "agent", "housing")
    command("identity", "link", "agent", "--session", 1)
    assert make_agent().memory.get("key", shared=True).unwrap().value == "kept"
    assert not make_agent(name="other", manifest="name = 'rent'").memory.get("key", shared=True)


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_nameless_agent_at_a_new_path_is_refused_until_it_is_linked(
    payer, command, tmp_path, transfer
):
    assert payer.run_project(payer.write_project(), "january") == "paid"
    moved = transfer(tmp_path / "agent", tmp_path / "moved")
    assert payer.run_project(moved, "january") == "ambiguous_agent"
    command("identity", "link", moved, "--session", 1)
    assert payer.run_project(moved, "january") == "replayed"


def test_named_agent_may_move(payer, tmp_path):
    assert payer.run_project(payer.write_project(name="rent"), "january") == "paid"
    moved = shutil.move(tmp_path / "agent", tmp_path / "moved")
    assert payer.run_project(moved, "january") == "replayed"
    assert payer.run_project(payer.write_project(name="rent"), "january") == "ambiguous_agent"


@pytest.mark.parametrize("resolution", ["link", "separate"])
def test_equal_keyed_payment_of_another_agent_is_refused(payer, command, tmp_path, resolution):
    assert payer.run_project(payer.write_project(name="rent"), "january") == "paid"
    project = shutil.move(tmp_path / "agent", tmp_path / "moved")
    set_name(project, "housing")
    assert payer.run_project(project, "february") == "paid"
    assert payer.run_project(project, "january") == "ambiguous_agent"
    command("identity", resolution, project, "--session", 1)
    expected = "replayed" if resolution == "link" else "paid"
    assert payer.run_project(project, "january") == expected
    assert payer.run_project(project, "february") == "replayed"


def test_link_waits_for_a_job_whose_keys_it_would_move(payer, command):
    assert payer.run_project(payer.write_project(name="rent"), "january") == "paid"
    payer.start_job(name="other", manifest="name = 'housing'")
    printed = command("identity", "link", "other", "--session", 1, "--json", status=1)
    assert (printed.json["code"], list_agents()) == ("session_busy", ["rent", "housing"])


@pytest.mark.parametrize("flags", [(), ("--new",)])
def test_second_project_with_the_same_name_is_refused(payer, command, flags):
    sales, support = (payer.write_project(each, name="payouts") for each in ("sales", "support"))
    assert payer.run_project(sales, "1") == "paid"
    assert payer.run_project(support, "1", *flags) == "ambiguous_agent"
    command("run", support, status=None)
    assert payer.run_project(sales, "1") == "replayed"


def test_same_name_on_another_wallet_is_not_a_conflict(payer, monkeypatch):
    assert payer.run_project(payer.write_project("staging", name="rent"), "1") == "paid"
    monkeypatch.setenv("PAYER_KEY", payer.node.wallet()[0])
    assert payer.run_project(payer.write_project("production", name="rent"), "1") == "paid"


@pytest.mark.parametrize("resolution", ["link", "session"])
def test_redeploy_beside_the_old_release(payer, command, resolution):
    old, new = (payer.write_project(each, name="rent") for each in ("release-1", "release-2"))
    assert payer.run_project(old, "january") == "paid"
    if resolution == "link":
        command("identity", "link", new)
    else:
        assert payer.run_project(new, "january", "--session", 1) == "replayed"
    assert payer.run_project(new, "january") == "replayed"
    assert payer.run_project(old, "january") == "ambiguous_agent"


@pytest.mark.parametrize("name", ["rent", None])
@pytest.mark.parametrize("is_working_directory", [False, True])
def test_redeploy_behind_a_symlink(payer, tmp_path, monkeypatch, name, is_working_directory):
    current = tmp_path / "current"
    for release, expected in [("release-1", "paid"), ("release-2", "replayed")]:
        current.unlink(missing_ok=True)
        current.symlink_to(payer.write_project(release, name=name))
        if is_working_directory:
            monkeypatch.chdir(current)
            monkeypatch.setenv("PWD", str(current))
        assert payer.run_project("." if is_working_directory else current, "january") == expected
    assert len(list_agents()) == 1


def test_other_project_cannot_publish_or_start_under_the_name(payer, command):
    sales, support = (payer.write_project(each, name="payouts") for each in ("sales", "support"))
    command("publish", support)
    assert command("publish", sales, "--json", status=2).json["code"] == "ambiguous_agent"
    assert payer.run_project(sales, "1") == "paid"
    assert command("start", "payouts", *LIVE, "--json", status=2).json["code"] == "ambiguous_agent"
    command("identity", "link", sales)
    command("start", "payouts", *LIVE)


def test_renamed_agent_keeps_its_versions(payer, command, monkeypatch):
    monkeypatch.setenv("PAYMENT_KEY", "january")
    project = payer.write_project(name="rent")
    command("publish", project)
    command("start", "rent", *LIVE)
    assert "paid" in command("run", "--session", 1).stdout
    set_name(project, "housing")
    command("publish", project)
    assert command("start", "housing", *LIVE, "--json", status=2).json["code"] == "ambiguous_agent"
    command("identity", "link", project, "--session", 1)
    assert [str(version) for version in Home().versions.all()] == ["housing@1+2", "housing@1"]
    assert command("start", "housing", *LIVE, "--json").json["sessionId"] == 1
    assert "replayed" in command("run", "--session", 1).stdout
    command("update", "--session", 1, "--version", "latest")
    assert "replayed" in command("run", "--session", 1).stdout


@pytest.mark.usefixtures("on_postgres")
def test_lambda_runs_a_copy_of_the_sessions_agent(payer, command):
    project = payer.write_project(name="rent")
    assert payer.run_project(project, "january") == "paid"

    def invoke(name):
        file = payer.write_project("task", name=name) / "main.py"
        response = handle(load_agent(file), file, {"sessionId": 1}, None)
        return response.get("code", response["status"])

    assert [invoke(name) for name in ("rent", "Rent")] == ["succeeded"] * 2
    assert invoke("housing") == "wrong_agent"
    set_name(project, "housing")
    command("identity", "link", project, "--session", 1)
    assert [invoke(name) for name in ("rent", "housing")] == ["succeeded"] * 2
    assert (payer.run_project(project, "january"), payer.payment_count) == ("replayed", 1)


def test_stopped_live_session_is_replaced_only_with_new(payer, command):
    project = payer.write_project(name="rent")
    assert payer.run_project(project, "january") == "paid"
    command("stop", project)
    assert payer.run_project(project, "february") == "session_ended"
    assert payer.run_project(project, "february", "--new") == "paid"
    assert payer.run_project(project, "march") == "paid"
    command("publish", project)
    command("start", "rent", *LIVE)
    command("stop", "--session", 3, project)
    assert "--new" in command("start", "rent", *LIVE, status=2).stderr


def test_stopped_mcp_session_is_not_replaced_by_a_restart(payer, command):
    options = SessionOptions(mode="live", wallets=["env:PAYER_KEY"], policy=Policy(("all",)))
    _, project = client_session(Home(), "mcp", options, session_id=None, new=False)
    command("stop", project.file)
    with pytest.raises(AgentError, match="another --name"):
        client_session(Home(), "mcp", options, session_id=None, new=False)
    assert client_session(Home(), "second", options, session_id=None, new=False)[0].id == 2


def test_context_does_not_attach_to_another_projects_session(
    command, make_project, monkeypatch, capsys
):
    own, other = make_project(), make_project(name="other")
    command("run", own)
    monkeypatch.chdir(other)
    with pytest.raises(AgentError, match=r"Use AgentContext\(\)"):
        AgentContext(sessionId=1)
    with AgentContext() as agent:
        assert agent.sessionId == 2
    for directory in (own, own.parent):
        monkeypatch.chdir(directory)
        AgentContext(sessionId=1).close()
        assert f"paper session 1 of {own}" in capsys.readouterr().err
