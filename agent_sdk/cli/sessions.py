"""`sessions`, `update`, `pause` and `resume`."""

from typing import Any

import click

from agent_sdk.cli.options import (
    changeable_flags,
    chosen_session,
    json_flag,
    session_flag,
    session_options,
)
from agent_sdk.home import Home
from agent_sdk.hosting.summaries import session_summaries, session_summary
from agent_sdk.sessions import set_paused
from agent_sdk_core import print_json, print_table, printable


@click.command()
@json_flag
@click.pass_obj
def sessions(home: Home, /, as_json: bool) -> None:
    """List every session, with its mode, last job and next run."""
    found = session_summaries(home, home.records.sessions.all())
    if as_json:
        print_json(found)
        return
    print_table(
        ["ID", "AGENT", "VERSION", "MODE", "STATUS", "LAST JOB", "NEXT RUN", "WALLET"],
        [
            [
                *(each["sessionId"], each["agent"], each["version"], each["mode"], each["status"]),
                each["lastJob"] and "{status} {scheduledAt}".format(**each["lastJob"]),
                each["nextRunAt"],
                " ".join(each["addresses"].values()),
            ]
            for each in found
        ],
        "No sessions yet. `agent-sdk run` starts one.",
    )


@click.command()
@session_flag
@changeable_flags
@click.option("--version", metavar="VERSION", help="Move to that version, or to `latest`.")
@json_flag
@click.pass_obj
def update(
    home: Home, /, session_id: int | None, version: str | None, as_json: bool, **flags: Any
) -> None:
    """Change a session. A running job obeys new limits at once, and gets new settings next time.

    --allocate, --limit and --allow each replace all the earlier values of that flag.
    """
    from agent_sdk.hosting import publishing

    if not (version or any(flags.values())):
        raise click.UsageError("Say what to change, as with --setting KEY=VALUE.")
    record = chosen_session(home, session_id, to_change=True)
    record = publishing.update(home, record, session_options(**flags), version)
    if as_json:
        print_json(session_summary(home, record))


@click.command()
@session_flag
@json_flag
@click.pass_obj
def pause(home: Home, /, session_id: int | None, as_json: bool) -> None:
    """Stop a session from signing anything new, in a running job too. Resting orders stay."""
    record = set_paused(home, chosen_session(home, session_id, to_change=True), paused=True)
    with home.view(record) as runtime:
        resting = {
            each.id: each.summary for each in runtime.road.open() if each.status == "resting"
        }
    for operation_id, summary in resting.items():
        click.echo(f"Still resting: {operation_id}, {printable(summary)}")
    if as_json:
        print_json(session_summary(home, record) | {"resting": list(resting)})


@click.command()
@session_flag
@json_flag
@click.pass_obj
def resume(home: Home, /, session_id: int | None, as_json: bool) -> None:
    """Let a paused session sign, and be scheduled, again."""
    record = set_paused(home, chosen_session(home, session_id, to_change=True), paused=False)
    if as_json:
        print_json(session_summary(home, record))
