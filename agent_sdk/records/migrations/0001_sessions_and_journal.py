"""Sessions, jobs, logs, the journal and plugins' state."""

import peewee

SCHEMA = """
CREATE TABLE sessions (
    id {serial}, agent TEXT NOT NULL, mode TEXT NOT NULL, status TEXT NOT NULL,
    job_id TEXT, created_at DOUBLE PRECISION NOT NULL, document TEXT NOT NULL);
CREATE INDEX sessions_by_agent ON sessions (agent, status);

CREATE TABLE jobs (
    number {serial}, session_id BIGINT NOT NULL, id TEXT NOT NULL, command TEXT NOT NULL,
    scheduled_at TEXT NOT NULL, status TEXT NOT NULL, started_at DOUBLE PRECISION NOT NULL,
    ended_at DOUBLE PRECISION, error TEXT, operations TEXT NOT NULL, UNIQUE (id, session_id));
CREATE INDEX jobs_by_session ON jobs (session_id, number);

CREATE TABLE logs (
    id {serial}, session_id BIGINT NOT NULL, job_id TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL, is_error INTEGER NOT NULL, text TEXT NOT NULL);
CREATE INDEX logs_by_session ON logs (session_id, id);

CREATE TABLE operations (
    number {serial}, id TEXT NOT NULL UNIQUE, revision INTEGER NOT NULL, ledger TEXT NOT NULL,
    agent TEXT NOT NULL, session_id BIGINT NOT NULL, wallet TEXT NOT NULL, idempotency_key TEXT,
    fingerprint TEXT NOT NULL, asked_in TEXT NOT NULL, joinable INTEGER NOT NULL,
    phase TEXT NOT NULL, held_lock TEXT, document TEXT NOT NULL);
CREATE INDEX operations_by_job ON operations (session_id, asked_in);
CREATE INDEX operations_by_key ON operations (ledger, agent, idempotency_key)
    WHERE idempotency_key IS NOT NULL;
CREATE INDEX operations_joinable ON operations (session_id, fingerprint) WHERE joinable = 1;
CREATE INDEX operations_open ON operations (ledger, number) WHERE phase = 'open';
CREATE INDEX operations_not_final ON operations (ledger, number) WHERE phase = 'not final';
CREATE INDEX operations_locks ON operations (ledger, held_lock) WHERE held_lock IS NOT NULL;

CREATE TABLE slots (
    ledger TEXT NOT NULL, lane TEXT NOT NULL, sequence BIGINT NOT NULL,
    operation_id TEXT NOT NULL, released INTEGER NOT NULL, PRIMARY KEY (ledger, lane, sequence));
CREATE INDEX slots_released ON slots (ledger, lane, released) WHERE released = 1;

CREATE TABLE accounts (
    ledger TEXT NOT NULL, account {blob} NOT NULL, bucket INTEGER NOT NULL, amount TEXT NOT NULL,
    PRIMARY KEY (ledger, account, bucket));

CREATE TABLE changes (
    number {serial}, session_id BIGINT NOT NULL, job_id TEXT NOT NULL, operation_id TEXT NOT NULL,
    happened_at DOUBLE PRECISION NOT NULL, document TEXT NOT NULL);
CREATE INDEX changes_by_job ON changes (session_id, job_id);
CREATE INDEX changes_by_operation ON changes (operation_id);

CREATE TABLE state (
    plugin TEXT NOT NULL, scope TEXT NOT NULL, name {blob} NOT NULL, value {blob} NOT NULL,
    updated_at DOUBLE PRECISION NOT NULL, PRIMARY KEY (plugin, scope, name))
"""


def up(migrator: object, db: peewee.Database) -> None:
    if isinstance(db, peewee.SqliteDatabase):
        schema = SCHEMA.format(serial="INTEGER PRIMARY KEY", blob="BLOB")
    else:
        schema = SCHEMA.format(serial="BIGSERIAL PRIMARY KEY", blob="BYTEA")
    for statement in schema.split(";"):
        db.execute_sql(statement)
