"""Moving a SQLite store to PostgreSQL. At no moment can both take a payment."""

import secrets
from contextlib import closing
from pathlib import Path

from agent_sdk.records.backups import copy_rows
from agent_sdk.records.database import Database
from agent_sdk.records.jobs import Jobs
from agent_sdk.records.migrate import known_migrations, migrate, pending_migrations
from agent_sdk.records.seals import Seal, has_received, mark_received, read_seal, write_seal
from agent_sdk.records.sqlite import SqliteDatabase
from agent_sdk_core import ConfigurationError, UnavailableError


def move_store(path: Path, target: Database, backups: Path) -> bool:
    """Seal the store at `path`, then copy it in one commit. False if that had been done."""
    if not path.is_file():
        raise ConfigurationError(f"There is no store at {path}. Name it with --from PATH.")
    migrate(target, backups)
    with closing(SqliteDatabase(path)) as source:
        # No session can start in the target between the check and the last row.
        with target.transaction():
            seal = read_seal(source)
            if copying := not (seal and has_received(target, seal)):
                _ensure_empty(target)
                seal = _resume(source, seal, target) if seal else _seal(source, target, backups)
                copy_rows(source, target)
                mark_received(target, seal)
        source.query("UPDATE seal SET done = 1")
    return copying


def _ensure_empty(target: Database) -> None:
    if any(target.query(f"SELECT 1 FROM {table} LIMIT 1") for table in ("sessions", "versions")):
        raise ConfigurationError(
            f"{target.name} already has sessions or versions, and two stores cannot be merged. "
            "Move to an empty database.",
            code="target_not_empty",
        )
    # Without a session, this is only what plugins have cached.
    target.query("DELETE FROM state")


def _seal(source: SqliteDatabase, target: Database, backups: Path) -> Seal:
    migrate(source, backups)
    seal, jobs = Seal(secrets.token_hex(16), target.name, False), Jobs(source, lambda _: None)
    # Jobs that died are marked first. No job can begin inside the transaction, or after it.
    jobs.running()
    with source.transaction():
        if busy := source.query("SELECT id FROM sessions WHERE job_id IS NOT NULL ORDER BY id"):
            raise UnavailableError(
                f"Session {', '.join(str(number) for (number,) in busy)} is running a job. "
                "Nothing was moved. Stop the host, and try again when the job has ended.",
                code="session_busy",
            )
        write_seal(source, seal)
    return seal


def _resume(source: SqliteDatabase, seal: Seal, target: Database) -> Seal:
    if seal.done or seal.target != target.name:
        raise ConfigurationError(
            f"{source.name} was sealed for {seal.target}, which may have made payments since. "
            "It cannot be moved a second time: copy that database with pg_dump.",
            code="store_moved",
        )
    if pending_migrations(source):
        raise ConfigurationError(
            f"An agent-sdk older than format {max(known_migrations())} began this move. "
            "Finish it with that version, into an empty database.",
            code="store_moved",
        )
    return seal
