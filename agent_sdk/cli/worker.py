"""`worker`."""

import asyncio

import click

from agent_sdk.home import Home

DEFAULT_JOBS = 16


@click.command()
@click.option(
    "--jobs",
    "max_jobs",
    type=click.IntRange(1, 1000),
    default=DEFAULT_JOBS,
    help=f"How many jobs to run at a time ({DEFAULT_JOBS}).",
)
@click.pass_obj
def worker(home: Home, /, max_jobs: int) -> None:
    """Run the jobs that Temporal, at AGENT_SDK_TEMPORAL_ADDRESS, hands out.

    Start any number, on any machines that share the PostgreSQL store and have the wallets.
    """
    from agent_sdk.temporal.worker import work

    asyncio.run(work(home, max_jobs, lambda line: click.echo(line, err=True)))
