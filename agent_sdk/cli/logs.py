"""`logs`."""

import time
from contextlib import suppress

import click

from agent_sdk.cli.options import announce, chosen_session, json_flag, session_flag
from agent_sdk.home import Home
from agent_sdk.records.logs import LogLine
from agent_sdk_core import iso_time, print_json

FOLLOW_SECONDS = 0.25


def _show(line: LogLine) -> None:
    # Indented, so that a message cannot pass for further lines of the log.
    text = line.text.replace("\n", "\n    ")
    click.echo(f"{iso_time(line.created_at)} {'ERROR' if line.is_error else 'INFO '} {text}")


@click.command()
@session_flag
@click.option("-n", "--lines", type=click.IntRange(1), default=1000, help="How many (1000).")
@click.option("-f", "--follow", is_flag=True, help="Keep showing new lines.")
@json_flag
@click.pass_obj
def logs(home: Home, /, session_id: int | None, lines: int, follow: bool, as_json: bool) -> None:
    """Show the end of a session's log. Debug lines are never in it."""
    record = chosen_session(home, session_id)
    announce(record)
    found = home.records.logs.read(record.id, limit=lines)
    if as_json and not follow:
        print_json([line.summary() for line in found])
        return
    last = 0
    with suppress(KeyboardInterrupt):
        while True:
            for line in found:
                last = line.id
                print_json(line.summary()) if as_json else _show(line)
            if not follow:
                return
            time.sleep(0 if found else FOLLOW_SECONDS)
            found = home.records.logs.read(record.id, limit=1000, after=last)
