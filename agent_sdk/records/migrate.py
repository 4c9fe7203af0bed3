"""Brings a store to this version's format, or refuses one that is newer."""

import time
from pathlib import Path

from agent_sdk.records.database import BUSY_SECONDS, Database
from agent_sdk_core import ConfigurationError, UnavailableError, redact

MIGRATIONS = Path(__file__).with_name("migrations")
HISTORY = "schema_migration"


def known_migrations() -> set[str]:
    return {path.stem for path in MIGRATIONS.glob("[0-9]*.py")}


def applied_migrations(database: Database) -> set[str]:
    rows = database.query(f"SELECT name FROM {HISTORY}") if HISTORY in database.tables() else []
    return {name for (name,) in rows}


def pending_migrations(database: Database) -> set[str]:
    """The migrations that the store lacks. It is only read."""
    applied, known = applied_migrations(database), known_migrations()
    if applied - known:
        raise ConfigurationError(
            f"The store {database.name} was written by a newer agent-sdk (format "
            f"{max(applied - known)}; this one knows {max(known)}). It was left untouched. "
            "Upgrade agent-sdk.",
            code="store_too_new",
        )
    return known - applied


def migrate(database: Database, backups: Path) -> None:
    """Open the store for this code. One that holds anything is first copied into `backups`."""
    known, pending = known_migrations(), set[str]()
    database.attend(len(known), lambda: pending.update(pending_migrations(database)))
    if not pending:
        return
    if (lock := database.lock("migration", wait=BUSY_SECONDS)) is None:
        raise UnavailableError(
            f"Another process is migrating {database.name}. Try again.", code="store_unavailable"
        )
    try:
        if not (pending := pending_migrations(database)):
            return
        if pending != known:
            from agent_sdk.records.backups import back_up

            _ensure_no_older_code(database, len(known))
            moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            back_up(database, backups / f"before-{min(pending)[:4]}-{moment}.db")
        apply_migrations(database, max(known))
    finally:
        lock.release()


def _ensure_no_older_code(database: Database, code_format: int) -> None:
    if older := database.users(older_than=code_format):
        raise UnavailableError(
            f"The store {database.name} needs a migration, but an older agent-sdk has it open: "
            f"{'; '.join(older)}. It was left untouched. Stop that, and try again.",
            code="store_in_use",
        )


def apply_migrations(database: Database, up_to: str) -> None:
    import peewee
    from playhouse.migrations import Runner

    engine = database.for_migrations()
    try:
        Runner(engine, str(MIGRATIONS), HISTORY).up(up_to)
    except peewee.PeeweeException as error:
        raise UnavailableError(
            f"The store {database.name} could not be set up: {redact(str(error))}.",
            code="store_unavailable",
        ) from None
    finally:
        engine.close()
