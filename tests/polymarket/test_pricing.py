"""Properties of an order's terms, over random books."""

from decimal import Decimal, localcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_sdk_core import AgentError
from agent_sdk_polymarket.amounts import (
    FINEST_TICK,
    ONE,
    RECEIVED_STEP,
    FeeCurve,
    market_buy_amounts,
    units,
)
from agent_sdk_polymarket.books import Book, Level
from agent_sdk_polymarket.pricing import Wish, price_order

TOKEN = str(2**200 + 2**50)


def book_of(bids=(), asks=(), tick=10_000):
    bids, asks = ([Level(*each) for each in side] for side in (bids, asks))
    return Book(token_id=TOKEN, bids=bids, asks=asks, tick=tick, minimum=5 * ONE, neg_risk=False)


@st.composite
def books(draw):
    tick = draw(st.sampled_from(sorted(RECEIVED_STEP)))
    start = draw(st.integers(1, ONE // tick - 1))
    steps = draw(st.sets(st.integers(start, min(start + 40, ONE // tick - 1)), min_size=1))
    levels = [(n * tick, draw(st.integers(10**4, 10**10))) for n in sorted(steps)]
    return book_of(levels[::-1], levels, tick)


curves = st.builds(
    FeeCurve, st.decimals("0", "0.25", places=2), st.sampled_from([1, 2]).map(Decimal)
)


@given(books(), curves, st.integers(1_300_000, 10**10), st.data())
def test_a_buy_never_costs_more_than_its_size_or_passes_its_bound(book, fees, size, data):
    try:
        terms = price_order(Wish(token_id=TOKEN, side="BUY", size=size, price=None), book, fees, 0)
    except AgentError as error:
        # Only the coarsest tick's rounding can move a small order's price.
        assert (error.code, book.tick) == ("under_minimum", 100_000)  # noqa: PT017
        return
    best = book.asks[0].price
    assert best <= terms.price <= terms.bound <= best + max(best // 20, 2 * book.tick)
    assert terms.takes >= terms.least_in
    assert terms.most_out == size
    assert_fee_is_covered(terms, data)


@given(books(), curves, st.integers(10**10, 10**11), st.data())
def test_limit_buy_reserves_the_fee_at_every_fill_price(book, fees, shares, data):
    price = Decimal(book.asks[0].price) / ONE
    request = Wish(token_id=TOKEN, side="BUY", size=shares, price=price, rests=True)
    assert_fee_is_covered(price_order(request, book, fees, 0), data)


def assert_fee_is_covered(terms, data):
    """Check fills at prices that the book did not offer when the order was priced."""
    random_price = data.draw(st.integers(FINEST_TICK, terms.price))
    for price in (FINEST_TICK, random_price, min(ONE // 3, terms.price), terms.price):
        assert terms.gives + terms.fees.fee(terms.gives * ONE // price, price) <= terms.most_out


@pytest.mark.parametrize(
    ("exponent", "price", "expected_dollars"),
    [(1, "0.9", "80"), (2, "0.9", "96.42"), (2, "0.1", "98.01")],
)
def test_buy_reserves_only_the_maximum_fee(exponent, price, expected_dollars):
    request = Wish(token_id=TOKEN, side="BUY", size=100 * ONE, price=Decimal(price))
    fees = FeeCurve(Decimal("0.25"), Decimal(exponent))
    terms = price_order(request, book_of(asks=[(units(price), 10**12)]), fees, 0)
    assert terms.gives == units(expected_dollars)


@given(books(), curves, st.integers(10**4, 10**10))
def test_a_sale_gives_at_most_its_size_for_at_least_what_it_declared(book, fees, size):
    terms = price_order(Wish(token_id=TOKEN, side="SELL", size=size, price=None), book, fees, 0)
    best = book.bids[0].price
    assert best >= terms.price >= terms.bound >= best - max(best // 20, 2 * book.tick)
    assert size - 10**4 < terms.gives == terms.most_out <= size
    assert terms.takes - fees.fee(terms.gives, terms.price) + 10 >= terms.least_in


@given(st.sampled_from(sorted(RECEIVED_STEP)), st.integers(ONE, 10**12), st.data())
def test_trap_6_a_buy_never_signs_a_price_under_the_ask(tick, dollars, data):
    ask = tick * data.draw(st.integers(1, ONE // tick - 1))
    gives, takes = market_buy_amounts(dollars, ask, tick)
    assert gives * ONE >= takes * ask


@pytest.mark.parametrize(
    ("side", "best", "tick", "bound"),
    [
        ("BUY", "0.8", "0.01", "0.84"),
        ("BUY", "0.1", "0.01", "0.12"),
        ("BUY", "0.98", "0.01", "0.99"),
        ("SELL", "0.5", "0.001", "0.475"),
        ("SELL", "0.02", "0.01", "0.01"),
    ],
)
def test_the_default_bound_is_5_percent_or_two_ticks(side, best, tick, bound):
    level = [(units(best), 10**9)]
    wish = Wish(token_id=TOKEN, side=side, size=10 * ONE, price=None)
    assert price_order(wish, book_of(level, level, units(tick)), FeeCurve(), 0).bound == units(
        bound
    )


def test_an_agents_decimal_precision_changes_no_amount():
    with localcontext(prec=2):
        assert FeeCurve(Decimal("0.07")).fee(5_149_310, units("0.971")) == 10_140
