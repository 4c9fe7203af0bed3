"""Estimates and simulates calls, usually all in one round trip, and signs them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from agent_sdk_core import (
    AgentError,
    Asset,
    Draft,
    Flow,
    Leg,
    RefusedError,
    RpcError,
    TransactionFailedError,
    TransferCosts,
)
from agent_sdk_evm.calldata import (
    ALLOWANCE,
    APPROVE,
    BALANCE_OF,
    TRANSFER,
    encode,
    party_and_amount,
)
from agent_sdk_evm.calls import message_of
from agent_sdk_evm.dialects import failed_in_execution
from agent_sdk_evm.effects import CallAnalysis
from agent_sdk_evm.fees import Market
from agent_sdk_evm.gas import (
    GasSchedule,
    compute_gas_limit,
    get_gas_schedule,
    is_transfer_gas_exact,
)
from agent_sdk_evm.node import Query
from agent_sdk_evm.offers import Offer, ask_anchors
from agent_sdk_evm.pipeline import BatchPipeline
from agent_sdk_evm.replies import Block, quantity, returned
from agent_sdk_evm.tokens import number_in

if TYPE_CHECKING:
    from agent_sdk_evm.chain import EvmChain

# A transaction cannot fix its L1 fee, which may rise between pricing and inclusion.
SURCHARGE_MARGIN_PERCENT = 100


class _Scene(NamedTuple):
    """What all the legs of one batch share."""

    market: Market
    head: Block
    schedule: GasSchedule
    lane: str
    floor: int
    # What the wallet holds, and what the legs so far take of it.
    balances: dict[Asset, int]
    taken: Counter[Asset]


class _PricedCall(NamedTuple):
    offer: Offer
    analysis: CallAnalysis
    # The gas that the call will use, if that is known before it is mined.
    exact_gas: int | None


class Drafting:
    """Turns one batch of legs, all of one wallet, into drafts."""

    def __init__(self, chain: EvmChain, wallet: str) -> None:
        self._chain = chain
        self._wallet = wallet
        self._native = chain.native.asset
        self._pipeline = BatchPipeline(chain.node)
        self._batch = self._pipeline.batch

    def prepare(self, legs: Sequence[Leg]) -> list[Draft | AgentError]:
        return self._run_readers(lambda: [self._ask(leg) for leg in legs])

    def price_transfers(self, calls: Sequence[Mapping[str, Any]]) -> TransferCosts:
        fee_fields: list[dict[str, Any]] = []
        max_fee, exact_fields = 0, None
        # The fees must differ from those of an equal transfer that was refused.
        operations = self._chain.services.operations.list_wallet_operations()
        salt = "".join(each.id for each in operations if each.status == "refused")
        for result in self._run_readers(
            lambda: [self._enqueue_offer(call, salt) for call in calls]
        ):
            if isinstance(result, AgentError):
                # `prepare` reports the error for its own row.
                fee_fields.append({})
                continue
            offer, _, exact_gas = result
            if exact_gas and not offer.surcharge and len(calls) == 1:
                offer = offer._replace(gas=exact_gas)
                # With a tip of the whole max fee, the price does not depend on the base fee.
                exact_fields = _build_fee_fields(offer) | {"tip": offer.fees.max_fee}
            fee_fields.append(_build_fee_fields(offer))
            max_fee += offer.max_total_fee + offer.surcharge * SURCHARGE_MARGIN_PERCENT // 100
        return TransferCosts(fee_fields, max_fee, exact_fee_fields=exact_fields)

    def _run_readers[T](
        self, enqueue_readers: Callable[[], list[Callable[[_Scene], T]]]
    ) -> list[T | AgentError]:
        chain, batch, wallet = self._chain, self._batch, self._wallet
        market, head = chain.fees.ask_market(batch), batch.block("latest")
        nonce = self._pipeline.start_task(chain.nonces.read_next_nonce(self._pipeline, wallet))
        balance = batch.ask("eth_getBalance", wallet, "latest")
        readers = enqueue_readers()
        self._pipeline.run_batches(pinned=True)
        block = Block.of(head.answer)
        scene = _Scene(
            market(),
            block,
            get_gas_schedule(chain.spec, block),
            chain.node.lane(wallet),
            nonce.get_result(),
            {self._native: quantity(balance.answer)},
            Counter(),
        )
        chain.anchors.add(scene.head.hash)
        results: list[T | AgentError] = []
        for read in readers:
            try:
                results.append(read(scene))
            except AgentError as error:
                results.append(error)
        return results

    def _enqueue_offer(self, call: Mapping[str, Any], salt: str) -> Callable[[_Scene], _PricedCall]:
        """Estimate and simulate `call`. The result chooses its gas limit and fees."""
        chain = self._chain
        limit = {"gas": hex(call["gas"])} if "gas" in call else {}
        pipeline, message = self._pipeline, message_of(call, self._wallet) | limit
        estimate = pipeline.start_task(chain.estimator.estimate_gas(pipeline, message))
        analysis = pipeline.start_task(chain.analyzer.analyze_call(pipeline, message, estimate))
        surcharge = chain.fees.ask_surcharge(self._batch, call["data"])

        def read_offer(scene: _Scene) -> _PricedCall:
            needed = estimate.get_result()
            _ensure_enough_gas(call.get("gas", needed), needed)
            runs_code = analysis.get_result().runs_code
            gas = call.get("gas") or compute_gas_limit(needed, scene.schedule, runs_code=runs_code)
            fees = chain.fees.first_offer(scene.market, call, salt)
            extra = surcharge(gas)
            if (price := min(scene.market.price, fees.max_fee) + extra // gas) > chain.fees.ceiling:
                raise chain.fees.too_dear(price)
            is_exact = not runs_code and is_transfer_gas_exact(needed, chain.spec, scene.schedule)
            offer = Offer(gas, fees, scene.head.hash, extra)
            return _PricedCall(offer, analysis.get_result(), needed if is_exact else None)

        return read_offer

    def _ask(self, leg: Leg) -> Callable[[_Scene], Draft]:
        chain, call = self._chain, leg.step.call
        ensure_same_chain = self._ask_history(leg)
        is_needless = self._ask_allowance(leg)
        check_token = self._ask_token(leg)
        read_offer = self._enqueue_offer(call, leg.operation.id)

        def read(scene: _Scene) -> Draft:
            ensure_same_chain(scene.lane)
            # Balances first: the estimate fails for the same cause, in vaguer words.
            cost = Counter({self._native: int(call["value"])}) + check_token(scene)
            self._ensure_covered(scene, cost, with_gas=False)
            if is_needless():
                scene.taken.update(cost)
                return Draft(skip=True)
            offer, analysis, _ = read_offer(scene)
            cost[self._native] += offer.max_total_fee
            self._ensure_covered(scene, cost, with_gas=True)
            scene.taken.update(cost)
            found = chain.analyzer.build_effects(leg, analysis)
            # A refused attempt that is signed again can still be mined, at its own fee.
            offers = offer, *map(Offer.of, leg.step.attempts)
            fee = Flow(self._native, max(each.max_total_fee for each in offers), how="fee")
            return Draft(
                effects=replace(found, outflows=(*found.outflows, fee)),
                unsigned=offer,
                lane=scene.lane,
                floor=scene.floor,
                sequence=call.get("nonce"),
            )

        return read

    def _ask_history(self, leg: Leg) -> Callable[[str], None]:
        """An operation goes on only where its earlier steps were signed, and sees their blocks."""
        chain = self._chain
        earlier = [s for s in leg.operation.steps if s.attempts and s.network == chain.network]
        if not earlier or chain.node.simulated:
            return lambda _: None
        is_anchored = ask_anchors(self._batch, chain, earlier)
        for step in earlier:
            chain.node.saw(step.notes.get("block", 0))

        def ensure(lane: str) -> None:
            if not all(step.lane == lane and is_anchored(step) for step in earlier):
                raise RefusedError(
                    "It was begun on another copy of this chain, such as a fork, and does not go "
                    "on here. Ask again with a new request.",
                    code="other_chain",
                )

        return ensure

    def _ask_allowance(self, leg: Leg) -> Callable[[], bool]:
        """Whether a step of `approval_steps` has nothing to do."""
        call = leg.step.call
        approval = party_and_amount(call["data"], APPROVE)
        if "needs" not in call or approval is None:
            return lambda: False
        token, needs, (spender, amount) = call["to"], int(call["needs"]), approval
        allowance = self._batch.call(token, encode(ALLOWANCE, self._wallet, spender))
        direct = self._batch.call(token, encode(APPROVE, spender, needs), self._wallet)

        def is_needless() -> bool:
            allowed = number_in(returned(allowance.answer)) or 0
            return allowed >= needs or (not amount and not (allowed and _declines(direct)))

        return is_needless

    def _ask_token(self, leg: Leg) -> Callable[[_Scene], Counter[Asset]]:
        """Learn the token that a call names. The result checks it, and gives what is spent."""
        book, call = self._chain.book, leg.step.call
        token, transfer = call["to"], party_and_amount(call["data"], TRANSFER)
        if not (transfer or party_and_amount(call["data"], APPROVE)):
            return lambda _: Counter()
        learn, asset = book.ask(self._batch, token, refresh=True), Asset(self._chain.network, token)
        # An approval that a later step will spend is not worth its gas without the tokens.
        spent = transfer[1] if transfer else int(call.get("needs", 0))
        spends = transfer or "needs" in call
        balance = self._batch.call(token, encode(BALANCE_OF, self._wallet)) if spends else None
        is_strange = transfer and token not in book.built_in
        trial = self._batch.call(token, call["data"], self._wallet) if is_strange else None

        def check(scene: _Scene) -> Counter[Asset]:
            learn()
            if balance is None:
                return Counter()
            if (held := number_in(returned(balance.answer))) is None:
                raise book.not_a_token(token)
            scene.balances[asset] = held
            if trial and spent <= held and number_in(returned(trial.answer)) == 0:
                raise TransactionFailedError(
                    "The token's transfer returns false, so nothing would move. Nothing was sent.",
                    code="reverted",
                )
            return Counter({asset: spent})

        return check

    def _ensure_covered(self, scene: _Scene, cost: Counter[Asset], *, with_gas: bool) -> None:
        for asset, amount in cost.items():
            held, needed = scene.balances[asset], scene.taken[asset] + amount
            if needed <= held:
                continue
            token = self._chain.book.known(asset)
            subject = "this and the rows before it need" if scene.taken[asset] else "this needs"
            raise TransactionFailedError(
                f"Insufficient balance: the wallet holds {token.format_amount(held)} "
                f"{token.symbol or asset.address} on {asset.network}, and {subject} "
                f"{token.format_amount(needed)}{', gas included' if with_gas else ''}. "
                "Add funds, or send less.",
                code="insufficient_funds",
                held=str(held),
                needed=str(needed),
            )


def _build_fee_fields(offer: Offer) -> dict[str, int]:
    fields = {"gas": offer.gas, **offer.fees._asdict()}
    return {name: value for name, value in fields.items() if value is not None}


def _declines(trial: Query) -> bool:
    """Whether a token reverted, or returned false. USDT returns nothing when it agrees."""
    if isinstance(trial.answer, RpcError) and failed_in_execution(trial.answer):
        return True
    return number_in(returned(trial.answer)) == 0


def _ensure_enough_gas(limit: int, estimate: int) -> None:
    if limit < estimate:
        raise TransactionFailedError(
            f"request.gas is {limit}, but the call needs {estimate}. Raise it, or leave it out.",
            code="gas_too_low",
        )
