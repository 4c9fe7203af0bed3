import pytest

pytest_plugins = ["agent_sdk.testing"]

BASE = "ethereum:8453"
MONDAY = "2030-01-07T09:00Z"


@pytest.fixture
def sandbox(make_sandbox):
    return make_sandbox(now=MONDAY, balances={BASE: {"USDC": 100}})


def test_it_buys_once_a_week(sandbox):
    for _ in range(3):
        sandbox.run()
        sandbox.advance(days=3)
    assert sandbox.balance(BASE, "USDC") == 75
    sandbox.run()
    assert sandbox.balance(BASE, "USDC") == 50
    assert sandbox.balance(BASE) > 10


def test_a_crash_does_not_buy_twice(sandbox):
    sandbox.crash(at="after_submit")
    assert sandbox.run().status == "interrupted"
    sandbox.run()
    assert sandbox.balance(BASE, "USDC") == 75


def test_a_new_amount_waits_for_the_next_period(sandbox):
    sandbox.run()
    sandbox.set_settings(amount=40)
    sandbox.run()
    assert sandbox.balance(BASE, "USDC") == 75
    sandbox.advance(days=7)
    sandbox.run()
    assert sandbox.balance(BASE, "USDC") == 35


def test_once_it_has_bought_it_needs_no_quote(sandbox):
    sandbox.run()
    sandbox.set_price("ETH", 0)
    sandbox.run()
    assert sandbox.logs[-1] == "2030-W02 has its purchase."


def test_a_purchase_that_failed_is_made_up_for(sandbox):
    sandbox.set_balance(BASE, "USDC", 10)
    assert sandbox.run(check=False).status == "failed"
    sandbox.set_balance(BASE, "USDC", 100)
    sandbox.run()
    assert sandbox.balance(BASE, "USDC") == 75


def test_it_does_not_buy_in_a_thin_market(make_sandbox):
    sandbox = make_sandbox(paper="[swidge]\nliquidity_usd = 100")
    assert "impact" in sandbox.run(check=False).error
    assert sandbox.operations == []
