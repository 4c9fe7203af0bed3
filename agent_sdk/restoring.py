"""Putting a backup in the store's place, so that nothing that it has forgotten is paid again."""

import os
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent_sdk.adoption import open_wallet_view
from agent_sdk.approvals import sessions_with_open_operations
from agent_sdk.home import Home
from agent_sdk.hosting.presence import sole_host
from agent_sdk.hosting.publishing import schedule_of
from agent_sdk.journal_merge import merge_live_journal
from agent_sdk.records import HOME_STORE, Records, open_database
from agent_sdk.records.backups import back_up
from agent_sdk.records.migrate import HISTORY
from agent_sdk.records.seals import read_seal
from agent_sdk.records.sqlite import SqliteDatabase, sealed_error
from agent_sdk_core import ConfigurationError, Runtime, WalletHistory


@dataclass(slots=True)
class Restored:
    # The live sessions.
    paused: list[int] = field(default_factory=list)
    # How many operations were held, or had a step still to sign.
    dropped: int = 0
    # How many live operations were copied from the store that was replaced.
    merged: int = 0
    # Where the store that was replaced is kept.
    previous: Path | None = None


def make_safe(home: Home) -> Restored:
    """Pause live sessions, skip their past slots, and drop whatever would be signed next."""
    restored, now = Restored(), home.clock.now()
    with sole_host(home, "Stop it first."):
        records = home.records.sessions.all()
        live_sessions = [record.session for record in records if record.session.mode == "live"]
        with open_wallet_view(home, {}) as runtime:
            for wallet in {
                each for session in live_sessions for each in session.addresses.values()
            }:
                WalletHistory(runtime).reset_checks(wallet)
        for record in records:
            if record.session.mode == "live" and record.status != "ended":
                home.records.sessions.set_status(record.id, "paused")
                restored.paused.append(record.id)
                # Any slot until now may have run, and paid, since the backup.
                if schedule := schedule_of(home, record):
                    home.schedules.move(record.id, schedule.after(now, now))
        for record in sessions_with_open_operations(home):
            with home.view(record) as runtime:
                restored.dropped += _drop_unsigned_steps(runtime)
    return restored


def _drop_unsigned_steps(runtime: Runtime) -> int:
    road = runtime.road
    unsigned = [
        each.id
        for each in road.open()
        if each.hold or (each.awaits_signature and each.step.sequence is None)
    ]
    road.want(unsigned, "cancel")
    # What is in flight is still followed, but its next step may have been paid since, so lapses.
    with runtime.journal.transaction():
        runtime.journal.save([replace(o, deadline=0, revision=o.revision + 1) for o in road.open()])
    return len(unsigned)


def restore_store(home: Home, backup: Path) -> Restored:
    """The backup is checked and made safe in a copy, which then replaces the store in one step."""
    store = open_database(home.config)
    if not isinstance(store, SqliteDatabase):
        raise ConfigurationError(
            "`restore` replaces a SQLite store. For PostgreSQL, restore without "
            "AGENT_SDK_DATABASE_URL and then `agent-sdk move` to an empty database; or use "
            "pg_restore, and then `agent-sdk restore --in-place`."
        )
    if not backup.is_file() or not _is_whole_store(backup):
        raise ConfigurationError(
            f"{backup} is missing, damaged, or not a backup of a store. Nothing was changed.",
            code="bad_backup",
        )
    with closing(store), tempfile.TemporaryDirectory(dir=store.path.parent) as scratch:
        _ensure_unused(store)
        copy = Path(scratch, "restored.db")
        _copy(backup, copy)
        config = {"HOME": scratch, "DATABASE_URL": f"sqlite:///{copy.name}"}
        staged = Home(config=config, plugins=home.plugins)
        with closing(staged.records.database):
            merged_count = _merge_replaced_store(store, staged, Path(scratch, "replaced"))
            restored = replace(make_safe(staged), merged=merged_count)
            staged.records.database.query("PRAGMA journal_mode = wal")
        _ensure_unused(store)
        restored.previous = _replace(store, copy, home.folder / "backups")
    return restored


def _merge_replaced_store(store: SqliteDatabase, staged: Home, data_directory: Path) -> int:
    """Copy the live journal of `store`, unless it is missing or damaged, into `staged`."""
    if not _is_whole_store(store.path):
        return 0
    if seal := read_seal(store):
        raise sealed_error(store, seal.target)
    # A copy, so that a migration leaves the store itself unchanged.
    data_directory.mkdir()
    _copy(store.path, data_directory / HOME_STORE)
    replaced = Records({"HOME": str(data_directory)})
    with closing(replaced.database):
        return merge_live_journal(replaced, staged)


def _is_whole_store(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(f"SELECT 1 FROM {HISTORY}, sessions, operations LIMIT 1")
            return bool(connection.execute("PRAGMA quick_check").fetchall() == [("ok",)])
    except sqlite3.Error:
        return False


def _ensure_unused(store: SqliteDatabase) -> None:
    if users := store.users():
        raise ConfigurationError(
            f"The store is in use by {'; '.join(users)}. Stop that, and try again.",
            code="store_in_use",
        )


def _replace(store: SqliteDatabase, copy: Path, backups: Path) -> Path | None:
    """Returns where the store's old contents are kept, if it had any."""
    backups.mkdir(mode=0o700, parents=True, exist_ok=True)
    moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    previous = backups / f"before-restore-{moment}-{os.getpid()}.db"
    is_new = store.path.stat().st_size == 0
    if _is_whole_store(store.path):
        back_up(store, previous)
    elif not is_new:
        for ending in ("", "-wal", "-shm"):
            if (damaged := Path(f"{store.path}{ending}")).exists():
                shutil.move(damaged, f"{previous}{ending}")
    _copy(copy, store.path)
    return None if is_new else previous


def _copy(source: Path, target: Path) -> None:
    if not target.exists():
        target.touch(mode=0o600)
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)
