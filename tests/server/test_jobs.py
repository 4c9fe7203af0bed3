"""Scheduled jobs, on a real host."""

import os
import signal
import socket
import subprocess
import sys
import time
from datetime import datetime
from itertools import pairwise

import psutil
import pytest

from agent_sdk.hosting import publishing
from agent_sdk.sessions import SessionOptions
from tests.support.evm import wait_until
from tests.support.host import SOON, Host, is_gone

pytestmark = pytest.mark.server


def test_the_four_ways_to_log(host):
    number = host.start("""
        def run(agent):
            agent.log("row one")
            agent.log("row two", error=True)
            agent.log("row three", debug=True)
            agent.log("row four", error=True, debug=True)
    """)
    host.wait_for_runs(number)
    lines = host.api("GET", f"/sessions/{number}/logs")
    assert [(n["message"], n["error"]) for n in lines] == [("row one", False), ("row two", True)]
    page = host.request("GET", f"/sessions/{number}").text
    assert [row for row in ("one", "two", "three", "four") if f"row {row}" in page] == [
        "one",
        "two",
    ]
    label = f"[paper {number}]"
    wait_until(lambda: f"{label} row two\n{label} row four\n" in host.stderr)
    wait_until(lambda: f"{label} row one\n{label} row three\n" in host.stdout)


def test_jobs_of_a_session_never_overlap_and_each_has_its_own_process(host):
    code = "import os, time\ndef run(agent): agent.log(os.getpid()); time.sleep(0.3)"
    number = host.start(code, 'runtimeIntervalMinutes = 0.002\nschedule = "fixed"')
    jobs = host.wait_for_runs(number, 4)
    host.api("POST", f"/sessions/{number}/pause")
    assert all(first.ended_at <= second.started_at for first, second in pairwise(jobs))
    assert len(set(host.log(number)[:4])) == 4
    slots = [round(datetime.fromisoformat(job.scheduled_at).timestamp() * 1000) for job in jobs]
    assert all(slot % 120 == 0 for slot in slots[1:])


def test_missed_slots_run_once_and_a_paused_session_runs_none(host):
    name = host.publish("def run(agent): agent.log(agent.scheduledAt)", 'cron = "@yearly"')
    number = publishing.start(host.home, name, SessionOptions()).id
    host.api("POST", f"/sessions/{number}/pause")
    next_year = host.home.schedules.due_at(number)
    host.home.schedules.move(number, next_year - 5 * 365 * 86_400)
    host.wait_for_runs(host.start("def run(agent): pass"))
    assert host.runs(number) == []
    host.api("POST", f"/sessions/{number}/resume")
    wait_until(lambda: host.home.schedules.due_at(number) == next_year)
    [job] = host.runs(number)
    assert job.id == f"job_{number}_{time.gmtime().tm_year}0101T000000Z"


def test_a_failed_job_is_retried_only_when_asked_and_keeps_its_slot(host):
    code = """
        def run(agent):
            if not agent.memory.get("tried"):
                agent.memory.set("tried", "yes")
                raise ValueError("not yet")
    """
    number = host.start(code, "runtimeIntervalMinutes = 60")
    [failed] = host.wait_for_runs(number)
    assert (failed.status, failed.error) == ("failed", "ValueError: not yet")
    wait_until(lambda: host.home.schedules.due_at(number) > time.time() + 3000)
    assert host.api("GET", f"/sessions/{number}")["health"] == "failing"
    asked = [host.api("POST", f"/sessions/{number}/jobs/{failed.id}/retry") for _ in range(2)]
    assert asked[0] == asked[1]
    _, retried = host.wait_for_runs(number, 2)
    assert (retried.status, retried.scheduled_at) == ("succeeded", failed.scheduled_at)
    assert retried.id == asked[0]["jobId"] != failed.id


def test_a_bad_agent_fails_its_own_job_and_no_other(host):
    steady = host.start("def run(agent): agent.memory.set('a', 'b').unwrap()", SOON)
    faults = {
        "time-out": "import re; re.match('(a+)+$', 'a' * 99 + 'b')",
        "status 3": "import os; os._exit(3)",
        "SystemExit: 4": "raise SystemExit(4)",
        "Killed": "import os; os.kill(os.getpid(), 9)",
        "over 200,000 lines": "[print('\\n' * 9999) for _ in iter(int, 1)]",
        "32 MiB": "[agent.log('x' * 90_000) for _ in iter(int, 1)]",
        "MemoryError": "[bytes(2**27) for _ in range(64)]",
    }
    if sys.platform != "linux":
        del faults["MemoryError"]
    limits = {"time-out": "timeoutMinutes = 0.02"}
    bad = {
        cause: host.start(f"def run(agent): {code}", limits.get(cause, ""))
        for cause, code in faults.items()
    }
    for cause, number in bad.items():
        host.wait_for_line(number, "The job failed")
        [job] = wait_until(lambda n=number: [j for j in host.runs(n) if j.status == "failed"])
        assert cause in job.error
    jobs = host.wait_for_runs(steady, 3)
    host.api("POST", f"/sessions/{steady}/pause")
    assert {job.status for job in jobs} == {"succeeded"}


def test_jobs_do_not_pay_for_what_an_earlier_one_imported(host):
    code = """
        import sys
        def run(agent):
            agent.log("eth.vm" in sys.modules)
            usdc = {"network": "ethereum:1", "token": "USDC", "amount": 1}
            agent.transfer(usdc | {"to": "0x" + "11" * 20}).unwrap()
    """
    number = host.start(code, SOON)
    host.wait_for_line(number, "True")
    host.api("POST", f"/sessions/{number}/pause")


def test_what_a_job_starts_ends_with_it(host):
    number = host.start("""
        import subprocess
        def run(agent): agent.log(subprocess.Popen(["sleep", "600"]).pid)
    """)
    host.wait_for_runs(number)
    wait_until(lambda: is_gone(int(host.log(number)[0])))


def test_a_secret_setting_reaches_its_job_but_no_page(host):
    code = "def run(agent): agent.log([agent.settings['key'], agent.settings['key'][::-1]])"
    name = host.publish(code, '[settings.key]\ntype = "secret"')
    body = {"agent": name, "settings": {"key": "env:VENUE_SECRET"}}
    number = host.api("POST", "/sessions", body)["sessionId"]
    assert "[redacted]" in host.wait_for_line(number, "emases-nepo")
    assert "open-sesame" not in host.request("GET", f"/sessions/{number}").text + host.stdout

    body = {"agent": name, "settings": {"key": "env:AGENT_SDK_TOKEN"}, "new": True}
    [job] = host.wait_for_runs(host.api("POST", "/sessions", body)["sessionId"])
    assert "no job may read" in job.error


def test_a_second_host_and_a_busy_port_are_explained(host, command, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in command("serve", "--port", port, status=2).stderr
    monkeypatch.setenv("AGENT_SDK_HOME", str(host.home.folder))
    monkeypatch.setattr("agent_sdk.hosting.presence.WAIT_SECONDS", 0)
    said = command("serve", "--port", 0, status=2).stderr
    assert f"process {host.process.pid}" in said
    assert host.url in said
    assert "no host" not in command("start", host.publish("def run(agent): pass")).stderr


def test_logs_follows_a_scheduled_session(host):
    number = host.start("def run(agent): agent.log(agent.jobId)", SOON)
    follow = [sys.executable, "-m", "agent_sdk", "logs", "-f", "-n", "1", "--session", str(number)]
    with subprocess.Popen(follow, env=host.environment, stdout=subprocess.PIPE, text=True) as logs:
        lines = [logs.stdout.readline() for _ in range(3)]
        logs.kill()
    host.api("POST", f"/sessions/{number}/pause")
    assert len({line.partition("job_")[2] for line in lines}) == 3


WAITS = """
    import os, pathlib, time
    def run(agent):
        agent.log(f"pid {{os.getpid()}}")
        while not pathlib.Path({gate!r}).exists():
            time.sleep(0.02)
        pathlib.Path({gate!r}).unlink()
"""


def test_a_host_survives_its_fork_server_and_lets_jobs_finish_at_shutdown(tmp_path, each_database):
    store = {k: v for k, v in os.environ.items() if k == "AGENT_SDK_DATABASE_URL"}
    gate = tmp_path / "gate"
    with Host(tmp_path, **store) as host:
        number = host.start(WAITS.format(gate=str(gate)), SOON)
        host.serve()
        first = int(host.wait_for_line(number, "pid").split()[1])
        assert host.request("GET", f"/sessions/{number}").ok
        assert host.request("GET", "/").ok
        # The page asked for a valuation, which the kill must not catch as it starts.
        wait_until(lambda: host.api("GET", f"/sessions/{number}/portfolio")["valuedAt"])
        psutil.Process(first).parent().kill()
        gate.touch()
        wait_until(lambda: sum("pid" in line for line in host.log(number)) == 2)

        host.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "Stopping" in host.stderr)
        assert host.process.poll() is None
        gate.touch()
        assert host.process.wait(60) == 0
        assert [job.status for job in host.runs(number)] == ["succeeded"] * 2
        assert "held up" not in host.stderr


def test_host_redacts_output_that_bypasses_python_streams(host):
    code = """
        import os, subprocess
        def run(agent):
            secret = agent.settings["key"]
            subprocess.run(["echo", "subprocess:", secret])
            os.write(2, f"descriptor: {secret}\\n".encode())
            os.write(1, (secret * 30_000 + "\\nlast line\\n").encode())
    """
    secret_file = host.folder / "secret.txt"
    secret_file.write_text("Secret-In-A-File", encoding="utf-8")
    name = host.publish(code, '[settings.key]\ntype = "secret"')
    host.api("POST", "/sessions", {"agent": name, "settings": {"key": f"file:{secret_file}"}})
    wait_until(lambda: "last line" in host.stdout and "descriptor: " in host.stderr)
    assert "subprocess: [redacted]" in host.stdout
    assert "descriptor: [redacted]" in host.stderr
    assert "Secret-" not in host.stdout
    assert "A-File" not in host.stdout
