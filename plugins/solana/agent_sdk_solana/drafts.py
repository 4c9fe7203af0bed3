"""What `prepare` hands to `sign`, and the funds that one round of drafts shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from solders.hash import Hash
from solders.message import VersionedMessage
from solders.signature import Signature

from agent_sdk_core import Token, TransactionFailedError
from agent_sdk_solana.rpc import need


@dataclass(frozen=True, slots=True)
class Block:
    """The finalised block at signing. The transaction cannot land above `last_valid` height."""

    slot: int
    hash: Hash
    last_valid: int

    @classmethod
    def of(cls, answer: Any) -> Self:
        """Read a reply to `getLatestBlockhash`."""
        slot, value = need(answer)["context"]["slot"], answer["value"]
        return cls(slot, Hash.from_string(value["blockhash"]), value["lastValidBlockHeight"])


@dataclass(frozen=True, slots=True)
class Unsigned:
    message: VersionedMessage
    block: Block
    # Where others signed too: every signature, ours still to be filled in.
    signatures: Sequence[Signature] = ()
    # Kept with the attempt, for reading its outcome.
    notes: Mapping[str, Any] = field(default_factory=dict)


def too_little(token: Token, held: int, earlier: int, cost: int) -> TransactionFailedError:
    """`earlier` is what the rows before this one take."""
    held_text, earlier_text, cost_text = (
        f"{token.format_amount(units)} {token.symbol}" for units in (held, earlier, cost)
    )
    fees = ", with its fee and any rent" if token.standard == "native" else ""
    others = f", after {earlier_text} for earlier rows" if earlier else ""
    return TransactionFailedError(
        f"It needs {cost_text}{fees}{others}, but the wallet holds {held_text}. Add funds, or "
        "lower the amount.",
        code="insufficient_funds",
    )
