"""Seeded trading under random faults, judged by the chain and the exchange's own records."""

import random
from decimal import Decimal

import pytest

from tests.support import polymarket_chain as chain
from tests.support.polymarket_trading import buy, history, limit, sell

pytestmark = pytest.mark.server

NO_ROWS = {"data": [], "next_cursor": "LTE="}
FAULTS = [
    ("POST /order", None, None),
    ("POST /order", 500, {"error": "order timed out"}),
    ("GET /data/order/", 200, None),
    ("GET /data/order/", 400, {}),
    ("GET /data/trades", 200, NO_ROWS),
    ("GET /data/trades", 200, b"<html>"),
    ("GET /data/orders", 200, NO_ROWS),
    ("DELETE", 400, {}),
    ("POST /submit", None, None),
]


@pytest.mark.parametrize("seed", [0, 4])
def test_no_key_trades_twice_and_no_fill_is_lost(stand_in, polygon, trader, agent, live, seed):
    dice, clob = random.Random(seed), stand_in.clob
    market = stand_in.market(fee_rate="0.04", bids=[("0.48", 10**4)], asks=[("0.5", 10**4)])
    buy(agent, market.yes, 200, idempotency_key="stock").unwrap()
    requests = [
        lambda key: buy(agent, market.yes, 5, idempotency_key=key, timeout=1),
        lambda key: sell(agent, market.yes, 5, idempotency_key=key, timeout=1),
        lambda key: limit(agent, market.yes, key=key),
        lambda key: limit(agent, market.yes, "0.6", side="SELL", key=key),
        lambda key: agent.platforms.polymarket.withdraw(
            {"amountFormatted": 1}, idempotency_key=key, timeout=1
        ),
    ]
    chosen = [dice.choice(requests) for _ in range(16)]
    for number, request in enumerate(chosen):
        for fault in dice.sample(FAULTS, 4):
            stand_in.fail(*fault, after=dice.random() < 0.5, times=dice.randint(1, 4))
        for _ in range(2):
            request(f"key {number}")
        for order in [each for each in clob.orders.values() if each.status == "LIVE"]:
            if dice.random() < 0.3:
                clob.take(order.id, min(order.size - order.matched, 4))
            if dice.random() < 0.2:
                agent.platforms.polymarket.cancel(order.id)
        if dice.random() < 0.3:
            agent = live(agent, previous="interrupted")
        stand_in.faults.clear()

    agent = live(agent)
    agent.platforms.polymarket.cancel_all().unwrap()
    for each in agent.operations().unwrap():
        agent.operation(each.id, wait=True)
    assert agent.operations().unwrap() == []
    withdrawn = polygon.balance(trader.address, chain.USDCE)
    [shares] = polygon.shares(trader.wallet, market.ledger, [market.yes])
    moved = {"pUSD": polygon.balance(trader.wallet, chain.PUSD) - 10**9, "USDC.e": withdrawn}
    moved[market.yes] = shares
    assert history(agent) == {name: Decimal(n) / 10**6 for name, n in moved.items() if n}
    withdrawals = chosen.count(requests[-1])
    assert withdrawn <= withdrawals * 10**6
    assert len(clob.orders) <= 1 + len(chosen) - withdrawals
