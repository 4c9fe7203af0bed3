"""A forked child is refused, and leaves its parent's job, store and lease intact."""

import multiprocessing
import os
import signal
import sys

import pytest

from agent_sdk import Agent, AgentContext
from agent_sdk.home import Home
from agent_sdk.jobs import run_job
from agent_sdk.project import Project
from agent_sdk.sessions import SessionOptions, open_session
from agent_sdk_core import AgentError, actions_of
from tests.support.evm import wait_until
from tests.support.limits import BASE, usdc
from tests.support.solana_builders import paying
from tests.support.solana_node import new_address

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")


def call_in_child(function):
    """Return the result of `function` in a forked process, or the code of its `AgentError`."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def send_result():
        try:
            sender.send(function())
        except AgentError as error:
            sender.send(error.code)

    child = multiprocessing.get_context("fork").Process(target=send_result)
    child.start()
    sender.close()
    try:
        assert receiver.poll(60)
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.usefixtures("each_database")
@pytest.mark.parametrize("is_warm", [False, True])
def test_every_action_is_refused_in_child(make_agent, is_warm):
    agent = make_agent()
    if is_warm:
        assert agent.transfer(usdc(1))
        actions_of(agent)

    def call_all_actions():
        return {name: call().error_details["code"] for name, (call, _) in actions_of(agent).items()}

    codes = call_in_child(call_all_actions)
    assert codes == dict.fromkeys(actions_of(agent), "forked_process")
    assert call_in_child(lambda: agent.currentPositions) == "forked_process"
    assert agent.transfer(usdc(2))
    assert agent.job.finish("succeeded").operations == {"succeeded": 1 + is_warm}


@pytest.mark.parametrize("request_", [usdc(1), paying(new_address())], ids=["evm", "solana"])
def test_payment_is_refused_in_child_while_parent_holds_store_lock(make_agent, request_):
    agent = make_agent()
    with agent.job.runtime.journal.transaction():
        assert not call_in_child(lambda: agent.transfer(request_).success)
        agent.memory.set("written", "after the fork")
    assert agent.memory.get("written").unwrap().value == "after the fork"
    assert not agent.transactions().unwrap()


def test_web3_and_plugin_services_are_refused_in_child(make_agent, make_toy):
    web3 = make_agent().evm.web3(BASE)
    assert call_in_child(lambda: web3.eth.block_number) == "forked_process"
    http = make_agent("shadow").job.runtime.http
    assert call_in_child(lambda: http.request("GET", "http://127.0.0.1:9")) == "forked_process"
    toy = make_toy()
    assert call_in_child(lambda: toy.agent.toy.pay_all("ann")) == "forked_process"


def test_log_reaches_only_terminal_in_child(make_agent, capfd):
    agent = make_agent()
    assert call_in_child(lambda: agent.log("from the child").error_details["code"]) == (
        "forked_process"
    )
    assert "from the child" in capfd.readouterr().out


def test_child_cannot_reopen_inherited_sqlite_store(make_agent, tmp_path):
    make_agent()
    assert call_in_child(lambda: AgentContext().sessionId) == "forked_process"
    other_home = {"HOME": str(tmp_path / "other")}
    assert call_in_child(lambda: AgentContext(home=Home(config=other_home)).sessionId) == 1


@pytest.mark.usefixtures("each_database")
def test_closing_context_in_child_leaves_job_running():
    home = Home()
    with AgentContext(home=home) as agent:
        # This is also what the exit handler calls.
        assert call_in_child(agent.close) is None
        assert home.records.jobs.find(agent.jobId, agent.sessionId).status == "running"
        session = home.records.sessions.get(agent.sessionId).session
        assert Home().records.jobs.lease(session) is None
        assert agent.transfer(usdc(1))


@pytest.mark.usefixtures("each_database")
@pytest.mark.parametrize(
    ("leave_run", "exit_code"), [(lambda: None, 0), (lambda: sys.exit(7), 7), (lambda: 1 / 0, 1)]
)
def test_child_that_leaves_run_does_not_end_job(make_project, leave_run, exit_code):
    def run(agent):
        if (pid := os.fork()) == 0:
            return leave_run()
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == exit_code
        return agent.transfer(usdc(1)).unwrap()

    home = Home()
    record = open_session(home, Project.at(make_project()), SessionOptions())
    job = run_job(home, record, agent=Agent(run))
    assert (job.status, job.operations) == ("succeeded", {"succeeded": 1})


@pytest.mark.usefixtures("each_database")
def test_orphaned_child_does_not_hold_lease(cli, monkeypatch):
    monkeypatch.setenv("AGENT_SDK_LEASE_SECONDS", "3600")
    script = """
import os, signal
from agent_sdk import AgentContext
agent = AgentContext()
if (pid := os.fork()) == 0:
    os.closerange(0, 3)
    signal.alarm(120)
    signal.pause()
print(pid, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""
    orphan_pid = cli(program=("-c", script), status=-signal.SIGKILL).json
    try:
        records = Home().records
        wait_until(lambda: records.jobs.lease(records.sessions.get(1).session), 20).release()
    finally:
        os.kill(orphan_pid, signal.SIGKILL)
