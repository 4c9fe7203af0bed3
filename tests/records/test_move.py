"""`agent-sdk move`, and the refusal to keep two live journals."""

from contextlib import closing

import pytest

from agent_sdk import AgentError
from agent_sdk.home import Home
from agent_sdk.records import open_database
from agent_sdk.records.moving import move_store
from agent_sdk.records.sqlite import SqliteDatabase
from tests.support.evm import Anvil, new_address

pytestmark = pytest.mark.server

KEY, OTHER_KEY = "0x" + "17" * 32, "0x" + "18" * 32


@pytest.fixture
def use_postgres(postgres, monkeypatch):
    def switch():
        monkeypatch.setenv("AGENT_SDK_DATABASE_URL", url := postgres.new_url())
        return url

    return switch


def move():
    home = Home()
    with closing(open_database(home.config)) as target:
        return move_store(home.folder / "records.db", target, home.folder / "backups")


def refusal(call, *arguments, **options):
    with pytest.raises(AgentError) as raised:
        call(*arguments, **options)
    return raised.value.code


def contents(database):
    return {table.name: sorted(table.rows, key=repr) for table in database.dump()}


def test_open_operations_finish_once_after_a_move(make_agent, use_postgres, cli, home_folder):
    with Anvil() as node:
        key, wallet = node.wallet()
        payments = [{"network": node.network, "to": new_address(), "amount": 5} for _ in range(4)]
        agent = make_agent("live", keys=[key], config=node.config())
        agent.memory.set("month", "January").unwrap()
        agent.log("Before the move")
        agent.transfer(payments[0], idempotency_key="0").unwrap()
        node.automine(False)
        agent.transfer(payments[1], idempotency_key="1", wait=False).unwrap()
        dropped = agent.transfer(payments[2], idempotency_key="2", wait=False).unwrap()
        node.rpc("anvil_dropTransaction", dropped.tx_hash)
        agent.job.finish("interrupted")
        before = contents(agent.home.records.database)

        use_postgres()
        assert cli("move", "--json").json == {"copied": True, "sessions": 1, "openOperations": 2}
        after = contents(Home().records.database)
        after["state"] = [row for row in after["state"] if row[0] != "(records)"]
        del before["schema_migration"], after["schema_migration"]
        assert after == before

        node.automine(True)
        node.mine()
        agent = make_agent(session_id=1)
        answers = [agent.transfer(each, idempotency_key=str(n)) for n, each in enumerate(payments)]
        assert [each.unwrap().replayed for each in answers] == [True, True, True, False]
        assert [node.balance(each["to"]) for each in payments] == [5] * 4
        assert node.count(wallet) == 4
        assert agent.operations().unwrap() == []
        assert agent.memory.get("month").unwrap().value == "January"
        assert agent.log("After the move")
        assert move() is False


def test_it_refuses_while_a_job_runs(make_agent, use_postgres):
    agent = make_agent()
    use_postgres()
    assert refusal(move) == "session_busy"
    agent.memory.set("key", "not sealed").unwrap()
    agent.job.finish("succeeded")
    assert move()
    assert make_agent(session_id=1).memory.get("key").unwrap().value == "not sealed"
    assert make_agent().sessionId == 2


def test_the_old_store_is_sealed_even_for_a_process_that_has_it_open(
    make_agent, use_postgres, monkeypatch
):
    agent = make_agent()
    agent.job.finish("succeeded")
    use_postgres()
    move()
    assert refusal(agent.home.records.jobs.begin, 1, agent.job.runtime.job) == "store_moved"
    use_postgres()
    assert refusal(move) == "store_moved"
    monkeypatch.delenv("AGENT_SDK_DATABASE_URL")
    assert refusal(make_agent) == "store_moved"


@pytest.mark.parametrize(
    "moment", ["moving.write_seal", "postgres.PostgresDatabase.load", "moving.mark_received", "end"]
)
def test_it_can_be_run_again_after_a_kill(make_agent, use_postgres, cli, home_folder, moment):
    agent = make_agent("live", keys=[KEY])
    agent.memory.set("key", "kept").unwrap()
    agent.job.finish("succeeded")
    use_postgres()
    dying = f"""if True:
        import os
        from agent_sdk.records import moving, postgres
        real = {moment.replace("end", "postgres.PostgresDatabase._commit")}
        {moment.replace("end", "postgres.PostgresDatabase._commit")} = (
            lambda *arguments: (real(*arguments), os._exit(9))
        )
        import agent_sdk.__main__"""
    cli("move", program=("-c", dying), status=9)
    if moment != "end":
        assert refusal(make_agent, "live", keys=[KEY]) == "journal_not_moved"
    assert move() is (moment != "end")
    assert make_agent(session_id=1).memory.get("key").unwrap().value == "kept"
    assert SqliteDatabase(home_folder / "records.db").query("SELECT done FROM seal") == [(1,)]


def test_a_database_in_use_is_no_target_and_nothing_is_sealed(make_agent, use_postgres):
    agent = make_agent()
    agent.job.finish("succeeded")
    use_postgres()
    make_agent()
    assert refusal(move) == "target_not_empty"
    assert "seal" not in agent.home.records.database.tables()


def test_live_mode_refuses_a_database_that_lacks_the_home_folders_journal(
    make_agent, use_postgres, monkeypatch
):
    elsewhere = use_postgres()
    make_agent("live", keys=[OTHER_KEY]).job.finish("succeeded")
    monkeypatch.delenv("AGENT_SDK_DATABASE_URL")
    make_agent("live", keys=[KEY]).job.finish("succeeded")

    def is_refused(url):
        config = {"DATABASE_URL": url}
        return refusal(make_agent, "live", keys=[KEY], config=config) == "journal_not_moved"

    assert is_refused("sqlite:///other.db")
    assert is_refused(elsewhere)
    assert refusal(make_agent, session_id=1) == "journal_not_moved"
    assert make_agent("paper").sessionId == 2
    use_postgres()
    move()
    assert make_agent("live", keys=[KEY]).sessionId == 2
    assert is_refused(elsewhere)


def test_it_says_what_it_needs(cli, use_postgres):
    assert "Set AGENT_SDK_DATABASE_URL" in cli("move", status=2).stderr
    use_postgres()
    assert "There is no store" in cli("move", status=2).stderr
