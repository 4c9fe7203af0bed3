"""A venue that moves money. The journal, recovery, limits, approval and history are the core's."""

from typing import Any

from pydantic import BaseModel

from agent_sdk_core import (
    Ask,
    Asset,
    BaseUnits,
    Effects,
    Exact,
    Flow,
    IdempotencyKey,
    Operation,
    OperationKind,
    Outcome,
    Plan,
    Request,
    Services,
    Step,
    action,
)


class PayRequest(Request):
    network: str
    to: str
    token: str
    amountFormatted: Exact


class PayState(BaseModel):
    """What the journal keeps, so that any later job can go on."""

    asset: Asset
    to: str
    amount: BaseUnits
    # As requested. Unlike `amount`, it does not change with a token's display multiplier.
    whole_tokens: Exact


class Payment(Outcome):
    tx_hash: str | None


class Venue:
    """`agent.platforms.myvenue`."""

    def __init__(self, services: Services) -> None:
        self._services = services

    @action
    def pay(self, request: PayRequest, idempotency_key: IdempotencyKey | None = None) -> Payment:
        """Pay an address."""
        chain = self._services.chain(request.network)
        asset = chain.asset(request.token)
        state = PayState(
            asset=asset,
            to=self._services.family(request.network).parse_address(request.to),
            amount=chain.token(asset).to_base_units(request.amountFormatted),
            whole_tokens=request.amountFormatted,
        )
        payment: Payment = self._services.operations.run("myvenue.pay", Ask(state, idempotency_key))
        return payment


class PayKind(OperationKind[PayState, Payment]):
    state_type = PayState
    on_paper = True

    def network(self, state: PayState) -> str:
        return state.asset.network

    def identity(self, state: PayState) -> Any:
        """What makes two requests the same payment. Never a quote, a fee or the time."""
        return [state.asset.address, state.to, state.whole_tokens.as_integer_ratio()]

    def plan(self, state: PayState) -> Plan:
        """The steps, and the most that they may let out. Nothing is sent from here."""
        chain = self.services.chain(state.asset.network)
        token = chain.token(state.asset)
        call = chain.transfer_call(state.to, state.asset, state.amount)
        amount = token.format_amount(state.amount)
        return Plan(
            summary=f"Pay {amount} {token.symbol} to {state.to}",
            steps=[Step("pay", chain.network, call)],
            effects=Effects(outflows=(Flow(state.asset, state.amount, state.to),)),
        )

    def result(self, operation: Operation) -> Payment:
        return Payment(status=operation.status, tx_hash=operation.reference)
