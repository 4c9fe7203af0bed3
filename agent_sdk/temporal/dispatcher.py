"""What `serve` uses in place of the built-in scheduler. It runs no job itself."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from agent_sdk.home import Home
from agent_sdk.hosting.orders import Order
from agent_sdk.temporal.cluster import Cluster, temporal_address


class TemporalDispatcher:
    """The dashboard works while Temporal is down: only a stop or a retry needs it."""

    def __init__(self, home: Home) -> None:
        temporal_address(home)
        self._home = home

    @cached_property
    def _cluster(self) -> Cluster:
        return asyncio.run(Cluster.connect(self._home))

    def submit(self, order: Order) -> None:
        # On a thread of its own, since the caller's may have an event loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(lambda: asyncio.run(self._cluster.submit(order))).result()

    def run(self, stopping: threading.Event) -> None:
        stopping.wait()
