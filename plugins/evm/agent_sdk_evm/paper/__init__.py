"""Simulated networks, behind the interface of a real node."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from agent_sdk_evm.node import endpoints_of

if TYPE_CHECKING:
    from agent_sdk_core import Call, Results, Services
    from agent_sdk_evm.networks import Network


class SimulatedNode(Protocol):
    """`JsonRpc.batch`, and the powers that only a simulation has. None is the native token."""

    def batch(
        self, calls: Sequence[Call], *, writes: bool = False, timeout: float = ...
    ) -> Results: ...

    def set_balance(self, owner: str, token: str | None, amount: int) -> None: ...

    def credit(self, owner: str, token: str | None, amount: int, once: str) -> None:
        """Add to a balance, or take from it, atomically and once for each `once`."""

    def place(
        self, address: str, code: bytes, storage: Mapping[int, int], *, construct: bool = False
    ) -> None:
        """Put a contract where there is none. With `construct`, `code` is creation code."""


def open_node(services: Services, network: Network) -> SimulatedNode:
    """The node of a paper or shadow session."""
    if network.name not in services.paper("balances"):
        # Refuses a chain id that is neither built in nor configured, since it may be mistyped.
        endpoints_of(services, network)
    if network.name in services.session.forks:
        from agent_sdk_evm.paper.fork import ForkNode

        return ForkNode(services, network)
    if services.session.mode == "shadow":
        from agent_sdk_evm.paper.shadow import ShadowNode

        return ShadowNode(services, network)
    from agent_sdk_evm.paper.node import PaperNode

    return PaperNode(services, network)
