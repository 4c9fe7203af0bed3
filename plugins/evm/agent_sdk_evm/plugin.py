"""The entry point. It is imported at every start, so it imports nothing heavy."""

from collections.abc import Iterator

from agent_sdk_core import Capability, Diagnostic, Provider, Services, hookimpl


@hookimpl
def register_chains() -> list[Provider]:
    return [Provider("ethereum", "agent_sdk_evm.family:EvmFamily")]


@hookimpl
def register_capabilities() -> list[Capability]:
    return [
        Capability("evm", "agent_sdk_evm.contracts:Contracts"),
        Capability("sign_message", "agent_sdk_evm.messages:Messages", member="sign_message"),
    ]


@hookimpl
def register_operations() -> list[Provider]:
    return [Provider("sign_message", "agent_sdk_evm.messages:SignMessage")]


@hookimpl
def diagnose_endpoint(services: Services, network: str) -> Iterator[Diagnostic] | None:
    if not network.startswith("ethereum:"):
        return None
    from agent_sdk_evm.diagnostics import probe_endpoint

    return probe_endpoint(services, network)
