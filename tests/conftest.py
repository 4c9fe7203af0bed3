"""Fixtures for every suite: a private home, real jobs, the real command, and no network."""

import json
import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest
from hypothesis import settings as hypothesis_settings

from agent_sdk import AgentContext
from agent_sdk.home import Home
from agent_sdk.jobs import ActiveJob
from agent_sdk.project import Project
from agent_sdk.sessions import SessionOptions, open_session
from agent_sdk_core import Policy
from tests.support.guard import loopback_guard
from tests.support.paths import SHARED

pytest_plugins = ["tests.support.commands", "tests.support.payer", "tests.support.servers"]

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

GUARD = Path(__file__).with_name("support") / "guard"
_outside = []
loopback_guard.install(_outside.append)


@pytest.fixture(autouse=True)
def loopback_only():
    """Fails a test that tried another address, even if the product swallowed the refusal."""
    yield
    tried, _outside[:] = list(_outside), []
    assert not tried, f"The test tried to reach {tried}"


@pytest.fixture(autouse=True)
def home_folder(tmp_path_factory, monkeypatch):
    """AGENT_SDK_HOME, private to the test, with no other variable of ours inherited."""
    for name in [name for name in os.environ if name.startswith("AGENT_SDK_")]:
        monkeypatch.delenv(name)
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("AGENT_SDK_HOME", str(folder))
    monkeypatch.setenv("AGENT_SDK_PRICES_URL", "off")
    return folder


@pytest.fixture
def switch_store(tmp_path_factory, monkeypatch):
    """Points AGENT_SDK_HOME at a new data directory, whose store knows nothing."""
    return lambda: monkeypatch.setenv("AGENT_SDK_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the outside test files in ../shared")
    return SHARED


@pytest.fixture
def make_project(tmp_path):
    """Writes an agent's folder, and returns it."""

    def make(code="def run(agent): pass", manifest=None, paper=None, name="agent"):
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        for file, text in [("main.py", code), ("circuit.toml", manifest), ("paper.toml", paper)]:
            if text is not None:
                (folder / file).write_text(dedent(text), encoding="utf-8")
        return folder

    return make


@pytest.fixture
def make_agent(make_project, monkeypatch):
    """Starts a real job in this process, and returns its context.

    Each call starts a new session, unless `session_id` names one: that session's running job then
    ends as `previous` ("succeeded", "failed" or "interrupted"), and its next job starts.
    `config` holds AGENT_SDK_ variables without the prefix; they stay set for the test. `keys` are
    private keys, which become env: wallets. `plugins` adds plugin objects by name. `shared` lists
    the wallets in AGENT_SDK_SHARED_WALLETS, for a test that also sends with their keys directly.
    `agent.job` is the `ActiveJob`, and `agent.job.runtime` its wiring.
    """
    jobs = {}

    def make(
        mode="paper",
        *,
        keys=(),
        wallets=(),
        config=None,
        manifest=None,
        paper=None,
        name="agent",
        settings=None,
        allocate=None,
        limits=(),
        allow=(),
        execution_mode=None,
        forks=(),
        plugins=None,
        clock=None,
        session_id=None,
        previous="succeeded",
        shared=False,
    ):
        for variable, value in (config or {}).items():
            monkeypatch.setenv(f"AGENT_SDK_{variable}", str(value))
        for key in keys:
            variable = f"TEST_WALLET_{abs(hash(key))}"
            monkeypatch.setenv(variable, key)
            wallets = (*wallets, f"env:{variable}")
        home = Home(clock=clock)
        for plugin_name, plugin in (plugins or {}).items():
            home.plugins.add(plugin_name, plugin)
        if session_id is None:
            project = Project.at(make_project(manifest=manifest, paper=paper, name=name))
            allocate = ["all"] if allocate is None and mode == "live" else allocate or ()
            options = SessionOptions(
                mode=mode,
                wallets=wallets,
                settings=settings or {},
                policy=Policy(tuple(allocate), tuple(limits), tuple(allow)),
                execution_mode=execution_mode,
                forks=forks,
            )
            record = open_session(home, project, options, new=True)
        else:
            if earlier := jobs.get(session_id):
                earlier.finish(previous, ran_to_end=previous == "succeeded")
            record = home.records.sessions.get(session_id)
            make_project(None, manifest, paper, Path(record.path).parent.name)
            project = home.project_of(record)
        if shared:
            home.config["SHARED_WALLETS"] = ",".join(record.session.addresses.values())
            monkeypatch.setenv("AGENT_SDK_SHARED_WALLETS", home.config["SHARED_WALLETS"])
        job = jobs[record.id] = ActiveJob(home, record, "run", project=project)
        job.resume(end_suggestions=True)
        agent = AgentContext.of(job.runtime)
        agent.job, agent.home = job, home
        return agent

    yield make
    for job in jobs.values():
        job.finish("succeeded")


@pytest.fixture
def child_environment(tmp_path_factory):
    """Returns the environment for a subprocess, whose Python is held to loopback too."""
    report = tmp_path_factory.mktemp("guard") / "outside"

    def environment(extra=None):
        paths = [str(GUARD), *filter(None, [(extra or {}).get("PYTHONPATH")])]
        guard = {"PYTHONPATH": os.pathsep.join(paths), "LOOPBACK_GUARD_REPORT": str(report)}
        return os.environ | {name: str(value) for name, value in (extra or {}).items()} | guard

    yield environment
    assert not report.exists(), f"A subprocess tried to reach {report.read_text()}"


class Finished(subprocess.CompletedProcess):
    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout.splitlines()[-1])


@pytest.fixture
def cli(child_environment, tmp_path):
    """Runs `agent-sdk`, and checks its exit status unless `status` is None."""

    def run(*arguments, env=None, cwd=None, input="", status=0, program=("-m", "agent_sdk")):
        done = subprocess.run(
            [sys.executable, *map(str, (*program, *arguments))],
            env=child_environment(env),
            cwd=cwd or tmp_path,
            input=input,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        finished = Finished(done.args, done.returncode, done.stdout, done.stderr)
        assert status in (None, done.returncode), finished.output
        return finished

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has every server and file, so there a skip means that something is broken."""
    report = yield
    if report.skipped and os.environ.get("FORBID_SKIPS"):
        report.outcome, report.longrepr = "failed", f"Skipped: {report.longrepr[-1]}"
    return report
