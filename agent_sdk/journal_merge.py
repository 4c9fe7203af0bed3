"""Copying one SQLite store's live journal into another, so that a restore forgets no payment."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import batched

from agent_sdk.home import Home
from agent_sdk.records import Records
from agent_sdk.records.database import Database, placeholders
from agent_sdk.records.documents import load
from agent_sdk.records.journal import IDS_PER_STATEMENT
from agent_sdk.records.sessions import SessionRecord
from agent_sdk_core import Operation, import_operations


def merge_live_journal(source: Records, home: Home) -> int:
    """Add the live operations that `home` lacks or has in an earlier state, and count them."""
    target, imported_ids = home.records.database, set[str]()
    with target.transaction():
        target.query_many(
            "INSERT OR IGNORE INTO signed_references VALUES (?)",
            source.database.query("SELECT reference FROM signed_references"),
        )
        by_uid = {record.session.uid: record for record in home.records.sessions.all()}
        for record in source.sessions.all():
            if record.session.mode == "live":
                stored = by_uid.get(record.session.uid)
                imported_ids.update(_merge_session(source.database, record, home, stored))
        slots = "SELECT lane, sequence, operation_id, released FROM slots WHERE ledger = 'live'"
        target.query_many(
            "INSERT OR REPLACE INTO slots VALUES ('live', ?, ?, ?, ?)",
            [row for row in source.database.query(slots) if row[2] in imported_ids],
        )
    return len(imported_ids)


def _merge_session(
    source: Database, record: SessionRecord, home: Home, stored: SessionRecord | None
) -> Iterator[str]:
    """Yield the imported operations' ids. A session that `home` lacks is added as ended."""
    has_accounts = stored is not None and stored.id == record.id
    # The backup may lack its version, and may use its id for another session.
    stored = stored or home.records.sessions.add(
        replace(record, session=replace(record.session, id=0), status="ended", version=None)
    )
    numbers = source.query(
        "SELECT number FROM operations WHERE session_id = ? ORDER BY 1", record.id
    )
    with home.view(stored) as runtime:
        for page in batched((number for (number,) in numbers), IDS_PER_STATEMENT, strict=False):
            rows = source.query(
                f"SELECT document FROM operations WHERE number IN ({placeholders(page)}) "
                "ORDER BY number",
                *page,
            )
            operations = [load(Operation, document) for (document,) in rows]
            if not has_accounts:
                operations = [
                    replace(each, session_id=stored.id, reservations=()) for each in operations
                ]
            yield from import_operations(runtime, operations)
