"""Sessions on a real Temporal server, steered by the usual commands."""

import asyncio
import json
import signal
import time

import pytest
from temporalio.client import Client
from temporalio.service import RPCError

from agent_sdk.home import Home
from agent_sdk.records.state import PluginState
from tests.support.evm import Anvil, new_address
from tests.support.servers import PASSWORD, wait_for

pytestmark = [pytest.mark.server, pytest.mark.usefixtures("on_temporal")]

GREETER = """
    def run(agent):
        agent.log(f"{WORD} {agent.settings['who']}")

    def stop(agent):
        agent.log("goodbye")

    WORD = "%s"
"""
WHO = 'settings.who = {type = "text", default = "world"}\n'
EVERY_SECOND = "runtimeIntervalMinutes = 0.0166667\n"


class Installation:
    def __init__(self, temporal):
        self.home, self._address = Home(), temporal.address

    def lines(self, session_id=1):
        return [line.text for line in self.home.records.logs.read(session_id, limit=1000)]

    def runs(self, session_id=1):
        """Those that have ended, oldest first."""
        jobs = self.home.records.jobs.latest(session_id, 1000)[::-1]
        return [job for job in jobs if job.command == "run" and job.ended_at]

    def ask(self, question):
        """Calls `question(client, prefix of this store's ids)`."""
        queue = wait_for(
            lambda: PluginState(self.home.records.database, "(temporal)").get("store", "queue")
        )

        async def call():
            return await question(await Client.connect(self._address), queue.value.decode())

        return asyncio.run(call())

    def schedule(self, session_id=1, method="describe"):
        async def call(client, queue):
            handle = client.get_schedule_handle(f"{queue}-session-{session_id}")
            return await getattr(handle, method)()

        try:
            return self.ask(call)
        except RPCError:
            return None


@pytest.fixture
def site(temporal):
    return Installation(temporal)


def test_start_pause_update_and_stop(publish, command, start_worker, site):
    start_worker()
    publish(GREETER % "hello", WHO + "runtimeIntervalMinutes = 1440")
    command("start", "payer")
    wait_for(lambda: site.lines() == ["hello world"])
    [every] = site.schedule().schedule.spec.intervals
    assert every.every.total_seconds() == 86_400

    publish(GREETER % "hi", WHO + EVERY_SECOND)
    command("update", "--session", 1, "--version", "latest", "--setting", "who=you")
    wait_for(lambda: len(site.runs()) >= 4)
    assert site.lines()[-1] == "hi you"
    for earlier, later in zip(site.runs()[1:3], site.runs()[2:4], strict=True):
        assert later.started_at >= earlier.ended_at + 0.99

    command("pause", "--session", 1)
    wait_for(lambda: site.schedule().schedule.state.paused)
    wait_for(lambda: not site.schedule().info.running_actions)
    count = len(site.runs())
    time.sleep(2)
    assert len(site.runs()) == count
    command("resume", "--session", 1)
    wait_for(lambda: len(site.runs()) >= count + 2)

    command("stop", "--session", 1)
    assert site.lines()[-1] == "goodbye"
    wait_for(lambda: site.schedule() is None)
    assert {job.status for job in site.runs()} == {"succeeded"}


def test_sleeping_workflow_wakes_after_the_clock_is_set_back(publish, command, start_worker, site):
    start_worker()
    publish("def run(agent): pass", 'cron = "*/2 * * * * *"')
    command("start", "payer")
    wait_for(site.runs)
    ahead = time.time() + 30 * 86_400

    def is_asleep():
        # `computed_at` is in the past, so the slot stays until the workflow waits for it.
        site.home.schedules.move(1, ahead)
        run_count = len(site.runs())
        time.sleep(2.5)
        return len(site.runs()) == run_count

    wait_for(is_asleep)
    run_count = len(site.runs())
    site.home.schedules.advance(1, ahead, ahead, computed_at=ahead)
    wait_for(lambda: len(site.runs()) >= run_count + 2, seconds=25)


def test_slots_are_those_of_the_built_in_scheduler(publish, command, start_worker, site):
    manifests = ['cron = "*/2 * * * * *"', 'runtimeIntervalMinutes = 0.05\nschedule = "fixed"', ""]
    for number, manifest in enumerate(manifests):
        publish("def run(agent): raise ValueError('no')", manifest, f"agent{number}")
        command("start", f"agent{number}")
    start_worker()
    wait_for(lambda: min(len(site.runs(1)), len(site.runs(2))) >= 3 and site.runs(3))
    for session_id, step in [(1, 2), (2, 3)]:
        slots = [job.scheduled_at for job in site.runs(session_id)[1:]]
        assert len(set(slots)) == len(slots)
        assert all(float(slot[17:-1]) % step == 0 for slot in slots)
    # A failed job is not tried again.
    assert [(job.status, job.error) for job in site.runs(3)] == [("failed", "ValueError: no")]


def test_a_schedule_that_temporal_lost_comes_back(
    publish, command, start_worker, site, monkeypatch
):
    monkeypatch.setenv("AGENT_SDK_LEASE_SECONDS", "2")
    start_worker()
    publish(GREETER % "hello", WHO + EVERY_SECOND)
    command("start", "payer")
    wait_for(site.runs)
    first = site.schedule().info.created_at
    site.schedule(method="delete")
    wait_for(lambda: (again := site.schedule()) and again.info.created_at > first)
    count = len(site.runs())
    wait_for(lambda: len(site.runs()) > count)


def test_a_worker_that_is_told_to_stop_lets_its_job_finish(
    publish, command, start_worker, site, tmp_path
):
    gate = tmp_path / "gate"
    waiting = f"def run(agent):\n while not os.path.exists({str(gate)!r}): time.sleep(0.05)"
    publish(f"import os, time\n{waiting}", "")
    command("start", "payer")
    worker = start_worker()
    wait_for(site.home.records.jobs.running)
    worker.process.send_signal(signal.SIGTERM)
    wait_for(lambda: "Stopping" in worker.output)
    time.sleep(1)
    gate.touch()
    assert worker.process.wait(120) == 0
    assert [job.status for job in site.runs()] == ["succeeded"]


async def everything_kept(client, queue):
    """Each schedule and history, as the bytes that the server stores."""
    kept = [
        (await client.get_schedule_handle(f"{queue}-session-1").describe()).raw_description,
    ]
    async for each in client.list_workflows(f"TaskQueue = '{queue}'"):
        history = await client.get_workflow_handle(each.id, run_id=each.run_id).fetch_history()
        kept += history.events
    return b"".join(message.SerializeToString() for message in kept)


def test_the_dashboard_approves_and_stops_and_no_secret_enters_the_history(
    publish, command, start_worker, site, monkeypatch, serve
):
    payee, planted = new_address(), "planted-secret-of-a-setting"
    with Anvil() as node:
        key, _ = node.wallet()
        variables = {
            "KEY": key,
            "API": planted,
            "AGENT_SDK_RPC_31337": f"{node.url}/?k=planted-rpc",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        code = f"""
            import os
            def run(agent):
                agent.transfer(dict(network="{node.network}", to="{payee}", amount=5)).unwrap()
                raise ValueError(agent.settings["api"], dict(os.environ), "planted-by-the-author")
            def stop(agent):
                agent.log("goodbye")
        """
        publish(code, 'settings.api.type = "secret"')
        live = "--mode live --wallet env:KEY --allocate all --execution-mode manual"
        command("start", "payer", *live.split(), "--setting", "api=env:API")
        start_worker()
        host = serve()
        wait_for(site.runs)
        [held] = command("approvals", "--json").json
        assert node.balance(payee) == 0
        host.api("POST", f"/sessions/1/approvals/{held['id']}/approve")
        wait_for(lambda: node.balance(payee) == 5)
        host.api("POST", "/sessions/1/jobs")
        wait_for(lambda: len(site.runs()) == 2)
        assert "ValueError" in host.request("GET", "/sessions/1").text

        def complete():
            kept = site.ask(everything_kept)
            return all(word in kept for word in (b"RunSlot", b"settle", b'"failed"')) and kept

        history = wait_for(complete).lower()
        sql = "SELECT document FROM operations WHERE document LIKE '%payload%'"
        [(document,)] = site.home.records.database.query(sql)
        signed = json.loads(document)["steps"][0]["attempts"][0]["payload"]
        for secret in (key[2:], signed[-60:], "planted", PASSWORD, payee[2:]):
            assert secret.lower().encode() not in history

        host.api("POST", "/sessions/1/stop")
        wait_for(lambda: site.home.records.sessions.get(1).status == "ended")
        assert "goodbye" in site.lines()
        assert node.balance(payee) == 5
