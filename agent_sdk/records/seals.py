"""The seal on a SQLite store that was moved, and the mark that its new database carries.

Between them, they keep one wallet's payments from being split over two journals.
"""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from agent_sdk.records.database import Database
from agent_sdk.records.sqlite import SqliteDatabase
from agent_sdk.records.state import PluginState
from agent_sdk_core import ConfigurationError


class Seal(NamedTuple):
    id: str
    target: str
    done: bool


def read_seal(database: SqliteDatabase) -> Seal | None:
    if "seal" not in database.tables():
        return None
    [(seal_id, target, done)] = database.query("SELECT id, target, done FROM seal")
    return Seal(seal_id, target, bool(done))


def write_seal(database: SqliteDatabase, seal: Seal) -> None:
    """From this commit on, every write fails, even in a process that has the store open."""
    target = seal.target.replace("'", "''")
    for table in database.tables():
        for change in ("INSERT", "UPDATE", "DELETE"):
            database.query(
                f"CREATE TRIGGER sealed_{table}_{change} BEFORE {change} ON {table} "
                f"BEGIN SELECT RAISE(ABORT, '{target}'); END"
            )
    database.query("CREATE TABLE seal (id TEXT, target TEXT, done INTEGER)")
    database.query("INSERT INTO seal VALUES (?, ?, ?)", *seal)


def mark_received(database: Database, seal: Seal) -> None:
    PluginState(database, "(records)").set("moves", seal.id, b"")


def has_received(database: Database, seal: Seal) -> bool:
    return PluginState(database, "(records)").get("moves", seal.id) is not None


def _has_live_operations(database: Database) -> bool:
    return bool(database.query("SELECT 1 FROM operations WHERE ledger = 'live' LIMIT 1"))


def ensure_no_other_journal(database: Database, home_store: Path) -> None:
    """Refuse live work on `database` while the home folder's own store has live payments."""
    if not home_store.is_file():
        return
    if isinstance(database, SqliteDatabase) and database.path.samefile(home_store):
        return
    with closing(SqliteDatabase(home_store)) as own:
        live = "SELECT 1 FROM sessions WHERE mode = 'live' AND (status != 'ended' OR id IN "
        live += "(SELECT session_id FROM operations)) LIMIT 1"
        if "sessions" not in own.tables() or not own.query(live):
            return
        seal = read_seal(own)
        # A command that lacked AGENT_SDK_DATABASE_URL leaves a session whose payments were refused.
        if not _has_live_operations(own) and _has_live_operations(database):
            return
    if seal and has_received(database, seal):
        return
    remedy = (
        f"It was moved to {seal.target}: use that database, or finish with `agent-sdk move`."
        if seal
        else "Move it with `agent-sdk move`, or unset AGENT_SDK_DATABASE_URL."
    )
    raise ConfigurationError(
        f"{home_store} holds a live journal that {database.name} lacks, so a payment could be "
        f"made twice. {remedy}",
        code="journal_not_moved",
    )
