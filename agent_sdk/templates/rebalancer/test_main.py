import pytest

from agent_sdk_swidge.testing import refunded_bridge, slow_bridge

pytest_plugins = ["agent_sdk.testing"]

NETWORKS = BASE, ARBITRUM, POLYGON = "ethereum:8453", "ethereum:42161", "ethereum:137"


def holding(*amounts):
    return {network: {"USDC": amount} for network, amount in zip(NETWORKS, amounts, strict=True)}


def run_hourly(sandbox, times):
    for _ in range(times):
        sandbox.run()
        sandbox.advance(hours=1)


def test_it_reaches_the_targets_and_then_rests(make_sandbox):
    sandbox = make_sandbox(balances=holding(0, 1000, 0))
    run_hourly(sandbox, 4)
    held = [int(sandbox.balance(network, "USDC")) for network in NETWORKS]
    assert held == pytest.approx([500, 300, 200], abs=3)
    assert len(sandbox.operations) == 2


def test_a_small_drift_is_left_alone(make_sandbox):
    sandbox = make_sandbox(balances=holding(540, 260, 200))
    sandbox.run()
    assert sandbox.operations == []


def test_it_waits_for_a_slow_bridge_even_after_a_crash(make_sandbox):
    sandbox = make_sandbox(balances=holding(200, 600, 200), paper=slow_bridge(3 * 3600))
    sandbox.crash(at="after_submit")
    assert sandbox.run().status == "interrupted"
    run_hourly(sandbox, 5)
    assert len(sandbox.operations) == 1
    assert sandbox.balance(BASE, "USDC") > 495


def test_a_refund_stops_it_until_a_person_has_looked(make_sandbox):
    sandbox = make_sandbox(balances=holding(200, 600, 200), paper=refunded_bridge())
    for _ in range(2):
        assert "ended in refund" in sandbox.run(check=False).error
        sandbox.advance(hours=1)
    assert len(sandbox.operations) == 1


@pytest.mark.parametrize("targets", ["solana=50, ethereum:1=40", "solana=50, solana=100", "all"])
def test_bad_targets_are_refused(make_sandbox, targets):
    assert "add up to 100" in make_sandbox(settings={"targets": targets}).run(check=False).error
