"""A real `agent-sdk serve` on a free port, with a client for it and its store."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import psutil
import requests

from agent_sdk.home import Home
from agent_sdk.hosting import publishing
from agent_sdk.hosting.snapshot import take_snapshot
from agent_sdk.project import Project
from agent_sdk.sessions import SessionOptions
from agent_sdk_core import Policy
from tests.support.evm import wait_until

GUARD = Path(__file__).with_name("guard")
TOKEN = "a-token-for-tests-only"
SOON = "runtimeIntervalMinutes = 0.005"


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Host:
    """`variables` are given to the host alone. `folder` gets its home, agents and output."""

    def __init__(self, folder, *flags, **variables):
        self.folder, self._flags, self._numbers = folder, flags, itertools.count(1)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("AGENT_SDK_")}
        ours = {"HOME": str(folder / "home"), "PRICES_URL": "off", "TOKEN": TOKEN}
        self.environment = inherited | {f"AGENT_SDK_{k}": v for k, v in ours.items()} | variables
        self.environment["PYTHONPATH"] = str(GUARD)
        self.home = Home(self.environment)
        self.client = requests.Session()
        self.client.headers["Authorization"] = f"Bearer {TOKEN}"
        self.client.trust_env = False
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        self.client.close()
        if "records" in vars(self.home):
            self.home.records.database.close()

    def serve(self):
        with (self.folder / "out").open("w") as out, (self.folder / "err").open("w") as err:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "agent_sdk", "serve", "--port", "0", *self._flags],
                env=self.environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        wait_until(lambda: "Log in with" in self.stdout or self.process.poll() is not None)
        assert self.process.poll() is None, self.stderr
        self.url = re.search(r"Serving at (\S+)", self.stdout)[1]
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @property
    def stdout(self):
        return (self.folder / "out").read_text(encoding="utf-8")

    @property
    def stderr(self):
        return (self.folder / "err").read_text(encoding="utf-8")

    def processes(self):
        host = psutil.Process(self.process.pid)
        return [host, *host.children(recursive=True)]

    def publish(self, code, manifest="", *, name=None, paper=None, check=False):
        """Returns the agent's name. Without `check`, the slow import check is left out."""
        number = next(self._numbers)
        folder, name = self.folder / f"agent{number}", name or f"agent{number}"
        folder.mkdir()
        manifest = f"name = '''{name}'''\n{dedent(manifest)}"
        for file, text in [("main.py", code), ("circuit.toml", manifest), ("paper.toml", paper)]:
            if text is not None:
                (folder / file).write_text(dedent(text), encoding="utf-8")
        project = Project.at(folder)
        snapshot = (
            publishing.prepare(self.home, project)
            if check
            else take_snapshot(project, self.home.folder)
        )
        return publishing.publish(self.home, project, snapshot).agent

    def start(self, code, manifest="", *, paper=None, **options):
        """Publish and start in the store, whether or not the host runs. Returns the id."""
        if options.get("mode") == "live":
            options.setdefault("policy", Policy(allocate=("all",)))
        name = self.publish(code, manifest, paper=paper)
        return publishing.start(self.home, name, SessionOptions(**options)).id

    def request(self, method, path, **options):
        return self.client.request(
            method, self.url + path, timeout=60, allow_redirects=False, **options
        )

    def api(self, method, path, body=None, status=None):
        reply = self.request(method, f"/api{path}", json=body)
        assert reply.status_code == status if status else reply.ok, reply.text
        return reply.json()

    def runs(self, session_id):
        """The session's run jobs that have ended, oldest first."""
        jobs = self.home.records.jobs.latest(session_id, 10_000)[::-1]
        return [job for job in jobs if job.command == "run" and job.status != "running"]

    def wait_for_runs(self, session_id, count=1):
        wait_until(lambda: len(self.runs(session_id)) >= count)
        return self.runs(session_id)

    def log(self, session_id):
        return [line.text for line in self.home.records.logs.read(session_id, limit=1000)]

    def wait_for_line(self, session_id, text):
        return wait_until(lambda: [line for line in self.log(session_id) if text in line])[0]

    def status(self, session_id):
        return self.home.records.sessions.get(session_id).status
