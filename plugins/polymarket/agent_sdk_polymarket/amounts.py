"""Ticks, fees and order amounts. Dollars, shares and prices are all integers of 6 decimals."""

from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Literal

from agent_sdk_core import create_decimal_context, format_units, parse_decimal

type Side = Literal["BUY", "SELL"]

DECIMALS = 6
ONE = 1_000_000
CENT = 10_000
FINEST_TICK = 100
FEE_STEP = 10
# For each tick, what the amount that an order receives is cut to.
RECEIVED_STEP = {100_000: 1000, 10_000: 100, 5000: 10, 2500: 1, 1000: 10, 100: 1}


def units(number: object) -> int:
    """Read dollars, shares or a price, cut to 6 places."""
    numerator, denominator = parse_decimal(number).as_integer_ratio()
    return numerator * ONE // denominator


def text(amount: int) -> str:
    return format_units(amount, DECIMALS)


def cut(amount: int, step: int) -> int:
    return amount - amount % step


def value(shares: int, price: int) -> int:
    return shares * price // ONE


def average_price(dollars: int, shares: int) -> int:
    return (dollars * ONE + shares // 2) // shares if shares else 0


@dataclass(frozen=True, slots=True)
class FeeCurve:
    """What a taker pays for each share: rate x (price x (1 - price)) ** exponent."""

    rate: Decimal = Decimal(0)
    exponent: Decimal = Decimal(1)

    def _per_share(self, price: int) -> Fraction:
        exact = create_decimal_context(60)
        spread = exact.divide(price * (ONE - price), ONE * ONE)
        return Fraction(self.rate) * Fraction(exact.power(spread, self.exponent))

    def fee(self, shares: int, price: int) -> int:
        return cut(int(shares * self._per_share(price)), FEE_STEP)

    def per_dollar(self, price: int) -> Fraction:
        return self._per_share(price) * ONE / price

    def get_max_per_dollar(self, limit_price: int) -> Fraction:
        """Return the maximum of `per_dollar` over all prices up to `limit_price`."""
        # The function decreases for an exponent up to 1, and otherwise has this single peak.
        exponent = Fraction(self.exponent)
        peak = int(ONE * (exponent - 1) / (2 * exponent - 1)) if exponent > 1 else 0
        return max(
            self.per_dollar(min(max(price, FINEST_TICK), limit_price)) for price in (peak, peak + 1)
        )


def before_fee(total: int, fee_per_dollar: Fraction) -> int:
    """The whole cents that can buy shares, if they and their fee must fit in `total`."""
    return cut(int(total / (1 + fee_per_dollar)), CENT)


def market_buy_amounts(dollars: int, price: int, tick: int) -> tuple[int, int]:
    """What the order gives and takes. Shares rounded up would sign a price under the ask."""
    dollars = cut(dollars, CENT)
    return dollars, cut(dollars * ONE // price, RECEIVED_STEP[tick])


def share_amounts(side: Side, shares: int, price: int) -> tuple[int, int]:
    """What an order that is sized in shares gives and takes."""
    shares = cut(shares, CENT)
    return (value(shares, price), shares) if side == "BUY" else (shares, value(shares, price))
