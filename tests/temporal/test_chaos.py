"""Three workers pay from one wallet while they, PostgreSQL and Temporal are killed and frozen.

CHAOS_SESSIONS=50 CHAOS_ROUNDS=3 gives the full size.
"""

import os
import time
from collections import Counter

import pytest

from agent_sdk import AgentError
from agent_sdk.home import Home
from agent_sdk.hosting import publishing
from agent_sdk.records.documents import load
from agent_sdk.sessions import SessionOptions
from agent_sdk_core import Operation, Policy
from tests.support.evm import Anvil
from tests.support.servers import Postgres, Temporal, wait_for

pytestmark = pytest.mark.server

SESSIONS = int(os.environ.get("CHAOS_SESSIONS", 5))
ROUNDS = int(os.environ.get("CHAOS_ROUNDS", 1))
LEASE_SECONDS = 3
PATIENCE = 120 + 20 * SESSIONS
# In payments of 1 USDC. It runs out towards the end, and the agent keeps asking.
ALLOCATION = 16

# Every payment has an address of its own, which starts with its session's number.
AGENT = """
    import hashlib, time

    def note(agent, word):
        with open(%r, "a") as diary:
            diary.write(f"{word} {agent.jobId}\\n")

    def pay(agent, name, **key):
        to = f"0x{agent.sessionId:08x}{hashlib.sha256(name.encode()).hexdigest()[:32]}"
        request = {"network": "ethereum:8453", "token": "USDC", "to": to, "amountFormatted": 1}
        answer = agent.transfer(request, **key)
        if not answer and answer.error_details["code"] == "over_limit":
            return note(agent, "capped")
        answer.unwrap()

    def run(agent):
        note(agent, "began")
        seen = agent.memory.get("invoice")
        number = 0 if seen.error == "Key not found" else int(seen.unwrap().value)
        pay(agent, str(number), idempotency_key=f"{agent.sessionId}/{number}")
        time.sleep(0.3)
        agent.memory.set("invoice", str(number + 1)).unwrap()
        pay(agent, agent.jobId)
        note(agent, "ended")
"""


@pytest.fixture
def parts(monkeypatch):
    node = Anvil("--block-time", "0.1", "--slots-in-an-epoch", "1", chain_id=8453)
    with node, Postgres() as postgres, Temporal() as temporal:
        config = {"DATABASE_URL": postgres.url, "TEMPORAL_ADDRESS": temporal.address}
        for name, value in (config | node.config() | {"LEASE_SECONDS": LEASE_SECONDS}).items():
            monkeypatch.setenv(f"AGENT_SDK_{name}", str(value))
        yield node, postgres, temporal


def test_nothing_is_doubled_lost_or_overspent(parts, publish, start_worker, monkeypatch, tmp_path):
    node, postgres, temporal = parts
    key, wallet = node.wallet(USDC=10**12)
    monkeypatch.setenv("KEY", key)
    (diary := tmp_path / "diary").touch()
    # Five jobs a second: Temporal's development server manages few more.
    publish(AGENT % str(diary), f"runtimeIntervalMinutes = {SESSIONS / 300}")
    allocate = (f"ethereum:8453/USDC={ALLOCATION}", "ethereum:8453/ETH=1")
    options = SessionOptions(mode="live", wallets=["env:KEY"], policy=Policy(allocate))
    home, workers = Home(), [start_worker() for _ in range(3)]
    sessions = [publishing.start(home, "payer", options, new=True).id for _ in range(SESSIONS)]
    query = home.records.database.query

    def noted(word):
        lines = diary.read_text(encoding="utf-8").splitlines()
        return [line.split()[1] for line in lines if line.startswith(word)]

    def after_more_jobs():
        """Returns as a job begins, so that the next fault finds one at work."""
        count = len(noted("began")) + max(SESSIONS // 5, 2)
        wait_for(lambda: len(noted("began")) >= count, PATIENCE, 0.01)

    def hurt_a_job(harm):
        """Harms the workers in turn, until a job has been taken for dead."""
        sql = "SELECT COUNT(*) FROM jobs WHERE command = 'run' AND status = 'interrupted'"
        before = query(sql)
        for _ in range(20):
            after_more_jobs()
            workers.append(workers.pop(0))
            harm(workers[0])
            if query(sql) != before:
                return
        pytest.fail("No fault met a job.")

    def kill(worker):
        worker.kill()
        worker.start()
        time.sleep(LEASE_SECONDS + 2)

    def freeze(worker):
        worker.freeze()
        time.sleep(2 * LEASE_SECONDS + 1)
        worker.thaw()

    for _ in range(ROUNDS):
        hurt_a_job(kill)
        hurt_a_job(freeze)
        for server in (postgres, temporal):
            after_more_jobs()
            server.restart()
    paid_under_faults = node.count(wallet)

    def capped():
        return {int(job_id.split("_")[1]) for job_id in noted("capped")}

    wait_for(lambda: capped() == set(sessions), PATIENCE)
    for number in sessions:
        home.records.sessions.set_status(number, "paused")

    def is_quiet():
        busy = "SELECT 1 FROM jobs WHERE status = 'running' UNION SELECT 1 FROM operations "
        try:
            return not query(f"{busy} WHERE phase = 'open'")
        except AgentError:
            return False

    wait_for(is_quiet, PATIENCE)
    assert [worker.process.poll() for worker in workers] == [None] * 3
    for worker in workers:
        worker.process.terminate()
    assert [worker.process.wait(PATIENCE) for worker in workers] == [0] * 3

    usdc = {"address": node.spec.addresses["USDC"], "fromBlock": "0x0"}
    logs = node.rpc("eth_getLogs", usdc)
    payees = [log["topics"][2][-40:] for log in logs]
    assert len(set(payees)) == len(payees), "A payment was doubled."
    spent = Counter(int(payee[:8], 16) for payee in payees)
    assert spent == dict.fromkeys(sessions, ALLOCATION)
    journal = [
        load(Operation, document) for (document,) in query("SELECT document FROM operations")
    ]
    assert {each.status for each in journal} == {"succeeded"}, "A journaled payment was lost."
    assert {each.reference for each in journal} == {log["transactionHash"] for log in logs}
    assert node.count(wallet) == len(journal)

    jobs = dict(query("SELECT id, status FROM jobs WHERE command = 'run'"))
    began, ended = noted("began"), set(noted("ended"))
    assert len(set(began)) == len(began), "A job ran twice."
    assert set(began) <= jobs.keys()
    assert set(jobs.values()) <= {"succeeded", "failed", "interrupted"}
    assert all(
        (job in ended) == (is_ == "succeeded") for job, is_ in jobs.items() if is_ != "interrupted"
    )
    print(f"{len(journal)} payments, {paid_under_faults} under faults;", Counter(jobs.values()))
