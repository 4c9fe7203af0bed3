"""Proof that another transaction used a step's nonce. A missing receipt alone proves nothing."""

from typing import TYPE_CHECKING, Any

from agent_sdk_core import Leg, Report, RpcError, TransactionFailedError
from agent_sdk_evm.node import Node
from agent_sdk_evm.outcomes import block_notes
from agent_sdk_evm.replies import Block, Receipt, quantity
from agent_sdk_evm.transactions import authority_of

if TYPE_CHECKING:
    from agent_sdk_evm.chain import EvmChain

PROBES = 16
# A node without historical state still has that of the latest 2**6 blocks.
RECENT_PROBES = 7


def prove_replaced(chain: EvmChain, leg: Leg, head: int) -> Report | None:
    """The report for a step whose nonce is used, if a block shows that another used it."""
    node, step = chain.node, leg.step
    if successor := chain.services.operations.successor(leg):
        [answer] = node.batch([("eth_getTransactionReceipt", [successor])])
        if receipt := Receipt.if_mined(answer, successor):
            return _replaced(chain, leg, successor, receipt.block, receipt.block_hash)
    number = _block_that_used(node, leg.operation.wallet, step.sequence or 0, head)
    if number is None:
        chain.warn_once(
            f"The nonce of operation {leg.operation.id} is used, but this node cannot show by "
            f"what. Set AGENT_SDK_RPC_{chain.spec.chain_id} to an archive node to settle it."
        )
        return None
    [block] = node.batch([("eth_getBlockByNumber", [hex(number), True])])
    if not isinstance(block, dict):
        return None
    rival = _user_of(block["transactions"], leg.operation.wallet, step.sequence or 0)
    if rival is None or rival in (attempt.reference for attempt in step.attempts):
        # It is ours, and this node's receipts lag.
        node.try_another()
        return None
    return _replaced(chain, leg, rival, number, Block.of(block).hash)


def _replaced(chain: EvmChain, leg: Leg, rival: str, block: int, block_hash: str) -> Report:
    error = TransactionFailedError(
        f"Its nonce, {leg.step.sequence}, was used by another transaction, {rival}, so it was not "
        "paid. If no other program should hold this key, find out which does. Then ask again.",
        code="replaced",
        retryable=True,
        replaced_by=rival,
    )
    notes = block_notes(block, block_hash, chain.services.clock.now())
    # A refused step gave its nonce away. It never sends or cancels, whatever a reorg does.
    if leg.step.status not in ("unknown", "pending"):
        notes["gave_way"] = True
    return Report("failed", final=chain.node.simulated, error=error, notes=notes)


def _block_that_used(node: Node, wallet: str, nonce: int, head: int) -> int | None:
    """The block where the wallet's count passed `nonce`, or None if the node lacks that state."""
    # The count is past the nonce at `high`, and at `low` it is not, or is not known.
    low, high, is_known = -1, head, False
    exponential = [head - 2**power for power in range(head.bit_length())]
    probes, older = exponential[:RECENT_PROBES], exponential[RECENT_PROBES:]
    while probes:
        answers = node.batch([("eth_getTransactionCount", [wallet, hex(each)]) for each in probes])
        for block, answer in zip(probes, answers, strict=True):
            if isinstance(answer, RpcError) or quantity(answer) <= nonce:
                low, is_known = block, not isinstance(answer, RpcError)
                break
            high = block
        if low < 0 and older:
            probes, older = older, []
        else:
            probes = list(range(high - 1, low, -max((high - low) // PROBES, 1)))
    return high if is_known else None


def _user_of(transactions: list[Any], wallet: str, nonce: int) -> str | None:
    """The hash of the transaction with that nonce, or else of an EIP-7702 authorisation with it."""
    own = [each for each in transactions if each["from"].lower() == wallet.lower()]
    direct = [each for each in own if quantity(each["nonce"]) == nonce]
    authorising = [
        each
        for each in transactions
        for grant in each.get("authorizationList") or ()
        if quantity(grant["nonce"]) == nonce and authority_of(grant) == wallet
    ]
    return next((str(each["hash"]).lower() for each in (*direct, *authorising)), None)
