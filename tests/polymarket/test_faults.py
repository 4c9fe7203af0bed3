"""The exchange's refusals, lost replies, and the traps that other bots fell into."""

import json
import subprocess
import sys
import threading

import pytest

from tests.support import polymarket_chain as chain
from tests.support.polymarket_trading import buy, code, history, limit, sell

pytestmark = pytest.mark.server

POST = "POST /order"
REFUSALS = [
    (400, "not enough balance / allowance: spender 0xabc", "balance_or_allowance"),
    (400, "Price (0.505) breaks minimum tick size rule: 0.01", "tick_changed"),
    (400, "invalid amounts, taker amount a max of 4 decimals", "tick_changed"),
    (400, "Size (1) lower than the minimum: 5", "under_minimum"),
    (400, "invalid amount for a marketable BUY order, min size: $1", "under_minimum"),
    (400, "no orders found to match with FAK order", "no_fill"),
    (400, "FOK orders are fully filled or killed", "no_fill"),
    (400, "invalid post-only order: order crosses book", "would_cross"),
    (400, "invalid expiration", "bad_expiration"),
    (400, "the market is not yet ready to process new orders", "market_not_ready"),
    (400, "maker address not allowed", "wrong_account"),
    (400, "the order signer address has to be the address of the API KEY", "wrong_account"),
    (400, "'0x12' address banned", "account_limited"),
    (400, "'0x12' address in closed only mode", "account_limited"),
    (400, "the orderbook 123 does not exist", "market_closed"),
    (400, "something new", "order_refused"),
    (401, "Invalid api key", "bad_credentials"),
    (403, "Trading restricted in your region", "geoblocked"),
    (425, "", "exchange_busy"),
    (429, "", "exchange_busy"),
    (503, "post-only mode: only post-only orders and cancels are allowed", "trading_paused"),
    (503, "Trading is currently cancel-only", "trading_paused"),
    (503, "Trading is currently disabled", "trading_paused"),
]


def bodies(stand_in):
    return [each.text for each in stand_in.seen(POST)]


def test_each_refusal_ends_the_order_and_frees_its_key(stand_in, market, agent):
    for status, text, expected in REFUSALS:
        stand_in.fail(POST, status, {"error": text}, times=100)
        response = buy(agent, market.yes, idempotency_key="once")
        stand_in.faults.clear()
        assert (response.error, code(response)) == ("Order failed", expected)
        assert text in response.error_message or expected == "market_closed"
        assert agent.operations().unwrap() == []
    assert not buy(agent, market.yes, idempotency_key="once").unwrap().replayed
    assert buy(agent, market.yes, idempotency_key="once").unwrap().replayed
    assert len(stand_in.clob.trades) == 1


@pytest.mark.parametrize(
    ("status", "text", "also"),
    [
        (401, "Invalid api key", "GET /auth/derive-api-key"),
        (400, "not enough balance / allowance", "GET /balance-allowance/update"),
        (425, "", POST),
        (429, "", POST),
    ],
)
def test_a_passing_refusal_is_met_with_the_same_body(
    stand_in, market, agent, clock, status, text, also
):
    buy(agent, market.yes).unwrap()
    stand_in.requests.clear()
    stand_in.fail(POST, status, {"error": text}, headers={"Retry-After": 7})
    buy(agent, market.yes).unwrap()
    first, second = bodies(stand_in)
    assert first == second
    assert stand_in.seen(also)
    assert (clock.ahead >= 7) == (also == POST)


@pytest.mark.parametrize("arrived", [True, False])
@pytest.mark.parametrize(
    ("status", "body"),
    [
        (None, None),
        (500, {"error": "order timed out"}),
        (502, b"<html>Bad gateway</html>"),
        (200, b"<html>Hello</html>"),
        (400, {"error": "order is invalid. Duplicated."}),
    ],
)
def test_trap_1_a_lost_reply_is_never_signed_again(stand_in, market, agent, status, body, arrived):
    stand_in.fail(POST, status, body, after=arrived)
    assert buy(agent, market.yes).unwrap().orderInfo.size == "19.22"
    assert len(stand_in.clob.trades) == len(set(bodies(stand_in))) == 1
    assert len(bodies(stand_in)) == 2 - arrived


@pytest.mark.parametrize(("status", "body"), [(200, None), (200, b""), (404, {"error": "no"})])
def test_trap_2_trades_are_searched_when_a_look_up_shows_nothing(
    stand_in, market, agent, status, body
):
    for _ in range(3):
        buy(agent, market.yes, 2).unwrap()
    stand_in.fail(POST, after=True)
    stand_in.fail("GET /data/order/", status, body, times=100)
    assert buy(agent, market.yes).unwrap().orderInfo.size == "19.22"
    assert len(bodies(stand_in)) == 4


def test_a_resting_order_that_vanishes_is_not_called_unfilled(stand_in, market, agent):
    filled, cancelled = (limit(agent, market.yes).unwrap().orderInfo.orderId for _ in range(2))
    stand_in.fail("GET /data/order/", 200, None, times=100)
    assert len(agent.platforms.polymarket.orders().unwrap()) == 2
    stand_in.clob.take(filled, 10)
    stand_in.clob.take(cancelled, 3)
    ended = agent.platforms.polymarket.cancel_all().unwrap()
    assert [(e.orderInfo.status, e.orderInfo.size) for e in ended] == [
        ("filled", "10"),
        ("cancelled", "3"),
    ]


@pytest.mark.parametrize("is_very_late", [False, True])
def test_a_trade_that_is_listed_after_a_cancellation_still_counts(
    stand_in, market, agent, is_very_late
):
    order_id = limit(agent, market.yes).unwrap().orderInfo.orderId
    stand_in.clob.take(order_id, 3)
    stand_in.fail("GET /data/order/", 200, None, times=10**6)
    nothing = {"data": [], "next_cursor": "LTE="}
    stand_in.fail("GET /data/trades", 200, nothing, times=10**6 if is_very_late else 3)
    ended = agent.platforms.polymarket.cancel(order_id).unwrap().orderInfo
    assert (ended.status, ended.size) == ("cancelled", "0" if is_very_late else "3")
    stand_in.faults.pop()
    assert agent.platforms.polymarket.order(order_id).unwrap().orderInfo.size == "3"
    assert history(agent)[market.yes] == 3


def test_trap_3_a_buy_returns_once_its_shares_can_be_sold(stand_in, market, agent):
    stand_in.clob.settles = False
    stand_in.fail("GET /data/trades", 200, {"data": [], "next_cursor": "LTE="}, times=3)
    stand_in.fail("GET /data/trades", 500, {}, then=stand_in.clob.settle)
    size = buy(agent, market.yes).unwrap().orderInfo.size
    stand_in.clob.settles = True
    assert sell(agent, market.yes, size).unwrap().orderInfo.size == size


def test_trap_4_pending_is_not_failed_and_asking_again_buys_nothing(stand_in, market, agent):
    stand_in.clob.settles = False
    waiting = buy(agent, market.yes, timeout=2)
    [trade] = stand_in.clob.trades
    assert (waiting.error, "still settling" in waiting.error_message) == ("Outcome unknown", True)
    assert waiting.error_details["order_id"] == trade.order.id
    assert waiting.error_details["trade_ids"] == [trade.id]
    assert (history(agent), agent.get_current_positions().unwrap().hasPendingTxs) == ({}, True)
    assert code(sell(agent, market.yes, 5)) == "insufficient_shares"
    stand_in.clob.settle()
    assert buy(agent, market.yes).unwrap().replayed
    assert len(bodies(stand_in)) == 1


def test_trap_5_success_with_an_error_text_is_a_refusal(stand_in, market, agent, recording):
    stand_in.fail(POST, 200, recording("mit/errors.json")["refusal_inside_200"])
    assert code(buy(agent, market.yes)) == "trading_paused"


@pytest.mark.parametrize("status", ["live", "delayed"])
def test_an_error_text_beside_a_placed_order_is_no_refusal(stand_in, market, agent, status):
    def remark():
        [order_id] = stand_in.clob.orders
        reply.update(success=True, errorMsg="a remark", orderID=order_id, status=status)

    reply = {}
    stand_in.fail(POST, 200, reply, after=True, then=remark)
    assert limit(agent, market.yes).unwrap().orderInfo.status == "open"


def test_a_partly_matched_order_is_followed_while_it_rests(stand_in, market, agent):
    order_id = limit(agent, market.yes).unwrap().orderInfo.orderId
    stand_in.clob.take(order_id, 4)
    record = stand_in.clob.orders[order_id].row() | {"status": "MATCHED"}
    stand_in.fail("GET /data/order/", 200, record)
    assert agent.platforms.polymarket.order(order_id).unwrap().orderInfo.status == "open"
    stand_in.clob.take(order_id, 6)
    assert agent.platforms.polymarket.order(order_id).unwrap().orderInfo.size == "10"


def test_a_cancellation_waits_for_a_look_up_that_lags(stand_in, market, agent):
    order_id = limit(agent, market.yes).unwrap().orderInfo.orderId
    stand_in.fail("GET /data/order/", 200, stand_in.clob.orders[order_id].row(), times=5)
    assert agent.platforms.polymarket.cancel(order_id).unwrap().orderInfo.status == "cancelled"


def test_trap_6_a_buy_matches_an_ask_that_does_not_divide_it(stand_in, agent):
    market = stand_in.market("v2", bids=[], asks=[("0.67", 1000)])
    assert buy(agent, market.yes, 10).unwrap().orderInfo.size == "14.925373"


def test_trap_8_the_retired_adapter_must_be_approved(stand_in, live):
    market = stand_in.market("neg_risk")
    official = [each for each in chain.APPROVALS if each[1] != chain.RETIRED_ADAPTER]
    response = buy(live(stand_in.trader(approvals=official)), market.yes)
    assert code(response) == "missing_setup"
    assert chain.RETIRED_ADAPTER in response.error_message
    assert not stand_in.seen("POST /order") + stand_in.seen("POST /submit")


def test_trap_10_a_plain_key_is_told_of_the_deposit_wallet(stand_in, market, live):
    response = buy(live(stand_in.trader(kind="eoa"), {"POLYMARKET_WALLET": "eoa"}), market.yes)
    assert code(response) == "wrong_account"
    assert "deposit wallet, and run `agent-sdk polymarket setup" in response.error_message


def test_a_failed_settlement_moves_nothing(stand_in, polygon, trader, market, live):
    # The check for earlier activity would consume the injected fault.
    agent = live(trader, shared=True)

    def drain_and_settle():
        polygon.set_balance(trader.wallet, 0, chain.PUSD)
        stand_in.clob.settle()

    stand_in.clob.settles = False
    stand_in.fail("GET /data/trades", 500, {}, then=drain_and_settle)
    response = buy(agent, market.yes)
    [trade] = stand_in.clob.trades
    assert code(response) == "settlement_failed"
    assert response.error_details["failed_trade_ids"] == [trade.id]
    assert trade.id in response.error_message
    assert history(agent) == {}


def test_partly_failed_settlement_lists_and_logs_failed_trades(stand_in, market, agent, capsys):
    order_id = limit(agent, market.yes).unwrap().orderInfo.orderId
    stand_in.clob.take(order_id, 4)
    stand_in.clob.settles = False
    stand_in.clob.take(order_id, 3)
    confirmed, failed = stand_in.clob.trades
    failed.status, failed.tx_hash = "FAILED", "0x" + "ab" * 32
    agent.platforms.polymarket.order(order_id).unwrap()
    info = agent.platforms.polymarket.cancel(order_id).unwrap().orderInfo
    assert (info.size, info.txHashes, info.closeReason) == ("4", [confirmed.tx_hash], "canceled")
    assert [(t.tradeId, t.status, t.size, t.priceUsd, t.txHash) for t in info.trades] == [
        (confirmed.id, "confirmed", "4", "0.4", confirmed.tx_hash),
        (failed.id, "failed", "3", "0.4", failed.tx_hash),
    ]
    assert "".join(capsys.readouterr()).count(f"{failed.id} of order {order_id} failed") == 1


@pytest.mark.parametrize(
    ("error_text", "expected_code"),
    [
        ("", "canceled_at_placement"),
        ("order was canceled while held", "canceled_at_placement"),
        ("FOK orders are fully filled or killed", "no_fill"),
    ],
)
def test_canceled_placement_is_a_rejection(stand_in, market, agent, error_text, expected_code):
    body = {"success": True, "errorMsg": error_text, "orderID": "0x12", "status": "canceled"}
    stand_in.fail(POST, 200, body | {"makingAmount": "0", "takingAmount": "0"})
    response = limit(agent, market.yes, key="bid")
    assert (code(response), response.error_details["order_id"][:2]) == (expected_code, "0x")
    assert error_text in response.error_message
    assert not limit(agent, market.yes, key="bid").unwrap().replayed


@pytest.mark.parametrize("error_text", ["", "self-trade prevented"])
def test_canceled_placement_keeps_its_trades(stand_in, market, agent, error_text):
    post_order = stand_in.clob.post

    def cancel_remainder(body, key):
        response = post_order(body, key)
        stand_in.clob.orders[response["orderID"]].status = "CANCELED"
        return response | {"status": "canceled", "errorMsg": error_text}

    stand_in.clob.post = cancel_remainder
    info = limit(agent, market.yes, "0.5", 130, key="bid").unwrap().orderInfo
    assert (info.status, info.size, info.closeReason) == ("cancelled", "100", "canceled")
    assert limit(agent, market.yes, "0.5", 130, key="bid").unwrap().replayed


@pytest.mark.parametrize("fills", [True, False])
def test_a_delayed_order_is_followed(stand_in, market, agent, fills):
    def release():
        market.set_book(asks=[("0.5", 100)] * fills)
        stand_in.clob.release()

    stand_in.clob.delays = True
    stand_in.fail("GET /data/order/", 500, {}, after=True, then=release)
    response = buy(agent, market.yes)
    assert response.success if fills else code(response) == "no_fill"


def test_unmatched_is_looked_up(stand_in, market, agent):
    def call_it_unmatched():
        [order_id] = stand_in.clob.orders
        reply.update(success=True, errorMsg="", orderID=order_id, status="unmatched")

    reply = {}
    stand_in.fail(POST, 200, reply, after=True, then=call_it_unmatched)
    assert limit(agent, market.yes).unwrap().orderInfo.status == "open"


def test_order_lost_while_the_clock_was_ahead_ends_an_hour_after_the_correction(
    stand_in, market, agent, live, clock
):
    clock.ahead += 30 * 86_400
    stand_in.fail(POST, times=10**6)
    assert buy(agent, market.yes, timeout=2).error == "Outcome unknown"
    stand_in.faults.clear()
    clock.ahead = 0
    agent = live(agent)
    assert buy(agent, market.yes, timeout=2).error == "Outcome unknown"
    clock.ahead += 3600
    assert code(buy(agent, market.yes)) == "never_arrived"


def test_a_market_order_is_posted_again_for_60_seconds_and_then_only_looked_up(
    stand_in, market, agent, live, clock
):
    stand_in.fail(POST, times=10**6)
    unknown = buy(agent, market.yes, timeout=2)
    assert (unknown.error, unknown.error_details["order_id"][:2]) == ("Outcome unknown", "0x")
    stand_in.faults.clear()
    clock.ahead += 60
    agent = live(agent)
    assert buy(agent, market.yes, timeout=2).error_details["replayed"]
    clock.ahead += 3600
    assert code(buy(agent, market.yes)) == "never_arrived"
    assert stand_in.clob.orders == {}


def test_an_order_is_never_posted_to_another_server(stand_in, market, agent, live, monkeypatch):
    stand_in.fail(POST, times=10**6)
    buy(agent, market.yes, timeout=0)
    stand_in.faults.clear()
    monkeypatch.setenv(
        "AGENT_SDK_POLYMARKET_CLOB_URL", stand_in.url.replace("127.0.0.1", "localhost")
    )
    assert [each.status for each in live(agent).operations().unwrap()] == ["unknown"]
    assert stand_in.clob.orders == {}


def test_credentials_reach_no_message_and_no_store(stand_in, trader, market, agent, home_folder):
    limit(agent, market.yes).unwrap()
    secrets = stand_in.credentials[trader.address]
    stand_in.fail(POST, 400, {"error": " ".join(secrets)})
    shown = buy(agent, market.yes).model_dump_json().encode()
    stored = b"".join(path.read_bytes() for path in home_folder.rglob("*") if path.is_file())
    assert market.yes.encode() in stored
    assert not [each for each in secrets if each.encode() in shown + stored]


@pytest.mark.parametrize("arrived", [True, False])
def test_killed_after_posting_and_run_again_an_order_fills_once(
    stand_in, trader, market, make_project, cli, child_environment, arrived
):
    order = json.dumps({"tokenId": market.yes, "size": 10, "side": "BUY"})
    folder = make_project(
        f"""
        def run(agent):
            order = agent.platforms.polymarket.market_order({order}).unwrap()
            agent.log(f"replayed={{order.replayed}} size={{order.orderInfo.size}}")
        """
    )
    env = {f"AGENT_SDK_{name}": value for name, value in stand_in.config().items()}
    env["KEY"] = trader.key
    arguments = ["run", str(folder), "--mode", "live", "--wallet", "env:KEY", "--allocate", "all"]
    posted, killed = threading.Event(), threading.Event()
    stand_in.fail(POST, after=arrived, then=lambda: (posted.set(), killed.wait(120)))
    command = [sys.executable, "-m", "agent_sdk", *arguments]
    with subprocess.Popen(command, env=child_environment(env)) as process:
        assert posted.wait(120)
        process.kill()
    killed.set()
    assert "replayed=True size=19.22" in cli(*arguments, env=env).output
    assert len(stand_in.clob.trades) == len(set(bodies(stand_in))) == 1
