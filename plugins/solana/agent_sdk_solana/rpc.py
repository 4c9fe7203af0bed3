"""Calls to a node, live or on paper, that never read state older than our last transaction."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any, Protocol

from solders.transaction import VersionedTransaction

from agent_sdk_core import (
    Call,
    Clock,
    ConfigurationError,
    Endpoints,
    JsonRpc,
    Results,
    RpcError,
    ServiceError,
    Services,
    retry_while,
)
from agent_sdk_solana.accounts import Account, Accounts

PUBLIC_URL = "https://api.mainnet.solana.com"
MAINNET_GENESIS = "5eykt4UsFv8P8NJdTREpY1vzqKqZKvdpKuc147Dw2N9d"
MOST_ACCOUNTS = 100
# A node's operator may lower that limit. QuickNode's free plan allows 5.
SMALLER_ACCOUNT_LIMITS = (20, 5)

METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
PREFLIGHT_FAILED = -32002
HISTORY_UNAVAILABLE = -32011
# The node is unhealthy, or has not reached the slot that we asked for.
BEHIND = (-32005, -32016)


class Batcher(Protocol):
    """The configured endpoints, or the paper node."""

    def batch(self, calls: Sequence[Call], *, writes: bool = False) -> Results: ...


class _Failover:
    """Moves on from an endpoint that answers, but is behind or keeps no history."""

    def __init__(self, client: JsonRpc, endpoints: Endpoints) -> None:
        self._client, self._endpoints = client, endpoints

    def batch(self, calls: Sequence[Call], *, writes: bool = False) -> Results:
        answers = self._client.batch(calls, writes=writes)
        if _is_behind(answers) or any(map(_lacks_history, answers)):
            self._endpoints.rotate()
        return answers


def _is_behind(answers: Sequence[Any]) -> bool:
    return any(isinstance(each, RpcError) and each.code in BEHIND for each in answers)


def _lacks_history(result: object) -> bool:
    return isinstance(result, RpcError) and result.code == HISTORY_UNAVAILABLE


def is_unsupported(result: object) -> bool:
    """Whether the endpoint does not serve the call at all, as opposed to failing it this time."""
    return isinstance(result, RpcError) and (
        result.code in (METHOD_NOT_FOUND, HISTORY_UNAVAILABLE) or 400 <= result.http_status < 500
    )


def _is_over_account_limit(result: object) -> bool:
    return is_unsupported(result) or (
        isinstance(result, RpcError) and result.code == INVALID_PARAMS
    )


def get_endpoints(services: Services) -> Endpoints:
    return Endpoints("RPC_SOLANA", services.config.get("RPC_SOLANA") or PUBLIC_URL)


def connect(services: Services) -> Batcher:
    """A client for the configured endpoints, each of which must serve the expected cluster."""
    expected = services.config.get("GENESIS_SOLANA", "").strip() or MAINNET_GENESIS

    def verify(answers: list[Any]) -> None:
        [found] = answers
        if not isinstance(found, str):
            raise ServiceError("An endpoint gave no genesis hash.")
        if found != expected:
            raise ConfigurationError(
                f"An endpoint in AGENT_SDK_RPC_SOLANA serves the cluster whose genesis hash is "
                f"{found[:44]!r}, not {expected}. Nothing was sent to it. Change the endpoint, "
                "or, to use a test cluster, put its hash in AGENT_SDK_GENESIS_SOLANA.",
                code="wrong_chain",
            )

    endpoints = get_endpoints(services)
    return _Failover(JsonRpc(services.http, endpoints, [("getGenesisHash", [])], verify), endpoints)


def encode(transaction: VersionedTransaction) -> str:
    return b64encode(bytes(transaction)).decode()


def need(answer: Any) -> Any:
    """The result of a call that must not fail."""
    if isinstance(answer, RpcError):
        is_permanent = is_unsupported(answer)
        remedy = "Use another endpoint in" if is_permanent else "Try again, or check"
        raise ServiceError(
            f"The Solana node answered error {answer.code} ({answer.message[:200]}). "
            f"{remedy} AGENT_SDK_RPC_SOLANA.",
            retryable=not is_permanent,
        )
    return answer


class Rpc:
    def __init__(self, node: Batcher, clock: Clock) -> None:
        self.batch = node.batch
        self.clock = clock
        self._slot = 0
        self._account_limit = MOST_ACCOUNTS

    def saw(self, slot: int) -> None:
        """Note that something of ours landed in that slot."""
        self._slot = max(self._slot, slot)

    def options(self, **more: Any) -> dict[str, Any]:
        return {"commitment": "finalized", "minContextSlot": self._slot, **more}

    def latest_blockhash(self) -> Call:
        return "getLatestBlockhash", [self.options()]

    def simulation(
        self, transaction: VersionedTransaction, watch: Sequence[str] = (), *, fresh: bool = True
    ) -> Call:
        """Simulate, under a `fresh` blockhash or its own, and return the accounts in `watch`."""
        options = self.options(
            encoding="base64",
            replaceRecentBlockhash=fresh,
            accounts={"encoding": "base64", "addresses": list(watch)},
        )
        return "simulateTransaction", [encode(transaction), options]

    def transaction(self, signature: str) -> Call:
        options = {"commitment": "finalized", "encoding": "json"}
        return "getTransaction", [signature, options | {"maxSupportedTransactionVersion": 1}]

    def read(
        self, addresses: Iterable[str], calls: Sequence[Call] = ()
    ) -> tuple[Accounts, list[Any]]:
        """Fetch accounts and make the calls in one round trip, waiting for a node that lags.

        The calls come last, since a rate limit sends them in order and a blockhash expires.
        """
        addresses, account_limit = list(dict.fromkeys(addresses)), self._account_limit
        parts = list(batched(addresses, account_limit, strict=False))
        options = self.options(encoding="base64")
        requests = [
            ("getMultipleAccounts", [list(part), options])
            if account_limit > 1
            else ("getAccountInfo", [part[0], options])
            for part in parts
        ] + list(calls)
        results = (
            retry_while(self.clock, lambda: self.batch(requests), _is_behind) if requests else []
        )
        pages, results = results[: len(parts)], results[len(parts) :]
        if account_limit > 1 and any(map(_is_over_account_limit, pages)):
            self._account_limit = next(
                (limit for limit in SMALLER_ACCOUNT_LIMITS if limit < len(parts[0])), 1
            )
            return self.read(addresses)[0], results
        values = [need(page)["value"] for page in pages]
        values = [value for page in values for value in page] if account_limit > 1 else values
        return dict(zip(addresses, map(Account.from_json, values), strict=True)), results
