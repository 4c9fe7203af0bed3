"""ERC-4626 vaults, as `agent.platforms.vault`."""

from agent_sdk_core import Capability, Provider, hookimpl

# On paper, every EVM network has a USDC vault at this address.
PAPER_VAULT = "0x4626000000000000000000000000000000004626"


@hookimpl
def register_capabilities() -> list[Capability]:
    return [Capability("platforms.vault", "agent_sdk_vault.actions:Vaults")]


@hookimpl
def register_operations() -> list[Provider]:
    return [Provider("vault", "agent_sdk_vault.kind:VaultKind")]
