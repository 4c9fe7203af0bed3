"""The host under load, for six minutes: punctuality, memory, and pages over a large log."""

import os
import statistics
import time
from datetime import datetime
from pathlib import Path

from agent_sdk.hosting import publishing
from agent_sdk.sessions import SessionOptions
from benchmarks.harness import Report, run
from tests.support.evm import wait_until
from tests.support.host import Host

AGENT = """
    def run(agent):
        found = agent.memory.get("count")
        count = int(found.data.value) + 1 if found else 1
        agent.memory.set("count", str(count)).unwrap()
        agent.log(f"Run {count}")
"""
LOG_LINES = 1_000_000


def megabytes(host: Host) -> float:
    """PSS over all the host's processes, once no job is left."""
    wait_until(lambda: len(host.processes()) <= 2)
    return sum(each.memory_full_info().pss for each in host.processes()) / 1e6


def start_sessions(host: Host, count: int, period: int) -> list[int]:
    """Cron sessions, spread evenly over the seconds of the period, and paused."""
    numbers = []
    for second in range(period):
        name = host.publish(AGENT, f'cron = "{second}-59/{period} * * * * *"')
        numbers += [
            publishing.start(host.home, name, SessionOptions(), new=True).id
            for _ in range(second, count, period)
        ]
    host.home.records.database.query("UPDATE sessions SET status = 'paused'")
    return numbers


def run_jobs(host: Host, numbers: list[int], jobs: int) -> None:
    """Let the sessions run from their next slots until the store holds that many jobs."""
    home, query = host.home, host.home.records.database.query
    with home.records.database.transaction():
        for number in numbers:
            schedule = publishing.schedule_of(home, home.records.sessions.get(number))
            home.schedules.move(number, schedule.first(time.time() + 1))
        query("UPDATE sessions SET status = 'open'")
    while query("SELECT COUNT(*) FROM jobs")[0][0] < jobs:
        assert host.process.poll() is None, host.stderr
        time.sleep(0.2)
    query("UPDATE sessions SET status = 'paused'")
    wait_until(lambda: not home.schedules.held_by_jobs())
    time.sleep(1)


def slowest_page(host: Host, numbers: list[int]) -> float:
    """The median milliseconds of whichever page takes longest."""
    host.home.records.database.query(
        "WITH RECURSIVE lines(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM lines WHERE n < ?) "
        "INSERT INTO logs (session_id, job_id, created_at, is_error, text) "
        "SELECT 1 + n % 10, 'job', ?, 0, 'Checked the price, which is now ' || n FROM lines",
        *(LOG_LINES, time.time()),
    )
    assert host.request("GET", "/sessions/1").text.count("Checked the price") == 200
    wait_until(lambda: host.api("GET", "/sessions/1/portfolio")["valuedAt"])
    paths = ["/", "/sessions/1", "/sessions/1?before=500000", "/api/sessions/1/logs", "/start"]
    medians = []
    for path in [*paths, f"/api/sessions/{numbers[-1]}/logs", "/metrics"]:
        replies = [host.request("GET", path) for _ in range(7)]
        assert all(replies)
        medians.append(statistics.median(each.elapsed.total_seconds() for each in replies))
    return max(medians) * 1000


def main(report: Report) -> None:
    sessions, period, jobs = 2000, 60, 10_000
    warm_up = jobs // 20 + 50
    with Host(Path(os.environ["AGENT_SDK_HOME"])) as host:
        numbers = start_sessions(host, sessions, period)
        host.serve()
        run_jobs(host, numbers, warm_up)
        before = megabytes(host)
        run_jobs(host, numbers, warm_up + jobs)
        after = megabytes(host)
        query = host.home.records.database.query
        rows = query("SELECT scheduled_at, started_at, status FROM jobs")
        assert {status for *_, status in rows} == {"succeeded"}
        assert query("SELECT COUNT(*) FROM logs") == [(len(rows),)]
        delays = [began - datetime.fromisoformat(slot).timestamp() for slot, began, _ in rows]
        load = f"{sessions:,} sessions due every {period} s"
        late = statistics.quantiles(delays, n=100)[-1]
        report.figure(
            f"Start of a job after its slot, 99th percentile, {load}", late, "s", at_most=5
        )
        report.figure("Idle host, PSS of all its processes", after, "MB", at_most=150)
        report.figure(f"Its growth over {jobs:,} jobs", after - before, "MB", at_most=5)
        page = slowest_page(host, numbers)
        report.figure("Slowest page, with a million log lines", page, "ms", at_most=100)


if __name__ == "__main__":
    run(main)
