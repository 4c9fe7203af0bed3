"""An attempt's terms: its gas, its fees, and the block that ties it to one copy of a chain."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from agent_sdk_core import Asset, Attempt, FeeIncrease, Leg, Step
from agent_sdk_evm.fees import Fees
from agent_sdk_evm.node import Batch
from agent_sdk_evm.replies import Block
from agent_sdk_evm.transactions import Transaction, from_hex

if TYPE_CHECKING:
    from agent_sdk_evm.chain import EvmChain


class Offer(NamedTuple):
    gas: int
    fees: Fees
    # The hash of the newest block when it was signed.
    anchor: str
    # An upper bound of the L1 and operator fees that a rollup charges on top of gas.
    surcharge: int

    @classmethod
    def of(cls, attempt: Attempt) -> Offer:
        notes = attempt.notes
        fees = Fees(notes["max_fee"], notes["tip"])
        return cls(notes["gas"], fees, notes["anchor"], notes.get("surcharge", 0))

    @property
    def max_total_fee(self) -> int:
        return self.gas * self.fees.max_fee + self.surcharge


def compute_fee_increase(
    leg: Leg, offer: Offer, native: Asset, *, cancels: bool
) -> FeeIncrease | None:
    """How much more a replacement with `offer` may cost than the leg's attempts have reserved."""
    call, (first, *later) = leg.step.call, leg.step.attempts
    # Version 0.1.0 recorded no surcharge, and reserved only a step's first attempt.
    reserved = [first, *(each for each in later if "surcharge" in each.notes)]
    payment_fee = max(Offer.of(each).max_total_fee for each in reserved if not each.cancels)
    previous_fee = (
        max(Offer.of(each).max_total_fee for each in reserved) if cancels else payment_fee
    )
    if (amount := offer.max_total_fee - previous_fee) <= 0:
        return None
    unsent_value = int(call["value"]) if cancels and call["to"] != leg.operation.wallet else 0
    offset = min(max(payment_fee + unsent_value - previous_fee, 0), amount)
    return FeeIncrease(asset=native, previous_fee=previous_fee, amount=amount, offset=offset)


def sign_offer(chain: EvmChain, call: Mapping[str, Any], offer: Offer, nonce: int) -> Attempt:
    signed = Transaction(
        chain_id=chain.spec.chain_id,
        nonce=nonce,
        to=call["to"],
        value=int(call["value"]),
        data=from_hex(call["data"]),
        gas=offer.gas,
        max_fee=offer.fees.max_fee,
        tip=offer.fees.tip,
    ).sign(chain.services.signer(chain.network))
    return Attempt(
        reference=signed.hash,
        payload=signed.raw,
        signed_at=chain.services.clock.now(),
        notes={
            "gas": offer.gas,
            "anchor": offer.anchor,
            "surcharge": offer.surcharge,
            **offer.fees._asdict(),
        },
    )


def ask_anchors(batch: Batch, chain: EvmChain, steps: Sequence[Step]) -> Callable[[Step], bool]:
    """Whether this node has a block that a step recorded, as the chain behind a fork has not."""
    # The lane names a development node's run, which is proof enough.
    if chain.node.simulated or chain.node.instance:
        return lambda _: True
    recorded = {attempt.notes["anchor"] for step in steps for attempt in step.attempts}
    queries = {
        anchor: batch.ask("eth_getBlockByHash", anchor, False)
        for anchor in recorded - chain.anchors
    }

    def is_anchored(step: Step) -> bool:
        anchors = [attempt.notes["anchor"] for attempt in step.attempts]
        for anchor in anchors:
            # An error raises, since it says nothing of the block.
            if anchor in queries and queries[anchor].answer is not None:
                chain.anchors.add(Block.of(queries[anchor].answer).hash)
        return bool(chain.node.instance) or not chain.anchors.isdisjoint(anchors)

    return is_anchored
