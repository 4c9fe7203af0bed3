import shutil
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from agent_sdk import AgentError
from agent_sdk.home import Home
from agent_sdk.records.migrate import MIGRATIONS
from tests.support.servers import wait_for

pytestmark = pytest.mark.usefixtures("each_database")

OLD_CODE = """
    from agent_sdk import AgentContext
    with AgentContext(1) as agent:
        agent.memory.set("key", "kept").unwrap()
    print(flush=True)
    input()
"""


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    """Gives this process's code one more migration."""

    def add(statement="CREATE TABLE novelties (id INTEGER)"):
        folder = shutil.copytree(MIGRATIONS, tmp_path / "migrations")
        script = f"def up(migrator, db):\n    for sql in {statement.split(';')!r}:\n"
        (folder / "9000_next.py").write_text(f"{script}        db.execute_sql(sql)", "utf-8")
        monkeypatch.setattr(sys.modules["agent_sdk.records.migrate"], "MIGRATIONS", folder)

    return add


def opening_error():
    try:
        Home().records  # noqa: B018
    except AgentError as error:
        return error


def test_a_migration_waits_for_older_code_and_backs_up_first(spawn, upgrade, home_folder):
    older = spawn(OLD_CODE)
    upgrade()
    refusal = opening_error()
    assert refusal.code == "store_in_use"
    assert f"process {older.pid} " in refusal.message
    assert not (home_folder / "backups").exists()
    older.kill()
    wait_for(lambda: opening_error() is None)
    assert "novelties" in Home().records.database.tables()
    [backup] = (home_folder / "backups").iterdir()
    assert backup.name.startswith("before-9000-")
    assert backup.stat().st_mode & 0o077 == 0
    with closing(sqlite3.connect(backup)) as copy:
        assert (b"kept",) in copy.execute("SELECT value FROM state").fetchall()
        assert not copy.execute("SELECT 1 FROM sqlite_master WHERE name = 'novelties'").fetchall()


def test_older_code_is_refused_afterwards(upgrade, cli):
    upgrade()
    assert opening_error() is None
    assert "newer agent-sdk" in cli("sessions", status=2).stderr


def test_a_failed_migration_leaves_the_store_as_it_was(make_agent, upgrade):
    database = make_agent().home.records.database
    upgrade("CREATE TABLE novelties (id INTEGER); nonsense")
    assert "could not be set up" in opening_error().message
    assert "novelties" not in database.tables()


def test_without_a_backup_there_is_no_migration(make_agent, upgrade, home_folder):
    database = make_agent().home.records.database
    (home_folder / "backups").touch()
    upgrade()
    assert opening_error().code == "backup_failed"
    assert "novelties" not in database.tables()


def test_first_starts_can_race_and_need_no_backup(home_folder):
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda _: opening_error(), range(6))) == [None] * 6
    assert not (home_folder / "backups").exists()
