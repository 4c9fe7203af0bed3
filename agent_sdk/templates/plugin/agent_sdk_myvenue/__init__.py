"""What the plugin registers. Each "module:name" is imported when it is first used."""

from agent_sdk_core import Capability, Provider, hookimpl


@hookimpl
def register_capabilities() -> list[Capability]:
    return [Capability("platforms.myvenue", "agent_sdk_myvenue.venue:Venue")]


@hookimpl
def register_operations() -> list[Provider]:
    return [Provider("myvenue.pay", "agent_sdk_myvenue.venue:PayKind")]
