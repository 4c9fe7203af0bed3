"""The handler under AWS's own runtime client, against a loopback runtime API."""

import json
import queue
import runpy
import signal
import subprocess
import sys
import threading
import time
import uuid
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agent_sdk.home import Home
from tests.support.evm import Anvil, new_address
from tests.support.servers import PASSWORD, free_port, wait_for

pytestmark = [
    pytest.mark.server,
    pytest.mark.skipif(sys.platform != "linux", reason="AWS's runtime client needs Linux"),
]

MANIFEST = 'name = "payer"'
AGENT = """
    import os, time
    from agent_sdk import Agent

    def run(agent):
        if payee := os.environ.get("PAYEE"):
            agent.transfer({"network": "ethereum:31337", "to": payee, "amount": 5}).unwrap()
        agent.memory.set("slot", agent.scheduledAt).unwrap()
        time.sleep(int(os.environ.get("LINGER", 0)))

    handler = Agent(run).get_handler()
"""
# Root may write anywhere, so permissions alone would prove nothing.
READ_ONLY = """
import os, runpy, sys
def refuse(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.mkdir", "os.chmod", "sqlite3.connect"):
        path = arguments[0]
        if not isinstance(path, int) and not os.path.abspath(path).startswith(os.environ["TMPDIR"]):
            raise OSError(30, "Read-only file system", str(path))
sys.addaudithook(refuse)
runpy.run_module("awslambdaric", run_name="__main__")
"""


class RuntimeApi(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        assert self.path == "/2018-06-01/runtime/invocation/next"
        request_id, event = self.server.events.get()
        deadline = round(time.time() + 900) * 1000
        headers = {"Aws-Request-Id": request_id, "Deadline-Ms": deadline}
        self._reply(200, json.dumps(event).encode(), headers)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._reply(202, b'{"status":"OK"}', {})
        self.server.answers.put((self.path.rpartition("/")[2], body))

    def _reply(self, status, body, headers):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        for name, value in headers.items():
            self.send_header(f"Lambda-Runtime-{name}", str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Sandbox(ThreadingHTTPServer):
    """One of Lambda's execution environments: a runtime API, and a client with its own /tmp."""

    def __init__(self, folder, environment):
        super().__init__(("127.0.0.1", 0), RuntimeApi)
        self.events, self.answers = queue.Queue(), queue.Queue()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        environment["AWS_LAMBDA_RUNTIME_API"] = f"127.0.0.1:{self.server_port}"
        command = [sys.executable, "-c", READ_ONLY, "main.handler"]
        self.client = subprocess.Popen(command, cwd=folder, env=environment)

    def send(self, event, request_id=None):
        self.events.put((request_id or str(uuid.uuid4()), event))

    def invoke(self, event, request_id=None, expect="response"):
        self.send(event, request_id)
        kind, body = self.answers.get(timeout=120)
        assert kind == expect, body
        return body

    def handle_error(self, *arguments):
        """A client that is killed breaks its connection."""

    def __exit__(self, *error):
        self.client.kill()
        self.client.wait()
        self.shutdown()
        self.server_close()


@pytest.fixture
def folder(make_project):
    return make_project(AGENT, MANIFEST)


@pytest.fixture
def sandbox(folder, child_environment, tmp_path_factory):
    def start(**variables):
        fixed = {"AWS_LAMBDA_FUNCTION_NAME": "payer", "HOME": "/home/sbx_user1051"}
        fixed["TMPDIR"] = tmp_path_factory.mktemp("lambda")
        environment = child_environment(fixed | variables)
        del environment["AGENT_SDK_HOME"]
        return sandboxes.enter_context(Sandbox(folder, environment))

    with ExitStack() as sandboxes:
        yield start
    assert sorted(path.name for path in folder.iterdir()) == ["circuit.toml", "main.py"]


@pytest.fixture
def live(on_postgres, make_agent, make_project, folder):
    """A node, and live session 1, started on another machine than the function's."""
    with Anvil() as node:
        key, _ = node.wallet()
        agent = make_agent("live", keys=[key], config=node.config(), manifest=MANIFEST)
        agent.job.finish("succeeded")
        make_project(AGENT)
        yield node


def test_a_repeated_event_is_the_same_live_job_in_any_sandbox(live, sandbox):
    payee = new_address()
    first, second = sandbox(PAYEE=payee), sandbox(PAYEE=payee)
    answer = first.invoke({"sessionId": 1}, "request-1")
    assert (answer["status"], answer["mode"]) == ("succeeded", "live")
    assert answer["operations"] == {"succeeded": 1}
    assert first.invoke({"sessionId": 1}, "request-1") == answer
    assert second.invoke({"sessionId": 1}, "request-1") == answer
    assert live.balance(payee) == 5

    bridged = {"id": "event-1", "detail-type": "Payday", "time": "2027-01-05T12:00:00Z"}
    bridged["detail"] = {"sessionId": 1}
    answer = second.invoke(bridged)
    assert (answer["jobId"], answer["scheduledAt"]) == ("event-1", "2027-01-05T12:00:00.000Z")
    assert first.invoke(bridged) == answer
    assert live.balance(payee) == 10

    reply = first.invoke({"body": json.dumps({"sessionId": 1, "command": "stop"})})
    assert reply["statusCode"] == 200
    assert second.invoke({"sessionId": 1})["code"] == "session_ended"


def test_a_job_that_lambda_killed_is_not_run_again(live, sandbox):
    payee, event = new_address(), {"sessionId": 1, "jobId": "january"}
    doomed, spare = sandbox(PAYEE=payee, LINGER=600), sandbox(PAYEE=payee)
    doomed.send(event)
    wait_for(lambda: live.balance(payee))
    assert spare.invoke(event, expect="error")["errorType"] == "SessionBusyError"
    doomed.client.send_signal(signal.SIGKILL)
    wait_for(lambda: not Home().records.jobs.running())
    assert spare.invoke(event)["status"] == "interrupted"
    assert live.balance(payee) == 5


def test_a_store_that_is_down_makes_lambda_try_again(sandbox):
    url = f"postgresql://agent:{PASSWORD}@127.0.0.1:{free_port()}/agents"
    function = sandbox(AGENT_SDK_DATABASE_URL=url)
    error = function.invoke({"sessionId": 1}, expect="error")
    assert error["errorType"] == "UnavailableError"
    assert PASSWORD not in json.dumps(error)
    assert function.invoke({"body": '{"sessionId": 1}'})["statusCode"] == 503


def test_paper_needs_no_setting(sandbox):
    answer = sandbox().invoke({"sessionId": 7})
    assert (answer["status"], answer["mode"]) == ("succeeded", "paper")


def test_live_mode_on_sqlite_is_refused(make_agent, folder):
    handler = runpy.run_path(str(folder / "main.py"))["handler"]
    make_agent("live", keys=["0x" + "17" * 32], manifest=MANIFEST).job.finish("succeeded")
    assert handler({"sessionId": 1}, None)["code"] == "needs_postgres"
