import json
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from agent_sdk import AgentContext, AgentError
from agent_sdk.agent import load_agent
from agent_sdk.home import Home
from agent_sdk.jobs import SessionBusyError, run_job
from agent_sdk.project import Project
from agent_sdk.sessions import SessionOptions, open_session

COUNTER = """
    def run(agent):
        runs = int(agent.memory.get("runs").data.value) + 1 if agent.memory.get("runs") else 1
        agent.memory.set("runs", str(runs))
        agent.log(f"run {runs} {dict(agent.settings)}")

    def stop(agent):
        agent.log("stopping")
"""
SETTINGS = 'name = "counter"\nsettings.size = { type = "integer", default = 1 }'


def start(folder):
    home = Home()
    return home, open_session(home, Project.at(folder), SessionOptions())


def lines(home, session_id=1):
    return [line.text for line in home.records.logs.read(session_id, limit=99)]


def test_a_sessions_life_on_the_command_line(cli, make_project):
    folder = make_project(COUNTER, SETTINGS)
    first = cli("run", "--json", cwd=folder)
    assert "PAPER session 1" in first.stderr
    assert first.json | {"sessionId": 1, "status": "succeeded", "error": None} == first.json
    assert "size = 2\nrun 2 {'size': 2}" in cli("run", folder, "--setting", "size=2").stdout
    assert "update" in cli("run", folder, "--limit", "per-day=5", status=2).stderr
    assert "run 1 {'size': 1}" in cli("run", folder, "--new").stdout
    assert "1 (paper), 2 (paper)" in cli("stop", folder, status=2).stderr
    retried = cli("run", "--retry", first.json["jobId"], "--json").json
    assert (retried["sessionId"], retried["scheduledAt"]) == (1, first.json["scheduledAt"])
    assert "stopping" in cli("stop", "--session", 1).stdout
    assert "stopping" not in cli("stop", folder, "--no-unwind").stdout
    assert [each["status"] for each in cli("sessions", "--json").json] == ["ended", "ended"]
    assert cli("logs", "--session", 1, "--json").json[-1]["message"] == "stopping"
    assert "stopped" in cli("run", "--session", 1, status=2).stderr


def test_an_uncaught_exception_is_logged_and_fails_the_job(cli, make_project):
    done = cli("run", make_project("def run(agent):\n    1 / 0"), "--json", status=1)
    assert done.json["error"] == "ZeroDivisionError: division by zero"
    assert 'main.py", line 2' in done.stderr
    assert "1 / 0" in lines(Home())[0]


@pytest.mark.parametrize(
    "wiring",
    [
        "",
        "agent = Agent(run_function=run, unwind_function=unwind)",
        "agent = Agent(run, unwind=unwind)\nagent.run()",
        "agent = Agent(run=run, stop_function=unwind)",
    ],
)
def test_every_spelling_of_an_agent(make_project, wiring):
    code = (
        "from agent_sdk import Agent\n"
        "async def run(agent): agent.log('ran')\n"
        "def unwind(agent, positions): agent.log(f'unwound {type(positions).__name__}')\n"
    )
    home, record = start(make_project(code + wiring))
    assert [run_job(home, record, each).status for each in ("run", "stop")] == ["succeeded"] * 2
    assert lines(home) == ["ran", "unwound list"]


def test_a_job_id_runs_once(make_project):
    home, record = start(make_project(COUNTER))
    assert run_job(home, record, job_id="a") == run_job(home, record, job_id="a")
    assert lines(home) == ["run 1 {}"]


def test_the_lease_is_free_as_soon_as_its_process_dies(make_project, child_environment):
    folder = make_project("def run(agent):\n    agent.log(agent.jobId)\n    input()")
    command = [sys.executable, "-m", "agent_sdk", "run", folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=child_environment(), text=True, **pipes) as child:
        job_id = child.stdout.readline().strip()
        home, record = start(folder)
        with pytest.raises(SessionBusyError, match=job_id):
            run_job(home, record, "settle")
        child.kill()
    assert run_job(home, record, job_id=job_id).status == "interrupted"
    assert run_job(home, record, "settle").status == "succeeded"


def test_a_newer_context_takes_over():
    older = AgentContext(sessionId=7, settings={"a": 1})
    older.memory.set("k", "v")
    with AgentContext(sessionId=7) as newer:
        assert (newer.memory.get("k").data.value, newer.mode, older.settings) == (
            "v",
            "paper",
            {"a": 1},
        )
        with pytest.raises(AgentError, match="taken over"):
            older._runtime.journal.ensure_may_sign()
    with pytest.raises(AgentError, match="is paper"):
        AgentContext(sessionId=7, mode="live")
    with pytest.raises(AgentError, match="sessionId"):
        AgentContext(sessionId="seven")


def test_the_handler(make_project):
    wired = COUNTER + "\n    from agent_sdk import Agent\n    agent = Agent(run, stop)"
    handler = load_agent(make_project(wired) / "main.py").get_handler()
    request = SimpleNamespace(aws_request_id="request-1")
    assert handler({"sessionId": 4}, request) == handler({"sessionId": "4"}, request)
    assert (
        handler({"sessionId": 4, "id": "event-1", "source": "aws.events"}, request)["jobId"]
        == "event-1"
    )
    assert "Did you mean 'sessionId'" in handler({"sesionId": 4}, None)["error"]
    other = load_agent(make_project(wired, name="other") / "main.py").get_handler()
    assert other({"sessionId": 4}, None)["code"] == "wrong_agent"
    reply = handler({"body": json.dumps({"sessionId": 4, "command": "stop"})}, None)
    assert (reply["statusCode"], json.loads(reply["body"])["status"]) == (200, "succeeded")
    assert lines(Home(), 4) == ["run 1 {}", "run 2 {}", "stopping"]


def test_a_newer_store_is_refused_untouched(cli, make_project, home_folder):
    folder, store = make_project(), home_folder / "records.db"
    cli("run", folder)
    with closing(sqlite3.connect(store, autocommit=True)) as database:
        database.execute("INSERT INTO schema_migration VALUES (99, '9999_future', '2099-01-01')")
    before = store.read_bytes()
    assert "newer agent-sdk" in cli("run", folder, status=2).stderr
    assert "Upgrade" in cli("doctor", status=2).stdout
    assert store.read_bytes() == before


def test_a_full_disk_is_named_and_loses_nothing(make_agent):
    agent = make_agent()
    agent.memory.set("kept", "yes")
    agent.home.records.database.query("PRAGMA max_page_count = 1")
    failed = agent.memory.set("big", "x" * 2**20)
    assert (failed.error, "disk is full" in failed.error_message) == ("Unavailable", True)
    agent.home.records.database.query("PRAGMA max_page_count = 100000")
    assert agent.memory.list().data.keys == ["kept"]


def test_only_the_owner_can_read_the_home_folder(home_folder, make_agent):
    home_folder.chmod(0o755)
    make_agent()
    modes = [
        stat.S_IMODE(each.stat().st_mode) for each in (home_folder, home_folder / "records.db")
    ]
    assert modes == [0o700, 0o600]


def test_config_toml_stands_in_for_the_environment(home_folder, monkeypatch):
    (home_folder / "config.toml").write_text(
        'rpc_1 = ["http://a", "http://b"]\nAGENT_SDK_BUMP_SECONDS = 5'
    )
    monkeypatch.setenv("AGENT_SDK_BUMP_SECONDS", " 7 ")
    assert Home().config | {"RPC_1": "http://a,http://b", "BUMP_SECONDS": "7"} == Home().config


def test_an_agent_that_only_logs_imports_no_chain_library(cli, make_project):
    code = """
        import sys
        def run(agent):
            agent.log(sorted({name.split(".")[0] for name in sys.modules}))
    """
    imported = set(json.loads(cli("run", make_project(code)).stdout))
    heavy = {
        "web3",
        "eth",
        "eth_account",
        "eth_abi",
        "solders",
        "requests",
        "fastapi",
        "temporalio",
    }
    assert "pydantic" in imported
    assert not imported & heavy


def test_init_overwrites_nothing(cli, tmp_path):
    cli("init", "new agent")
    assert "run 1" in cli("run", "new agent").stdout
    assert "'new agent' can be read" in cli("doctor", "new agent").stdout
    assert "main.py" in cli("init", "new agent", status=2).stderr
