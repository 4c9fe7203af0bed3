"""`doctor`'s probes of an EVM endpoint. They sign nothing."""

from collections.abc import Iterator
from typing import cast

from agent_sdk_core import (
    AgentError,
    Diagnostic,
    RpcError,
    ServiceError,
    Services,
    diagnose_batches,
)
from agent_sdk_evm.chain import EvmChain
from agent_sdk_evm.dialects import quoted
from agent_sdk_evm.log_ranges import scan_logs
from agent_sdk_evm.node import DEFAULT_MAX_LOG_RANGE, Batch, Query, endpoints_of
from agent_sdk_evm.pipeline import BatchPipeline
from agent_sdk_evm.replies import Block
from agent_sdk_evm.simulation import SimulationError, Simulator

UNKNOWN_HASH = "0x" + "00" * 32
# Not a transaction, so a node that has the method fails to decode it.
INVALID_TRANSACTION = "0x00"
# Beyond the 128 blocks whose state a full node keeps.
HISTORY_DEPTH = 1000


def probe_endpoint(services: Services, network: str) -> Iterator[Diagnostic]:
    chain, wallet = cast("EvmChain", services.chain(network)), services.address(network)
    message = {"from": wallet, "to": wallet, "data": "0x"}
    head = _prepare_payment(chain, message)
    yield from _probe_methods(chain, wallet, head)
    yield _probe_simulation(services, chain, message)
    yield _probe_logs(chain, wallet, head)
    endpoints = endpoints_of(services, chain.spec)
    yield from diagnose_batches(services.http, endpoints, ("eth_chainId", ()))


def _prepare_payment(chain: EvmChain, message: dict[str, str]) -> int:
    """Make the reads that precede every payment, and return the latest block's number."""
    pipeline = BatchPipeline(chain.node)
    read_market, head = chain.fees.ask_market(pipeline.batch), pipeline.batch.block("latest")
    tasks = [
        pipeline.start_task(chain.nonces.read_next_nonce(pipeline, message["from"])),
        pipeline.start_task(chain.estimator.estimate_gas(pipeline, message)),
    ]
    pipeline.run_batches(pinned=True)
    read_market()
    for task in tasks:
        task.get_result()
    return Block.of(head.answer).number


def _is_missing(query: Query) -> bool:
    error = query.answer
    return isinstance(error, RpcError) and (
        error.is_unsupported_method or isinstance(error.data, ServiceError)
    )


def _probe_methods(chain: EvmChain, wallet: str, head: int) -> Iterator[Diagnostic]:
    batch = Batch(chain.node)
    required = {
        "eth_sendRawTransaction": batch.ask("eth_sendRawTransaction", INVALID_TRANSACTION),
        "eth_getTransactionReceipt": batch.ask("eth_getTransactionReceipt", UNKNOWN_HASH),
        "eth_call": batch.call(wallet, "0x"),
    }
    sync_send = batch.ask("eth_sendRawTransactionSync", INVALID_TRANSACTION)
    trace = batch.ask("debug_traceTransaction", UNKNOWN_HASH, {"tracer": "callTracer"})
    finalized = batch.block("finalized")
    old_balance = batch.ask("eth_getBalance", wallet, hex(max(head - HISTORY_DEPTH, 0)))
    batch.run()
    for method, query in required.items():
        if _is_missing(query):
            text = f"It lacks {method} ({quoted(query.answer)}), so it cannot make payments."
            yield Diagnostic("problem", text)
    if _is_missing(sync_send):
        yield Diagnostic("note", "It lacks eth_sendRawTransactionSync, so receipts are polled.")
    if _is_missing(trace):
        yield Diagnostic(
            "note",
            "It lacks debug_traceTransaction. Native tokens that a contract pays out are read from "
            "balances, and the history warns where those do not show them.",
        )
    if not Block.if_any(finalized.answer):
        yield Diagnostic("note", "It has no finalized block, so finality is assumed after an hour.")
    if isinstance(old_balance.answer, RpcError):
        yield Diagnostic(
            "note",
            f"It has no state from {HISTORY_DEPTH:,} blocks ago. Payments work, but the history of "
            "a contract call that is settled much later may be incomplete.",
        )


def _probe_simulation(services: Services, chain: EvmChain, message: dict[str, str]) -> Diagnostic:
    pipeline = BatchPipeline(chain.node)
    task = pipeline.start_task(Simulator(services.clock).simulate_call(pipeline, message))
    pipeline.run_batches()
    try:
        task.get_result()
    except SimulationError as error:
        return Diagnostic(
            "note",
            f"It cannot simulate with {error.message}. Under an allocation or a limit, contract "
            "calls and swaps are refused.",
        )
    return Diagnostic("ok", "It simulates calls, so limits can apply to contract calls and swaps.")


def _probe_logs(chain: EvmChain, wallet: str, head: int) -> Diagnostic:
    first_block = max(head - DEFAULT_MAX_LOG_RANGE + 1, 0)
    try:
        page = next(scan_logs(chain.node, [{"address": wallet}], first_block, head))
    except AgentError as error:
        return Diagnostic("note", f"Payments work, but searches of logs may not. {error.message}")
    block_count = page.last_block - first_block + 1
    if page.last_block < head:
        return Diagnostic("note", f"It returns logs {block_count:,} blocks at a time.")
    return Diagnostic("ok", f"It returns the logs of the last {block_count:,} blocks at once.")
