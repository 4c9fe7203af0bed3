"""Signed references, stable agent ids, and the times that a corrected clock can invalidate.

It also repairs operations whose plugin stored a value of the wrong type.
"""

import json
import time
from collections.abc import Iterator
from decimal import ROUND_UP, Decimal
from typing import Any

import peewee

SCHEMA = """
CREATE TABLE signed_references (reference TEXT PRIMARY KEY);

ALTER TABLE sessions ADD COLUMN agent_id TEXT;
UPDATE sessions SET agent_id = agent;
CREATE INDEX sessions_by_agent_id ON sessions (agent_id);
CREATE TABLE separate_agents (
    agent_id TEXT NOT NULL, other_id TEXT NOT NULL, PRIMARY KEY (agent_id, other_id));
DROP INDEX operations_by_key;
CREATE INDEX operations_by_key ON operations (ledger, idempotency_key, agent)
    WHERE idempotency_key IS NOT NULL;
ALTER TABLE versions ADD COLUMN source_path TEXT;

ALTER TABLE schedules ADD COLUMN computed_at DOUBLE PRECISION;
UPDATE schedules SET computed_at = due_at;
CREATE INDEX schedules_by_computation ON schedules (computed_at);
ALTER TABLE accounts ADD COLUMN rewound_bucket INTEGER;
CREATE INDEX accounts_by_minute ON accounts (ledger, bucket)
    WHERE bucket < 2147483647 AND rewound_bucket IS NULL
"""
USED_SESSIONS = """
SELECT document FROM sessions WHERE mode = 'live'
    AND (status IN ('open', 'paused') OR id IN (SELECT session_id FROM operations))
"""
PAGE_SIZE = 1000
# The types of the fields that a plugin sets, by the key of the object or list that has them.
FIELD_TYPES: dict[str, dict[str, Any]] = {
    "operation": {"summary": str, "network": str},
    "steps": {"name": str, "lane": str | None, "landed": str | None, "call": dict, "notes": dict},
    "attempts": {"reference": str, "payload": str, "signed_at": int | float, "notes": dict},
    **{key: {"code": str, "message": str} for key in ("failure", "stop_reason")},
    **{key: {"unknown": str | None} for key in ("declared", "effects", "approved")},
    **{key: {"party": str | None, "amount": int} for key in ("outflows", "inflows")},
    "reservations": dict.fromkeys(("amount", "cap", "kept", "wasted"), int),
    "changes": {"amount": int},
}


def up(migrator: object, db: peewee.Database) -> None:
    for statement in SCHEMA.split(";"):
        db.execute_sql(statement)
    parameter = db.param
    insert = f"INSERT INTO signed_references VALUES ({parameter}) ON CONFLICT DO NOTHING"
    update = f"UPDATE operations SET document = {parameter} WHERE number = {parameter}"
    for number, ledger, operation in _iterate_operations(db):
        if _repair_fields(operation, "operation", operation["created_at"]):
            # Queries match `"key":"value"` in the document, so it must stay compact.
            db.execute_sql(update, [json.dumps(operation, separators=(",", ":")), number])
        for step in operation.get("steps", ()) if ledger == "live" else ():
            for attempt in step.get("attempts", ()):
                db.execute_sql(insert, [attempt["reference"]])
    _repair_amounts(db)
    wallets = {
        address
        for (document,) in db.execute_sql(USED_SESSIONS).fetchall()
        for address in json.loads(document)["session"].get("addresses", {}).values()
    }
    for wallet in wallets:
        db.execute_sql(
            f"INSERT INTO state VALUES ({', '.join([parameter] * 5)})",
            ["(wallets)", wallet, b"(migrated)", b"", time.time()],
        )


def _repair_fields(node: object, name: str, created_at: float) -> int:
    """Convert each value that lacks its type in `FIELD_TYPES`. Returns their count."""
    if isinstance(node, list):
        return sum(_repair_fields(item, name, created_at) for item in node)
    if not isinstance(node, dict):
        return 0
    repaired_count = 0
    for key, value in node.items():
        expected_type = FIELD_TYPES[name].get(key, object)
        if key in FIELD_TYPES:
            repaired_count += _repair_fields(value, key, created_at)
        elif not isinstance(value, expected_type):
            repaired_count += 1
            if key == "signed_at":
                node[key] = created_at
            elif expected_type is int:
                node[key] = _round_up(value)
            else:
                node[key] = {"value": value} if expected_type is dict else json.dumps(value)
    return repaired_count


def _repair_amounts(db: peewee.Database) -> None:
    """Round the totals and history entries that an operation's non-integer amount reached."""
    parameter = db.param
    for (amount,) in db.execute_sql("SELECT DISTINCT amount FROM accounts").fetchall():
        if not amount.lstrip("-").isdigit():
            update = f"UPDATE accounts SET amount = {parameter} WHERE amount = {parameter}"
            db.execute_sql(update, [str(_round_up(amount)), amount])
    for number, document in db.execute_sql("SELECT number, document FROM changes").fetchall():
        if _repair_fields(change := json.loads(document), "changes", 0):
            update = f"UPDATE changes SET document = {parameter} WHERE number = {parameter}"
            db.execute_sql(update, [json.dumps(change), number])


def _round_up(amount: object) -> object:
    """To whole base units, away from zero. A non-number is kept, so that the rest migrates."""
    try:
        return int(Decimal(str(amount)).to_integral_value(ROUND_UP))
    except ArithmeticError, ValueError:
        return amount


def _iterate_operations(db: peewee.Database) -> Iterator[tuple[int, str, dict[str, Any]]]:
    select = (
        f"SELECT number, ledger, document FROM operations WHERE number > {db.param} "
        f"ORDER BY number LIMIT {PAGE_SIZE}"
    )
    last_number = 0
    while rows := db.execute_sql(select, [last_number]).fetchall():
        last_number = rows[-1][0]
        yield from ((number, ledger, json.loads(document)) for number, ledger, document in rows)
