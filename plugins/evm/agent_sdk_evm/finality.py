"""Checks that the blocks which ended steps are still on the chain, until they are final."""

from collections.abc import Sequence
from typing import Literal

from agent_sdk_core import Step
from agent_sdk_evm.node import Batch, Node
from agent_sdk_evm.replies import Block, quantity

type Standing = Literal["mined", "ancestor", "final", "dropped"]

# A reorg that drops an ancestor of these blocks drops them too, so they stand for their ancestors.
NEWEST_BLOCKS = 4
# Set in the notes of a step whose block was seen on one chain with newer blocks of the wallet.
ANCESTOR_NOTE = "is_ancestor"
# Where a node has no "finalized" block, one counts as final past both of these.
FALLBACK_BLOCKS = 64
FALLBACK_SECONDS = 3600


def standings(node: Node, steps: Sequence[Step], now: float) -> list[Standing]:
    """Compare the newest blocks each time, and an older one twice: as an ancestor, and when final.

    An older block that was never compared may have been dropped before the newer ones were mined.
    """
    newest_numbers = set(sorted({step.notes["block"] for step in steps})[-NEWEST_BLOCKS:])
    unverified_numbers = {step.notes["block"] for step in steps if ANCESTOR_NOTE not in step.notes}
    batch = Batch(node)
    head, finalized = batch.ask("eth_blockNumber"), batch.block("finalized")
    hashes = _fetch_block_hashes(batch, newest_numbers | unverified_numbers)
    newest, last_final = quantity(head.answer), Block.if_any(finalized.answer)

    def is_old_enough(step: Step) -> bool:
        block: int = step.notes["block"]
        if last_final:
            return block <= last_final.number
        age: float = abs(now - step.notes["seen_at"])
        return block <= newest - FALLBACK_BLOCKS and age > FALLBACK_SECONDS

    def standing(step: Step) -> Standing:
        number = step.notes["block"]
        # A node that lacks the block may only be lagging.
        if not (block_hash := hashes.get(number)):
            return "mined"
        if block_hash != step.notes["block_hash"]:
            return "dropped"
        if is_old_enough(step):
            return "final"
        return "ancestor" if has_newest_blocks and number not in newest_numbers else "mined"

    has_newest_blocks = all(hashes[number] for number in newest_numbers)
    was_reorganised = any(standing(step) == "dropped" for step in steps)
    due = {step.notes["block"] for step in steps if was_reorganised or is_old_enough(step)}
    hashes |= _fetch_block_hashes(Batch(node), due - hashes.keys())
    if was_reorganised:
        node.highest = newest
    return [standing(step) for step in steps]


def _fetch_block_hashes(batch: Batch, numbers: set[int]) -> dict[int, str | None]:
    """Run `batch` with a query for each block. The hash is None if the node lacks the block."""
    queries = {number: batch.block(number) for number in sorted(numbers)}
    batch.run()
    blocks = {number: Block.if_any(query.answer) for number, query in queries.items()}
    return {number: block.hash if block else None for number, block in blocks.items()}
