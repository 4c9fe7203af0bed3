"""A worker: takes jobs from Temporal until it is told to stop, then lets them finish."""

import asyncio
import io
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio.worker import Worker

from agent_sdk.home import Home
from agent_sdk.hosting.launcher import Launcher, unlock_wallets
from agent_sdk.temporal.activities import Activities
from agent_sdk.temporal.cluster import Cluster
from agent_sdk.temporal.keeper import Keeper
from agent_sdk.temporal.workflows import RunOrder, RunSlot

SIGNALS = signal.SIGINT, signal.SIGTERM


async def work(home: Home, max_jobs: int, say: Callable[[str], None]) -> None:
    cluster = await Cluster.connect(home)
    with Launcher(home) as launcher, ThreadPoolExecutor(max_jobs, "job") as threads:
        unlock_wallets(home, launcher)
        # From here on nothing may prompt: no one is watching the terminal.
        sys.stdin = io.StringIO()
        activities = Activities(home, launcher, threads)
        worker = Worker(
            cluster.client,
            task_queue=cluster.queue,
            workflows=[RunSlot, RunOrder],
            activities=[activities.run_slot, activities.run_order],
            max_concurrent_activities=max_jobs,
            # A history is a few events, so none is kept, and none waits for a worker that died.
            max_cached_workflows=0,
            graceful_shutdown_timeout=timedelta(days=367),
        )
        stopping, loop = threading.Event(), asyncio.get_running_loop()

        def stop() -> None:
            say("Stopping when the running jobs have ended. A second signal kills them.")
            stopping.set()
            for each in SIGNALS:
                loop.remove_signal_handler(each)
                signal.signal(each, signal.SIG_DFL)

        for each in SIGNALS:
            loop.add_signal_handler(each, stop)
        try:
            with cluster.reaching():
                async with worker:
                    say(f"Taking {max_jobs} jobs at a time from the task queue {cluster.queue}.")
                    await asyncio.to_thread(Keeper(home).run, cluster, stopping)
        finally:
            stopping.set()
