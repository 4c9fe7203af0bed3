"""Reads a wallet's next nonce from a node whose `pending` count may be stale or unsupported."""

from agent_sdk_core import RpcError
from agent_sdk_evm.pipeline import BatchPipeline, Coroutine
from agent_sdk_evm.replies import quantity

_METHOD = "eth_getTransactionCount"


class NonceReader:
    """Omits the `latest` count while the `pending` one is consistent with the mined nonces seen."""

    def __init__(self) -> None:
        # By wallet. A reorg can lower the real count, so these only detect a stale response.
        self._mined_counts: dict[str, int] = {}
        self._is_pending_reliable = True

    def record_mined_count(self, wallet: str, count: int) -> None:
        self._mined_counts[wallet] = count

    def read_next_nonce(self, pipeline: BatchPipeline, wallet: str) -> Coroutine[int]:
        mined_count = self._mined_counts.get(wallet) if self._is_pending_reliable else None
        pending = pipeline.batch.ask(_METHOD, wallet, "pending")
        latest = pipeline.batch.ask(_METHOD, wallet, "latest") if mined_count is None else None
        yield
        is_unsupported = pending.answer is None or isinstance(pending.answer, RpcError)
        pending_count = -1 if is_unsupported else quantity(pending.answer)
        if mined_count is not None and pending_count >= mined_count:
            return pending_count
        if latest is None:
            latest = pipeline.batch.ask(_METHOD, wallet, "latest")
            yield
        self._mined_counts[wallet] = latest_count = quantity(latest.answer)
        self._is_pending_reliable &= pending_count >= latest_count
        return max(pending_count, latest_count)
