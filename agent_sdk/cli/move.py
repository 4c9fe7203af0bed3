"""`move`."""

from contextlib import closing
from pathlib import Path

import click

from agent_sdk.cli.options import json_flag
from agent_sdk.home import Home
from agent_sdk.records import HOME_STORE, open_database, store_path
from agent_sdk.records.moving import move_store
from agent_sdk_core import ConfigurationError, print_json


@click.command()
@click.option(
    "--from",
    "path",
    type=click.Path(path_type=Path),
    help="The SQLite store. Default: the one in the home folder.",
)
@json_flag
@click.pass_obj
def move(home: Home, /, path: Path | None, as_json: bool) -> None:
    """Move the SQLite store to the PostgreSQL database in AGENT_SDK_DATABASE_URL.

    The old store is sealed first. If the move is cut short, run it again.
    """
    if store_path(home.config):
        raise ConfigurationError(
            "Set AGENT_SDK_DATABASE_URL to the PostgreSQL database to move to.",
            code="needs_postgres",
        )
    source = path or home.folder / HOME_STORE
    with closing(open_database(home.config)) as target:
        copied = move_store(source, target, home.folder / "backups")
        [(sessions,)] = target.query("SELECT COUNT(*) FROM sessions")
        [(unsettled,)] = target.query("SELECT COUNT(*) FROM operations WHERE phase = 'open'")
    click.echo(
        f"{source} {'is now' if copied else 'was already'} in {target.name}. Sessions: {sessions}. "
        f"Open operations: {unsettled}. Keep AGENT_SDK_DATABASE_URL set from now on.",
        err=True,
    )
    if as_json:
        print_json({"copied": copied, "sessions": sessions, "openOperations": unsettled})
