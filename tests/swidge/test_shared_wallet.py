"""What a bridge returns to an allocated session is never spent by another session."""

import pytest

from agent_sdk_core import AgentError
from agent_sdk_core.operations.road import INFLOW_REFRESH_SECONDS
from tests.support.evm import new_address
from tests.support.limits import available, refusal
from tests.support.swidge import BASE, POLYGON, ask, held
from tests.support.swidge_world import DOLLARS
from tests.support.toy_venue import SkippingClock

pytestmark = pytest.mark.server

ALLOCATION = [f"{BASE}/USDC=100", f"{BASE}/ETH=1"]


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
def start_session(world, make_agent, clock):
    options = {"keys": world.wallets(), "config": world.config(), "clock": clock}
    return lambda name, allocate=None: make_agent("live", name=name, allocate=allocate, **options)


def start_bridge(world, agent, recipient=None):
    world.market.fate = "slow"
    request = ask(BASE, "USDC", POLYGON, "USDC", 100, to={"network": POLYGON, "address": recipient})
    swap = agent.swidge.execute(agent.swidge.quote(request).unwrap(), timeout=1).unwrap()
    assert swap.status == "delayed"
    return swap


def pay_unreported(world, agent, network, amount):
    """Mine a payout of USDC while the engine still reports the bridge as pending."""
    world.ledgers[network].pay(world.market.coin(network, "USDC"), agent.address(network), [amount])


def transfer(agent, network, amount, token="USDC"):
    return agent.transfer(
        {"network": network, "to": new_address(), "token": token, "amount": amount}
    )


@pytest.mark.parametrize("recipient", [None, "0x" + "12" * 20])
def test_refund_is_withheld_before_the_engine_reports_it(world, start_session, recipient):
    owner, other = start_session("owner", ALLOCATION), start_session("other")
    start_bridge(world, owner, recipient)
    pay_unreported(world, owner, BASE, 100 * 10**6)
    assert available(other) == "9900"
    assert refusal(transfer(other, BASE, 9900 * 10**6 + 1)) == "over_limit"
    with pytest.raises(AgentError, match="is 1 too much"):
        start_session("late", [f"{BASE}/USDC=9901", f"{BASE}/ETH=1"])
    transfer(other, BASE, "max").unwrap()
    assert held(owner, BASE, "USDC") == 100 * 10**6


def test_late_refund_of_a_failed_bridge_is_withheld(world, start_session):
    owner, other = start_session("owner", ALLOCATION), start_session("other")
    swap = start_bridge(world, owner)
    world.market.fate = "failure"
    assert owner.operation(swap.id, wait=True).unwrap().status == "failed"
    pay_unreported(world, owner, BASE, 100 * 10**6)
    assert refusal(transfer(other, BASE, 9900 * 10**6 + 1)) == "over_limit"


def test_surplus_is_withheld_before_the_engine_reports_it(world, start_session):
    owner, other = start_session("owner", ALLOCATION), start_session("other")
    start_bridge(world, owner)
    pay_unreported(world, owner, POLYGON, 105 * 10**6)
    assert refusal(transfer(other, POLYGON, DOLLARS + 1)) == "over_limit"


@pytest.mark.parametrize("spender", ["transfer", "allocation"])
def test_other_delivered_token_is_recorded_before_it_can_be_spent(
    world, start_session, clock, spender
):
    owner, other = start_session("owner", ALLOCATION), start_session("other")
    start_bridge(world, owner)
    assert available(other, "USDT", POLYGON) == "0"
    world.market.fate = "partial"
    world.market.settle(*world.market.paid_orders())
    clock.sleep(INFLOW_REFRESH_SECONDS)
    if spender == "transfer":
        assert refusal(transfer(other, POLYGON, 1, "USDT")) == "over_limit"
    else:
        with pytest.raises(AgentError, match="is 1 too much"):
            start_session("late", [f"{POLYGON}/USDT=1", f"{POLYGON}/POL=1"])
    assert available(owner, "USDT", POLYGON) == "99.75"


def test_withheld_amounts_are_released_when_the_bridge_arrives(world, start_session, clock):
    owner, other = start_session("owner", ALLOCATION), start_session("other")
    start_bridge(world, owner)
    assert (available(other), available(other, "USDC", POLYGON)) == ("9800", "9890.275")
    world.market.fate = "success"
    clock.sleep(INFLOW_REFRESH_SECONDS)
    assert (available(other), available(other, "USDC", POLYGON)) == ("9900", "10000")


def test_list_checks_another_sessions_bridge_once(world, start_session, monkeypatch):
    monkeypatch.setattr("agent_sdk_core.operations.road.INFLOW_REFRESH_SECONDS", 3600)
    owner, other = start_session("owner", ALLOCATION), start_session("other")
    start_bridge(world, owner)
    world.lifi.asked.clear()
    rows = [{"network": BASE, "to": new_address(), "amount": 1} for _ in range(3)]
    assert all(other.transfer(rows))
    assert len(world.lifi.asked) == 1
