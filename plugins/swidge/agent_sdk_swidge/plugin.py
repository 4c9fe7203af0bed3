"""What the swidge plugin registers. Each part is imported when it is first used."""

from agent_sdk_core import Capability, Provider, hookimpl
from agent_sdk_swidge import hookspecs


@hookimpl
def register_capabilities() -> list[Capability]:
    return [Capability("swidge", "agent_sdk_swidge.capability:Swidge")]


@hookimpl
def register_operations() -> list[Provider]:
    return [Provider("swap", "agent_sdk_swidge.swap_kind:SwapKind")]


@hookimpl
def register_hookspecs() -> list[object]:
    return [hookspecs]


@hookimpl
def register_swap_engines() -> list[Provider]:
    return [
        Provider("lifi", "agent_sdk_swidge.lifi:Lifi"),
        Provider("relay", "agent_sdk_swidge.relay:Relay"),
    ]
