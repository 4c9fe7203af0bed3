"""`doctor` and `plugins`."""

from pathlib import Path

import click

from agent_sdk.checkup import check_everything
from agent_sdk.cli.options import json_flag
from agent_sdk.home import Home
from agent_sdk_core import print_json, print_table, printable

_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}


@click.command()
@click.argument("path", required=False, type=click.Path(path_type=Path))
@json_flag
@click.pass_obj
def doctor(home: Home, /, path: Path | None, as_json: bool) -> int:
    """Check the agent at PATH, the plugins, the store, and each endpoint that you have set."""
    findings = []
    for finding in check_everything(home, path):
        findings.append(finding)
        verdict = click.style(f"{finding.verdict:7}", fg=_COLOURS[finding.verdict])
        click.echo(f"{verdict} {finding.subject}: {printable(finding.text)}")
    if as_json:
        print_json([finding._asdict() for finding in findings])
    return 2 if any(finding.verdict == "problem" for finding in findings) else 0


@click.command()
@json_flag
@click.pass_obj
def plugins(home: Home, /, as_json: bool) -> None:
    """List each installed plugin, with what it adds or what it lacks."""
    faults = home.plugins.faults()
    claims = home.plugins.claims("register_capabilities")
    found = [
        {
            "name": info.name,
            "status": info.status,
            "source": info.source,
            "capabilities": [name for name in claims if info.name in dict(claims[name])],
            "detail": info.detail,
        }
        for info in home.plugins.infos
    ]
    for fault in faults:
        click.echo(f"Warning: {printable(fault)}", err=True)
    if as_json:
        print_json(found)
        return
    rows = [
        [each["name"], each["status"], each["detail"] or ", ".join(each["capabilities"])]
        for each in found
    ]
    print_table(["NAME", "STATUS", "ADDS OR LACKS"], rows, "No plugin is installed.")
