"""Leases need a server process of their own, which only session pooling provides."""

from contextlib import ExitStack, closing

import psycopg
import pytest

from agent_sdk.home import Home
from agent_sdk.jobs import SessionBusyError, run_job
from agent_sdk.records import open_database, postgres_link
from agent_sdk_core import ConfigurationError
from tests.support.servers import PgBouncer

pytestmark = pytest.mark.server


def fill_pool(url, server_count):
    with ExitStack() as stack:
        for _ in range(server_count):
            stack.enter_context(psycopg.connect(url)).execute("SELECT 1")


@pytest.mark.parametrize(
    ("settings", "server_count"),
    [
        ({"pool_mode": "transaction"}, 0),
        ({"pool_mode": "transaction"}, 4),
        ({"pool_mode": "transaction", "default_pool_size": 1}, 1),
        ({"pool_mode": "transaction", "server_round_robin": 1}, 2),
        ({"pool_mode": "statement"}, 0),
    ],
)
def test_transaction_pooling_is_refused_before_any_change(
    postgres, monkeypatch, settings, server_count
):
    with PgBouncer(postgres, **settings) as pooler:
        fill_pool(pooler.url, server_count)
        monkeypatch.setenv("AGENT_SDK_DATABASE_URL", pooler.url)
        with pytest.raises(ConfigurationError, match="pool_mode = session") as raised:
            Home().records  # noqa: B018
        assert raised.value.code == "transaction_pooling"
        assert postgres.execute("SHOW idle_session_timeout", pooler.url) == [("0",)]
        tables = "SELECT 1 FROM pg_tables WHERE schemaname = 'public'"
        assert postgres.execute(tables, pooler.direct_url) == []


def test_session_pooling_keeps_leases_exclusive(postgres, make_agent):
    with PgBouncer(postgres, pool_mode="session") as pooler:
        agent = make_agent(config={"DATABASE_URL": pooler.url})
        home = Home()
        record = home.records.sessions.get(agent.sessionId)
        with pytest.raises(SessionBusyError):
            run_job(home, record)
        agent.job.finish("succeeded")
        assert run_job(home, record).status == "succeeded"


def test_exhausted_session_pool_is_accepted(postgres, monkeypatch):
    monkeypatch.setattr(postgres_link, "POOLER_PROBE_SECONDS", 0.2)
    with (
        PgBouncer(postgres, pool_mode="session", default_pool_size=1) as pooler,
        closing(open_database({"DATABASE_URL": pooler.url})) as database,
    ):
        assert database.query("SELECT 1") == [(1,)]
