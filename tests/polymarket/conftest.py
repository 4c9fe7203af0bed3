import json
from decimal import Decimal

import pytest

from tests.support.polymarket import StandIn
from tests.support.polymarket_chain import Polygon
from tests.support.toy_venue import SkippingClock


@pytest.fixture(scope="session")
def polygon():
    with Polygon() as node:
        yield node


@pytest.fixture
def stand_in(polygon):
    with StandIn(polygon) as server:
        yield server


@pytest.fixture
def trader(stand_in):
    return stand_in.trader()


@pytest.fixture
def market(stand_in):
    return stand_in.market(fee_rate="0.04")


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
def live(stand_in, make_agent, clock):
    """Starts a live job on the stand-in, for a trader or as the next job of an agent."""

    def start(who, config=None, **options):
        if hasattr(who, "sessionId"):
            return make_agent(session_id=who.sessionId, clock=clock, **options)
        config = stand_in.config() | (config or {})
        return make_agent("live", keys=[who.key], config=config, clock=clock, **options)

    return start


@pytest.fixture
def agent(live, trader):
    return live(trader)


@pytest.fixture(scope="session")
def recording(shared):
    def load(name):
        return json.loads((shared / "data/polymarket" / name).read_bytes(), parse_float=Decimal)

    return load
