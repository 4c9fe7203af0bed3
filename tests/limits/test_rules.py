"""Allocations, USD limits, allowed addresses, updates and pauses, on paper."""

from decimal import Decimal

import pytest

from tests.support.limits import (
    BASE,
    BOB,
    EVE,
    HUNDRED_USDC,
    available,
    call,
    held,
    quote,
    refusal,
    remedy,
    usdc,
)
from tests.support.toy_venue import SkippingClock, ToyPlugin


def positions(agent):
    found = agent.get_current_positions().unwrap().positions
    return {each.symbol: int(each.currentQty) for each in found}


def test_spending_and_gas_draw_the_allocation_down(make_agent):
    agent = make_agent(allocate=HUNDRED_USDC)
    agent.transfer(usdc(60)).unwrap()
    gas = 10**19 - int(agent.balance(BASE).unwrap().amount)
    assert gas > 0
    assert positions(agent) == {"USDC": 40 * 10**6, "ETH": 10**17 - gas}
    assert {p.symbol: p.currentQty for p in agent.currentPositions}["USDC"] == str(100 * 10**6)
    assert (held(agent), available(agent)) == ("9940", "40")


def test_a_refusal_has_the_figures_and_a_command_that_works(make_agent, command):
    agent = make_agent(allocate=HUNDRED_USDC)
    agent.transfer(usdc(60)).unwrap()
    refused = agent.transfer(usdc(50))
    assert refusal(refused) == "over_limit"
    assert f"{BASE}/USDC is 100. Net of what came in, 60 is used" in refused.error_message
    assert "asks for 50" in refused.error_message
    command(*remedy(refused))
    agent.transfer(usdc(50)).unwrap()
    assert "USDC=150" in command("logs").stdout


def test_what_is_not_allocated_cannot_be_spent(make_agent):
    agent = make_agent(allocate=HUNDRED_USDC)
    assert refusal(agent.transfer(usdc(1, network="ethereum:1"))) == "over_limit"
    assert available(agent, network="ethereum:1") == "0"


def test_a_list_is_held_to_the_allocation_whole(make_agent):
    agent = make_agent(allocate=HUNDRED_USDC)
    answers = agent.transfer([usdc(40)] * 3)
    assert [refusal(each) for each in answers] == ["list_refused", "list_refused", "over_limit"]
    assert "request[2]" in answers[0].error_message
    assert available(agent) == "100"


def test_a_send_to_itself_costs_only_gas(make_agent):
    agent = make_agent(allocate=HUNDRED_USDC, limits=["per-operation=1"], allow=[BOB])
    agent.transfer(usdc(5000, agent.sessionWalletAddress)).unwrap()
    assert available(agent) == "100"


def test_what_a_swap_brings_in_can_be_spent_and_no_more(make_agent):
    agent = make_agent(allocate=HUNDRED_USDC, allow=[BOB], paper=f'[balances."{BASE}"]\nWETH = 5')
    swapped = agent.swidge.execute(quote(agent, 90 * 10**6).unwrap()).unwrap()
    bought = int(swapped.received.amount)
    assert positions(agent)["WETH"] == bought
    weth = {"network": BASE, "to": BOB, "token": "WETH"}
    assert refusal(agent.transfer(weth | {"amount": bought + 1})) == "over_limit"
    agent.transfer(weth | {"amount": bought}).unwrap()
    assert refusal(agent.swidge.execute(quote(agent, 11 * 10**6).unwrap())) == "over_limit"


def test_a_bridge_to_a_stranger_needs_an_allowed_address(make_agent):
    agent = make_agent(allow=[BOB])
    to_eve, to_bob = (
        quote(agent, 10**7, take="USDC", to="ethereum:10", recipient=each) for each in (EVE, BOB)
    )
    assert refusal(agent.swidge.execute(to_eve.unwrap())) == "address_not_allowed"
    agent.swidge.execute(to_bob.unwrap()).unwrap()


def test_the_limit_for_one_operation_counts_its_fees(make_agent, command):
    agent = make_agent(limits=["per-operation=50", "per-day=1000"])
    refused = agent.transfer(usdc(50))
    assert refusal(refused) == "over_limit"
    assert "per-operation is $50, and this asks for $50." in refused.error_message
    assert refusal(agent.transfer(usdc("0.02", token="ETH"))) == "over_limit"
    agent.transfer(usdc(49)).unwrap()
    assert remedy(refused)[-4:] == ["--limit", "per-operation=51", "--limit", "per-day=1000"]
    command(*remedy(refused))
    agent.transfer(usdc(50)).unwrap()


def test_the_daily_limit_rolls(make_agent):
    agent = make_agent(limits=["per-day=100"], clock=(clock := SkippingClock()))
    agent.transfer(usdc(60)).unwrap()
    clock.sleep(12 * 3600)
    agent.transfer(usdc(30)).unwrap()
    clock.sleep(12 * 3600 - 300)
    agent = make_agent(session_id=agent.sessionId, clock=clock)
    assert "$90." in agent.transfer(usdc(20)).error_message
    clock.sleep(600)
    agent.transfer(usdc(65)).unwrap()
    assert refusal(agent.transfer(usdc(10))) == "over_limit"


def test_an_unknown_price_refuses_only_under_a_usd_limit(make_agent, command):
    agent = make_agent(allocate=HUNDRED_USDC, limits=["per-day=50"], paper="[prices]\nUSDC = 0")
    refused = agent.transfer(usdc(1))
    assert refusal(refused) == "unknown_price"
    command(*remedy(refused))
    agent.transfer(usdc(60)).unwrap()


def test_an_approval_stays_counted_and_its_spender_must_be_allowed(make_agent, command):
    agent = make_agent(allocate=HUNDRED_USDC, allow=[BOB])
    token = agent.token(BASE, "USDC").unwrap().address

    def approve(spender, amount):
        return call(agent, token, "approve(address,uint256)", spender, amount)

    assert refusal(approve(EVE, 1)) == "address_not_allowed"
    approve(EVE, 0).unwrap()
    approve(BOB, 70 * 10**6).unwrap()
    assert (available(agent), positions(agent)["USDC"]) == ("30", 100 * 10**6)
    assert refusal(agent.transfer(usdc(31))) == "over_limit"
    command("update", "--allow", "any")
    approve(EVE, 1).unwrap()


def test_an_overdrawn_session_signs_nothing_until_it_is_raised(make_agent, command):
    agent = make_agent(allocate=HUNDRED_USDC)
    agent.transfer(usdc(60)).unwrap()
    command("update", "--allocate", f"{BASE}/USDC=50", "--allocate", f"{BASE}/ETH=0.1")
    refused = agent.transfer(usdc("0.001", token="ETH"))
    assert refusal(refused) == "overdrawn"
    assert "overdrawn by 10" in refused.error_message
    command(*remedy(refused))
    agent.transfer(usdc("0.001", token="ETH")).unwrap()


def test_going_from_all_to_an_amount_starts_afresh(make_agent, command):
    agent = make_agent(allocate=["all"])
    agent.transfer(usdc(5000)).unwrap()
    agent.swidge.execute(quote(agent, 90 * 10**6).unwrap()).unwrap()
    command("update", *(f"--allocate={each}" for each in HUNDRED_USDC))
    assert positions(agent) == {"USDC": 100 * 10**6, "ETH": 10**17}
    assert refusal(agent.transfer(usdc(101))) == "over_limit"
    agent.transfer(usdc(100)).unwrap()


def test_a_refused_update_changes_nothing(make_agent, command):
    agent = make_agent(allocate=HUNDRED_USDC)
    command("update", "--allocate", f"{BASE}/ETH=11", "--limit", "per-day=1", status=2)
    agent.transfer(usdc(100)).unwrap()


def test_a_third_partys_operation_is_held_to_the_rules_too(make_agent):
    toy = ToyPlugin()
    for policy in ({"allocate": HUNDRED_USDC}, {"limits": ["per-day=5"]}, {"allow": [BOB]}):
        assert make_agent(plugins={"toy": toy}, **policy).toy.pay("ann").error == "Refused"
    assert not toy.network.mined


def test_pause_stops_a_running_job_at_once(make_agent, command):
    agent = make_agent()
    agent.transfer(usdc(1)).unwrap()
    command("pause")
    assert refusal(agent.transfer(usdc(1))) == "paused"
    command("resume")
    agent.transfer(usdc(1)).unwrap()
    assert held(agent) == "9998"


def test_stop_unwinds_a_paused_session_within_its_limits(command, make_project):
    project = make_project(
        f"""
        def run(agent):
            pass

        def stop(agent):
            assert agent.transfer({usdc(101)}).error == "Refused"
            agent.transfer({usdc(100)}).unwrap()
        """
    )
    command("run", project, *(f"--allocate={each}" for each in HUNDRED_USDC))
    command("pause")
    command("stop", project)
    assert [Decimal(each["amount"]) for each in command("history", "--json").json] == [100]


@pytest.mark.parametrize("policy", [{"allocate": HUNDRED_USDC}, {"limits": ["per-day=5"]}])
def test_a_signature_with_unknown_effects_is_refused_with_the_reason(make_agent, command, policy):
    agent = make_agent(**policy)
    data = {
        "domain": {"name": "Bazaar", "chainId": 8453},
        "types": {"Sale": [{"name": "price", "type": "uint256"}]},
        "primaryType": "Sale",
        "message": {"price": 1},
    }
    request = {"messageType": "eip712", "chainId": 8453, "data": data}
    refused = agent.sign_message(request)
    assert refusal(refused) == "unknown_effects"
    command(*remedy(refused))
    agent.sign_message(request).unwrap()
