"""Bumps and cancellations: new bytes at the same nonce, of which only one can be mined."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from agent_sdk_core import AgentError, Attempt, Leg, RpcError, Step
from agent_sdk_evm.calls import make_call, message_of
from agent_sdk_evm.dialects import Verdict, minimum_tip, verdict_of
from agent_sdk_evm.fees import Fees, Market, gwei, read_setting
from agent_sdk_evm.gas import TRANSFER_GAS, compute_gas_limit, get_gas_schedule
from agent_sdk_evm.offers import Offer, compute_fee_increase, sign_offer
from agent_sdk_evm.pipeline import BatchPipeline
from agent_sdk_evm.rejections import (
    UNRECOGNIZED,
    is_permanently_rejected,
    must_cancel,
    parse_rejection,
)
from agent_sdk_evm.replies import Block, quantity

if TYPE_CHECKING:
    from agent_sdk_evm.chain import EvmChain

DEFAULT_BUMP_SECONDS = 30
# Past this multiple of the market's tip, the fee is not what holds a transaction up.
MOST_TIPS = 4
# How long a rejected bump caps the next one's fee. It doubles with each rejected bump.
REJECTED_BUMP_BACKOFF_SECONDS = 30

REORGANISED = (
    "reorganised",
    "It was reported failed, and the chain then dropped that block, so it was cancelled.",
)


class Trouble(NamedTuple):
    """A step that has not landed. `answer` is the node's to `active`, if that was just sent."""

    leg: Leg
    active: Attempt
    # Whether every earlier nonce is mined.
    is_next: bool
    answer: object = None

    @property
    def pooled_cost(self) -> int:
        """How much of the wallet's balance a pool sets aside for `active`."""
        if self.active.rejection:
            return 0
        value = 0 if self.active.cancels else int(self.leg.step.call["value"])
        return value + Offer.of(self.active).max_total_fee


@dataclass(slots=True)
class _PooledCost:
    """The total of `Trouble.pooled_cost` for one wallet, including the bumps signed so far."""

    total: int


class Replacing:
    """Decides when a step gets new bytes, and signs them. The core records them before they go."""

    def __init__(self, chain: EvmChain) -> None:
        self._chain = chain
        self._services = chain.services
        self._clock = chain.services.clock
        given = read_setting(chain.services.config, "BUMP_SECONDS")
        self._bump_delay = DEFAULT_BUMP_SECONDS if given is None else float(given)
        self._is_locked = False

    def is_overdue(self, step: Step) -> bool:
        return abs(self._clock.now() - step.attempts[-1].signed_at) >= self._bump_delay

    def is_called_for(self, trouble: Trouble) -> bool:
        step, active = trouble.leg.step, trouble.active
        # A command that only looks must not ask for a password.
        if self._is_locked or (self._services.job.command == "view" and not step.wanted):
            return False
        if step.wanted == "bump" or (must_cancel(step) and not active.cancels):
            return True
        if self._get_cancellation_cause(trouble):
            return True
        if active.rejection:
            # An unrecognized error may be about the fee. A higher fee fixes no recognized one.
            is_unexplained = active.rejection.code == UNRECOGNIZED
            is_permanent = is_permanently_rejected(active, self._clock.now())
            return is_unexplained and is_permanent and self.is_overdue(step)
        return self.is_overdue(step) or verdict_of(trouble.answer) is Verdict.FEE_TOO_LOW

    def sign_replacements(
        self, candidates: Iterable[Trouble], pooled: Iterable[Trouble]
    ) -> list[Attempt | None]:
        """A replacement for each candidate where one can help. `pooled` share its balance."""
        pipeline = BatchPipeline(self._chain.node)
        pooled_cost = _PooledCost(sum(each.pooled_cost for each in pooled))
        signers = [self._enqueue_replacement(pipeline, each, pooled_cost) for each in candidates]
        pipeline.run_batches()
        return [sign() for sign in signers]

    def _enqueue_replacement(
        self, pipeline: BatchPipeline, trouble: Trouble, pooled_cost: _PooledCost
    ) -> Callable[[], Attempt | None]:
        chain, batch, (leg, active, _, answer) = self._chain, pipeline.batch, trouble
        step, wallet, old = leg.step, leg.operation.wallet, Offer.of(active)
        why = (
            active.notes.get("why")
            or self._get_cancellation_cause(trouble)
            or step.notes.get("unwanted")
        )
        cancels = active.cancels or must_cancel(step) or why is not None
        is_first_cancel = cancels and not active.cancels
        call = make_call(wallet) if cancels else step.call
        read_market, head = chain.fees.ask_market(batch), batch.block("latest")
        read_surcharge = chain.fees.ask_surcharge(batch, call["data"])
        balance = batch.ask("eth_getBalance", wallet, "latest")
        estimate = pipeline.start_task(
            chain.estimator.estimate_gas(pipeline, message_of(call, wallet))
        )

        def choose_gas_limit() -> int:
            try:
                needed = estimate.get_result()
            except AgentError:
                # A failed estimate may only mean that ours was just mined.
                return old.gas
            if "gas" in call or (needed <= old.gas and not is_first_cancel):
                return old.gas
            schedule = get_gas_schedule(chain.spec, Block.of(head.answer))
            runs_code = call["data"] != "0x" or needed > TRANSFER_GAS
            return compute_gas_limit(needed, schedule, runs_code=runs_code)

        def sign_replacement() -> Attempt | None:
            tip = minimum_tip(answer) if isinstance(answer, RpcError) else 0
            market = read_market().with_tip(tip)
            if not (
                is_first_cancel or step.wanted == "bump" or _would_help(trouble, old.fees, market)
            ):
                return None
            gas = choose_gas_limit()
            surcharge = read_surcharge(gas)
            # A bump must leave the wallet's other transactions affordable.
            other_costs = 0 if cancels else pooled_cost.total - trouble.pooled_cost
            spare = quantity(balance.answer) - other_costs - int(call["value"]) - surcharge
            if is_first_cancel:
                fees = self._choose_cancellation_fees(active, market, spare // gas)
            else:
                limit = min(spare // gas, self._get_bump_limit(trouble, call))
                fees = chain.fees.next_offer(market, old.fees, limit)
            if fees is None:
                self._warn_stuck(leg, old.fees)
                return None
            anchor = Block.of(head.answer).hash if cancels else old.anchor
            offer = Offer(gas, fees, anchor, surcharge)
            if (attempt := self._sign(leg, call, offer)) is None:
                return None
            pooled_cost.total += max(offer.max_total_fee - old.max_total_fee, 0)
            return replace(
                attempt,
                cancels=cancels,
                fee_increase=compute_fee_increase(leg, offer, chain.native.asset, cancels=cancels),
                notes=attempt.notes | {"why": why},
            )

        return sign_replacement

    def _get_cancellation_cause(self, trouble: Trouble) -> tuple[str, str] | None:
        """The code and message if the node rejects every attempt at the wallet's next nonce."""
        attempts, now = trouble.leg.step.attempts, self._clock.now()
        rejection = parse_rejection(trouble.answer, now)
        if not (rejection and trouble.is_next) or attempts[-1].cancels:
            return None
        if not all(is_permanently_rejected(each, now) for each in attempts if not each.cancels):
            return None
        code = "node_refused" if rejection.code == UNRECOGNIZED else rejection.code
        return code, f"{rejection.message} A cancellation used its nonce."

    def _get_bump_limit(self, trouble: Trouble, call: Mapping[str, Any]) -> int:
        """The highest max fee that a bump may offer, apart from the wallet's balance."""
        step, limits = trouble.leg.step, [self._chain.fees.ceiling]
        if step.wanted == "bump":
            return limits[0]
        if "max_fee" in call:
            limits.append(call["max_fee"])
        active_fee = Offer.of(trouble.active).fees.max_fee
        rejected_bumps = [
            (fee, each.rejection)
            for each in step.attempts
            if each.rejection and each.cancels == trouble.active.cancels
            if (fee := Offer.of(each).fees.max_fee) > active_fee
        ]
        backoff = REJECTED_BUMP_BACKOFF_SECONDS * 2 ** len(rejected_bumps)
        now = self._clock.now()
        limits += (fee // 2 for fee, each in rejected_bumps if abs(now - each.since) < backoff)
        return min(limits)

    def _choose_cancellation_fees(
        self, payment: Attempt, market: Market, affordable: int
    ) -> Fees | None:
        policy, old_fees = self._chain.fees, Offer.of(payment).fees
        limit = max(policy.ceiling, old_fees.raised().max_fee)
        is_invalid = payment.rejection is not None and payment.rejection.code == "node_refused"
        fees = None if is_invalid else policy.next_offer(market, old_fees, min(limit, affordable))
        # No pool holds a transaction that is invalid or unaffordable, so none need be outbid.
        limit = min(limit, max(affordable, market.price))
        return fees or policy.next_offer(market, Fees(0, 0), limit)

    def _sign(self, leg: Leg, call: dict[str, object], offer: Offer) -> Attempt | None:
        chain = self._chain
        try:
            signer = self._services.signer(chain.network)
        except AgentError:
            self._is_locked = True
            return None
        if signer.address != leg.operation.wallet and not chain.node.simulated:
            return None
        return sign_offer(chain, call, offer, leg.step.sequence or 0)

    def _warn_stuck(self, leg: Leg, fees: Fees) -> None:
        rejection = leg.step.attempts[-1].rejection
        self._chain.warn_once(
            f"Operation {leg.operation.id} waits at {gwei(fees.max_fee)}. "
            + (
                f"A higher fee was rejected. {rejection.message}"
                if rejection
                else "A higher fee would pass the wallet's balance, the request's max_fee_per_gas, "
                f"or AGENT_SDK_MAX_FEE_GWEI_{self._chain.spec.chain_id}."
            )
        )


def _would_help(trouble: Trouble, old: Fees, market: Market) -> bool:
    tip = old.max_fee if old.tip is None else old.tip
    if old.max_fee < market.price or tip < market.tip:
        return True
    is_blamed = trouble.is_next or verdict_of(trouble.answer) is Verdict.FEE_TOO_LOW
    return is_blamed and tip < MOST_TIPS * max(market.tip, 1)
