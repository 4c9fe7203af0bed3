"""Recorded replies parse to the right values."""

from decimal import Decimal
from types import SimpleNamespace

import pytest

from agent_sdk_core import Reply
from agent_sdk_polymarket import market_replies
from agent_sdk_polymarket.amounts import FeeCurve, units
from agent_sdk_polymarket.api import error_text
from agent_sdk_polymarket.assets import is_v2
from agent_sdk_polymarket.errors import refusal
from agent_sdk_polymarket.exchange import Sighting
from agent_sdk_polymarket.market_replies import parse_book, parse_listing, parse_market
from agent_sdk_polymarket.positions import position
from agent_sdk_polymarket.pricing import Terms
from agent_sdk_polymarket.signing import compact
from agent_sdk_polymarket.tracking import note_reply, off_the_book
from agent_sdk_polymarket.trades import fill_of


def terms(token_id="1001", **more):
    fields = {"side": "BUY", "order_type": "GTC", "neg_risk": False, "price": 1, "gives": 1}
    return Terms(token_id=token_id, takes=1, fees=FeeCurve(Decimal("0.05")), **fields | more)


def test_trap_7_a_book_is_sorted_best_first(recording):
    book = parse_book(recording("mit/book.json")).view()
    assert [(each.price, each.size) for each in book.bids[:2]] == [
        ("0.005", "1000"),
        ("0.004", "12364"),
    ]
    assert [each.price for each in book.asks] == ["0.995", "0.996", "0.997", "0.998", "0.999"]
    assert (book.tickSize, book.minOrderSize, book.lastTradePrice) == ("0.001", "5", "0.152")
    assert book.isNegativeRisk


def test_an_old_book_and_a_one_sided_one(recording):
    old = parse_book(recording("lgpl/book_2024.json"))
    assert (old.bids[0], old.asks[0]) == ((100_000, 125 * 10**6), (140_000, 705 * 10**6))
    lopsided = parse_book(recording("lgpl/book_no_asks.json")).view()
    assert (lopsided.asks, lopsided.lastTradePrice, lopsided.bids[0].size) == ([], None, "6.99")


@pytest.mark.parametrize(
    ("name", "outcomes", "first_id", "is_tradable", "tick"),
    [
        ("open", [("Up", "0.505"), ("Down", "0.495")], "10423989", True, "0.01"),
        ("sports_fees", [("FaZe", "1"), ("illwill", "0")], "89972346", False, "0.001"),
        ("closed_but_accepting", [("Yes", "1"), ("No", "0")], "22978793", False, "0.01"),
        ("v2", [("Cayirova", None), ("Bursaspor", None)], "85920000", True, "0.01"),
    ],
)
def test_gamma_markets(recording, name, outcomes, first_id, is_tradable, tick):
    row = recording(f"lgpl/gamma_market_{name}.json")
    market = parse_market(row)
    assert [(each.name, each.priceUsd) for each in market.outcomes] == outcomes
    assert market.outcomes[0].tokenId.startswith(first_id)
    assert (market.isTradable, market.tickSize, market.slug) == (is_tradable, tick, row["slug"])
    assert is_v2(market.outcomes[0].tokenId) == (name == "v2")


def test_a_search_and_a_neg_risk_event(recording):
    [found], has_more = market_replies.parse_search(recording("lgpl/gamma_search.json"))
    assert (found.slug, found.outcomes[1].priceUsd) == ("bitcoin-above-64k-on-march-11", "0.0005")
    assert has_more
    markets, _ = market_replies.parse_search(
        {"events": recording("lgpl/gamma_events_neg_risk.json")}
    )
    assert [(m.isNegativeRisk, m.outcomes[0].priceUsd) for m in markets] == [
        (True, "0.0105"),
        (True, "0.0145"),
    ]


def test_the_clobs_long_form_agrees_with_what_we_read_from_gamma(recording):
    """We never ask for the long form, which calls this closed market accepting too."""
    long = recording("lgpl/clob_market_closed.json")
    market = parse_market(recording("lgpl/gamma_market_closed_but_accepting.json"))
    assert [(each.name, each.tokenId, each.priceUsd) for each in market.outcomes] == [
        (each["outcome"], each["token_id"], str(each["price"])) for each in long["tokens"]
    ]
    assert (market.conditionId, market.isClosed) == (long["condition_id"], long["closed"])
    assert long["accepting_orders"]
    assert not market.isTradable


def test_positions_give_polymarkets_own_value_and_profit(recording):
    page = recording("mit/positions_page.json")
    assert market_replies.parse_positions(page)[1] == "opaque-cursor"
    for row in page["data"] + recording("mit/positions_rows.json"):
        ours = position(units(row["current_size"]), parse_listing(row))
        assert (ours.tokenId, ours.question, ours.outcome) == (
            row["token_id"],
            row["title"],
            row["outcome"],
        )
        assert (Decimal(ours.size), ours.isRedeemable) == (row["current_size"], False)
        assert ours.isNegativeRisk
        # Polymarket cuts its average price to four places.
        assert abs(Decimal(ours.valueUsd) - row["current_value"]) < Decimal("0.0001")
        assert abs(Decimal(ours.pnlUsd) - row["unrealized_pnl"]) < Decimal("0.003")
        assert abs(Decimal(ours.pnlPercent) - row["percent_pnl"]) < Decimal("0.02")


def test_a_makers_part_is_its_own_row_and_pays_no_fee(recording):
    trade = recording("lgpl/trade_as_maker.json")
    fill = fill_of(trade, "A_ORDER_1", terms())
    assert (fill.shares, fill.dollars, fill.fee) == (5_000_000, 1_850_000, 0)
    assert (fill.status, fill.tx_hash, fill.time) == ("confirmed", "TX_1", 1735689600)
    assert fill_of(trade, "SOMEONE_ELSES", terms()) is None


def test_a_takers_part_counts_the_other_outcome_at_the_complement(recording):
    fill = fill_of(recording("lgpl/trade_as_maker.json"), "ORDER_2", terms(side="SELL"))
    assert (fill.shares, fill.dollars) == (34_600_000, 3_700_000 + 8_856_000)
    assert fill.fee == 2 * 58_270 + 283_390


def test_a_resting_order_and_cancellations(recording):
    row = recording("mit/order_live.json")
    order = SimpleNamespace(id=row["orderID"], terms=terms(), seen=Sighting())
    assert note_reply(order, row)
    assert (order.seen.state, order.seen.matched_shares) == ("open", 0)
    assert off_the_book(recording("mit/cancel_ok.json")) == [row["orderID"]]
    assert len(off_the_book(recording("mit/errors.json")["cancel_order"][1]["body"])) == 1


def test_the_specs_errors(recording):
    errors = recording("mit/errors.json")

    def meaning(status, body):
        error = refusal(status, error_text(Reply("clob", status, {}, compact(body).encode())))
        return error and error.code

    assert [meaning(**each) for each in errors["post_order"]] == [
        *("order_refused", "wrong_account", "wrong_account", "account_limited", "account_limited"),
        *("tick_changed", "bad_credentials", None, "trading_paused", "trading_paused"),
        "trading_paused",
    ]
    assert meaning(200, errors["refusal_inside_200"]) == "trading_paused"
    texts = errors["error_msg_values_known_to_official_client"]
    assert [meaning(200, {"errorMsg": text}) for text in texts] == [
        *("no_fill", "no_fill", "market_not_ready", "bad_expiration", "would_cross"),
        "balance_or_allowance",
    ]
