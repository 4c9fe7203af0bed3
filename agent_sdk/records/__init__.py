"""Our own records: sessions, jobs, logs, the journal, and plugins' state."""

from collections.abc import Mapping
from pathlib import Path

from agent_sdk.records.database import Database, require_extra
from agent_sdk.records.jobs import Jobs
from agent_sdk.records.live_databases import ensure_same_database, remember_database
from agent_sdk.records.logs import Logs
from agent_sdk.records.migrate import migrate
from agent_sdk.records.seals import ensure_no_other_journal, read_seal
from agent_sdk.records.sessions import Sessions
from agent_sdk.records.sqlite import SqliteDatabase, sealed_error
from agent_sdk_core import ConfigurationError, Session

HOME_STORE = "records.db"
LEASE_SECONDS = 30


class Records:
    """An open store, in this version's format."""

    def __init__(self, config: Mapping[str, str]) -> None:
        home = Path(config["HOME"])
        self.database = database = open_database(config)
        if isinstance(database, SqliteDatabase) and (seal := read_seal(database)):
            raise sealed_error(database, seal.target)
        migrate(database, home / "backups")

        def ensure_live_database(session: Session) -> None:
            ensure_no_other_journal(database, home / HOME_STORE)
            ensure_same_database(home / HOME_STORE, database, session)

        def before_live_job(session: Session) -> None:
            ensure_live_database(session)
            for address in session.addresses.values():
                remember_database(home / HOME_STORE, database, address, session.uid)

        self.sessions = Sessions(database, ensure_live_database)
        self.jobs = Jobs(database, before_live_job)
        self.logs = Logs(database)


def store_path(config: Mapping[str, str]) -> Path | None:
    """The SQLite store's file, or None for PostgreSQL. Nothing is opened."""
    scheme, _, rest = config.get("DATABASE_URL", f"sqlite:///{HOME_STORE}").partition("://")
    if scheme.lower() in ("postgres", "postgresql"):
        return None
    if scheme.lower() == "sqlite" and rest.startswith("/") and rest.strip("/"):
        return Path(config["HOME"], Path(rest[1:]).expanduser())
    raise ConfigurationError(
        "AGENT_SDK_DATABASE_URL must look like sqlite:///PATH or "
        "postgresql://USER:PASSWORD@HOST:PORT/DATABASE.",
        code="bad_url",
    )


def open_database(config: Mapping[str, str]) -> Database:
    if path := store_path(config):
        return SqliteDatabase(path)
    require_extra("postgres", "PostgreSQL, which AGENT_SDK_DATABASE_URL names,")
    from agent_sdk.records.postgres import PostgresDatabase

    url = "postgresql://" + config["DATABASE_URL"].partition("://")[2]
    return PostgresDatabase(url, lease_seconds(config))


def lease_seconds(config: Mapping[str, str]) -> int:
    given = config.get("LEASE_SECONDS", str(LEASE_SECONDS))
    if not (given.isdecimal() and 1 <= int(given) <= 3600):
        raise ConfigurationError("AGENT_SDK_LEASE_SECONDS must be a whole number from 1 to 3600.")
    return int(given)
