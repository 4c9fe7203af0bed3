"""Live sessions that share one Polymarket deposit wallet."""

import pytest

from agent_sdk_core import AgentError
from tests.support.limits import available, refusal
from tests.support.polymarket import StandIn
from tests.support.polymarket_chain import Polygon
from tests.support.polymarket_trading import buy, held, limit, sell
from tests.support.toy_venue import SkippingClock

pytestmark = pytest.mark.server

POLYGON = "ethereum:137"


def test_what_a_resting_order_brings_in_is_its_sessions_before_a_job_has_seen_it(make_agent):
    with Polygon() as polygon, StandIn(polygon) as venue:
        market, trader = venue.market(), venue.trader(pusd=100)
        wiring = {"keys": [trader.key], "config": venue.config(), "clock": SkippingClock()}
        owner = make_agent("live", allocate=[f"{POLYGON}/pUSD=50"], **wiring)
        rest = make_agent("live", name="rest", **wiring)
        venue.clob.take(limit(owner, market.yes, "0.4", 20).unwrap().orderInfo.orderId, 20)
        assert refusal(sell(rest, market.yes, 10)) == "over_limit"

        owner = make_agent(session_id=owner.sessionId)
        assert (held(owner), held(rest)) == ({market.yes: "20"}, {})
        venue.clob.take(limit(owner, market.yes, "0.6", 20, "SELL").unwrap().orderInfo.orderId, 20)
        assert refusal(buy(rest, market.yes, 51)) == "over_limit"
        with pytest.raises(AgentError, match="is 1 too much"):
            make_agent("live", allocate=[f"{POLYGON}/pUSD=51"], name="late", **wiring)

        owner = make_agent(session_id=owner.sessionId)
        assert [available(each, "pUSD", POLYGON) for each in (owner, rest)] == ["54", "50"]


def test_unconfirmed_price_improvement_is_withheld_from_other_sessions(make_agent):
    with Polygon() as polygon, StandIn(polygon) as venue:
        market, trader = venue.market(fee_rate="0.04"), venue.trader(pusd=100)
        options = {"keys": [trader.key], "config": venue.config(), "clock": SkippingClock()}
        owner = make_agent("live", allocate=[f"{POLYGON}/pUSD=50"], **options)
        other = make_agent("live", name="other", **options)

        def fill_at_better_price(place_order, **book):
            venue.clob.delays = True
            order_id = place_order().unwrap().orderInfo.orderId
            market.set_book(**book)
            venue.clob.release()
            venue.clob.delays = False
            [trade] = venue.clob.orders[order_id].trades
            trade.status = "MINED"
            return trade

        trade = fill_at_better_price(
            lambda: buy(owner, market.yes, wait=False),
            bids=[("0.1", 1000)],
            asks=[("0.2", 1000)],
        )
        assert refusal(sell(other, market.yes, 1)) == "over_limit"
        trade.status = "CONFIRMED"
        fill_at_better_price(
            lambda: sell(owner, market.yes, 40, wait=False),
            bids=[("0.9", 1000)],
            asks=[("0.95", 1000)],
        )
        assert refusal(buy(other, market.yes, "50.01")) == "over_limit"
