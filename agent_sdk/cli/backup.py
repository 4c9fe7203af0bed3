"""`backup` and `restore`."""

import time
from pathlib import Path

import click

from agent_sdk.cli.options import json_flag
from agent_sdk.home import Home
from agent_sdk.records.backups import back_up
from agent_sdk.restoring import make_safe, restore_store
from agent_sdk_core import ConfigurationError, print_json


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@json_flag
@click.pass_obj
def backup(home: Home, /, file: Path | None, as_json: bool) -> None:
    """Copy the store to FILE, by default in the home folder's backups. Jobs may be running.

    Wallets are not in it: copy the home folder's wallets too.
    """
    name = time.strftime("records-%Y%m%dT%H%M%SZ.db", time.gmtime())
    file = file.expanduser().absolute() if file else home.folder / "backups" / name
    file = file / name if file.is_dir() else file
    if file.exists():
        raise ConfigurationError(f"{file} exists, and is never overwritten. Choose another name.")
    back_up(home.records.database, file)
    click.echo(f"The store was copied to {file}. Wallets are not in it.", err=True)
    if as_json:
        print_json({"file": str(file)})


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option(
    "--in-place", is_flag=True, help="Another tool restored the store: only make it safe."
)
@json_flag
@click.pass_obj
def restore(home: Home, /, file: Path | None, in_place: bool, as_json: bool) -> None:
    """Put the backup in FILE in the store's place.

    Later live payments are kept. Live sessions are paused, and approvals dropped.
    """
    if in_place == (file is not None):
        raise click.UsageError("Give either the backup's file or --in-place.")
    outcome = restore_store(home, file.expanduser()) if file else make_safe(home)
    lines = [
        f"The store is restored. Operations dropped before they were signed: {outcome.dropped}."
    ]
    if outcome.previous:
        lines.append(
            f"The store as it was is kept in {outcome.previous}. Live operations carried over "
            f"from it: {outcome.merged}."
        )
    if outcome.paused:
        lines.append(
            f"Live sessions are paused: {', '.join(map(str, outcome.paused))}. Their memory, "
            "settings and limits are as old as the backup. Check those, then run "
            "`agent-sdk resume --session ID`."
        )
    click.echo("\n".join(lines), err=True)
    if as_json:
        print_json(outcome)
