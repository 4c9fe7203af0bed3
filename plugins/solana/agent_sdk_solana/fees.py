"""Compute limits and priority fees for the transactions that we build."""

from collections.abc import Mapping, Sequence
from typing import Any

from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.instruction import Instruction

from agent_sdk_core import (
    Call,
    ConfigurationError,
    InvalidRequestError,
    RefusedError,
    format_units,
    parse_decimal,
    to_base_units,
)

SIGNATURE_LAMPORTS = 5_000
MAX_UNITS = 1_400_000
DEFAULT_CEILING = "0.01"
# Prices are in millionths of a lamport for each compute unit.
MICRO = 10**6
LOWEST_PRICE = 10_000
HIGHEST_PRICE = 5_000_000
MOST_FEE_ACCOUNTS = 128


def budget_instructions(units: int = MAX_UNITS, price: int = 0) -> list[Instruction]:
    """The defaults are for a simulation, which finds the units that are really needed."""
    return [set_compute_unit_limit(units), set_compute_unit_price(price)]


def recent_fees(writable: Sequence[str]) -> Call:
    return "getRecentPrioritizationFees", [list(dict.fromkeys(writable))[:MOST_FEE_ACCOUNTS]]


def market_price(answer: Any) -> int:
    """A price that three in four recent blocks would have taken. Not every endpoint says."""
    rows = answer if isinstance(answer, list) else []
    prices = sorted(row["prioritizationFee"] for row in rows) or [0]
    return min(max(int(prices[len(prices) * 3 // 4]), LOWEST_PRICE), HIGHEST_PRICE)


def simulated_fee(simulation: Mapping[str, Any], signatures: int = 1) -> int:
    return int(simulation.get("fee") or SIGNATURE_LAMPORTS * signatures)


class Fees:
    """Keeps each transaction's fee under the ceiling."""

    def __init__(self, config: Mapping[str, str]) -> None:
        try:
            given = parse_decimal(config.get("MAX_FEE_SOLANA") or DEFAULT_CEILING)
            self._ceiling = to_base_units(given, 9, "it")
        except (ValueError, InvalidRequestError) as error:
            raise ConfigurationError(
                f"AGENT_SDK_MAX_FEE_SOLANA is an amount of SOL: {getattr(error, 'message', error)}"
            ) from None

    def check(self, fee: int) -> None:
        if fee > self._ceiling:
            raise RefusedError(
                f"Its fee of {format_units(fee, 9)} SOL is over the ceiling of "
                f"{format_units(self._ceiling, 9)} SOL. Lower its priority fee, or raise "
                "AGENT_SDK_MAX_FEE_SOLANA.",
                code="fee_over_ceiling",
            )

    def offer(
        self, simulation: Mapping[str, Any], price: int, exact_fee: int | None = None
    ) -> tuple[list[Instruction], int]:
        """Budget instructions for what was simulated at no price, and the whole fee.

        `exact_fee`, in lamports, replaces `price` with the one that gives that whole fee.
        """
        base = simulated_fee(simulation)
        self.check(base)
        used = simulation.get("unitsConsumed") or MAX_UNITS
        units = min(used * 6 // 5 + 3_000, MAX_UNITS)
        if exact_fee is not None:
            price = max(exact_fee - base, 0) * MICRO // units
        price = min(price, (self._ceiling - base) * MICRO // units)
        return budget_instructions(units, price), base + -(-units * price // MICRO)
