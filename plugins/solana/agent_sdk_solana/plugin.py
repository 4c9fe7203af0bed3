"""The entry point. It is imported at every start, so it imports nothing heavy."""

from collections.abc import Iterator

from agent_sdk_core import Diagnostic, Provider, Services, hookimpl


@hookimpl
def register_chains() -> list[Provider]:
    return [Provider("solana", "agent_sdk_solana.family:SolanaFamily")]


@hookimpl
def register_activity_sources() -> list[Provider]:
    return [Provider("solana", "agent_sdk_solana.activity:SolanaActivity")]


@hookimpl
def diagnose_endpoint(services: Services, network: str) -> Iterator[Diagnostic] | None:
    if network != "solana":
        return None
    from agent_sdk_solana.diagnostics import probe_endpoint

    return probe_endpoint(services)
