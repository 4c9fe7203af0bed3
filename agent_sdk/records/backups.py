"""Copying a whole store: into a backup file, or into another database."""

import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from agent_sdk.records.database import BUSY_SECONDS, Database
from agent_sdk.records.file_lock import connect
from agent_sdk.records.migrate import HISTORY, applied_migrations, apply_migrations
from agent_sdk.records.sqlite import SqliteDatabase
from agent_sdk_core import UnavailableError


def copy_rows(source: Database, target: Database) -> None:
    """Copy into an empty store of the same format. Call it inside a transaction of `target`."""
    wanted = set(target.tables()) - {HISTORY}
    for table in source.dump():
        if table.name in wanted:
            target.load(table)


def back_up(database: Database, path: Path) -> None:
    """Write the store, as of one moment, to a private SQLite file that appears only when whole."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".backup-", dir=path.parent) as folder:
            with closing(SqliteDatabase(Path(folder, "store.db"))) as copy:
                _fill(copy, database)
                # The log's pages go into the file, which then stands alone.
                copy.query("PRAGMA journal_mode = delete")
            copy.path.replace(path)
    except (OSError, sqlite3.Error) as error:
        raise UnavailableError(
            f"The backup {path} could not be written: {error}. Check that its folder can be "
            "written to, and that its disk has room.",
            code="backup_failed",
        ) from None


def _fill(copy: SqliteDatabase, database: Database) -> None:
    if isinstance(database, SqliteDatabase):
        with (
            closing(connect(database.path, BUSY_SECONDS)) as source,
            closing(connect(copy.path, 0)) as target,
        ):
            source.backup(target)
        return
    apply_migrations(copy, max(applied_migrations(database)))
    with copy.transaction():
        copy_rows(database, copy)
