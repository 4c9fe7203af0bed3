"""Live orders against the stand-in."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.support import polymarket_chain as chain
from tests.support.polymarket_trading import buy, cash, code, held, history, limit, sell
from tests.support.proxy import Proxy

pytestmark = pytest.mark.server


@pytest.mark.parametrize("kind", ["ctf", "neg_risk", "v2"])
def test_search_buy_sell_and_redeem_add_up(stand_in, polygon, trader, agent, live, kind):
    market = stand_in.market(kind, fee_rate="0.05")
    [found] = agent.platforms.polymarket.search("rain").unwrap()
    token = found.outcomes[0].tokenId
    bought = buy(agent, token, "71.71").unwrap().orderInfo
    # 68.29 USD: 100 shares at 0.50, and the rest at 0.51.
    assert (bought.size, bought.feeUsd, bought.totalPriceUsd) == (
        "135.862745",
        "1.6981",
        "69.988099",
    )
    assert polygon.receipt(*bought.txHashes)["status"] == "0x1"
    sold = sell(agent, token, 35.859).unwrap().orderInfo
    assert (sold.status, sold.size, sold.totalPriceUsd) == ("filled", "35.85", "16.7606")

    stand_in.resolve(market)
    agent = live(agent)
    [shares] = [each for each in agent.currentPositions if each.tokenId]
    assert (shares.currentQty, shares.polymarketMetadata.isRedeemable) == ("100012745", True)
    [row] = agent.platforms.polymarket.redeem_positions().unwrap()
    assert (row.success, row.payoutUsd) == (True, "100.012745")
    assert polygon.shares(trader.wallet, market.ledger, [token]) == [0]
    gain = Decimal(polygon.balance(trader.wallet, chain.PUSD)) / 10**6 - 1000
    assert history(agent) == {"pUSD": gain} == {"pUSD": Decimal("46.785246")}
    assert cash(agent) == 1000 + gain


def test_markets_and_books(stand_in, agent):
    polymarket = agent.platforms.polymarket
    closed, *markets = [stand_in.market("v2", stocked=False) for _ in range(6)]
    closed.closed = True
    assert [each.id for each in polymarket.search("rain").unwrap()] == [m.id for m in markets]
    assert len(polymarket.search("rain", limit=2).unwrap()) == 2
    assert polymarket.search("snow").unwrap() == []
    for name in (closed.slug.upper(), closed.id, int(closed.id), closed.condition):
        assert polymarket.market(name).unwrap().outcomes[1].tokenId == closed.no
    assert (
        code(polymarket.market("nothing/../here"))
        == code(polymarket.market(99))
        == "unknown_market"
    )
    book = polymarket.book(markets[0].yes).unwrap()
    assert (book.bids[0].price, book.asks[0].price) == ("0.48", "0.5")
    assert (code(polymarket.book(closed.yes)), code(polymarket.book(5))) == (
        "market_closed",
        "unknown_token",
    )


def test_bad_input_gets_its_cause_and_nothing_is_posted(stand_in, market, agent):
    closed, empty = stand_in.market("v2"), stand_in.market("v2", asks=[])
    closed.closed = True
    past = (datetime.now(UTC) + timedelta(seconds=60)).isoformat()
    for response, expected, says in [
        (buy(agent, 12345), "unknown_token", "search()"),
        (buy(agent, closed.yes), "market_closed", "redeem_positions()"),
        (buy(agent, empty.yes), "empty_book", "Nobody is selling"),
        (buy(agent, market.yes, 1), "under_minimum", "1.04 or more"),
        (sell(agent, market.yes, "0.009"), "under_minimum", "dust"),
        (limit(agent, market.yes, shares=4), "under_minimum", "at least 5 shares"),
        (limit(agent, market.yes, "0.405"), "off_tick", "Use 0.4 or 0.41"),
        (buy(agent, market.yes, worst="0.5000001"), "off_tick", "worstPrice"),
        (sell(agent, market.yes, 5), "insufficient_shares", "positions()"),
        (buy(agent, market.yes, 1001), "insufficient_balance", "deposit()"),
        (limit(agent, market.yes, "0.5", postOnly=True), "would_cross", "drop postOnly"),
        (limit(agent, market.yes, expiration=past), "bad_expiration", "3 minutes"),
    ]:
        assert code(response) == expected
        assert says in response.error_message
    assert not stand_in.seen("POST /order")
    assert buy(agent, market.yes, "1.04").success


def test_a_block_is_reported_and_nothing_is_signed(stand_in, market, agent):
    for unclear in ({"country": "US"}, {"blocked": None}):
        stand_in.fail("GET /api/geoblock", 200, unclear)
        assert code(buy(agent, market.yes)) == "bad_reply"
    stand_in.blocked = True
    response = buy(agent, market.yes)
    assert (response.error, code(response)) == ("Refused", "geoblocked")
    assert "US, NY" in response.error_message
    assert code(agent.platforms.polymarket.deposit({"amount": 1})) == "geoblocked"
    assert not stand_in.seen("POST /order") + stand_in.seen("POST /auth")


@pytest.mark.parametrize("is_close_only", [True, False])
def test_exchange_decides_sales_from_a_blocked_location(
    stand_in, market, agent, live, is_close_only
):
    buy(agent, market.yes).unwrap()
    stand_in.blocked, stand_in.is_close_only = True, is_close_only
    agent = live(agent)
    stand_in.requests.clear()
    for response in (sell(agent, market.yes, 5), limit(agent, market.yes, "0.6", side="SELL")):
        assert response.success if is_close_only else code(response) == "geoblocked"
    assert code(buy(agent, market.yes)) == code(limit(agent, market.yes)) == "geoblocked"
    assert [each.body["order"]["side"] for each in stand_in.seen("POST /order")] == ["SELL"] * 2


def test_buy_stays_within_size_when_a_cheaper_ask_arrives(stand_in, polygon, trader, live):
    market = stand_in.market(fee_rate="0.07", bids=[], asks=[("0.9", 1000)])
    agent = live(trader, allocate=["ethereum:137/pUSD=100"])
    stand_in.clob.delays = True
    order_id = buy(agent, market.yes, 100, wait=False).unwrap().orderInfo.orderId
    market.set_book(asks=[("0.01", 10**5)])
    stand_in.clob.release()
    assert agent.platforms.polymarket.order(order_id).unwrap().orderInfo.priceUsd == "0.01"
    assert 99_900_000 < 10**9 - polygon.balance(trader.wallet, chain.PUSD) <= 100_000_000


def test_warm_buy_reads_the_book_and_fee_rate_and_makes_one_post(stand_in, market, agent):
    buy(agent, market.yes).unwrap()
    stand_in.requests.clear()
    placed = buy(agent, market.yes, wait=False).unwrap().orderInfo
    *reads, post = [each.line for each in stand_in.requests]
    assert sorted(reads) == ["GET /book", f"GET /clob-markets/{market.condition}"]
    assert post == "POST /order"
    assert (placed.status, placed.size, placed.totalPriceUsd) == ("matched", "19.22", "9.8022")


def test_a_limit_order_takes_then_rests_and_is_followed_across_jobs(stand_in, market, agent, live):
    placed = limit(agent, market.yes, "0.5", 130).unwrap().orderInfo
    assert (placed.status, placed.size, placed.remainingSize) == ("open", "100", "30")
    stand_in.clob.take(placed.orderId, 10)
    agent = live(agent)
    assert history(agent) == {"pUSD": -56, market.yes: 110}
    stand_in.clob.take(placed.orderId, 20)
    assert sell(agent, market.yes, 130).success
    done = agent.platforms.polymarket.order(placed.orderId).unwrap().orderInfo
    assert (done.status, done.feeUsd, len(done.txHashes)) == ("filled", "1", 3)


def test_cancelling_keeps_what_filled_and_covers_only_this_session(stand_in, trader, market, live):
    ours, theirs = live(trader), live(trader, name="other")
    later = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    foreign = limit(theirs, market.yes).unwrap().orderInfo.orderId
    ids = [
        limit(ours, market.yes, expiration=later, postOnly=True).unwrap().orderInfo.orderId
        for _ in range(5)
    ]
    polymarket = ours.platforms.polymarket
    stand_in.requests.clear()
    assert [each.orderInfo.orderId for each in polymarket.orders().unwrap()] == ids
    assert not stand_in.seen("GET /data/order/")
    assert code(polymarket.order(foreign)) == code(polymarket.cancel(foreign)) == "unknown_order"
    stand_in.clob.take(ids[0], 4)
    partial = polymarket.cancel(ids[0]).unwrap()
    assert (partial.success, partial.orderInfo.status, partial.orderInfo.size) == (
        True,
        "cancelled",
        "4",
    )
    assert len(polymarket.cancel_all().unwrap()) == 4
    assert [each.id for each in stand_in.clob.orders.values() if each.status == "LIVE"] == [foreign]
    assert theirs.job.runtime.road.wind_down() == []
    assert stand_in.clob.orders[foreign].status == "CANCELED"


def test_a_cancel_that_the_exchange_does_not_take_is_tried_again(stand_in, market, agent, live):
    order_id = limit(agent, market.yes).unwrap().orderInfo.orderId
    stand_in.fail("DELETE", 400, {"error": "Trading is currently disabled"}, times=10**6)
    assert code(agent.platforms.polymarket.cancel(order_id)) == "cancel_unconfirmed"
    stand_in.faults.clear()
    live(agent)
    assert stand_in.clob.orders[order_id].status == "CANCELED"


def test_threads_share_one_context(stand_in, market, agent):
    with ThreadPoolExecutor(6) as pool:
        orders = list(pool.map(lambda _: buy(agent, market.yes, 5).unwrap(), range(6)))
    assert len({each.orderInfo.orderId for each in orders}) == len(stand_in.clob.trades) == 6
    assert history(agent)["pUSD"] == cash(agent) - 1000
    assert len(stand_in.seen("POST /auth/api-key")) == 1


def test_buy_stays_within_size_after_a_fee_rate_increase(stand_in, market, agent):
    buy(agent, market.yes, 10).unwrap()
    market.fee_rate, balance_before = "0.07", cash(agent)
    buy(agent, market.yes, 100).unwrap()
    assert 90 < balance_before - cash(agent) <= 100


def test_the_fee_is_the_one_that_the_chain_logged(stand_in, market, agent, monkeypatch):
    post_order = stand_in.clob.post

    def post_at_a_higher_rate(*arguments):
        market.fee_rate = "0.02"
        return post_order(*arguments)

    buy(agent, market.yes).unwrap()
    monkeypatch.setattr(stand_in.clob, "post", post_at_a_higher_rate)
    assert buy(agent, market.yes).unwrap().orderInfo.feeUsd == "0.0961"
    assert history(agent)["pUSD"] == cash(agent) - 1000


def test_positions_are_the_chains_while_the_data_service_lags(stand_in, market, agent):
    stand_in.data_lags = True
    buy(agent, market.yes).unwrap()
    sell(agent, market.yes, "19.17").unwrap()
    [position] = agent.platforms.polymarket.positions().unwrap()
    assert (position.size, position.question) == ("0.05", "Will it rain?")
    stand_in.data_lags = False
    [position] = agent.platforms.polymarket.positions().unwrap()
    assert (position.averagePriceUsd, position.priceUsd, position.pnlPercent) == (
        "0.51",
        "0.49",
        "-3.92",
    )


def test_positions_in_500_markets_take_a_few_requests(stand_in, polygon, trader, live):
    tokens = [stand_in.market("v2", stocked=False).yes for _ in range(500)]
    polygon.mint(trader.wallet, tokens, 10**6)
    stand_in.page_size = 200
    with Proxy(polygon.url) as node:
        agent = live(trader, polygon.config(node.url))
        assert list(held(agent)) == tokens
        assert len(stand_in.requests) == 3
        assert len(node.requests) == 2
        assert agent.platforms.polymarket.redeem_positions().unwrap() == []
        assert len(node.requests) < 12


def test_a_failure_is_an_error_and_never_a_shorter_list(stand_in, market, agent):
    buy(agent, market.yes).unwrap()
    stand_in.fail("GET /v2/positions", 400, {"error": "down"})
    assert agent.get_current_positions().error == "Unavailable"


def test_a_session_with_no_ties_to_polymarket_asks_it_nothing(stand_in, agent):
    assert {each.symbol for each in agent.currentPositions} == {"POL"}
    assert agent.balance("ethereum:137", "USDC").success
    assert stand_in.requests == []


def test_shadow_mode_fills_against_real_books_and_posts_nothing(stand_in, market, make_agent):
    agent = make_agent("shadow", config=stand_in.config())
    assert buy(agent, market.yes).unwrap().orderInfo.totalPriceUsd == "9.8022"
    limit(agent, market.yes, "0.45").unwrap()
    market.set_book(asks=[("0.44", 50)])
    assert held(agent) == {market.yes: "29.22"}
    assert agent.platforms.polymarket.positions().unwrap()[0].priceUsd == "0.22"
    stand_in.resolve(market)
    [row] = agent.platforms.polymarket.redeem_positions().unwrap()
    assert (row.payoutUsd, cash(agent)) == ("29.22", Decimal("10014.9178"))
    assert all("POLY_ADDRESS" not in each.headers for each in stand_in.requests)
