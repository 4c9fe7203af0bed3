"""Shadow mode's node: paper, with a stand-in for any real token that the agent asks about."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from agent_sdk_core import AgentError, Call, Results, RpcError
from agent_sdk_evm.abi import Function
from agent_sdk_evm.node import Node
from agent_sdk_evm.paper.node import PaperNode
from agent_sdk_evm.paper.tokens import token_contract
from agent_sdk_evm.tokens import MULTIPLIER_CALLS

DESCRIPTION = ("decimals()(uint8)", "symbol()(string)", "name()(string)")
TOKEN_READS = tuple(
    "0x" + Function(signature).selector.hex()
    for signature in (*DESCRIPTION, "balanceOf(address)", "allowance(address,address)")
)


class ShadowNode(PaperNode):
    """It reads a token's symbol, name, decimals and display multiplier from the real network."""

    @cached_property
    def _upstream(self) -> Node:
        return Node(self._services, self._network, real=True)

    def batch(self, calls: Sequence[Call], *, writes: bool = False, timeout: float = 0) -> Results:
        reads = [params[0] for method, params in calls if method == "eth_call"]
        for token in {read.get("to") for read in reads if _data(read).startswith(TOKEN_READS)}:
            self._mirror(token)
        results = super().batch(calls)
        forwarded = {
            index: (method, [params[0], "latest"])
            for index, (method, params) in enumerate(calls)
            if method == "eth_call"
            and _data(params[0]) in MULTIPLIER_CALLS
            and isinstance(results[index], RpcError)
        }
        answers = self._upstream.batch(list(forwarded.values())) if forwarded else ()
        for index, answer in zip(forwarded, answers, strict=True):
            results[index] = answer
        return results

    def set_balance(self, owner: str, token: str | None, amount: int) -> None:
        self._mirror(token)
        super().set_balance(owner, token, amount)

    def credit(self, owner: str, token: str | None, amount: int, once: str) -> None:
        self._mirror(token)
        super().credit(owner, token, amount, once)

    def _mirror(self, token: str | None) -> None:
        if token is None or super().batch([("eth_getCode", [token])]) != ["0x"]:
            return
        functions = [Function(signature) for signature in DESCRIPTION]
        replies = self._upstream.call_many([(token, selector) for selector in TOKEN_READS[:3]])
        decimals, symbol, name = map(_decoded, functions, replies, strict=True)
        if decimals is not None:
            self.place(token, *token_contract(symbol or "TOKEN", decimals, name or ""))


def _data(call: dict[str, Any]) -> str:
    return str(call.get("data") or call.get("input"))


def _decoded(function: Function, reply: bytes | AgentError) -> Any:
    """None if the contract has no such function. A node's failure proves nothing, and is raised."""
    if isinstance(reply, AgentError):
        if reply.code != "reverted":
            raise reply
        return None
    try:
        return function.decode(reply)
    except ValueError:
        return None
