"""`agent.evm.web3()`: reads go to the session's node; sends and signatures take the road."""

import json
from typing import TYPE_CHECKING, Any, cast

from web3 import Web3
from web3.middleware import ExtraDataToPOAMiddleware
from web3.providers import JSONBaseProvider
from web3.types import RPCEndpoint, RPCResponse

from agent_sdk_core import (
    AgentError,
    InvalidRequestError,
    RefusedError,
    Response,
    RpcError,
    Services,
    redact,
)
from agent_sdk_evm.abi import parse_integer

if TYPE_CHECKING:
    from agent_sdk_evm.chain import EvmChain

# Anything else might change the node, or move funds past the journal and the limits.
READ_PREFIXES = ("eth_get", "debug_trace", "trace_")
READ_METHODS = frozenset(
    {
        "eth_blobBaseFee",
        "eth_blockNumber",
        "eth_call",
        "eth_createAccessList",
        "eth_estimateGas",
        "eth_feeHistory",
        "eth_gasPrice",
        "eth_maxPriorityFeePerGas",
        "eth_newBlockFilter",
        "eth_newFilter",
        "eth_simulateV1",
        "eth_syncing",
        "eth_uninstallFilter",
        "net_version",
        "web3_clientVersion",
    }
)
REQUEST_KEYS = {
    "to": "to_address",
    "data": "data",
    "input": "data",
    "value": "value",
    "gas": "gas",
    "nonce": "nonce",
    "maxFeePerGas": "max_fee_per_gas",
    "maxPriorityFeePerGas": "max_priority_fee_per_gas",
}


def open_web3(services: Services, chain: EvmChain) -> Web3:
    provider = RoadProvider(services, chain)
    # Otherwise a contract could make a call fetch a URL of its choosing.
    provider.global_ccip_read_enabled = False
    web3 = Web3(provider)
    # The road estimates gas, and the provider checks the chain.
    web3.middleware_onion.remove("gas_estimate")
    web3.middleware_onion.inject(ExtraDataToPOAMiddleware, "poa", layer=0)
    web3.eth.default_account = Web3.to_checksum_address(services.address(chain.network))
    return web3


class RoadProvider(JSONBaseProvider):
    """It never retries: the road does, with the same bytes. Its own errors are `AgentError`."""

    def __init__(self, services: Services, chain: EvmChain) -> None:
        super().__init__()
        self._services = services
        self._chain = chain
        self._address = services.address(chain.network)

    def is_connected(self, show_traceback: bool = False) -> bool:
        try:
            return "result" in self.make_request(RPCEndpoint("eth_blockNumber"), [])
        except AgentError:
            if show_traceback:
                raise
            return False

    def make_request(self, method: RPCEndpoint, params: Any) -> RPCResponse:
        return self.make_batch_request([(method, params)])[0]

    def make_batch_request(self, requests: list[tuple[RPCEndpoint, Any]]) -> list[RPCResponse]:
        encoded = json.loads(self.encode_batch_rpc_request(requests))
        reads = [(call["method"], call["params"]) for call in encoded if _is_read(call["method"])]
        read = iter(self._chain.node.read(reads) if reads else ())
        return [
            _response(
                call["id"],
                next(read)
                if _is_read(call["method"])
                else self._own(call["method"], call["params"]),
            )
            for call in encoded
        ]

    def _own(self, method: str, params: list[Any]) -> Any:
        match method, params:
            case "eth_chainId", _:
                return hex(self._chain.spec.chain_id)
            case "eth_accounts", _:
                return [self._address]
            case "eth_sendTransaction", [transaction]:
                return self._send(transaction)
            case ("eth_sign", [account, data]) | ("personal_sign", [data, account, *_]):
                return self._sign(account, "eip191", {"message": data, "encoding": "hex"})
            case "eth_signTypedData" | "eth_signTypedData_v4", [account, data]:
                typed = json.loads(data) if isinstance(data, str) else data
                return self._sign(account, "eip712", typed)
        raise RefusedError(
            f"{method[:60]} would bypass the session's journal and limits. Send with transact() "
            "or send_transaction(), which sign with the session's key.",
            code="method_not_allowed",
        )

    def _send(self, transaction: dict[str, Any]) -> Any:
        """Returns once it is mined, since a fee bump would change the hash before that."""
        self._ensure_ours(transaction.pop("from", self._address))
        if parse_integer(transaction.pop("chainId", own := self._chain.spec.chain_id)) != own:
            raise InvalidRequestError(f"The chainId is not {own}.", code="wrong_chain")
        transaction.pop("type", None)
        key = transaction.pop("idempotencyKey", None)
        if (price := transaction.pop("gasPrice", None)) is not None:
            transaction |= {"maxFeePerGas": price, "maxPriorityFeePerGas": price}
        if others := [
            name for name in transaction if name not in REQUEST_KEYS and transaction[name]
        ]:
            raise InvalidRequestError(f"A transaction cannot have {others[0][:60]!r} here.")
        if not transaction.get("to"):
            raise InvalidRequestError("The transaction has no `to`. The SDK deploys no contracts.")
        request = {new: transaction[old] for old, new in REQUEST_KEYS.items() if old in transaction}
        send = self._services.capability("sign_and_send")
        response = send({"network": self._chain.network, "request": request}, idempotency_key=key)
        return _done(response).tx_hash

    def _sign(self, account: str, message_type: str, data: Any) -> Any:
        self._ensure_ours(account)
        request = {"messageType": message_type, "chainId": self._chain.spec.chain_id, "data": data}
        return _done(self._services.capability("sign_message")(request)).formattedSignature

    def _ensure_ours(self, account: str) -> None:
        if account.lower() != self._address.lower():
            raise InvalidRequestError(
                f"The session signs only as {self._address}. Leave `from` out.", code="wrong_wallet"
            )


def _is_read(method: str) -> bool:
    return method in READ_METHODS or method.startswith(READ_PREFIXES)


def _done(response: Response[Any]) -> Any:
    outcome = response.unwrap()
    if outcome.suggested:
        raise RefusedError(
            f"It is held for a person as {outcome.suggestionId}, so web3.py gets no hash or "
            "signature. agent.sign_and_send() and agent.sign_message() can return a suggestion.",
            code="suggested",
            suggestion_id=outcome.suggestionId,
        )
    return outcome


def _response(call_id: int, result: Any) -> RPCResponse:
    if not isinstance(result, RpcError):
        return {"jsonrpc": "2.0", "id": call_id, "result": result}
    if isinstance(result.data, AgentError):
        raise result.data
    error = {"code": result.code, "message": redact(result.message), "data": result.data}
    return cast("RPCResponse", {"jsonrpc": "2.0", "id": call_id, "error": error})
