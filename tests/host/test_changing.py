"""Several writers of one session. Each reads the record, and another comes before it writes."""

import pytest

from agent_sdk.hosting import publishing
from agent_sdk.jobs import run_job
from agent_sdk.records.sessions import Sessions
from agent_sdk.server.controls import Controls
from agent_sdk.sessions import SessionOptions, open_session, update_session
from agent_sdk_core import AgentError, Policy
from tests.support.host import Host
from tests.support.limits import BOB

CODE = "def run(agent): pass"
SETTINGS = 'settings.size = { type = "integer", default = 1 }'
RESTRAINT = SessionOptions(execution_mode="manual", policy=Policy(limits=("per-day=5",)))


@pytest.fixture
def store(tmp_path):
    with Host(tmp_path) as idle:
        yield idle


@pytest.fixture
def record(store):
    return store.home.records.sessions.get(store.start(CODE, SETTINGS))


def restraints(home):
    session = home.records.sessions.get(1).session
    return session.execution_mode, session.policy.limits


@pytest.mark.parametrize(
    ("options", "version"),
    [
        (SessionOptions(settings={"size": 2}), None),
        (SessionOptions(policy=Policy(allow=(BOB,))), None),
        (SessionOptions(), "latest"),
    ],
)
def test_an_update_keeps_one_that_came_first(store, record, options, version):
    update_session(store.home, record, RESTRAINT)
    publishing.update(store.home, record, options, version)
    assert restraints(store.home) == ("manual", ("per-day=5",))


def test_a_run_with_a_setting_keeps_an_update_that_came_first(store, record, monkeypatch):
    home, get = store.home, Sessions.get

    def overtaken(self, number):
        monkeypatch.setattr(Sessions, "get", get)
        update_session(home, record, RESTRAINT)
        return record

    monkeypatch.setattr(Sessions, "get", overtaken)
    options = SessionOptions(settings={"size": 2})
    assert open_session(home, home.project_of(record), options, session_id=1).overrides["size"] == 2
    assert restraints(home) == ("manual", ("per-day=5",))


def test_a_session_that_was_stopped_meanwhile_is_not_updated(store, record):
    run_job(store.home, record, "stop", unwind=False)
    with pytest.raises(AgentError, match="has been stopped"):
        update_session(store.home, record, RESTRAINT)


def test_a_second_press_of_run_now_asks_for_the_same_job(store, record):
    class Queue(list):
        submit = list.append

    controls = Controls(store.home, queued := Queue(), None)
    first = controls.run(record)
    assert controls.run(record).job_id == first.job_id
    run_job(store.home, record, job_id=first.job_id)
    assert controls.run(record).job_id != first.job_id
    assert len({order.job_id for order in queued}) == 2
