from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_sdk_core import (
    MAX_UNITS,
    InvalidRequestError,
    format_units,
    parse_base_units,
    parse_decimal,
    to_base_units,
)

multipliers = st.decimals("0.001", "1000", places=18)


@given(st.integers(1000, 2**128), st.integers(0, 18), multipliers)
def test_scaled_round_trip_never_exceeds_the_amount(units, decimals, multiplier):
    displayed = Decimal(format_units(units, decimals, multiplier))
    assert 0 <= units * Fraction(multiplier) - Fraction(displayed) * 10**decimals < 1
    converted = to_base_units(displayed, decimals, multiplier=multiplier)
    assert 0 <= units - converted < 1 + 1 / Fraction(multiplier)


def test_amount_below_one_base_unit_is_refused():
    with pytest.raises(InvalidRequestError, match="less than one base unit"):
        to_base_units(Decimal("0.000003"), 6, multiplier=Decimal(4))


@given(st.integers(0, MAX_UNITS), st.integers(0, 36))
def test_whole_tokens_go_there_and_back(units, decimals):
    assert to_base_units(parse_decimal(format_units(units, decimals)), decimals) == units


@given(st.integers(0, MAX_UNITS))
def test_base_units_in_every_spelling(units):
    assert {parse_base_units(each) for each in (units, f" {units}\n", hex(units))} == {units}


@pytest.mark.parametrize("bad", [1.0, "1.5", "1e3", -1, "-1", True, None, "", "0x", 2**256, "١٢"])
def test_what_is_not_base_units_is_refused(bad):
    with pytest.raises(ValueError, match="must be"):
        parse_base_units(bad)


@pytest.mark.parametrize(
    ("given", "units"), [(0.3, 3 * 10**17), (1e-7, 10**11), (" 2. ", 2 * 10**18)]
)
def test_a_float_is_read_by_its_shortest_form(given, units):
    assert to_base_units(parse_decimal(given), 18) == units


@pytest.mark.parametrize(
    ("bad", "cause"),
    [("1,000", "comma"), ("-1", "negative"), (float("nan"), "number"), ("1e9999", "number")],
)
def test_ambiguous_amounts_are_refused_with_the_cause(bad, cause):
    with pytest.raises(ValueError, match=cause):
        parse_decimal(bad)


def test_too_many_places_are_refused_not_rounded():
    with pytest.raises(InvalidRequestError, match="6 decimal places"):
        to_base_units(Decimal("0.0000001"), 6)


@given(st.text(max_size=40) | st.floats() | st.decimals() | st.from_regex(r"\d*\.?\d*e-?\d+"))
def test_any_input_ends_in_a_value_or_a_refusal(value):
    try:
        units = to_base_units(parse_decimal(value), 18)
    except ValueError, InvalidRequestError:
        return
    assert Decimal(format_units(units, 18)) == Decimal(str(value).strip())
