"""`agent.sign_message`: a signature is an operation, reviewed and recorded before it is given."""

from collections.abc import Sequence
from typing import Any, Literal

from agent_sdk_core import (
    Ask,
    Attempt,
    Draft,
    Effects,
    IdempotencyKey,
    Leg,
    Operation,
    OperationKind,
    Outcome,
    Plan,
    RefusedError,
    Report,
    Sender,
    Services,
    Step,
    action,
)
from agent_sdk_evm.signables import Signable, SignRequest, read_request
from agent_sdk_evm.transactions import from_hex

KIND = "sign_message"


class Signature(Outcome):
    """`formattedSignature` is r, s and v in 65 bytes. All four are empty while it is held."""

    v: int | None = None
    r: str = ""
    s: str = ""
    formattedSignature: str = ""
    type: Literal["evm"] = "evm"
    digest: str


class Messages:
    """Signs with the session's EVM key. It needs no node."""

    def __init__(self, services: Services) -> None:
        self._services = services

    @action
    def sign_message(
        self, request: SignRequest, *, idempotency_key: IdempotencyKey | None = None
    ) -> Signature:
        """Sign an EIP-191 or EIP-712 message. A permit counts as spending its full amount."""
        signable = read_request(request)
        if self._services.session.mode != "live":
            self._ensure_own_key(signable.network)
        ask = Ask(signable, idempotency_key, request.message, request.expires_at)
        signature: Signature = self._services.operations.run(KIND, ask)
        if signature.digest != signable.digest:
            raise RefusedError(
                f"This payment was already signed with another nonce or deadline, and a second "
                f"signature could pay twice. agent.operation({signature.operationId!r}) has the "
                "first. For a new payment, use a new idempotency key.",
                code="already_signed",
                operation_id=signature.operationId,
            )
        return signature

    def _ensure_own_key(self, network: str) -> None:
        address = self._services.address(network)
        if self._services.signer(network).address.lower() != address.lower():
            raise RefusedError(
                f"This simulated session stands in for {address}, but has no key for it, so its "
                "signature would be another's. Use a session that has its own address.",
                code="no_key_for_address",
            )


class SignMessage(OperationKind[Signable, Signature]):
    """Its one step ends when the signature is in the journal. Nothing is sent anywhere."""

    state_type = Signable
    on_paper = True

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._sender = _MessageSigner(services)

    def network(self, state: Signable) -> str:
        return state.network

    def identity(self, state: Signable) -> Any:
        if state.payment is None:
            return state.digest
        flows = state.effects.outflows
        return [state.payment, *([str(flow.asset), str(flow.amount), flow.party] for flow in flows)]

    def plan(self, state: Signable) -> Plan:
        step = Step("sign", state.network, {"digest": state.digest})
        return Plan(summary=state.summary, steps=[step], effects=state.effects)

    def sender(self, step: Step) -> Sender:
        return self._sender

    def result(self, operation: Operation) -> Signature:
        unsigned = Signature(status=operation.status, digest=operation.state["digest"])
        if operation.status != "succeeded":
            return unsigned
        text = operation.step.attempts[-1].payload
        parts = {"r": text[:66], "s": "0x" + text[66:130], "v": int(text[130:], 16)}
        return unsigned.model_copy(update={**parts, "formattedSignature": text})


class _MessageSigner(Sender):
    def __init__(self, services: Services) -> None:
        self._services = services

    def prepare(self, legs: Sequence[Leg]) -> list[Draft]:
        return [Draft(effects=leg.operation.declared or Effects()) for leg in legs]

    def sign(self, leg: Leg, draft: Draft, sequence: int | None) -> Attempt:
        digest = leg.step.call["digest"]
        signature = self._services.signer(leg.step.network).sign(from_hex(digest))
        payload = f"0x{signature[:64].hex()}{signature[64] + 27:02x}"
        return Attempt(reference=digest, payload=payload, signed_at=self._services.clock.now())

    def submit(self, legs: Sequence[Leg], wait: float) -> list[Report]:
        return self.check(legs)

    def check(self, legs: Sequence[Leg]) -> list[Report]:
        return [Report("succeeded", leg.step.call["digest"], final=True) for leg in legs]
