"""The native token that a contract paid out. Most chains keep no log of it."""

from collections.abc import Callable

from agent_sdk_core import RpcError, ServiceError
from agent_sdk_evm.logs import Move, moves_in
from agent_sdk_evm.networks import Network
from agent_sdk_evm.node import Batch, Node
from agent_sdk_evm.replies import Block, Receipt, quantity
from agent_sdk_evm.traces import extract_logs


def ask_payouts(
    node: Node, batch: Batch, receipt: Receipt, spec: Network, owner: str
) -> Callable[[str, int, int], list[Move] | None]:
    """Ask for a trace, and for the balance across the block in case the node has none.

    The result takes the contract that was called, what the transaction is already known to
    change `owner`'s balance by, and how many of its nonces it used. It gives None if the node
    cannot tell.
    """
    trace = batch.ask("debug_traceTransaction", receipt.hash, {"tracer": "callTracer"})
    queries = [
        batch.ask(method, owner, hex(block))
        for method in ("eth_getBalance", "eth_getTransactionCount")
        for block in (receipt.block - 1, receipt.block)
    ]

    def read(contract: str, known: int, nonces: int) -> list[Move] | None:
        if (logs := extract_logs(trace.answer, include_root_value=False)) is not None:
            return [move for move in moves_in(logs, spec, owner) if move.standard == "native"]
        if any(query.answer is None or isinstance(query.answer, RpcError) for query in queries):
            return None
        before, after, first, last = (quantity(query.answer) for query in queries)
        # Another of the wallet's transactions in that block muddles the difference.
        if last - first != nonces:
            return None
        if paid := after - before - known:
            paid -= _deposits(node, receipt, owner)
        if paid < 0:
            return None
        return [Move(spec.native.asset, "native", contract, owner, paid)] if paid else []

    return read


def _deposits(node: Node, receipt: Receipt, owner: str) -> int:
    """What the block's other transactions sent straight to `owner`."""
    [block] = node.read([("eth_getBlockByNumber", [hex(receipt.block), True])])
    if Block.of(block).hash != receipt.block_hash:
        raise ServiceError("The receipt is of a block that the chain has dropped.")
    return sum(
        quantity(each["value"])
        for each in block["transactions"]
        if (each.get("to") or "").lower() == owner.lower() and each["hash"].lower() != receipt.hash
    )
