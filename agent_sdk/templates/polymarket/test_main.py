from decimal import Decimal

import pytest

from agent_sdk_polymarket.testing import resolve_market, set_book

pytest_plugins = ["agent_sdk.testing"]


@pytest.fixture
def yes(sandbox):
    return sandbox.agent.platforms.polymarket.market("made-up-launch").unwrap().outcomes[0].tokenId


def profit(sandbox):
    return Decimal(sandbox.agent.platforms.polymarket.account().unwrap().balanceUsd) - 10_000


def test_it_waits_for_its_price(sandbox, yes):
    set_book(sandbox.agent, yes, asks=[("0.46", 1000)])
    sandbox.run()
    assert sandbox.operations == []


def test_it_buys_once_even_after_a_crash(sandbox):
    sandbox.crash(at="after_submit")
    assert sandbox.run().status == "interrupted"
    sandbox.run()
    assert profit(sandbox) == -20


def test_it_takes_its_profit_and_does_not_buy_again(sandbox, yes):
    sandbox.run()
    set_book(sandbox.agent, yes, bids=[("0.80", 1000)])
    sandbox.run()
    assert profit(sandbox) == 20
    set_book(sandbox.agent, yes, asks=[("0.40", 1000)])
    sandbox.advance(days=1)
    sandbox.run()
    assert profit(sandbox) == 20


@pytest.mark.parametrize(("pays", "expected"), [(1, 30), (0, -20)])
def test_it_redeems(sandbox, yes, pays, expected):
    sandbox.run()
    resolve_market(sandbox.agent, yes, pays=pays)
    sandbox.run()
    sandbox.run()
    assert profit(sandbox) == expected
    assert sum(line.startswith("Redeemed") for line in sandbox.logs) == 1
    assert sandbox.agent.platforms.polymarket.positions().unwrap() == []


def test_stopping_keeps_an_open_position(sandbox):
    sandbox.run()
    sandbox.stop()
    assert any(line.startswith("Still held: 50") for line in sandbox.logs)
