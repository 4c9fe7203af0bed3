"""What an agent calls. Each action turns a request into a state, and hands it to the core."""

from typing import Annotated, Literal

from pydantic import Field

from agent_sdk_core import Ask, Exact, IdempotencyKey, Request, Services, action
from agent_sdk_vault import PAPER_VAULT
from agent_sdk_vault.kind import VaultResult, VaultState
from agent_sdk_vault.paper import place_vault


class VaultRequest(Request):
    """`amountFormatted` is in whole tokens for a deposit, and in whole shares for a redemption."""

    network: str
    vault: str
    amountFormatted: Annotated[Exact, Field(gt=0)]


class Vaults:
    def __init__(self, services: Services) -> None:
        self._services = services

    @action
    def deposit(
        self, request: VaultRequest, idempotency_key: IdempotencyKey | None = None
    ) -> VaultResult:
        """Put tokens into an ERC-4626 vault, for its shares."""
        return self._run("deposit", request, idempotency_key)

    @action
    def redeem(
        self, request: VaultRequest, idempotency_key: IdempotencyKey | None = None
    ) -> VaultResult:
        """Give a vault's shares back, for its tokens."""
        return self._run("redeem", request, idempotency_key)

    def _run(
        self, way: Literal["deposit", "redeem"], request: VaultRequest, key: str | None
    ) -> VaultResult:
        services = self._services
        chain = services.chain(request.network)
        shares = chain.asset(request.vault)
        if shares.address == PAPER_VAULT and services.session.mode != "live":
            place_vault(services, chain.network)
        found = services.capability("evm").read(chain.network, shares.address, "asset()(address)")
        tokens = chain.asset(found.unwrap())
        gives, gets = (tokens, shares) if way == "deposit" else (shares, tokens)
        amount = chain.token(gives).to_base_units(request.amountFormatted)
        state = VaultState(
            way=way,
            vault=shares.address,
            gives=gives,
            gets=gets,
            amount=amount,
            whole_tokens=request.amountFormatted,
        )
        result: VaultResult = services.operations.run("vault", Ask(state, key))
        return result
