"""A host clock that differs from the exchange's."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.polymarket_trading import buy, code, limit

pytestmark = pytest.mark.server


def require_current_timestamps(stand_in, clock):
    """Reject timestamps in the future or over 30 s old. Sleeps advance both clocks."""
    respond, sleep = stand_in.respond, clock.sleep
    slept_seconds = []
    clock.sleep = lambda seconds: (slept_seconds.append(seconds), sleep(seconds))

    def validate_timestamp(request):
        exchange_time = int(time.time() + sum(slept_seconds))
        if request.line == "GET /time":
            stand_in.requests.append(request)
            return 200, exchange_time, {}
        for header in ("POLY_TIMESTAMP", "POLY_BUILDER_TIMESTAMP"):
            if not -30 <= int(request.headers.get(header, exchange_time)) - exchange_time <= 0:
                return 401, {"error": "Unauthorized/Invalid api key"}, {}
        return respond(request)

    stand_in.respond = validate_timestamp


@pytest.mark.parametrize("skew_seconds", [3, 3600, -3600])
def test_orders_are_signed_with_the_exchange_time(stand_in, market, agent, clock, skew_seconds):
    require_current_timestamps(stand_in, clock)
    clock.ahead += skew_seconds
    buy(agent, market.yes).unwrap()
    expiration = (datetime.now(UTC) + timedelta(minutes=10)).isoformat()
    limit(agent, market.yes, expiration=expiration).unwrap()
    assert len(stand_in.seen("GET /time")) == 1
    for order in stand_in.clob.orders.values():
        assert abs(int(order.timestamp) / 1000 - time.time()) < 600


def test_offset_is_measured_again_after_a_clock_jump(stand_in, market, trader, live, clock):
    require_current_timestamps(stand_in, clock)
    agent = live(trader, {"POLYMARKET_RELAYER_KEY": ""})
    polymarket = agent.platforms.polymarket
    buy(agent, market.yes).unwrap()
    polymarket.withdraw({"amount": 1}).unwrap()
    assert not stand_in.seen("GET /time")
    clock.ahead += 20
    buy(agent, market.yes).unwrap()
    clock.ahead += 20
    polymarket.withdraw({"amount": 1}).unwrap()
    assert len(stand_in.seen("GET /time")) == len(stand_in.clob.trades) == 2


def test_rejected_login_names_the_clock(stand_in, market, agent):
    stand_in.fail("GET /auth/derive-api-key", 401, {"error": "Unauthorized"}, times=100)
    stand_in.fail("GET /time", 404, {"error": "not found"}, times=100)
    response = buy(agent, market.yes)
    assert code(response) == "bad_credentials"
    assert "clock" in response.error_message


def test_trade_is_found_after_a_lost_response_when_the_host_is_ahead(
    stand_in, market, agent, clock
):
    clock.ahead += 3600
    stand_in.fail("POST /order", after=True)
    stand_in.fail("GET /data/order/", 200, None, times=10**6)
    assert buy(agent, market.yes).unwrap().orderInfo.status == "filled"
    assert len(stand_in.seen("POST /order")) == 1
