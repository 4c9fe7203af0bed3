"""The store that release 0.1.0 wrote with every field and state, and what it reported of it.

stores/release-0.1.0/generate.py describes its contents.
"""

import json
import lzma
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

from agent_sdk.records import open_database
from agent_sdk.records.backups import copy_rows
from agent_sdk.records.migrate import apply_migrations
from agent_sdk.records.sqlite import SqliteDatabase

RELEASED_FORMAT = "0002_hosting"
# The keys that a migration renames in stored documents, as "PARENT.KEY": "NEW_KEY", such as
# "steps.wanted": "requested_action". PARENT is the released key of the enclosing object or list,
# or the type of the document for a top-level key. Any other stored key must keep its name.
RENAMES: dict[str, str] = {}


@cache
def read_fixture_text():
    path = Path(__file__).with_name("stores") / "release-0.1.0" / "store.json.xz"
    return lzma.decompress(path.read_bytes()).decode()


def install_store(data_directory, database_url=None):
    """Write the store, unmigrated, to `data_directory` or PostgreSQL. Returns the fixture."""
    fixture = json.loads(read_fixture_text().replace("/var/lib/agent-sdk", str(data_directory)))
    path = data_directory / ("source.db" if database_url else "records.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(fixture["sql"])
    if database_url:
        config = {"HOME": str(data_directory), "DATABASE_URL": database_url}
        with closing(SqliteDatabase(path)) as source, closing(open_database(config)) as target:
            apply_migrations(target, RELEASED_FORMAT)
            with target.transaction():
                copy_rows(source, target)
    return fixture


def apply_renames(value, parent):
    """The released JSON `value` with the keys that it has now. `parent` is its own key."""
    if isinstance(value, list):
        return [apply_renames(item, parent) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        RENAMES.get(f"{parent}.{key}", key): apply_renames(child, key)
        for key, child in value.items()
    }


def list_differences(expected, actual, path="", ignored_path=None):
    """Describe each leaf of the JSON `expected` that `actual` lacks. `actual` may add keys."""
    if path == ignored_path:
        return []
    if isinstance(expected, dict) and isinstance(actual, dict):
        pairs = [(key, child, actual.get(key, "(missing)")) for key, child in expected.items()]
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        pairs = zip(range(len(expected)), expected, actual, strict=True)
    elif expected == actual and isinstance(expected, bool) == isinstance(actual, bool):
        return []
    else:
        return [f"{path}: expected {expected!r:.200}, got {actual!r:.200}"]
    return [
        difference
        for key, expected_child, actual_child in pairs
        for difference in list_differences(
            expected_child, actual_child, f"{path}/{key}", ignored_path
        )
    ]
