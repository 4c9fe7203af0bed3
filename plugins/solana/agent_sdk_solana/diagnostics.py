"""`doctor`'s probes of a Solana endpoint. They sign nothing."""

from collections.abc import Iterator

from solders.hash import Hash
from solders.signature import Signature

from agent_sdk_core import Diagnostic, RpcError, Services, diagnose_batches
from agent_sdk_solana.addresses import NETWORK
from agent_sdk_solana.calls import unsigned
from agent_sdk_solana.drafts import Block
from agent_sdk_solana.fees import budget_instructions, recent_fees
from agent_sdk_solana.rpc import Rpc, connect, get_endpoints, is_unsupported
from agent_sdk_solana.transfers import Transfer

UNKNOWN_SIGNATURE = str(Signature.default())
# Not a transaction, so a node that has the method fails to decode it.
INVALID_TRANSACTION = "AA=="


def probe_endpoint(services: Services) -> Iterator[Diagnostic]:
    rpc, wallet = Rpc(connect(services), services.clock), services.address(NETWORK)
    message = Transfer(wallet, wallet, 0, "doctor").message(budget_instructions(), Hash.default())
    required = [
        rpc.latest_blockhash(),
        rpc.simulation(unsigned(message)),
        ("getMinimumBalanceForRentExemption", [0]),
        ("getEpochInfo", [{"commitment": "finalized"}]),
        ("getSignatureStatuses", [[UNKNOWN_SIGNATURE], {"searchTransactionHistory": False}]),
        ("getSignaturesForAddress", [wallet, {"limit": 1}]),
        ("sendTransaction", [INVALID_TRANSACTION, {"encoding": "base64"}]),
    ]
    optional = [
        recent_fees([wallet]),
        rpc.transaction(UNKNOWN_SIGNATURE),
        ("getSignatureStatuses", [[UNKNOWN_SIGNATURE], {"searchTransactionHistory": True}]),
    ]
    _, (*results, fees, transaction, history) = rpc.read([wallet], required + optional)
    # Some gateways answer the invalid transaction with HTTP 400.
    missing = [
        method
        for (method, _), result in zip(required, results, strict=True)
        if is_unsupported(result) and result.http_status != 400
    ]
    if missing:
        yield Diagnostic("problem", f"It lacks {', '.join(missing)}, so it cannot make payments.")
    else:
        Block.of(results[0])
        yield Diagnostic("ok", "It has the methods that a transfer needs.")
    if isinstance(fees, RpcError):
        yield Diagnostic("note", "It gives no recent fees, so the lowest priority fee is paid.")
    if is_unsupported(transaction):
        yield Diagnostic(
            "note",
            "It lacks getTransaction. Transfers work, but a swap or sign_and_send stays open until "
            "another endpoint shows what it moved.",
        )
    if is_unsupported(history):
        yield Diagnostic(
            "note",
            "It keeps no transaction history. A payment that expires stays open until another "
            "endpoint shows that it did not land.",
        )
    yield from diagnose_batches(services.http, get_endpoints(services), ("getGenesisHash", []))
