"""Published versions, schedules, and what sessions were worth."""

import peewee

SCHEMA = """
CREATE TABLE versions (
    id {serial}, agent TEXT NOT NULL, name TEXT NOT NULL, digest TEXT NOT NULL,
    entry TEXT NOT NULL, files INTEGER NOT NULL, created_at DOUBLE PRECISION NOT NULL,
    archive {blob} NOT NULL, UNIQUE (agent, name));

CREATE TABLE schedules (session_id BIGINT PRIMARY KEY, due_at DOUBLE PRECISION);
CREATE INDEX schedules_by_time ON schedules (due_at);

CREATE TABLE portfolios (
    session_id BIGINT PRIMARY KEY, updated_at DOUBLE PRECISION NOT NULL, document TEXT NOT NULL);

CREATE TABLE session_values (
    session_id BIGINT NOT NULL, valued_at DOUBLE PRECISION NOT NULL, usd TEXT NOT NULL,
    PRIMARY KEY (session_id, valued_at));

CREATE INDEX jobs_that_settled ON jobs (started_at) WHERE command = 'settle'
"""


def up(migrator: object, db: peewee.Database) -> None:
    if isinstance(db, peewee.SqliteDatabase):
        schema = SCHEMA.format(serial="INTEGER PRIMARY KEY", blob="BLOB")
    else:
        schema = SCHEMA.format(serial="BIGSERIAL PRIMARY KEY", blob="BYTEA")
    for statement in schema.split(";"):
        db.execute_sql(statement)
