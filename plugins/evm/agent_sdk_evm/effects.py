"""What a call may do to the wallet. It is simulated unless all the code that it runs is known."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from agent_sdk_core import Asset, Clock, Effects, Flow, Leg
from agent_sdk_evm.calldata import APPROVE, TRANSFER, party_and_amount
from agent_sdk_evm.gas import TRANSFER_GAS
from agent_sdk_evm.logs import grants_in, moves_in
from agent_sdk_evm.networks import Network
from agent_sdk_evm.pipeline import BatchPipeline, Coroutine, Task
from agent_sdk_evm.replies import returned
from agent_sdk_evm.simulation import SimulationError, Simulator
from agent_sdk_evm.tokens import Tokens

# A person who approves a held call accepts this share of what it was simulated to bring in.
APPROVED_INFLOW_PERCENT = 99


class CallAnalysis(NamedTuple):
    """`logs` is None if the call was not simulated. `unknown` says why, if it should have been."""

    runs_code: bool
    logs: Sequence[Any] | None = None
    unknown: str | None = None


class EffectsAnalyzer:
    """Finds the effects of one network's calls, and remembers which recipients have code."""

    def __init__(self, spec: Network, tokens: Tokens, clock: Clock) -> None:
        self._spec = spec
        self._tokens = tokens
        self._simulator = Simulator(clock)
        # Both only select the calls of the first batch. Each transfer is checked again.
        self._contract_recipients: set[str] = set()
        self._codeless_recipients: set[str] = set()
        # Whether a transfer to an account without code can cost more than `TRANSFER_GAS`.
        self._has_variable_transfer_gas = spec.has_l1_gas or spec.has_amsterdam_gas(clock.now())

    def analyze_call(
        self, pipeline: BatchPipeline, message: dict[str, str], estimate: Task[int]
    ) -> Coroutine[CallAnalysis]:
        to, data = message["to"], message["data"]
        if data == "0x":
            return (yield from self._analyze_native_transfer(pipeline, message, estimate))
        is_standard = party_and_amount(data, TRANSFER) or party_and_amount(data, APPROVE)
        if is_standard and to in self._tokens.built_in:
            return CallAnalysis(runs_code=True)
        return (yield from self._simulate_call(pipeline, message))

    def _analyze_native_transfer(
        self, pipeline: BatchPipeline, message: dict[str, str], estimate: Task[int]
    ) -> Coroutine[CallAnalysis]:
        """The estimate usually proves that the recipient has no code, with no further call."""
        to = message["to"]
        if to in self._contract_recipients:
            return (yield from self._simulate_call(pipeline, message))
        needs_code = "gas" in message or (
            self._has_variable_transfer_gas and to not in self._codeless_recipients
        )
        code = pipeline.batch.ask("eth_getCode", to, "latest") if needs_code else None
        yield
        if (yield from estimate.await_result()) <= TRANSFER_GAS and "gas" not in message:
            self._codeless_recipients.add(to)
            return CallAnalysis(runs_code=False)
        if code and not returned(code.answer):
            return CallAnalysis(runs_code=False)
        code = code or pipeline.batch.ask("eth_getCode", to, "latest")
        analysis = yield from self._simulate_call(pipeline, message)
        yield  # `code` is still unanswered if no simulation method was available.
        if not returned(code.answer):
            self._has_variable_transfer_gas = True
            return CallAnalysis(runs_code=False)
        self._contract_recipients.add(to)
        return analysis

    def _simulate_call(
        self, pipeline: BatchPipeline, message: dict[str, str]
    ) -> Coroutine[CallAnalysis]:
        try:
            logs = yield from self._simulator.simulate_call(pipeline, message)
        except SimulationError as error:
            cause = (
                f"the endpoint in AGENT_SDK_RPC_{self._spec.chain_id} does not simulate the code "
                f"of {message['to']} with {error.message}"
            )
            return CallAnalysis(runs_code=True, unknown=cause)
        return CallAnalysis(runs_code=True, logs=logs)

    def build_effects(self, leg: Leg, analysis: CallAnalysis) -> Effects:
        """The effects of the leg's call, without its fee."""
        call, owner = leg.step.call, leg.operation.wallet
        stated = tuple(self._decode_outflows(call))
        if analysis.logs is None:
            return Effects(stated, unknown=analysis.unknown)
        moves = [m for m in moves_in(analysis.logs, self._spec, owner) if m.sender != m.recipient]
        outflows = [
            Flow(m.asset, m.amount, m.recipient, via=_get_intermediary(call, m.asset, m.recipient))
            for m in moves
            if m.sender == owner
        ]
        outflows += grants_in(analysis.logs, self._spec.name, owner, call["to"])
        inflows = [Flow(m.asset, m.amount, m.sender) for m in moves if m.recipient == owner]
        if leg.operation.hold and leg.operation.declared is None:
            inflows = [
                replace(flow, amount=-(-flow.amount * APPROVED_INFLOW_PERCENT // 100))
                for flow in inflows
            ]
        excess = _subtract_flows(outflows, [flow for flow in stated if flow.party != owner])
        return Effects((*stated, *excess), tuple(inflows))

    def _decode_outflows(self, call: Mapping[str, Any]) -> Iterator[Flow]:
        """What the value and calldata state. That counts even if the token emits no log."""
        to, data = call["to"], call["data"]
        if value := int(call["value"]):
            yield Flow(self._spec.native.asset, value, to)
        if transfer := party_and_amount(data, TRANSFER):
            yield Flow(Asset(self._spec.name, to), transfer[1], transfer[0])
        approval = party_and_amount(data, APPROVE)
        # An ERC-721's `approve` has the same selector, but its number is a token id.
        if approval and approval[1] and self._tokens.is_erc20(to):
            yield Flow(Asset(self._spec.name, to), approval[1], approval[0], "approval")


def _get_intermediary(call: Mapping[str, Any], asset: Asset, recipient: str) -> str | None:
    """The called contract, unless it is the token itself and the calldata names `recipient`."""
    contract: str = call["to"]
    is_direct = (
        asset.address == contract and int(recipient, 16) and recipient[2:].lower() in call["data"]
    )
    return None if is_direct else contract


def _subtract_flows(simulated: Sequence[Flow], stated: Sequence[Flow]) -> Iterator[Flow]:
    """The part of `simulated` that `stated` does not cover.

    A transfer covers any recipient, since a taxed token splits the amount between several.
    """

    def get_key(flow: Flow) -> tuple[Asset, str, str | None]:
        return flow.asset, flow.how, None if flow.how == "transfer" else flow.party

    remaining = Counter({get_key(flow): flow.amount for flow in stated})
    for flow in simulated:
        covered = min(remaining[get_key(flow)], flow.amount)
        remaining[get_key(flow)] -= covered
        if flow.amount > covered:
            yield replace(flow, amount=flow.amount - covered)
