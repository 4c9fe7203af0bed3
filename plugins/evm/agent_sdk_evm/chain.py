"""One EVM network: its tokens, its calls, and the sender that carries them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from agent_sdk_core import (
    AgentError,
    Asset,
    Attempt,
    Chain,
    Change,
    Draft,
    Holding,
    Leg,
    RefusedError,
    Report,
    Services,
    Step,
    Token,
    TransferCosts,
    fund_paper_wallet,
)
from agent_sdk_evm.addresses import NATIVE, parse_address
from agent_sdk_evm.broadcasting import Broadcasting
from agent_sdk_evm.calldata import APPROVE, TRANSFER, encode
from agent_sdk_evm.calls import make_call, parse_call
from agent_sdk_evm.drafting import Drafting
from agent_sdk_evm.effects import EffectsAnalyzer
from agent_sdk_evm.fees import FeePolicy
from agent_sdk_evm.gas import GasEstimator
from agent_sdk_evm.networks import TOKEN_ADDRESSES, Network
from agent_sdk_evm.node import Node
from agent_sdk_evm.nonces import NonceReader
from agent_sdk_evm.offers import sign_offer
from agent_sdk_evm.outcomes import Outcomes
from agent_sdk_evm.pipeline import BatchPipeline
from agent_sdk_evm.replies import Block
from agent_sdk_evm.tokens import Tokens
from agent_sdk_evm.watching import Watching

if TYPE_CHECKING:
    from agent_sdk_evm.paper import SimulatedNode

# A paper wallet's starting balances, in whole tokens.
PAPER_COINS = 10
PAPER_DOLLARS = 10_000


class EvmChain(Chain):
    """`node` makes JSON-RPC calls, and `spec` says what is known of the network."""

    def __init__(self, services: Services, spec: Network) -> None:
        self.services = services
        self.spec = spec
        self.network = spec.name
        self.native = spec.native
        self.tokens = spec.tokens
        self.node = Node(services, spec)
        self.book = Tokens(services, spec, self.node)
        self.fees = FeePolicy(services.config, spec)
        self.estimator = GasEstimator()
        self.nonces = NonceReader()
        self.analyzer = EffectsAnalyzer(spec, self.book, services.clock)
        self.outcomes = Outcomes(self)
        self.broadcasting = Broadcasting(self)
        self._watching = Watching(self)
        # Hashes of blocks that this node is known to have.
        self.anchors: set[str] = set()
        self._warnings: set[str] = set()
        if self.node.simulated:
            dollars = (token for token in spec.tokens if token.symbol in ("USDC", "pUSD"))
            defaults = {token.asset: PAPER_DOLLARS * 10**token.decimals for token in dollars}
            fund_paper_wallet(services, self, {self.native.asset: PAPER_COINS * 10**18} | defaults)

    def asset(self, name: str | None) -> Asset:
        return self.book.asset(name)

    def token(self, asset: Asset) -> Token:
        return self.book.token(asset)

    def refresh_token(self, asset: Asset) -> Token:
        return self.book.token(asset, refresh=True)

    def is_token_address(self, address: str, assets: Iterable[Asset] = ()) -> bool:
        # `asset` resolves the native token's aliases.
        address = self.asset(address).address
        return address in TOKEN_ADDRESSES or super().is_token_address(address, assets)

    def holdings(self, owner: str, assets: Sequence[Asset]) -> list[Holding]:
        return self.book.holdings(owner, assets)

    def transfer_call(self, to: str, asset: Asset, amount: int) -> dict[str, Any]:
        to = parse_address(to, "The recipient")
        if asset.address == NATIVE:
            return make_call(to, value=amount)
        return make_call(asset.address, encode(TRANSFER, to, amount))

    def price_transfers(self, calls: Sequence[dict[str, Any]]) -> TransferCosts:
        return Drafting(self, self.services.address(self.network)).price_transfers(calls)

    def parse_call(self, request: Mapping[str, Any]) -> dict[str, Any]:
        return parse_call(request)

    def call_identity(self, call: Mapping[str, Any]) -> Any:
        return [call["to"], call["data"], call["value"]]

    def approval_steps(self, asset: Asset, spender: str, amount: int) -> list[Step]:
        if asset.address == NATIVE:
            return []

        def step(name: str, allowance: int) -> Step:
            call = make_call(asset.address, encode(APPROVE, spender, allowance))
            return Step(name, self.network, call | {"needs": str(amount)})

        # USDT refuses to change an allowance that is not zero, and a token we do not know may too.
        token = self.book.built_in.get(asset.address)
        may_need_reset = token is None or token.symbol == "USDT"
        return [step("reset", 0)] * may_need_reset + [step("approve", amount)]

    def get_nonce(self, wallet: str) -> tuple[str, int]:
        pipeline = BatchPipeline(self.node)
        nonce = pipeline.start_task(self.nonces.read_next_nonce(pipeline, wallet))
        pipeline.run_batches(pinned=True)
        return self.node.lane(wallet), nonce.get_result()

    def get_block_time(self) -> int:
        [block] = self.node.batch([("eth_getBlockByNumber", ["latest", False])])
        return Block.of(block).timestamp

    def changes(self, reference: str, owner: str) -> list[Change] | None:
        return self.outcomes.foreign_changes(reference, parse_address(owner))

    def transaction_url(self, reference: str) -> str | None:
        is_real = not (self.node.simulated or self.node.instance)
        return f"{self.spec.explorer}/tx/{reference}" if is_real and self.spec.explorer else None

    def set_paper_balance(self, owner: str, asset: Asset, amount: int) -> None:
        self.simulated_node().set_balance(owner, _contract_of(asset), amount)

    def credit_paper(self, owner: str, asset: Asset, amount: int, *, once: str) -> None:
        self.simulated_node().credit(owner, _contract_of(asset), amount, once)

    def simulated_node(self) -> SimulatedNode:
        if not self.node.simulated:
            raise RefusedError("A live balance cannot be set.", code="not_simulated")
        return cast("SimulatedNode", self.node.rpc)

    def prepare(self, legs: Sequence[Leg]) -> Sequence[Draft | AgentError]:
        return Drafting(self, legs[0].operation.wallet).prepare(legs)

    def sign(self, leg: Leg, draft: Draft, sequence: int | None) -> Attempt:
        return sign_offer(self, leg.step.call, draft.unsigned, sequence or 0)

    def submit(self, legs: Sequence[Leg], wait: float) -> Sequence[Report]:
        return self.broadcasting.submit(legs, wait)

    def check(self, legs: Sequence[Leg]) -> Sequence[Report]:
        return self._watching.check(legs)

    def warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self.services.log(text, error=True)


def _contract_of(asset: Asset) -> str | None:
    return None if asset.address == NATIVE else asset.address
