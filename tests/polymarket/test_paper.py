"""The paper exchange."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from agent_sdk import AgentContext
from agent_sdk.agent_context import CurrentPosition
from agent_sdk_core import AgentError
from agent_sdk_polymarket import Polymarket
from agent_sdk_polymarket.paper_exchange import PaperExchange
from agent_sdk_polymarket.testing import EXAMPLE_TOKEN_ID, close_market, resolve_market, set_book
from tests.support.paths import ROOT
from tests.support.polymarket_trading import buy, cash, code, held, history, limit, sell

YES, NO = str(2**200 + 2**50), str(2**201 + 2**50)
MARKET = f"""
[[polymarket.markets]]
question = "Will the ferry run on Sunday?"
token_ids = ["{YES}", "{NO}"]
fee_rate = 0.05
bids = [[0.38, 100], [0.37, 50], [0.10, 1000]]
asks = [[0.40, 50], [0.41, 50], [0.90, 1000]]
"""


@pytest.fixture
def agent(make_agent, clock):
    return make_agent(paper=MARKET, clock=clock)


def test_search_buy_sell_and_redeem_add_up(agent, make_agent):
    polymarket = agent.platforms[Polymarket]
    [market] = polymarket.search("FERRY sunday").unwrap()
    assert (
        polymarket.market(market.slug).unwrap() == polymarket.market(market.id).unwrap() == market
    )
    token = market.outcomes[0].tokenId
    bought = buy(agent, token, "30.58").unwrap().orderInfo
    # 29.12 USD: 50 shares at 0.40, and 9.12 USD at 0.41.
    assert (bought.size, bought.feeUsd, bought.totalPriceUsd) == (
        "72.243902",
        "0.86903",
        "29.989029",
    )
    sold = sell(agent, token, 20.5).unwrap().orderInfo
    assert (sold.priceUsd, sold.feeUsd, sold.totalPriceUsd) == ("0.38", "0.24149", "7.54851")
    [position] = [each for each in agent.get_current_positions().unwrap().positions if each.tokenId]
    assert (position.currentQty, position.decimals) == ("51743902", 6)
    assert position.polymarketMetadata.question == market.question
    assert polymarket.redeem_positions().unwrap() == []

    agent = make_agent(session_id=agent.sessionId, paper=MARKET + 'winner = "yes"')
    [row] = agent.platforms.polymarket.redeem_positions().unwrap()
    assert (row.success, row.payoutUsd, row.position.outcome) == (True, "51.743902", "Yes")
    assert held(agent) == {}
    assert history(agent) == {"pUSD": cash(agent) - 10_000} == {"pUSD": Decimal("29.303383")}


def test_the_references_orders_both_fill_with_no_file(make_agent):
    agent = make_agent()
    assert buy(agent, EXAMPLE_TOKEN_ID, 3).unwrap().orderInfo.status == "filled"
    assert sell(agent, EXAMPLE_TOKEN_ID, 5.5).unwrap().orderInfo.size == "5.5"


@pytest.mark.parametrize("token", [EXAMPLE_TOKEN_ID, YES])
def test_holdings_given_by_hand_can_be_sold(token):
    given = CurrentPosition(
        network="ethereum:137",
        assetAddress="0x4d97dcd97ec945f40cf65f87097ace5ea0476045",
        tokenId=token,
        avgUnitCost="0.779812797920499100",
        currentQty="41282044",
    )
    agent = AgentContext(
        sessionId=7, sessionWalletAddress="0x" + "12" * 20, currentPositions=[given]
    )
    [position] = agent.platforms.polymarket.positions().unwrap()
    assert (position.size, position.averagePriceUsd) == ("41.282044", "0.779813")
    assert sell(agent, token, position.size).unwrap().orderInfo.size == "41.28"
    assert held(agent) == {token: "0.002044"}


def test_a_market_order_stops_at_its_bound_and_the_next_job_finds_the_book_whole(agent, make_agent):
    info = buy(agent, YES, 500).unwrap().orderInfo
    assert (info.status, info.size, info.limitPriceUsd) == ("partial", "100", "0.41")
    assert agent.platforms.polymarket.book(YES).unwrap().asks[0].price == "0.9"
    assert code(buy(agent, YES, worst="0.5")) == "past_worst_price"
    agent = make_agent(session_id=agent.sessionId)
    assert buy(agent, YES, 500, worst="0.9").unwrap().orderInfo.status == "filled"


def test_the_second_outcome_mirrors_the_first(agent):
    book = agent.platforms.polymarket.book(NO).unwrap()
    assert (book.bids[0].price, book.asks[0].price, book.asks[0].size) == ("0.6", "0.62", "100")
    set_book(agent, NO, asks=[(0.7, 5)])
    assert agent.platforms.polymarket.book(YES).unwrap().bids[0].price == "0.3"


def test_a_resting_order_fills_in_parts_across_jobs_and_pays_no_fee(agent, make_agent):
    placed = limit(agent, YES, "0.35", 10).unwrap()
    assert (placed.status, placed.orderInfo.status, placed.orderInfo.size) == (
        "resting",
        "open",
        "0",
    )
    set_book(agent, YES, asks=[("0.34", 6)])
    [open_] = agent.platforms.polymarket.orders().unwrap()
    assert (open_.orderInfo.size, open_.orderInfo.remainingSize) == ("6", "4")
    agent = make_agent(session_id=agent.sessionId)
    info = agent.platforms.polymarket.order(placed.orderInfo.orderId).unwrap().orderInfo
    assert (info.status, info.totalPriceUsd, info.feeUsd) == ("filled", "3.5", "0")
    assert history(agent) == {"pUSD": Decimal("-3.5"), YES: 10}
    assert agent.platforms.polymarket.orders().unwrap() == []


def test_resting_orders_hold_their_funds_until_cancelled(agent):
    polymarket = agent.platforms.polymarket
    first = limit(agent, YES, "0.3", 30_000).unwrap()
    assert code(limit(agent, YES, "0.3", 30_000)) == "insufficient_balance"
    ended = polymarket.cancel(first.orderInfo.orderId).unwrap()
    assert (ended.success, ended.orderInfo.status) == (False, "cancelled")
    limit(agent, YES, "0.3", 30_000).unwrap()
    assert len(polymarket.cancel_all().unwrap()) == 1
    assert cash(agent) == 10_000


def test_an_order_ends_at_its_expiration_or_with_its_market(agent, clock):
    soon = (datetime.now(UTC) + timedelta(minutes=10)).isoformat()
    limit(agent, YES, "0.3", expiration=soon).unwrap()
    lasting = limit(agent, YES, "0.2").unwrap()
    clock.ahead += 545
    assert agent.platforms.polymarket.orders().unwrap() == [lasting]
    close_market(agent, YES)
    assert agent.platforms.polymarket.orders().unwrap() == []


def test_each_position_gets_its_own_result(agent):
    for token in (YES, NO, EXAMPLE_TOKEN_ID):
        buy(agent, token, 5).unwrap()
    sizes = held(agent)
    resolve_market(agent, NO, pays="0.25")
    rows = agent.platforms.polymarket.redeem_positions({"tokenIds": [YES, EXAMPLE_TOKEN_ID, 5]})
    assert [(row.success, row.payoutUsd, row.error_code) for row in rows.unwrap()] == [
        (True, "8.925", None),
        (True, "1.919354", None),
        (False, "0", "not_redeemable"),
        (False, "0", "not_redeemable"),
    ]
    assert held(agent) == {EXAMPLE_TOKEN_ID: sizes[EXAMPLE_TOKEN_ID]}


def test_a_redemptions_key_returns_it_again(agent):
    buy(agent, YES, 5).unwrap()
    resolve_market(agent, YES)
    redeem = agent.platforms.polymarket.redeem_positions
    [first], [again] = (redeem(idempotency_key="sunday").unwrap() for _ in range(2))
    assert again == first.model_copy(update={"replayed": True})
    assert (first.payoutUsd, redeem().unwrap()) == ("11.9", [])


def test_a_job_that_died_before_placing_its_order_fills_it_once(agent, make_agent, monkeypatch):
    def die(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(PaperExchange, "place", die)
        with pytest.raises(KeyboardInterrupt):
            buy(agent, YES, 5)
    agent = make_agent(session_id=agent.sessionId, previous="interrupted")
    assert buy(agent, YES, 5).unwrap().replayed
    assert held(agent) == {YES: "11.9"}


def test_threads_never_take_more_than_the_book_offers(agent):
    set_book(agent, YES, asks=[("0.4", 100)])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: buy(agent, YES, 8), range(8)))
    assert held(agent) == {YES: "100"}
    assert history(agent) == {"pUSD": cash(agent) - 10_000, YES: 100}


def test_withdraw_and_deposit(agent):
    polymarket = agent.platforms.polymarket
    refused = polymarket.deposit({"amountFormatted": 5})
    assert "swap to USDC.e" in refused.error_message
    polymarket.withdraw({"amountFormatted": "25.5"}).unwrap()
    first = polymarket.deposit({"amount": "5000000"}, idempotency_key="top-up").unwrap()
    again = polymarket.deposit({"amount": 5_000_000}, idempotency_key="top-up").unwrap()
    assert (again.replayed, again.tx_hash) == (True, first.tx_hash)
    assert history(agent) == {"pUSD": Decimal("-20.5"), "USDC.e": Decimal("20.5")}
    assert (cash(agent), cash(agent, "USDC.e")) == (Decimal("9979.5"), Decimal("20.5"))
    assert code(polymarket.withdraw({"amountFormatted": 10_000})) == "insufficient_balance"


def test_an_approval_reads_the_book_afresh_within_the_bound_that_was_seen(make_agent):
    agent = make_agent(paper=MARKET, execution_mode="manual")
    road = agent.job.runtime.road

    def approve_at(ask):
        set_book(agent, YES, asks=[("0.4", 100)])
        suggestion = buy(agent, YES).unwrap()
        assert (suggestion.status, suggestion.orderInfo.orderId) == ("suggested", "")
        assert "ferry" in road.find(suggestion.suggestionId).summary
        set_book(agent, YES, asks=[(ask, 100)])
        road.decide(suggestion.suggestionId, approve=True)
        road.resume()
        return agent.operation(suggestion.suggestionId).unwrap()

    assert approve_at("0.42").result.orderInfo.priceUsd == "0.42"
    assert approve_at("0.2").result.orderInfo.priceUsd == "0.2"
    assert "past this order's worst of 0.42" in approve_at("0.43").error


def test_stopping_cancels_resting_orders_even_if_the_stop_function_raises(make_project, cli):
    folder = make_project(
        f"""
        def run(agent):
            order = {{"tokenId": "{EXAMPLE_TOKEN_ID}", "side": "buy", "shares": 10, "price": 0.3}}
            agent.platforms.polymarket.limit_order(order).unwrap()

        def stop(agent):
            raise RuntimeError("broken")
        """
    )
    session = cli("run", folder, "--json").json["sessionId"]
    assert "limit order" in cli("operations", "--session", session).output
    assert "broken" in cli("stop", folder, status=1).output
    assert cli("operations", "--session", session, "--json").json == []


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"tokenId": float(YES)}, "lost most of the id's digits"),
        ({"tokenId": "ferry"}, "string of up to 78 digits"),
        ({"side": "hold"}, "'BUY' or 'SELL'"),
        ({"size": 0}, "greater than 0"),
        ({"size": "1,000"}, "comma"),
        ({"size": float("nan")}, "must be a number"),
        ({"size": "1e99"}, "less than or equal"),
        ({"worstPrice": 55}, "less than 1"),
        ({"amount": 3}, "unknown key"),
    ],
)
def test_a_malformed_order(agent, change, says):
    response = agent.platforms.polymarket.market_order(
        {"tokenId": YES, "size": 5, "side": "BUY"} | change
    )
    assert response.error == "Invalid request"
    assert says in response.error_message


def test_an_order_that_cannot_be_placed_gets_its_cause_and_moves_nothing(agent):
    unknown = buy(agent, 12345)
    assert (code(unknown), "paper.toml" in unknown.error_message) == ("unknown_token", True)
    assert code(sell(agent, YES, 5)) == "insufficient_shares"
    set_book(agent, YES)
    assert code(buy(agent, YES)) == "empty_book"
    close_market(agent, YES)
    assert code(buy(agent, YES)) == "market_closed"
    assert (history(agent), agent.operations().unwrap()) == ({}, [])


def test_input_as_people_type_it(agent):
    request = {"token_id": f" {YES}\n", "size": " 5 ", "side": " buy"}
    assert agent.platforms.polymarket.market_order(request).unwrap().orderInfo.side == "BUY"
    assert buy(agent, int(YES)).success


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (MARKET.replace("0.41", "0.415"), "off its tick"),
        (MARKET.replace("0.38", "0.45"), "bid at or above an ask"),
        (MARKET.replace("[0.38, 100]", "[100, 0.38]"), "bids[0][0]"),
        (MARKET + 'winner = "Yse"', "outcomes: Yes, No"),
        (MARKET + "payouts = [1, 1]", "add up to 1"),
        (MARKET + "tick = 0.02", "Polymarket's ticks are"),
        (MARKET + "fee = 0.02", "unknown key 'fee'"),
        (MARKET + MARKET, "twice"),
    ],
)
def test_a_bad_paper_file_is_named(make_agent, text, says):
    response = make_agent(paper=text).platforms.polymarket.search("ferry")
    assert code(response) == "bad_configuration"
    assert "paper.toml" in response.error_message
    assert says in response.error_message


def test_the_manuals_paper_file_works(make_agent):
    page = (ROOT / "docs" / "polymarket.md").read_text(encoding="utf-8")
    agent = make_agent(paper=page.partition("```toml")[2].partition("```")[0])
    yes = agent.platforms.polymarket.market("ferry").unwrap().outcomes[0].tokenId
    assert buy(agent, yes).unwrap().orderInfo.priceUsd == "0.4"


def test_the_helpers_refuse_what_cannot_be(agent, make_agent):
    with pytest.raises(AgentError, match="off its tick"):
        set_book(agent, YES, bids=[("0.333", 5)])
    with pytest.raises(AgentError, match="shadow mode"):
        resolve_market(make_agent("shadow"), YES)
