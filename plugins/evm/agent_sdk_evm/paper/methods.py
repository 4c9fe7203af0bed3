"""The JSON-RPC methods that paper answers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agent_sdk_core import RpcError
from agent_sdk_evm.paper.blocks import Blocks, Refusal
from agent_sdk_evm.paper.calls import Calls
from agent_sdk_evm.paper.rehearsal import Rehearsal
from agent_sdk_evm.paper.sending import Pool
from agent_sdk_evm.paper.world import BASE_FEE, TIP, balance_key, code_key, nonce_key, slot_key


class Methods:
    """Answers calls, in order, on one snapshot of the chain."""

    def __init__(self, blocks: Blocks, runs_as: Callable[[str], str], rehearsal: Rehearsal) -> None:
        self._blocks = blocks
        self._pool = pool = Pool(blocks, runs_as, rehearsal)
        calls = Calls(blocks, rehearsal)
        self._table: dict[str, Callable[..., Any]] = {
            "eth_blockNumber": lambda: hex(blocks.head),
            "eth_call": calls.call,
            "eth_chainId": lambda: hex(blocks.chain_id),
            "eth_estimateGas": calls.estimate,
            "eth_feeHistory": self._fee_history,
            "eth_gasPrice": lambda: hex(BASE_FEE + TIP),
            "eth_getBalance": self._balance,
            "eth_getBlockByHash": self._block,
            "eth_getBlockByNumber": self._block,
            "eth_getCode": self._code,
            "eth_getLogs": self._logs,
            "eth_getStorageAt": self._slot,
            "eth_getTransactionByHash": pool.transaction,
            "eth_getTransactionCount": self._nonce,
            "eth_getTransactionReceipt": pool.receipt,
            "eth_maxPriorityFeePerGas": lambda: hex(TIP),
            "eth_sendRawTransaction": pool.send,
            "eth_sendRawTransactionSync": pool.send_sync,
            "eth_simulateV1": calls.simulate,
            "eth_syncing": lambda: False,
            "net_version": lambda: str(blocks.chain_id),
            "web3_clientVersion": lambda: "agent-sdk/paper",
        }

    def answer(self, method: str, params: Sequence[Any]) -> Any:
        if method not in self._table:
            return RpcError(-32601, f"the method {method[:60]} does not exist on paper")
        try:
            return self._table[method](*params)
        except Refusal as refusal:
            return refusal.error
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            return RpcError(-32602, f"invalid argument to {method}: {error}"[:500])

    def _balance(self, address: str, tag: Any = "latest") -> str:
        return hex(self._blocks.state_at(tag).number(balance_key(address)))

    def _nonce(self, address: str, tag: Any = "latest") -> str:
        return hex(self._blocks.state_at(tag).number(nonce_key(address)))

    def _code(self, address: str, tag: Any = "latest") -> str:
        return "0x" + self._blocks.state_at(tag).get(code_key(address)).hex()

    def _slot(self, address: str, slot: str, tag: Any = "latest") -> str:
        return f"0x{self._blocks.state_at(tag).number(slot_key(address, int(slot, 16))):064x}"

    def _block(self, tag: Any, full: bool = False) -> dict[str, Any] | None:
        header = self._blocks.header(tag)
        if header and full:
            header["transactions"] = list(map(self._pool.transaction, header["transactions"]))
        return header

    def _fee_history(
        self, count: int | str, tag: Any, percentiles: Sequence[float] | None = None
    ) -> dict[str, Any]:
        newest = self._blocks.number_of(tag)
        length = min(int(count, 16) if isinstance(count, str) else count, newest + 1, 1024)
        return {
            "oldestBlock": hex(newest + 1 - length),
            "baseFeePerGas": [hex(BASE_FEE)] * (length + 1),
            "gasUsedRatio": [0.5] * length,
            "reward": [[hex(TIP)] * len(percentiles or ())] * length,
        }

    def _logs(self, wanted: Mapping[str, Any]) -> list[dict[str, Any]]:
        blocks = self._blocks
        first, last = (
            blocks.number_of(wanted.get("blockHash") or wanted.get(end) or "latest")
            for end in ("fromBlock", "toBlock")
        )
        topics = wanted.get("topics") or []
        return [
            log
            for number in range(first, min(last, blocks.head) + 1)
            for transaction in blocks.record(number)["transactions"]
            for log in self._pool.receipt(transaction)["logs"]
            if _matches(log["address"], wanted.get("address"))
            and len(log["topics"]) >= len(topics)
            and all(map(_matches, log["topics"], topics, strict=False))
        ]


def _matches(found: str, choices: str | list[str] | None) -> bool:
    listed = [choices] if isinstance(choices, str) else choices
    return not listed or found in map(str.lower, listed)
