"""`publish` and `versions`."""

from pathlib import Path

import click

from agent_sdk.cli.options import json_flag
from agent_sdk.cli.run import path_argument
from agent_sdk.home import Home
from agent_sdk.hosting import publishing
from agent_sdk.project import Project
from agent_sdk_core import print_json, print_table, printable


@click.command()
@path_argument
@click.option("--dry-run", is_flag=True, help="Make every check and list the files; store nothing.")
@json_flag
@click.pass_obj
def publish(home: Home, /, path: Path | None, dry_run: bool, as_json: bool) -> None:
    """Snapshot the agent at PATH. Later edits change no session that runs it."""
    project = Project.at(path or Path())
    for warning in project.warnings:
        click.echo(f"Warning: {warning}", err=True)
    snapshot = publishing.prepare(home, project)
    if dry_run:
        rows = [[name, f"{len(content):,}"] for name, content in snapshot.files.items()]
        print_table(["FILE", "BYTES"], rows, "")
        click.echo(printable(f"Left out: {', '.join(snapshot.left_out) or 'nothing'}"), err=True)
        summary = {"agent": project.name, "files": [*snapshot.files], "leftOut": snapshot.left_out}
    else:
        version = publishing.publish(home, project, snapshot)
        summary = publishing.version_summary(home, version)
        click.echo(
            f"Published {version}: {version.files} files, runs {summary['schedule']}. "
            "`agent-sdk start` schedules it.",
            err=True,
        )
    if as_json:
        print_json(summary)


@click.command()
@click.argument("name", required=False)
@json_flag
@click.pass_obj
def versions(home: Home, /, name: str | None, as_json: bool) -> None:
    """List the published versions of every agent, or of NAME, oldest first."""
    agent = home.versions.named(name).agent if name else None
    found = [publishing.version_summary(home, each) for each in home.versions.all(agent)]
    if as_json:
        print_json(found)
        return
    columns = "agent", "version", "publishedAt", "files", "schedule"
    print_table(
        ["AGENT", "VERSION", "PUBLISHED", "FILES", "RUNS"],
        [[each[column] for column in columns] for each in found],
        "Nothing is published yet. `agent-sdk publish` takes a snapshot.",
    )
