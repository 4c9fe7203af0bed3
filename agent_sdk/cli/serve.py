"""`serve`."""

import os

import click

from agent_sdk.home import Home
from agent_sdk.records.database import require_extra
from agent_sdk_core import ConfigurationError


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8420, help="8420; 0 is any.")
@click.option("--host", "address", default="127.0.0.1", help="Where to listen (127.0.0.1).")
@click.option(
    "--allow-host",
    "names",
    multiple=True,
    metavar="NAME",
    help="A name that the dashboard is reached by, as through a proxy.",
)
@click.option("--jobs", type=click.IntRange(1, 200), default=64, help="Most jobs at once (64).")
@click.pass_obj
def serve(home: Home, /, port: int, address: str, names: tuple[str, ...], jobs: int) -> None:
    """Run the scheduler, the dashboard and the HTTP API.

    Ctrl-C or SIGTERM lets running jobs finish. A second one ends them.
    """
    if not hasattr(os, "fork"):
        raise ConfigurationError("The host needs Linux or macOS. On Windows, run it under WSL.")
    require_extra("server", "The host")
    from agent_sdk.server.serve import run_host

    run_host(home, address.strip(), port, names, jobs)
