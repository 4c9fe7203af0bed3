"""What to offer for gas: the market, the user's ceiling, bumps, and a rollup's surcharge."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, NamedTuple

from agent_sdk_core import (
    AgentError,
    ConfigurationError,
    RefusedError,
    RpcError,
    TransactionFailedError,
    format_units,
    parse_decimal,
)
from agent_sdk_evm.calldata import encode, selector
from agent_sdk_evm.gas import GAS_CAP
from agent_sdk_evm.networks import GWEI, Network
from agent_sdk_evm.node import Batch
from agent_sdk_evm.replies import Block, quantity, returned
from agent_sdk_evm.tokens import number_in

OP_ORACLE = "0x420000000000000000000000000000000000000F"
# A transaction's bytes besides its calldata, at most.
ENVELOPE_BYTES = 128


class Fees(NamedTuple):
    """In wei for each unit of gas. With `tip` None, `max_fee` is a legacy gas price."""

    max_fee: int
    tip: int | None

    def raised(self) -> Fees:
        """The least that replaces these fees in a pool: nodes ask for 10% more of each."""
        return Fees(
            _eighth_more(self.max_fee), None if self.tip is None else _eighth_more(self.tip)
        )


def _eighth_more(fee: int) -> int:
    return fee + max(-(-fee // 8), 1)


@dataclass(frozen=True, slots=True)
class Market:
    """`base_fee` is None on a chain without EIP-1559, where `tip` is the whole gas price."""

    base_fee: int | None
    tip: int

    @property
    def price(self) -> int:
        """What a unit of gas costs now."""
        return (self.base_fee or 0) + self.tip

    @property
    def offer(self) -> Fees:
        """The customary offer, which outlasts a doubling of the base fee."""
        if self.base_fee is None:
            return Fees(self.tip, None)
        return Fees(2 * self.base_fee + self.tip, self.tip)

    def with_tip(self, least: int) -> Market:
        return replace(self, tip=max(self.tip, least))


def read_setting(config: Mapping[str, str], name: str) -> Decimal | None:
    if not config.get(name, "").strip():
        return None
    try:
        return parse_decimal(config[name])
    except ValueError as error:
        raise ConfigurationError(f"AGENT_SDK_{name} {error}.") from None


class FeePolicy:
    """Chooses one network's fees, and never offers more than the ceiling."""

    def __init__(self, config: Mapping[str, str], spec: Network) -> None:
        self._spec = spec
        self._setting = f"MAX_FEE_GWEI_{spec.chain_id}"
        given = (read_setting(config, name) for name in (self._setting, "MAX_FEE_GWEI"))
        self.ceiling = next((int(g * GWEI) for g in given if g is not None), spec.fee_ceiling)

    def ask_market(self, batch: Batch) -> Callable[[], Market]:
        head = batch.block("latest")
        tip, price = batch.ask("eth_maxPriorityFeePerGas"), batch.ask("eth_gasPrice")

        def read() -> Market:
            base_fee = Block.of(head.answer).base_fee
            if base_fee is None or isinstance(tip.answer, RpcError):
                suggested = quantity(price.answer) - (base_fee or 0)
            else:
                suggested = quantity(tip.answer)
            return Market(base_fee, max(suggested, self._spec.min_tip))

        return read

    def ask_surcharge(self, batch: Batch, data: str) -> Callable[[int], int]:
        """An OP Stack chain's L1 and operator fees, for a gas limit. Others have no oracle."""
        if not self._spec.op_stack:
            return lambda _: 0
        size = len(data) // 2 + ENVELOPE_BYTES
        queries = [
            batch.call(OP_ORACLE, encode(selector(function), argument))
            for function, argument in (
                ("getL1FeeUpperBound(uint256)", size),
                ("getOperatorFee(uint256)", 0),
                ("getOperatorFee(uint256)", GAS_CAP),
            )
        ]

        def read(gas: int) -> int:
            l1_fee, least, most = (number_in(returned(each.answer)) or 0 for each in queries)
            # The operator fee is linear in gas, which is estimated in the same batch.
            return l1_fee + least + -(-(most - least) * gas // GAS_CAP)

        return read

    def first_offer(self, market: Market, call: Mapping[str, Any], operation_id: str) -> Fees:
        """The fees for a call, which may fix either of them."""
        if "tip" in call and market.base_fee is not None:
            market = replace(market, tip=max(call["tip"], self._spec.min_tip))
        max_fee, tip = market.offer
        if "max_fee" in call:
            # A legacy price is paid in full, so there the request's is only a cap.
            max_fee = call["max_fee"] if tip is not None else min(call["max_fee"], max_fee)
            least = (market.base_fee or 0) + self._spec.min_tip
            if max_fee < least:
                raise TransactionFailedError(
                    f"request.max_fee_per_gas is {gwei(max_fee)}, but gas costs at least "
                    f"{gwei(least)} now. Raise it, or leave it out.",
                    code="fee_too_low",
                    retryable=True,
                )
        elif tip is not None and market.price:
            # Two operations share a nonce if the first was refused. They must not share a hash.
            max_fee += zlib.crc32(operation_id.encode()) % 2**16
        if (cost := min(market.price, max_fee)) > self.ceiling:
            raise self.too_dear(cost)
        max_fee = min(max_fee, self.ceiling)
        return Fees(max_fee, None if tip is None else min(tip, max_fee))

    def next_offer(self, market: Market, old: Fees, limit: int) -> Fees | None:
        """Fees that replace `old` and meet the market, or None if `limit` leaves no room."""
        least = old.raised()
        if least.max_fee > limit:
            return None
        max_fee, tip = market.with_tip(least.tip or 0).offer
        max_fee = min(max(max_fee, least.max_fee), limit)
        return Fees(max_fee, None if tip is None else min(tip, max_fee))

    def too_dear(self, price: int) -> AgentError:
        return RefusedError(
            f"Gas on {self._spec.name} costs {gwei(price)}, over the ceiling of "
            f"{gwei(self.ceiling)}. Try later, or raise AGENT_SDK_{self._setting}.",
            code="fee_too_high",
            retryable=True,
        )


def gwei(wei: int) -> str:
    return f"{format_units(wei, 9)} gwei"
