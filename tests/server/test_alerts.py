import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agent_sdk.alerts import watching
from agent_sdk_core import Clock, Event
from tests.support.evm import new_address, wait_until
from tests.support.host import Host

ALERTING = {"NOTIFY_URLS": "json://127.0.0.1:1"}


@pytest.fixture
def sent(monkeypatch):
    """The alerts that would be handed to Apprise, as "title: body"."""
    alerts = []
    monkeypatch.setattr(watching, "send", lambda _, title, body: alerts.append(f"{title}: {body}"))
    return alerts


@pytest.fixture
def channel():
    """A webhook, with the Apprise URL that reaches it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.url = [], f"json://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def pay(agent, amount=1000, **options):
    request = {"network": "ethereum:8453", "to": new_address(), "amount": amount}
    return agent.transfer(request, **options)


def test_run_alerts_through_apprise_and_no_dead_channel_holds_it_up(
    cli, make_project, channel, home_folder
):
    project = make_project("import os\ndef run(agent): raise ValueError(os.environ['API_KEY'])")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = f"json://127.0.0.1:{silent.getsockname()[1]}/?rto=600, {channel.url}"
        env = {"AGENT_SDK_NOTIFY_URLS": urls, "API_KEY": "a-long-secret-value"}
        cli("run", project, env=env, status=1)
        [alert] = wait_until(lambda: channel.received)
        # The command has ended, and the silent channel has not yet been given up on.
        assert not (home_folder / "alerts.log").exists()
    assert alert["title"].startswith("PAPER session 1 of ")
    assert alert["message"].endswith("failed. ValueError: [redacted]")
    wait_until((home_folder / "alerts.log").exists)


@pytest.mark.server
def test_the_host_alerts_for_a_job_that_could_not_say_so_itself(tmp_path, channel):
    with Host(tmp_path, AGENT_SDK_NOTIFY_URLS=channel.url) as host:
        host.start("import os\ndef run(agent): agent.log('oh', error=True); os._exit(5)")
        host.serve()
        wait_until(lambda: len(channel.received) == 2)
    messages = sorted(each["message"] for each in channel.received)
    assert "exited with status 5" in messages[0]
    assert messages[1] == "oh"


def test_a_run_with_no_channel_imports_nothing_for_alerts(cli, make_project):
    code = """
        import sys
        def run(agent):
            agent.log("oh", error=True)
            assert not [name for name in sys.modules if "alerts." in name or "apprise" in name]
    """
    cli("run", make_project(code))


def test_only_errors_in_the_users_log_alert(make_agent, sent):
    agent = make_agent(config=ALERTING)
    agent.log("fine")
    agent.log("hidden", error=True, debug=True)
    agent.log("broken", error=True)
    agent.job.finish("succeeded")
    [alert] = sent
    assert alert.endswith("An error was logged: broken")


def test_approvals_and_refusals_alert(make_agent, sent):
    manual = make_agent(config=ALERTING, execution_mode="manual")
    assert all(pay(manual).unwrap().suggested for _ in range(3))
    assert not pay(make_agent(allow=[new_address()]))
    assert [alert.split(": ")[1] for alert in sent] == [
        "A payment waits for approval",
        "A payment was refused",
    ]


@pytest.mark.parametrize("name", ["failed", "stuck", "corrected"])
def test_each_troubled_operation_alerts_once(make_agent, sent, name):
    runtime = make_agent(config=ALERTING).job.runtime
    for operation in "aab":
        runtime.emit(Event("operation", name, f"Send {operation}", {"operation_id": operation}))
    runtime.emit(Event("operation", "succeeded", "Send c", {"operation_id": "c"}))
    assert [alert[-6:] for alert in sent] == ["Send a", "Send b"]


@pytest.mark.server
def test_low_gas_alerts(make_agent, node, sent):
    agent = make_agent("live", keys=[node.wallet()[0]], config=ALERTING | node.config())
    pay(agent).unwrap()
    agent = make_agent(session_id=agent.sessionId)
    assert sent == []
    receipt = node.receipt(pay(agent).unwrap().tx_hash)
    fee = int(receipt["gasUsed"], 16) * int(receipt["effectiveGasPrice"], 16)
    node.set_balance(agent.sessionWalletAddress, 3 * fee)
    agent.job.finish("succeeded")
    [alert] = sent
    assert "Gas is low" in alert
    assert "enough for 3 more" in alert


def test_a_flood_is_held_back_for_an_hour(make_agent, sent, monkeypatch):
    class Later(Clock):
        def now(self):
            return super().now() + 3601

    monkeypatch.setattr(watching, "PER_MODE", 8)
    first, second = make_agent(config=ALERTING), make_agent()
    for agent in (first, second):
        for number in range(100):
            agent.log(f"error {number // 2}", error=True)
    assert [alert.split()[2] for alert in sent] == ["1"] * 5 + ["2"] * 3
    assert ["held back" in alert for alert in sent].count(True) == 2
    make_agent("shadow").log("error 0", error=True)
    make_agent(session_id=first.sessionId, clock=Later()).log("error 0", error=True)
    assert len(sent) == 10
