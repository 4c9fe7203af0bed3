"""`start`."""

from typing import Any

import click

from agent_sdk.adoption import inspect_wallets
from agent_sdk.cli.adoption import is_interactive, offer_adoption
from agent_sdk.cli.options import announce, json_flag, session_flags, session_options
from agent_sdk.home import Home
from agent_sdk.hosting import publishing
from agent_sdk.hosting.presence import host_is_running
from agent_sdk.hosting.summaries import session_summary
from agent_sdk_core import print_json


@click.command()
@click.argument("name", metavar="NAME[@VERSION]")
@session_flags
@json_flag
@click.pass_obj
def start(home: Home, /, name: str, new: bool, as_json: bool, **flags: Any) -> None:
    """Schedule a published agent, by default its newest version.

    Starting it again, in the same mode and with the same wallet, gives the same session.
    """
    options = session_options(**flags)
    # Before the session exists, since a running host starts its first job at once.
    if is_interactive():
        project = home.unpacked(publishing.find_version(home, name).id)
        offer_adoption(home, inspect_wallets(home, project.manifest, options))
    record = publishing.start(home, name, options, new=new)
    summary, schedule = session_summary(home, record), publishing.schedule_of(home, record)
    announce(record)
    lines = [f"Version {summary['version']} runs {schedule}."]
    if summary["nextRunAt"]:
        lines[0] += f" Next run: {summary['nextRunAt']}."
    if (newest := home.versions.named(record.session.agent)).id != record.version:
        lines.append(
            f"{newest} is newer: `agent-sdk update --session {record.id} --version latest`."
        )
    if options.wallets and record.session.mode != "live":
        lines.append("Warning: --wallet is not used without --mode live.")
    if home.config.get("TEMPORAL_ADDRESS"):
        if not home.records.database.shared:
            lines.append("Warning: Temporal needs the records on PostgreSQL: see `agent-sdk move`.")
    elif not host_is_running(home):
        lines.append("Warning: no host is running, so no job runs until `agent-sdk serve` does.")
    click.echo("\n".join(lines), err=True)
    if as_json:
        print_json(summary)
