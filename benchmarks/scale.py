"""PostgreSQL against SQLite, and more Temporal workers against one."""

import os
import statistics
import time
from contextlib import ExitStack

from agent_sdk import AgentContext
from agent_sdk.home import Home
from agent_sdk.hosting import publishing
from agent_sdk.hosting.launcher import Launcher
from agent_sdk.hosting.orders import Order
from agent_sdk.hosting.snapshot import take_snapshot
from agent_sdk.project import Project
from agent_sdk.records.database import Table
from agent_sdk.sessions import SessionOptions
from agent_sdk.temporal.cluster import OWNER
from agent_sdk.temporal.keeper import changed_sessions
from benchmarks.harness import OURS, Report, job, race, run
from tests.support.evm import Anvil, new_address
from tests.support.proxy import delaying
from tests.support.servers import Postgres, Temporal, wait_for
from tests.support.workers import Worker

JOB_SECONDS = 2
JOBS_AT_A_TIME = 4
SESSIONS = 30
TURNS = 2
MANY = 100_000


def sends(report: Report, postgres: Postgres) -> None:
    payee, rounds = new_address(), 15
    with Anvil() as node, delaying(node.url, 0.05) as url, ExitStack() as jobs:
        agents = {
            name: jobs.enter_context(job(node.wallet()[0], **node.config(url), **config))
            for name, config in [(OURS, {"DATABASE_URL": postgres.new_url()}), ("SQLite", {})]
        }
        request = {"network": node.network, "to": payee, "amount": 1}
        times = race(
            {name: lambda a=agent: a.transfer(request).unwrap() for name, agent in agents.items()},
            rounds,
        )
        assert node.balance(payee) == 2 * (rounds + 1)
        report.within("A send on PostgreSQL, at 50 ms a request", times, of="SQLite", percent=10)
        held = ledger_seconds(agents[OURS], request)
    report.figure("The live ledger's lock is held, for one send on PostgreSQL", held * 1000, "ms")


def ledger_seconds(agent: AgentContext, request: dict[str, object]) -> float:
    """The time that one send spends in commits, which the whole installation takes in turn."""
    journal, spent = agent._runtime.journal, []
    real = journal.transaction

    def timed(**options: bool) -> ExitStack:
        stack, started = ExitStack(), time.perf_counter()
        stack.callback(lambda: spent.append(time.perf_counter() - started))
        stack.enter_context(real(**options))
        return stack

    journal.transaction = timed
    for _ in range(10):
        agent.transfer(request).unwrap()
    return sum(spent) / 10


def jobs_a_second(home: Home, places: int) -> float:
    """From the start of one job to that of the job `TURNS` rounds of every place later."""
    since, query = time.time(), home.records.database.query
    sql = "SELECT started_at, status FROM jobs WHERE started_at > ? ORDER BY started_at"
    wait_for(lambda: len(query(sql, since)) >= places * (TURNS + 1), pause=0.5)
    starts, statuses = zip(*query(sql, since), strict=True)
    assert set(statuses) <= {"succeeded", "running"}
    spans = [starts[number + places * TURNS] - starts[number] for number in range(places)]
    return places * TURNS / (sum(spans) / places)


def publish(home: Home, name: str, code: str, manifest: str = "") -> None:
    (folder := home.folder / name).mkdir()
    (folder / "main.py").write_text(code, encoding="utf-8")
    (folder / "circuit.toml").write_text(f'name = "{name}"\n{manifest}', encoding="utf-8")
    project = Project.at(folder)
    publishing.publish(home, project, take_snapshot(project, folder / "none"))


def capacity(report: Report, postgres: Postgres) -> None:
    """The figures behind the estimate for 100,000 sessions."""
    home = Home(os.environ | {"AGENT_SDK_DATABASE_URL": postgres.new_url()})
    publish(home, "light", "def run(agent): agent.memory.set('job', agent.jobId).unwrap()")
    record, query = publishing.start(home, "light", SessionOptions()), home.records.database.query
    with Launcher(home) as launcher:
        times = race({"job": lambda: launcher.run(record, Order(record.id))}, 30, warm_up=3)
    assert query("SELECT status, COUNT(*) FROM jobs GROUP BY 1") == [("succeeded", 33)]
    work = "A light job on PostgreSQL, in a process of its own"
    report.figure(work, statistics.median(times["job"]) * 1000, "ms")
    query(
        "INSERT INTO sessions SELECT n, agent, mode, status, NULL, created_at, document, agent_id "
        f"FROM sessions, generate_series(2, {MANY}) n"
    )
    query("INSERT INTO schedules SELECT id, NULL, NULL FROM sessions WHERE id > 1")
    query("ANALYZE")
    changed = changed_sessions(home, MANY)
    with home.records.database.transaction():
        rows = [(OWNER, "told", b"%d" % number, mark, 0) for number, mark in changed]
        columns = ["plugin", "scope", "name", "value", "updated_at"]
        home.records.database.load(Table("state", columns, rows))
    query("ANALYZE")
    assert (len(changed), changed_sessions(home, 50)) == (MANY, [])
    times = race({"pass": lambda: changed_sessions(home, 50)}, 3)
    work = f"Looking for changes among {MANY:,} sessions"
    report.figure(work, statistics.median(times["pass"]) * 1000, "ms")


def workers(report: Report, postgres: Postgres) -> None:
    with Temporal() as temporal, ExitStack() as started:
        environment = os.environ | {
            "AGENT_SDK_DATABASE_URL": postgres.new_url(),
            "AGENT_SDK_TEMPORAL_ADDRESS": temporal.address,
        }
        home = Home(environment)
        code = f"import time\ndef run(agent): time.sleep({JOB_SECONDS})"
        publish(home, "waiter", code, 'runtimeIntervalMinutes = 0.05\nschedule = "fixed"')
        for _ in range(SESSIONS):
            publishing.start(home, "waiter", SessionOptions(), new=True)
        rates = []
        for count in (1, 2, 3):
            started.enter_context(Worker(environment, JOBS_AT_A_TIME)).ready()
            places = count * JOBS_AT_A_TIME
            wait_for(lambda n=places: len(home.schedules.held_by_jobs()) >= n)
            rates.append(jobs_a_second(home, places))
            work = f"Jobs that wait 2 s, four at a time, on {count} of Temporal's workers"
            report.figure(work, rates[-1], "a second")
    report.figure("Three workers against one", rates[2] / rates[0], "times", at_least=2.5)


def main(report: Report) -> None:
    with Postgres(fsync=True) as postgres:
        sends(report, postgres)
        capacity(report, postgres)
        workers(report, postgres)


if __name__ == "__main__":
    run(main)
