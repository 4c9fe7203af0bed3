"""`approvals`."""

from collections.abc import Iterator, Sequence
from typing import Literal

import click

from agent_sdk.approvals import (
    Suggestion,
    approve_and_send,
    decide,
    reopen_suggestion,
    session_of,
    sessions_with_open_operations,
    suggestions,
)
from agent_sdk.cli.options import announce, json_flag, session_flag
from agent_sdk.home import Home
from agent_sdk_core import OperationInfo, print_json, print_table, printable

GOOD_ENDS = frozenset({"approved", "pending", "resting", "succeeded"})


@click.command()
@click.argument(
    "action", default="list", type=click.Choice(["list", "approve", "reject", "reopen"])
)
@click.argument("ids", nargs=-1)
@session_flag
@json_flag
@click.pass_obj
def approvals(
    home: Home,
    /,
    action: Literal["list", "approve", "reject", "reopen"],
    ids: tuple[str, ...],
    session_id: int | None,
    as_json: bool,
) -> int:
    """List what waits for a person, in every session or in one; or decide.

    \b
    approve ID   review it afresh and carry it out, once
    reject ID    end it; an equal request with its idempotency key is refused
    reopen ID    let the agent request a rejected one again
    """
    if (action == "list") == bool(ids):
        raise click.UsageError(
            "Use `approvals` alone, or `approvals approve ID`, `reject ID` or `reopen ID`."
        )
    if action == "list":
        _list(home, session_id, as_json)
        return 0
    records = {
        each: session_of(home, each)
        if session_id is None
        else home.records.sessions.get(session_id)
        for each in ids
    }
    decided: list[OperationInfo] = []
    for each, record in records.items():
        if any(each == done.id for done in decided):
            continue
        announce(record)
        if action == "reject":
            decided += decide(home, record, each, approve=False)
        elif action == "reopen":
            decided += reopen_suggestion(home, record, each)
        elif (sent := approve_and_send(home, record, each))[0].status == "approved":
            decided += sent
            click.echo(
                "It is approved, but could not be sent yet. The session's next job sends it, as "
                f"does `agent-sdk operations settle --session {record.id}`.",
                err=True,
            )
        else:
            decided += sent
    if as_json:
        print_json(decided)
    elif action == "reopen":
        print_table(
            ["ID", "KEY", "WHAT"], [[o.id, o.idempotencyKey, o.summary] for o in decided], ""
        )
        click.echo("Reopened. Nothing is paid until the agent makes the request again.")
    else:
        rows = [[o.id, o.status, o.summary, o.tx_hash, o.error] for o in decided]
        print_table(["ID", "STATUS", "WHAT", "HASH", "ERROR"], rows, "")
    return int(action == "approve" and any(each.status not in GOOD_ENDS for each in decided))


def _list(home: Home, session_id: int | None, as_json: bool) -> None:
    if session_id is None:
        records = sessions_with_open_operations(home)
    else:
        records = [home.records.sessions.get(session_id)]
    found = [suggestion for record in records for suggestion in suggestions(home, record)]
    if as_json:
        print_json(found)
        return
    for suggestion in found:
        click.echo(printable("\n".join(_lines(suggestion))) + "\n")
    click.echo(
        "Decide with `agent-sdk approvals approve ID` or `agent-sdk approvals reject ID`."
        if found
        else "Nothing waits for approval."
    )


def _lines(suggestion: Suggestion) -> Iterator[str]:
    rows = len(suggestion.operations)
    yield (
        f"{suggestion.id}: {suggestion.mode.upper()} session {suggestion.sessionId} of "
        f"{suggestion.agent}, {suggestion.createdAt}"
        + (f", a list of {rows} that are decided together" if rows > 1 else "")
    )
    for each in suggestion.operations:
        yield f"  {each.summary}"
        facts: dict[str, Sequence[str | None]] = {
            "Leaves": each.leaves or ([] if each.unknown else ["nothing"]),
            "NOT KNOWN": [each.unknown and f"more may leave, as {each.unknown}"],
            "Comes back": each.comesBack or ["nothing that is known"],
            "Fee": each.fees,
            "Agent says": [each.message],
            "Expires": [each.expiresAt],
        }
        for label, lines in facts.items():
            yield from (f"    {label + ':':<12}{line}" for line in lines if line)
