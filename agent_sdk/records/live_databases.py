"""The data directory's record of which other database holds each wallet's live journal.

Without it, a command that lacks AGENT_SDK_DATABASE_URL would start a second journal.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from agent_sdk.records.database import Database
from agent_sdk_core import ConfigurationError, Session

DIRECTORY_NAME = "live-databases"


class _Marker(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    version: Literal[1] = 1
    database: str
    # Identifies the database under another URL too, such as after a failover.
    session_uid: str | None


def ensure_same_database(home_store: Path, database: Database, session: Session) -> None:
    """Refuse live work if a wallet of `session` last ran live on another database."""
    for address in session.addresses.values():
        marker = _read_marker(home_store, address)
        # A database that was emptied under the same name is left to the wallet history check.
        if marker is None or marker.database == database.name:
            continue
        sql = "SELECT 1 FROM sessions WHERE mode = 'live' AND document LIKE ? LIMIT 1"
        if not (marker.session_uid and database.query(sql, f'%"{marker.session_uid}"%')):
            raise ConfigurationError(
                f"The journal of the wallet {address} is in {marker.database}, but this command "
                f"uses {database.name}, so a payment could be made twice. Set "
                "AGENT_SDK_DATABASE_URL to that database, here or in config.toml. If it is lost "
                f"for good, run `agent-sdk wallet adopt {address}`.",
                code="wrong_database",
            )


def remember_database(
    home_store: Path, database: Database, address: str, session_uid: str | None
) -> str | None:
    """Record `database` for the wallet. Returns the name of another one that it replaces."""
    marker = _read_marker(home_store, address)
    previous = marker.database if marker and marker.database != database.name else None
    if marker and not previous and (marker.session_uid or not session_uid):
        return None
    path = _get_marker_path(home_store, address)
    # The directory's own store needs no marker: `ensure_no_other_journal` finds it.
    if database.name == str(home_store):
        if marker:
            path.unlink(missing_ok=True)
        return previous
    # On a read-only or full disk, the wallet history check remains.
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        temporary_path = path.with_name(f".{address}-{os.getpid()}")
        document = _Marker(database=database.name, session_uid=session_uid).model_dump_json()
        temporary_path.write_text(document, encoding="utf-8")
        temporary_path.replace(path)
    return previous


def _get_marker_path(home_store: Path, address: str) -> Path:
    return home_store.with_name(DIRECTORY_NAME) / address


def _read_marker(home_store: Path, address: str) -> _Marker | None:
    try:
        return _Marker.model_validate_json(_get_marker_path(home_store, address).read_bytes())
    except OSError, ValueError:
        return None
