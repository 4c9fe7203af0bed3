"""The kind of operation: what makes a payment the same, its steps, and what it may move."""

from typing import Any, Literal

from pydantic import BaseModel

from agent_sdk_core import (
    Asset,
    BaseUnits,
    Draft,
    Effects,
    Exact,
    Flow,
    Operation,
    OperationKind,
    Outcome,
    Plan,
    RefusedError,
    Step,
)

# How much less than the vault's first preview may come back.
TOLERANCE_PERCENT = 1


class VaultState(BaseModel):
    """What the journal keeps, so that any later job can go on."""

    way: Literal["deposit", "redeem"]
    vault: str
    gives: Asset
    gets: Asset
    amount: BaseUnits
    # As requested. Unlike `amount`, it does not change with a token's display multiplier.
    whole_tokens: Exact
    # Set by the first plan and then kept, so that what a person approves still holds later.
    minimum: BaseUnits | None = None


class VaultResult(Outcome):
    """`received` is in base units: shares for a deposit, and tokens for a redemption."""

    tx_hash: str | None
    received: str


class VaultKind(OperationKind[VaultState, VaultResult]):
    state_type = VaultState
    on_paper = True

    def network(self, state: VaultState) -> str:
        return state.gives.network

    def identity(self, state: VaultState) -> Any:
        return [state.way, state.vault, state.whole_tokens.as_integer_ratio()]

    def plan(self, state: VaultState) -> Plan:
        network, vault, amount = state.gives.network, state.vault, state.amount
        chain, evm = self.services.chain(network), self.services.capability("evm")
        me = self.services.address(network)
        if state.way == "deposit":
            steps = chain.approval_steps(state.gives, vault, amount)
            data = evm.encode("deposit(uint256,address)", amount, me)
        else:
            steps = []
            data = evm.encode("redeem(uint256,address,address)", amount, me, me)
        steps.append(
            Step(state.way, network, chain.parse_call({"to_address": vault, "data": data}))
        )
        minimum = state.minimum or self._minimum(state)
        token = chain.token(state.gives)
        given = f"{token.format_amount(amount)} {token.symbol}"
        return Plan(
            summary=f"{state.way.title()} {given} at the vault {vault} on {network}",
            steps=steps,
            effects=Effects(
                outflows=(Flow(state.gives, amount, vault),),
                inflows=(Flow(state.gets, minimum, vault),),
            ),
            state=state.model_copy(update={"minimum": minimum}),
            # Two deposits at once would overwrite each other's allowance.
            lock=f"{state.gives}/{vault}",
        )

    def _minimum(self, state: VaultState) -> int:
        preview = f"preview{state.way.title()}(uint256)(uint256)"
        evm = self.services.capability("evm")
        expected: int = evm.read(state.gives.network, state.vault, preview, state.amount).unwrap()
        if not expected:
            raise RefusedError("The vault would give nothing for so little.", code="bad_rate")
        return expected - expected * TOLERANCE_PERCENT // 100

    def vet(self, operation: Operation, draft: Draft) -> None:
        """The core holds each step to the declared outflows. What must come back is ours to say."""
        state, found = self.state_of(operation), draft.effects
        if operation.step.name != state.way:
            return
        arriving = sum(flow.amount for flow in found.inflows if flow.asset == state.gets)
        if arriving < (state.minimum or 0):
            cause = found.unknown or f"it would give {arriving} base units"
            raise RefusedError(
                f"The vault must give at least {state.minimum}, but {cause}.", code="bad_rate"
            )

    def result(self, operation: Operation) -> VaultResult:
        gets = self.state_of(operation).gets
        received = sum(each.net for each in operation.changes if each.token.asset == gets)
        return VaultResult(
            status=operation.status, tx_hash=operation.reference, received=str(received)
        )
