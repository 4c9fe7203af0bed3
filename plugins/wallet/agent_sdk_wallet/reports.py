"""The commands `history` and `positions`."""

import csv
import io
from collections.abc import Iterable, Sequence

import click

from agent_sdk_core import Host, print_json, print_table, printable
from agent_sdk_wallet.history import AssetChange, asset_changes

json_option = click.option("--json", "as_json", is_flag=True, help="End with one line of JSON.")
session_option = click.option(
    "--session", "session_id", type=int, metavar="ID", help="By default, this folder's."
)


@click.command()
@session_option
@click.option("--csv", "as_csv", is_flag=True, help="Write every field as CSV.")
@click.option("--gas", "with_gas", is_flag=True, help="List network fees too.")
@json_option
@click.pass_obj
def history(
    host: Host, session_id: int | None, as_csv: bool, with_gas: bool, as_json: bool
) -> None:
    """Show what a session has moved, oldest first."""
    if as_csv and as_json:
        raise click.UsageError("Choose one of --csv and --json.")
    with host.view(session_id) as services:
        changes = asset_changes(services, with_gas=with_gas)
        if as_json:
            print_json(changes)
        elif as_csv:
            ids = list({change.operationId for change in changes})
            messages = {each: services.operations.find(each).message for each in ids}
            print_csv(
                [*(name.rstrip("_") for name in AssetChange.model_fields), "message", "mode"],
                [
                    [*each.model_dump().values(), messages[each.operationId], services.session.mode]
                    for each in changes
                ],
            )
        else:
            print_table(
                ["TIME", "NETWORK", "WAY", "AMOUNT", "TOKEN", "USD EACH", "PARTY", "TRANSACTION"],
                [
                    [
                        each.timestamp,
                        each.network,
                        "gas" if each.tokenType == "gas" else each.direction,
                        each.amount,
                        _token_name(each.symbol or each.token or "", each.tokenId),
                        each.tokenUsdPrice,
                        each.from_ if each.direction == "in" else each.to,
                        each.transactionHash,
                    ]
                    for each in changes
                ],
                "It has moved nothing yet.",
            )


@click.command()
@session_option
@json_option
@click.pass_obj
def positions(host: Host, session_id: int | None, as_json: bool) -> None:
    """Show a session's share of what its wallet holds."""
    with host.view(session_id) as services:
        now = services.capability("get_current_positions")().unwrap()
        if as_json:
            print_json(now)
            return
        print_table(
            ["NETWORK", "TOKEN", "AMOUNT", "USD COST EACH", "ADDRESS"],
            [
                [
                    each.network,
                    _token_name(each.symbol, each.tokenId),
                    each.format_quantity(),
                    None if each.avgUnitCost == "0" else each.avgUnitCost,
                    each.assetAddress,
                ]
                for each in now.positions
            ],
            "It holds nothing on the networks that it knows.",
        )
        for flight in now.inFlight:
            click.echo(
                f"On its way to {flight.network}: {flight.amount} base units of "
                f"{flight.assetAddress} ({flight.operationId})."
            )
        if now.hasPendingTxs:
            click.echo("Some operations are still open: `agent-sdk operations` lists them.")


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 CSV in which a token's name or a message stays text."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in (header, *rows):
        cells = ("" if cell is None else " ".join(printable(str(cell)).split()) for cell in row)
        # A spreadsheet would run a cell that starts like a formula.
        writer.writerow(f"'{c}" if c.startswith(("=", "+", "-", "@")) else c for c in cells)
    click.echo(text.getvalue().encode(), nl=False)


def _token_name(symbol: str, token_id: str | None) -> str:
    return symbol if token_id is None else f"{symbol} #{token_id}"
