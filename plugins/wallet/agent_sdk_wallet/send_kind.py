"""The one kind of operation behind `sign_and_send` and `transfer`, on every chain."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from pydantic import BaseModel, ConfigDict

from agent_sdk_core import (
    AgentError,
    Asset,
    Draft,
    Effects,
    Flow,
    Operation,
    OperationKind,
    Outcome,
    Plan,
    Step,
    UnavailableError,
    printable,
)

# An interest-bearing token's multiplier changes every second, by less than this share a minute.
MULTIPLIER_TOLERANCE = Fraction(1, 100_000)


class SendState(BaseModel):
    """A chain's call. A plain transfer also says what it pays, which then binds the call."""

    model_config = ConfigDict(defer_build=True)

    network: str
    call: dict[str, Any]
    to: str | None = None
    token: str = ""
    # A string, because JSON readers round large numbers.
    amount: str = "0"
    # The request's amountFormatted * 10**decimals. Unlike `amount`, it does not depend on the
    # token's display multiplier.
    unscaled_amount: str | None = None
    # The request's amount was "max". Planning sets `amount` and `call`.
    is_max: bool = False

    @property
    def asset(self) -> Asset:
        return Asset(self.network, self.token)


class SendResult(Outcome):
    """`tx_hash` is empty while the send is held for a person. `amount` is a transfer's."""

    tx_hash: str
    transaction_url: str | None
    internal_transaction_id: str
    amount: str | None


class SendKind(OperationKind[SendState, SendResult]):
    """One step, which the network's chain prepares, signs and follows."""

    state_type = SendState
    on_paper = True

    def network(self, state: SendState) -> str:
        return state.network

    def identity(self, state: SendState) -> Any:
        chain, call = self.services.chain(state.network), state.call
        if state.is_max:
            return [state.to, state.token, "max"]
        if state.to and state.unscaled_amount not in (None, state.amount):
            # A retry is the same payment, also after the multiplier has changed.
            call = chain.transfer_call(state.to, state.asset, int(state.unscaled_amount or 0))
        return chain.call_identity(call)

    def plan_all(self, states: Sequence[SendState]) -> Sequence[Plan | AgentError]:
        if not any(state.is_max for state in states):
            return super().plan_all(states)
        from agent_sdk_wallet.max_transfers import resolve_max_transfers

        return [
            row if isinstance(row, AgentError) else self.try_plan(row)
            for row in resolve_max_transfers(self.services, states)
        ]

    def plan(self, state: SendState) -> Plan:
        steps = [Step("send", state.network, state.call)]
        if state.to is None:
            target = f" to {state.call['to']}" if state.call.get("to") else ""
            return Plan(summary=f"Send a transaction{target} on {state.network}", steps=steps)
        asset, amount = state.asset, int(state.amount)
        token = self.services.chain(state.network).token(asset)
        paid = f"{token.format_amount(amount)} {printable(token.symbol)}"
        return Plan(
            summary=f"Send {paid} to {state.to} on {state.network}",
            steps=steps,
            effects=Effects(outflows=(Flow(asset, amount, state.to),)),
            state=state if state.is_max else None,
        )

    def vet(self, operation: Operation, draft: Draft) -> None:
        """Refuse a new transfer whose amount was converted at an outdated display multiplier."""
        if operation.revision or operation.state.get("unscaled_amount") is None:
            return
        state = self.state_of(operation)
        # Preparing the step has just read the multiplier.
        token = self.services.chain(state.network).token(state.asset)
        expected_amount = int(int(state.unscaled_amount or 0) / Fraction(token.multiplier))
        if abs(int(state.amount) - expected_amount) > expected_amount * MULTIPLIER_TOLERANCE + 1:
            raise UnavailableError(
                f"The display multiplier of {printable(token.symbol)} has changed to "
                f"{token.multiplier:f} since amountFormatted was converted. Nothing was signed. "
                "Submit the request again.",
                code="multiplier_changed",
            )

    def result(self, operation: Operation) -> SendResult:
        tx_hash, url = operation.reference or "", None
        if tx_hash and self.services.session.mode == "live":
            url = self.services.chain(operation.network).transaction_url(tx_hash)
        return SendResult(
            status=operation.status,
            tx_hash=tx_hash,
            transaction_url=url,
            internal_transaction_id=operation.id,
            amount=operation.state["amount"] if operation.state.get("to") else None,
        )
