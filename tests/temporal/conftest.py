from contextlib import ExitStack

import pytest

from agent_sdk.home import Home
from agent_sdk.hosting import publishing
from agent_sdk.project import Project
from tests.support.commands import command  # noqa: F401
from tests.support.host import Host
from tests.support.servers import Temporal
from tests.support.workers import Worker


@pytest.fixture(scope="session")
def temporal():
    with Temporal() as server:
        yield server


@pytest.fixture
def on_temporal(temporal, on_postgres, monkeypatch):
    monkeypatch.setenv("AGENT_SDK_TEMPORAL_ADDRESS", temporal.address)


@pytest.fixture
def start_worker(child_environment):
    def start():
        worker = workers.enter_context(Worker(child_environment()))
        # Shown if the test fails.
        workers.callback(lambda: print(worker.output[-5000:]))
        return worker

    with ExitStack() as workers:
        yield start


@pytest.fixture
def serve(tmp_path, child_environment):
    with ExitStack() as hosts:

        def start():
            variables = {k: v for k, v in child_environment().items() if k != "AGENT_SDK_HOME"}
            return hosts.enter_context(Host(tmp_path, **variables)).serve()

        yield start


@pytest.fixture
def publish(make_project):
    """Publishes an agent, and removes its code, so that only the records have it."""

    def run(code, manifest, name="payer"):
        home, project = Home(), Project.at(make_project(code, f'name = "{name}"\n{manifest}'))
        publishing.publish(home, project, publishing.take_snapshot(project, home.folder))
        project.file.unlink()

    return run
