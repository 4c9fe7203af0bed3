"""From a request and a book to the terms of an order, or the reason why it cannot be placed."""

from decimal import Decimal
from fractions import Fraction
from math import ceil
from typing import Literal

from pydantic import BaseModel, ConfigDict

from agent_sdk_core import AgentError, Asset, InvalidRequestError, UnavailableError
from agent_sdk_polymarket.amounts import (
    CENT,
    FINEST_TICK,
    ONE,
    RECEIVED_STEP,
    FeeCurve,
    Side,
    before_fee,
    cut,
    market_buy_amounts,
    share_amounts,
    text,
    units,
    value,
)
from agent_sdk_polymarket.assets import PUSD, share_asset
from agent_sdk_polymarket.books import Book, Level
from agent_sdk_polymarket.errors import OrderFailedError

SLIPPAGE_PERCENT = 5
SLIPPAGE_TICKS = 2
SMALLEST_CROSSING_BUY = ONE
SHORTEST_LIFE_SECONDS = 180


class Trade(BaseModel):
    """An outcome, and which way it is traded."""

    model_config = ConfigDict(defer_build=True, frozen=True)

    token_id: str
    side: Side

    @property
    def traded(self) -> Asset:
        return share_asset(self.token_id)

    @property
    def given(self) -> Asset:
        return PUSD if self.side == "BUY" else self.traded

    @property
    def taken(self) -> Asset:
        return self.traded if self.side == "BUY" else PUSD


class Wish(Trade):
    """An order as it was asked for. A market BUY's `size` is dollars, any other's shares."""

    size: int
    # The limit price, or a market order's worst.
    price: Decimal | None
    rests: bool = False
    expiration: int = 0
    post_only: bool = False
    # The worst price of the first plan. A person's approval holds for no worse.
    bound: int | None = None


class Terms(Trade):
    """What is signed and posted, and the most and least that it can come to."""

    order_type: Literal["FAK", "GTC", "GTD"]
    neg_risk: bool
    price: int
    gives: int
    takes: int
    expiration: int = 0
    post_only: bool = False
    fees: FeeCurve = FeeCurve()
    bound: int = 0
    most_out: int = 0
    # If all of it fills.
    least_in: int = 0
    # The timestamp of the book that priced it. No trade of the order is older.
    book_time: int | None = None

    @property
    def shares(self) -> int:
        return self.takes if self.side == "BUY" else self.gives

    @property
    def spends_dollars(self) -> bool:
        """Whether it is filled when its dollars are gone, however many shares they bought."""
        return self.order_type == "FAK" and self.side == "BUY"


def price_order(wish: Wish, book: Book, fees: FeeCurve, now: float) -> Terms:
    if book.tick not in RECEIVED_STEP:
        raise UnavailableError(
            f"This market's tick is {text(book.tick)}, which this version cannot trade.",
            code="unknown_tick",
            retryable=False,
        )
    if wish.rests:
        bound = price = _on_tick(wish.price or Decimal(0), book.tick, "price")
        _check_limit(wish, book, price, now)
        levels = book.within(wish.side, price)
    else:
        bound, levels = _reach(wish, book)
        price = _sweep(wish, levels, before_fee(wish.size, fees.get_max_per_dollar(bound)))
    # An order has no minimum price: a cheaper ask can arrive first, at a higher fee per dollar.
    max_fee_rate = fees.get_max_per_dollar(bound)
    if wish.side == "SELL":
        gives, takes = share_amounts("SELL", wish.size, price)
        if not gives:
            raise _too_small("Under 0.01 share cannot be sold. redeem_positions() clears such dust")
        most_out, least_in = gives, value(gives, bound) - fees.fee(gives, bound)
    elif wish.rests:
        gives, takes = share_amounts("BUY", wish.size, price)
        # The book may come to meet it on the way, and make it a taker.
        fee = 0 if wish.post_only else gives * max_fee_rate
        most_out, least_in = gives + ceil(fee), takes
    else:
        gives, takes = market_buy_amounts(before_fee(wish.size, max_fee_rate), price, book.tick)
        most_out = wish.size
        _, least_in = market_buy_amounts(gives, bound, book.tick)
    if wish.side == "BUY" and levels:
        _check_crossing_buy(wish, gives, takes, price, max_fee_rate)
    return Terms(
        token_id=wish.token_id,
        side=wish.side,
        order_type="FAK" if not wish.rests else "GTD" if wish.expiration else "GTC",
        neg_risk=book.neg_risk,
        price=price,
        gives=gives,
        takes=takes,
        expiration=wish.expiration,
        post_only=wish.post_only,
        fees=fees,
        bound=bound,
        most_out=most_out,
        least_in=max(least_in, 0),
        book_time=book.timestamp,
    )


def compute_max_inflow(terms: Terms, book: Book) -> int:
    """Return the most that the order can bring in, in base units of `terms.taken`."""
    is_taker = terms.order_type == "FAK" or book.within(terms.side, terms.price)
    if is_taker and terms.side == "SELL":
        return value(terms.gives, ONE - FINEST_TICK)
    # A maker trades at its own price with no fee, and a limit BUY is sized in shares.
    return terms.gives * ONE // FINEST_TICK if terms.spends_dollars else terms.takes


def _on_tick(given: Decimal, tick: int, name: str) -> int:
    price = units(given)
    if Fraction(given) * ONE != price or price % tick or not tick <= price <= ONE - tick:
        nearest = {min(max(cut(price, tick) + step, tick), ONE - tick) for step in (0, tick)}
        raise InvalidRequestError(
            f"The {name} {given:f} is off this market's tick of {text(tick)}. "
            f"Use {' or '.join(map(text, sorted(nearest)))}.",
            code="off_tick",
        )
    return price


def _too_small(cause: str) -> AgentError:
    return InvalidRequestError(f"{cause}.", code="under_minimum")


def _check_limit(wish: Wish, book: Book, price: int, now: float) -> None:
    if cut(wish.size, CENT) < (minimum := max(book.minimum, CENT)):
        raise _too_small(
            f"A limit order in this market needs at least {text(minimum)} shares, not "
            f"{text(wish.size)}. Make it larger, or use market_order()"
        )
    if wish.expiration and wish.expiration < now + SHORTEST_LIFE_SECONDS:
        raise InvalidRequestError(
            "Polymarket needs an expiration at least 3 minutes ahead. Set a later one.",
            code="bad_expiration",
        )
    if wish.post_only and (crossed := book.within(wish.side, price)):
        raise OrderFailedError(
            f"At {text(price)} it would trade at once against {text(crossed[0].price)}. "
            "Choose a price that rests, or drop postOnly.",
            code="would_cross",
        )


def _reach(wish: Wish, book: Book) -> tuple[int, list[Level]]:
    """A market order's worst price, and the levels up to it."""
    # One that a person approved fails now: it must not lie in wait for a later book.
    may_wait = wish.bound is None
    if not (levels := book.facing(wish.side)):
        raise OrderFailedError(
            f"Nobody is {'selling' if wish.side == 'BUY' else 'buying'} this outcome: that side "
            "of the book is empty. Try later, or leave a limit_order().",
            code="empty_book",
            retryable=may_wait,
        )
    best, tick = levels[0].price, book.tick
    if wish.bound is not None:
        bound = wish.bound
    elif wish.price is not None:
        bound = _on_tick(wish.price, tick, "worstPrice")
    else:
        room = max(cut(best * SLIPPAGE_PERCENT // 100, tick), SLIPPAGE_TICKS * tick)
        bound = min(best + room, ONE - tick) if wish.side == "BUY" else max(best - room, tick)
    if not (levels := book.within(wish.side, bound)):
        raise OrderFailedError(
            f"The best price is {text(best)}, past this order's worst of {text(bound)}. "
            "Try later, or allow a worse one with worstPrice.",
            code="past_worst_price",
            retryable=may_wait,
        )
    return bound, levels


def _sweep(wish: Wish, levels: list[Level], buy_dollars: int) -> int:
    """The price of the last level that a market order needs, or can reach."""
    buying = wish.side == "BUY"
    left = buy_dollars if buying else cut(wish.size, CENT)
    for price, shares in levels:
        left -= value(shares, price) if buying else shares
        if left <= 0:
            break
    return price


def _check_crossing_buy(wish: Wish, gives: int, takes: int, price: int, fee: Fraction) -> None:
    if gives < SMALLEST_CROSSING_BUY:
        enough = ceil(SMALLEST_CROSSING_BUY * (1 + fee) / CENT) * CENT
        remedy = "Buy more shares" if wish.rests else f"Give a size of {text(enough)} or more"
        raise _too_small(f"A BUY that trades at once must spend 1 USD before its fee. {remedy}")
    if gives * ONE >= takes * (price + FINEST_TICK):
        raise _too_small(
            f"At this size, rounding would sign a price above {text(price)}. Make it larger"
        )
