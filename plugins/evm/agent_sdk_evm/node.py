"""One network's node: who is answering, and reads that never go back in time."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from agent_sdk_core import (
    AgentError,
    Call,
    ConfigurationError,
    DeadlineExceededError,
    Endpoints,
    JsonRpc,
    Results,
    RpcError,
    ServiceError,
    Services,
    retry_while,
)
from agent_sdk_evm.dialects import call_error, is_passing
from agent_sdk_evm.networks import Network
from agent_sdk_evm.replies import quantity, returned

# We can do without these, and an endpoint that lacks one may turn away the whole request.
OPTIONAL_METHODS = ("debug_traceCall", "debug_traceTransaction", "eth_simulateV1")
# The most blocks that common providers allow in one `eth_getLogs`.
DEFAULT_MAX_LOG_RANGE = 10_000


class Rpc(Protocol):
    """The core's `JsonRpc`, or a simulated node."""

    def batch(
        self, calls: Sequence[Call], *, writes: bool = False, timeout: float = ...
    ) -> Results: ...


class Query:
    """One call of a `Batch`. `answer` is its result or `RpcError`, once the batch has run."""

    __slots__ = ("answer",)
    answer: Any


class Batch:
    """Calls that several parts add to, and that go in one round trip. Equal calls go once."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._queries: dict[str, tuple[Call, Query]] = {}

    def ask(self, method: str, *params: Any) -> Query:
        call = method, params
        return self._queries.setdefault(repr(call), (call, Query()))[1]

    def call(self, to: str, data: str, sender: str | None = None) -> Query:
        message = {"to": to, "data": data} | ({"from": sender} if sender else {})
        return self.ask("eth_call", message, "latest")

    def block(self, which: int | str) -> Query:
        return self.ask(
            "eth_getBlockByNumber", which if isinstance(which, str) else hex(which), False
        )

    def run(self, *, pinned: bool = False) -> None:
        """Set each query's answer, or raise `ServiceError`.

        If only the calls of `OPTIONAL_METHODS` get no response, the answer of each is an `RpcError`
        whose `data` is the `ServiceError`.
        """
        asked = list(self._queries.values())
        try:
            self._run(asked, pinned)
        except ServiceError as error:
            needed = [each for each in asked if each[0][0] not in OPTIONAL_METHODS]
            is_final = isinstance(error, DeadlineExceededError) or error.code != ServiceError.code
            if is_final or len(needed) == len(asked):
                raise
            for _, query in asked:
                query.answer = RpcError(0, error.message, error)
            self._run(needed, pinned)

    def _run(self, asked: Sequence[tuple[Call, Query]], pinned: bool) -> None:
        if calls := [call for call, _ in asked]:
            answers = self._node.read(calls) if pinned else self._node.batch(calls)
            for (_, query), answer in zip(asked, answers, strict=True):
                query.answer = answer


class Node:
    """Speaks to the network's endpoints in live mode or if `real`, else to a simulated node."""

    def __init__(self, services: Services, spec: Network, *, real: bool = False) -> None:
        self._spec = spec
        self._clock = services.clock
        self._endpoints: Endpoints | None = None
        self.simulated = services.session.mode != "live" and not real
        self.setting = f"AGENT_SDK_RPC_{spec.chain_id}"
        self.highest = 0
        self.max_log_range = DEFAULT_MAX_LOG_RANGE
        # Tells one run of a development node from the real chain, for which it is empty.
        # None until the node has answered.
        self.instance: str | None = ""
        self.rpc: Rpc
        if self.simulated:
            from agent_sdk_evm.paper import open_node

            self.rpc = open_node(services, spec)
            return
        self._endpoints = endpoints = endpoints_of(services, spec)
        greeting: list[Call] = [("eth_chainId", ())]
        # Some hosted endpoints turn away a whole request for one method that they do not know.
        if any(url.lower().startswith("http:") for url in endpoints.urls):
            greeting.append(("hardhat_metadata", ()))
            self.instance = None
        self.rpc = JsonRpc(services.http, endpoints, greeting, self._verify)

    def _verify(self, answers: list[Any]) -> None:
        expected, actual = self._spec.chain_id, quantity(answers[0])
        setting = self.setting
        if actual != expected:
            raise ConfigurationError(
                f"An endpoint in {setting} serves chain {actual}, not {expected}. Nothing was "
                f"sent to it. Set {setting} to an endpoint for chain {expected}.",
                code="wrong_chain",
            )
        if is_passing(answers[-1]):
            raise ServiceError("The node is too busy to say what it is.")
        metadata = answers[-1] if isinstance(answers[-1], dict) else {}
        instance = str(metadata.get("instanceId", ""))[:18]
        if self.instance not in (None, instance):
            raise ConfigurationError(
                f"{setting} mixes a development node with another node. List only one of them.",
                code="wrong_chain",
            )
        self.instance = instance

    def lane(self, wallet: str) -> str:
        """The name of the wallet's nonce sequence. A rehearsal's is not the real chain's."""
        if self.instance is None:
            self.batch([("eth_blockNumber", ())])
        return "/".join(filter(None, (self._spec.name, wallet, self.instance)))

    def batch(self, calls: Sequence[Call], **options: Any) -> Results:
        """A result or `RpcError` for each call, from whatever block the node is at."""
        return self.rpc.batch(calls, **options)

    def read(
        self, calls: Sequence[Call], *, is_transient: Callable[[Any], bool] = is_passing
    ) -> list[Any]:
        """As `batch`, but "latest" is at least the highest block that this job has seen.

        The calls are repeated for a few seconds while one of their results `is_transient`.
        """
        if self.simulated:
            return self.rpc.batch(calls)
        min_block = self.highest

        def is_lagging(results: Results) -> bool:
            is_behind = isinstance(results[0], RpcError) or quantity(results[0]) < min_block
            if should_retry := is_behind or any(map(is_transient, results)):
                self.try_another()
            return should_retry

        head, *answers = retry_while(
            self._clock, lambda: self.rpc.batch([("eth_blockNumber", ()), *calls]), is_lagging
        )
        if quantity(head) >= min_block:
            self.saw(quantity(head))
            return answers
        raise ServiceError(
            f"The node is at block {quantity(head)}, behind block {min_block}, which was already "
            f"seen. Try again, or check {self.setting}.",
            code="node_behind",
        )

    def call_many(
        self, calls: Sequence[tuple[str, str]], sender: str | None = None
    ) -> list[bytes | AgentError]:
        """Make an `eth_call` for each (address, calldata), in one pinned batch."""
        batch = Batch(self)
        queries = [batch.call(to, data, sender) for to, data in calls]
        batch.run(pinned=True)
        return [
            call_error(each.answer) if isinstance(each.answer, RpcError) else returned(each.answer)
            for each in queries
        ]

    @property
    def endpoint_count(self) -> int:
        return len(self._endpoints.urls) if self._endpoints else 1

    def saw(self, block: int) -> None:
        self.highest = max(self.highest, block)

    def try_another(self) -> None:
        """Move on from an endpoint that answers, but not usefully."""
        if self._endpoints:
            self._endpoints.rotate()


def endpoints_of(services: Services, spec: Network) -> Endpoints:
    setting = f"RPC_{spec.chain_id}"
    if not (urls := services.config.get(setting) or spec.rpc):
        raise ConfigurationError(
            f"{spec.name} is not built in. Set AGENT_SDK_{setting} to an RPC URL for it.",
            code="unknown_network",
        )
    return Endpoints(setting, urls)
