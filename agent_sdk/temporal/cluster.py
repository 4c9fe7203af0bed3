"""The connection to Temporal, and the names that one store has there."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from agent_sdk.home import Home
from agent_sdk.hosting.orders import Order
from agent_sdk.records import lease_seconds, store_path
from agent_sdk.records.state import PluginState
from agent_sdk.temporal.workflows import RunOrder
from agent_sdk_core import ConfigurationError, UnavailableError, redact

OWNER = "(temporal)"
TIMEOUT = timedelta(seconds=5)


def temporal_address(home: Home) -> str:
    """The address, if this installation can use Temporal."""
    address = home.config.get("TEMPORAL_ADDRESS", "")
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal()) or set(host) & set("/@ "):
        raise ConfigurationError(
            "Set AGENT_SDK_TEMPORAL_ADDRESS to Temporal's HOST:PORT, such as localhost:7233.",
            code="bad_url",
        )
    if store_path(home.config):
        raise ConfigurationError(
            "Temporal needs the records on PostgreSQL, which every worker shares. Set "
            "AGENT_SDK_DATABASE_URL, and bring this store along with `agent-sdk move`.",
            code="needs_postgres",
        )
    return address


@contextmanager
def _reaching(address: str) -> Iterator[None]:
    try:
        yield
    except (RPCError, RuntimeError, TimeoutError) as error:
        cause = redact(str(error) or "it does not answer").rstrip(".")
        raise UnavailableError(
            f"Temporal at {address} cannot be used: {cause}. Check that it runs, and "
            "AGENT_SDK_TEMPORAL_ADDRESS.",
            code="temporal_unavailable",
        ) from None


@dataclass(frozen=True, slots=True)
class Cluster:
    client: Client
    address: str
    # Random for each store, so that two can share a namespace. Every id starts with it.
    queue: str
    lease_seconds: int

    @classmethod
    async def connect(cls, home: Home) -> Self:
        address, state = temporal_address(home), PluginState(home.records.database, OWNER)
        while (queue := state.get("store", "queue")) is None:
            name = f"agent-sdk-{secrets.token_hex(4)}"
            state.compare_and_set("store", "queue", None, name.encode())
        # The namespace, API key and TLS come from Temporal's own TEMPORAL_ variables.
        settings = ClientConfig.load_client_connect_config(disable_file=True)
        settings["target_host"] = address
        connecting = Client.connect(**settings, data_converter=pydantic_data_converter)
        with _reaching(address):
            client = await asyncio.wait_for(connecting, TIMEOUT.total_seconds())
        return cls(client, address, queue.value.decode(), lease_seconds(home.config))

    def reaching(self) -> AbstractContextManager[None]:
        return _reaching(self.address)

    async def submit(self, order: Order) -> None:
        detail = {"run": f"-{order.scheduled_at}", "stop": "" if order.unwind else "-no-unwind"}
        name = f"{order.command}-{order.session_id}{detail.get(order.command, '')}"
        await self.start(RunOrder.run, order, f"{self.queue}-{name}")

    async def start(self, workflow: Any, subject: Order | int, name: str) -> None:
        """Asking again, while the first of that name waits or runs, asks for nothing more."""
        with self.reaching():
            await self.client.start_workflow(
                workflow,
                args=[subject, self.lease_seconds],
                id=name,
                task_queue=self.queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                rpc_timeout=TIMEOUT,
            )
