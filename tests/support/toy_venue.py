"""A made-up venue with nonces and faults, to test the road apart from any chain."""

import threading
from collections import Counter, deque

from pydantic import BaseModel

from agent_sdk_core import (
    Ask,
    Asset,
    Attempt,
    Capability,
    ChainFamily,
    Change,
    Clock,
    Draft,
    Effects,
    Flow,
    OperationKind,
    Outcome,
    Plan,
    Provider,
    Report,
    Sender,
    ServiceError,
    Step,
    Token,
    TransactionFailedError,
    action,
    hookimpl,
)

COIN = Token(Asset("toy", "coin"), "COIN", 0, "native")


class SkippingClock(Clock):
    """Sleeping takes no time."""

    def __init__(self):
        self.ahead = 0.0

    def now(self):
        return super().now() + self.ahead

    def monotonic(self):
        return super().monotonic() + self.ahead

    def sleep(self, seconds):
        self.ahead += seconds


class Network:
    """Mines pooled payments in nonce order. `faults` says what the next submissions suffer."""

    def __init__(self):
        self.pool = {}
        self.mined = []
        self.faults = deque()
        self.reachable = True
        self.mining = True
        self.final = True
        self.lock = threading.RLock()

    @property
    def paid(self):
        return Counter(each.notes["to"] for each in self.mined if not each.cancels)

    def accept(self, attempt):
        with self.lock:
            if attempt.notes["nonce"] >= len(self.mined):
                self.pool[attempt.notes["nonce"]] = attempt
            self.mine()

    def mine(self):
        with self.lock:
            while self.mining and len(self.mined) in self.pool:
                self.mined.append(self.pool.pop(len(self.mined)))


class ToySender(Sender):
    def __init__(self, network):
        self.network = network

    def prepare(self, legs):
        return [self._draft(leg.step.call) for leg in legs]

    def _draft(self, call):
        if call["to"] == "nobody":
            return TransactionFailedError("It would revert.")
        flow = Flow(COIN.asset, call["amount"], call["to"])
        return Draft(effects=Effects((flow,)), lane="toy", floor=len(self.network.mined))

    def sign(self, leg, draft, sequence):
        reference = f"{leg.operation.id}/{leg.position}/{len(leg.step.attempts)}"
        notes = leg.step.call | {"nonce": sequence}
        return Attempt(
            reference=reference, payload="signed", signed_at=leg.operation.created_at, notes=notes
        )

    def submit(self, legs, wait):
        return [self._submit(leg) for leg in legs]

    def _submit(self, leg):
        fault = self.network.faults.popleft() if self.network.faults else None
        if fault not in ("dropped", "refused"):
            self.network.accept(leg.step.attempts[-1])
        if fault in ("refused", "refused but forwarded"):
            return Report("refused", error=TransactionFailedError("The node said no."))
        if fault == "killed":
            raise KeyboardInterrupt
        if fault:
            self.network.reachable = False
            raise ServiceError("No reply came.")
        return self._look(leg.step)

    def check(self, legs):
        if not self.network.reachable:
            raise ServiceError("No reply came.")
        return [self._check(leg.step) for leg in legs]

    def _check(self, step):
        if step.sequence >= len(self.network.mined):
            if step.wanted == "cancel" and not step.attempts[-1].cancels:
                notes, reference = {"nonce": step.sequence}, f"{step.reference}/cancel"
                filler = Attempt(
                    reference=reference, payload="", signed_at=0, cancels=True, notes=notes
                )
                return Report("unknown", replacement=filler)
            if step.status == "refused" and not step.attempts[-1].cancels:
                return Report("unknown")
            self.network.accept(step.attempts[-1])
        return self._look(step)

    def _look(self, step):
        if step.sequence >= len(self.network.mined):
            return Report("pending")
        winner, final = self.network.mined[step.sequence], self.network.final
        if winner.reference not in [each.reference for each in step.attempts]:
            return Report("failed", final=final, error=TransactionFailedError("It was replaced."))
        if winner.cancels:
            return Report("cancelled", final=final)
        change = Change(
            token=COIN,
            amount=step.call["amount"],
            direction="out",
            sender="us",
            recipient=step.call["to"],
            reference=winner.reference,
            timestamp=step.sequence,
        )
        return Report("succeeded", landed=winner.reference, final=final, changes=[change])


class Payment(BaseModel):
    recipients: list[str]
    amount: int = 1
    declared: int | None = None
    lock: str | None = None


class Paid(Outcome):
    reference: str | None


class ToyKind(OperationKind):
    state_type = Payment
    on_paper = True

    def __init__(self, services, network):
        super().__init__(services)
        self._sender = ToySender(network)

    def network(self, state):
        return "toy"

    def identity(self, state):
        return [state.recipients, state.amount]

    def plan(self, state):
        steps = [Step("pay", "toy", {"to": to, "amount": state.amount}) for to in state.recipients]
        declared = state.declared and Effects((Flow(COIN.asset, state.declared),))
        return Plan(
            summary=f"Pay {state.recipients}", steps=steps, effects=declared, lock=state.lock
        )

    def sender(self, step):
        return self._sender

    def result(self, operation):
        return Paid(status=operation.status, reference=operation.reference)


class ToyFamily(ChainFamily):
    networks = ("toy",)
    address = "us"
    open = parse_address = parse_key = format_key = None

    def signer(self, key):
        return self


class Toy:
    def __init__(self, services):
        self.road = services.operations

    @action
    def pay(self, to: str, *, key: str | None = None, wait: bool = True, **state) -> Paid:
        ask = Ask(Payment(recipients=to.split(), **state), key)
        return self.road.run("toy", ask, wait=wait, timeout=5)

    def pay_all(self, *recipients, whole=True, **state):
        asks = [Ask(Payment(recipients=to.split(), **state)) for to in recipients]
        return self.road.run_all("toy", asks, whole=whole, timeout=5)


class ToyPlugin:
    def __init__(self):
        self.network = Network()
        self.events = []

    @hookimpl
    def register_capabilities(self):
        return [Capability("toy", Toy)]

    @hookimpl
    def register_operations(self):
        return [Provider("toy", lambda services: ToyKind(services, self.network))]

    @hookimpl
    def register_chains(self):
        return [Provider("toy", lambda services: ToyFamily())]

    @hookimpl
    def on_event(self, event):
        self.events.append(event)
