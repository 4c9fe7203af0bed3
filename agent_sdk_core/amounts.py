"""Exact amounts: base units are integers, whole tokens are Decimals."""

import re
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import PlainSerializer, PlainValidator

from agent_sdk_core.errors import InvalidRequestError

MAX_UNITS = 2**256 - 1
MAX_DIGITS = 160
# The display multiplier of a token that has none.
UNSCALED = Decimal(1)

_BASE_UNITS = re.compile(r"[0-9]{1,78}|0[xX][0-9a-fA-F]{1,64}")
_DECIMAL = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")


def parse_base_units(value: object) -> int:
    """Read an int, or a string of decimal or 0x digits. Raises ValueError."""
    if isinstance(value, str) and _BASE_UNITS.fullmatch(text := value.strip()):
        value = int(text, 16 if text[:2].lower() == "0x" else 10)
    if not isinstance(value, int) or isinstance(value, bool):
        raise ValueError(
            "must be whole base units, as an int or a string of digits, never a float or a "
            "fraction; where the request has amountFormatted, that takes whole tokens"
        )
    if not 0 <= value <= MAX_UNITS:
        raise ValueError("must be from 0 to 2**256 - 1")
    return value


def parse_base_units_or_max(value: object) -> int | Literal["max"]:
    """Read base units, or "max" in any letter case. Raises ValueError."""
    if isinstance(value, str) and value.strip().lower() == "max":
        return "max"
    try:
        return parse_base_units(value)
    except ValueError as error:
        raise ValueError(f'{error}. "max" is also accepted') from None


def parse_decimal(value: object) -> Decimal:
    """Read a non-negative number exactly; a float, by its shortest form. Raises ValueError."""
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise ValueError("must be a number, such as '12.5'")
    if isinstance(value, int) and abs(value) > MAX_UNITS:
        raise ValueError("is too large")
    text = str(value).strip()
    if "," in text:
        raise ValueError(
            "has a comma, which may mean thousands or decimals; write it like 1000 or 1.5"
        )
    if text.startswith("-"):
        raise ValueError("cannot be negative")
    if len(text) > MAX_DIGITS or not _DECIMAL.fullmatch(text):
        raise ValueError("must be a number, such as '12.5'")
    return Decimal(text)


def to_base_units(
    amount: Decimal, decimals: int, name: str = "the amount", multiplier: Decimal = UNSCALED
) -> int:
    """Convert whole tokens to base units. Only the division by `multiplier` rounds, downward."""
    numerator, denominator = amount.as_integer_ratio()
    units, remainder = divmod(numerator * int(10**decimals), denominator)
    if remainder:
        raise InvalidRequestError(
            f"{name} is {amount:f}, but the token has only {decimals} decimal places. Round it.",
            code="too_many_places",
        )
    scale_numerator, scale_denominator = multiplier.as_integer_ratio()
    units = units * scale_denominator // scale_numerator
    if amount and not units:
        raise InvalidRequestError(
            f"{name} is {amount:f}, which is less than one base unit at the token's display "
            f"multiplier of {multiplier:f}.",
            code="too_many_places",
        )
    if units > MAX_UNITS:
        raise InvalidRequestError(f"{name} is more than any token can hold.")
    return units


def format_units(units: int, decimals: int, multiplier: Decimal = UNSCALED) -> str:
    """Write base units as whole tokens, truncated, with no exponent and no trailing zeros."""
    numerator, denominator = multiplier.as_integer_ratio()
    whole, fraction = divmod(abs(units) * numerator // denominator, 10**decimals)
    text = f"{whole}.{fraction:0{decimals}d}".rstrip("0").rstrip(".")
    return f"-{text}" if units < 0 else text


BaseUnits = Annotated[int, PlainValidator(parse_base_units, json_schema_input_type=int | str)]
# "max" is everything that the session can move. The action resolves it when it plans, and puts
# "max", not the resolved amount, in the operation's identity.
BaseUnitsOrMax = Annotated[
    int | Literal["max"],
    PlainValidator(parse_base_units_or_max, json_schema_input_type=int | Literal["max"] | str),
]
Exact = Annotated[
    Decimal,
    PlainValidator(parse_decimal, json_schema_input_type=str | float),
    PlainSerializer(lambda value: f"{value:f}", return_type=str, when_used="json"),
]
