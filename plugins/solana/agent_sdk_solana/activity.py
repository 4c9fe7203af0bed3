"""Finds transactions that a wallet signed, since Solana accounts have no nonce to count them."""

from collections.abc import Iterator, Sequence
from itertools import batched, chain, islice
from typing import Any

from agent_sdk_core import ActivitySource, ReferenceFilter, ServiceError, Services, WalletActivity
from agent_sdk_solana.addresses import NETWORK
from agent_sdk_solana.rpc import Rpc, connect, need

# Most jobs find few transactions since the previous one, and a full page is about 200 kB.
FIRST_PAGE_SIZE = 25
PAGE_SIZE = 1000
BATCH_SIZE = 20
# Each unknown transaction costs a call to find its signers, and anyone can send a wallet more.
MAX_INSPECTED_TRANSACTIONS = 1000


class SolanaActivity(ActivitySource):
    """The cursor is a slot: unlike a signature, it is valid on a node that lags or has pruned."""

    network = NETWORK

    def __init__(self, services: Services) -> None:
        self._services = services
        self.scope = f"{NETWORK}/{services.config.get('GENESIS_SOLANA', '')}"

    def get_activity(self, cursor: str | None, filter_unknown: ReferenceFilter) -> WalletActivity:
        services, checked_slot = self._services, int(cursor or -1)
        rpc, wallet = Rpc(connect(services), services.clock), services.address(NETWORK)
        pages = _iterate_pages(rpc, wallet, checked_slot)
        first_page = next(pages)
        cursor = str(first_page[0]["slot"] if first_page else checked_slot)
        signatures = _iterate_unknown(chain([first_page], pages), filter_unknown)
        inspected = islice(signatures, MAX_INSPECTED_TRANSACTIONS)
        for batch in batched(inspected, BATCH_SIZE, strict=False):
            if signature := _find_signed(rpc, wallet, batch):
                return WalletActivity(cursor, f"transactions up to {signature}")
        if next(signatures, None):
            unknown = f"over {MAX_INSPECTED_TRANSACTIONS:,} transactions that it may have signed"
            return WalletActivity(cursor, unknown)
        return WalletActivity(cursor)


def _iterate_pages(rpc: Rpc, wallet: str, checked_slot: int) -> Iterator[list[dict[str, Any]]]:
    """The transactions after `checked_slot` that mention `wallet`, newest first."""
    options: dict[str, Any] = {"commitment": "finalized", "limit": FIRST_PAGE_SIZE}
    while True:
        _, [response] = rpc.read((), [("getSignaturesForAddress", [wallet, options])])
        page = [entry for entry in need(response) if entry["slot"] > checked_slot]
        yield page
        if len(page) < options["limit"]:
            return
        options = options | {"before": page[-1]["signature"], "limit": PAGE_SIZE}


def _iterate_unknown(
    pages: Iterator[list[dict[str, Any]]], filter_unknown: ReferenceFilter
) -> Iterator[str]:
    for page in pages:
        signatures = [entry["signature"] for entry in page]
        yield from filter(filter_unknown(signatures).__contains__, signatures)


def _find_signed(rpc: Rpc, wallet: str, signatures: Sequence[str]) -> str | None:
    """The first of `signatures` whose transaction has `wallet` among its signers."""
    _, responses = rpc.read((), [rpc.transaction(signature) for signature in signatures])
    for signature, response in zip(signatures, responses, strict=True):
        if need(response) is None:
            raise ServiceError(
                f"The Solana node lists the transaction {signature}, but does not serve it yet. "
                "Try again, or check AGENT_SDK_RPC_SOLANA.",
                code="node_behind",
            )
        message = response["transaction"]["message"]
        if wallet in message["accountKeys"][: message["header"]["numRequiredSignatures"]]:
            return signature
    return None
