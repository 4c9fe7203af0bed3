"""`operations`."""

from contextlib import AbstractContextManager
from typing import Literal

import click

from agent_sdk.cli.options import announce, chosen_session, json_flag, session_flag
from agent_sdk.home import Home
from agent_sdk.jobs import settling
from agent_sdk.records.sessions import SessionRecord
from agent_sdk_core import Runtime, describe, print_json, print_table

WAIT_SECONDS = 60


def _working_on(home: Home, record: SessionRecord) -> AbstractContextManager[Runtime]:
    """A settle job; or, beside a running job, a view, which can still bump and cancel."""
    home.records.jobs.reap(record.session)
    return home.view(record) if home.records.jobs.holder(record.id) else settling(home, record)


@click.command()
@click.argument(
    "action", default="list", type=click.Choice(["list", "show", "settle", "bump", "cancel"])
)
@click.argument("ids", nargs=-1)
@session_flag
@json_flag
@click.pass_obj
def operations(
    home: Home,
    /,
    action: Literal["list", "show", "settle", "bump", "cancel"],
    ids: tuple[str, ...],
    session_id: int | None,
    as_json: bool,
) -> None:
    """List a session's open operations, or act on them by id or idempotency key.

    \b
    show ID      one operation, open or ended
    settle [ID]  look at each, send again what is missing, and wait a minute for those named
    bump ID      offer a higher fee
    cancel ID    try to cancel; the chain or venue decides
    """
    if action in ("show", "bump", "cancel") and not ids:
        raise click.UsageError(f"Name the operation: agent-sdk operations {action} ID")
    looking = action in ("list", "show")
    record = chosen_session(home, session_id, to_change=not looking)
    announce(record)
    with home.view(record) if looking else _working_on(home, record) as runtime:
        road = runtime.road
        if action == "bump" or action == "cancel":
            found = road.want(ids, action)
        elif action == "settle" and ids:
            found = [road.follow(each, timeout=WAIT_SECONDS) for each in ids]
        else:
            found = [road.find(each) for each in ids] or road.open(refresh=not looking)
        shown = [describe(road, each) for each in found]
    if as_json:
        print_json(shown)
        return
    print_table(
        ["ID", "STATUS", "CREATED", "WHAT", "HASH", "ERROR"],
        [[o.id, o.status, o.createdAt, o.summary, o.tx_hash, o.error] for o in shown],
        "No operation is open.",
    )
