"""Ordinary agent code must not change a result: `await`, `decimal` settings, and `log` values."""

import asyncio
import decimal
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from agent_sdk_core import Capability, action, at_once, hookimpl
from agent_sdk_polymarket.testing import EXAMPLE_TOKEN_ID, set_book
from tests.support.limits import BASE, BOB, usdc
from tests.support.solana_node import new_address
from tests.support.toy_venue import ToyKind, ToySender

SDK_THIRD = "0." + "3" * 28


@contextmanager
def use_hostile_decimal_context():
    """Set one digit and every trap, for this thread and for threads that start later."""
    default = decimal.DefaultContext
    saved = default.prec, default.rounding, dict(default.traps)
    default.prec, default.rounding = 1, decimal.ROUND_DOWN
    default.traps = dict.fromkeys(default.traps, True)
    try:
        with decimal.localcontext(default):
            yield
            assert decimal.getcontext().prec == 1
    finally:
        default.prec, default.rounding, default.traps = saved


def compute_third():
    return str(decimal.Decimal(1) / 3)


async def await_directly(result):
    return await result


async def await_in_gather(result):
    [awaited] = await asyncio.gather(result)
    return awaited


async def await_in_task_group(result):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(result)
    return task.result()


async def await_with_timeout(result):
    return await asyncio.wait_for(result, 5)


def test_every_response_is_awaitable(make_agent):
    agent = make_agent()
    results = [
        agent.transfer(usdc(1)),
        agent.transfer({}),
        agent.transfer([usdc(1), usdc(2)]),
        agent.transfer([{}, {}]),
        agent.memory.get("missing"),
        agent.log("line"),
    ]
    for result in results:
        for wait in (await_directly, await_in_gather, await_in_task_group, await_with_timeout):
            assert asyncio.run(wait(result)) is result
        assert asyncio.run(result) is result
        assert pickle.loads(pickle.dumps(result)) == result
    assert asyncio.run(await_directly(results[0].unwrap())) is results[0].data
    assert results[2] == [*results[2]]
    assert len(agent.transactions().unwrap()) == 3


@pytest.mark.parametrize("network", [BASE, "solana"])
def test_decimal_context_does_not_change_limit(make_agent, network):
    agent = make_agent(paper="[prices]\nETH = 3449\nSOL = 3449", limits=["per-operation=3420"])
    request = {"network": network, "to": BOB if network == BASE else new_address()}
    with use_hostile_decimal_context():
        assert agent.price(network).unwrap().usd == "3449"
        refused = agent.transfer(request | {"amountFormatted": "1"})
        assert refused.error_details["code"] == "over_limit"
        assert agent.transfer(request | {"amountFormatted": "0.987"})


def test_decimal_context_does_not_change_trades_or_positions(make_agent):
    def trade():
        agent = make_agent(paper="[prices]\nETH = 3449.17", limits=["per-operation=999.99"])
        route = {"from": {"network": BASE}, "to": {"network": BASE}, "fromToken": "USDC"}
        quote = agent.swidge.quote(route | {"toToken": "WETH", "amountFormatted": "123.45"})
        swap = agent.swidge.execute(quote.unwrap()).unwrap()
        set_book(agent, EXAMPLE_TOKEN_ID, bids=[("0.36", 1000)], asks=[("0.37", 1000)])
        order = {"tokenId": EXAMPLE_TOKEN_ID, "side": "BUY", "size": "12.34"}
        filled = agent.platforms.polymarket.market_order(order).unwrap().orderInfo
        positions = agent.get_current_positions().unwrap().positions
        amounts = [(each.currentQty, each.avgUnitCost) for each in positions if each.tokenId]
        costs = [each.avgUnitCost for each in agent.currentPositions]
        values = [each.tokenUsdPrice for each in agent.transactions().unwrap()]
        return quote.data.priceImpact, swap.received.amount, filled.size, amounts, costs, values

    expected = trade()
    with use_hostile_decimal_context():
        assert trade() == expected


def test_plugin_code_runs_in_sdk_decimal_context(make_toy, monkeypatch):
    results = {}

    def record_third(entry_point):
        results.setdefault(entry_point, set()).add(compute_third())

    class Probe:
        def __init__(self, services):
            record_third("factory")

        @property
        def value(self):
            record_third("property")

        @action
        def compute(self) -> None:
            at_once(lambda _: record_third("thread"), [1, 2])

    class Plugin:
        @hookimpl
        def register_capabilities(self):
            return [Capability("probe", Probe), Capability("value", Probe, member="value")]

        @hookimpl
        def review_session(self):
            record_third("review_session")

        @hookimpl
        def on_event(self, event):
            record_third(f"{event.topic} event")

    def spy_on(owner, name):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: record_third(name) or method(*args))

    spy_on(ToyKind, "plan"), spy_on(ToyKind, "result"), spy_on(ToySender, "check")
    with use_hostile_decimal_context():
        toy = make_toy(plugins={"probe": Plugin()})
        toy.agent.value, toy.agent.log("line")
        with ThreadPoolExecutor(1) as pool:
            pool.submit(toy.agent.probe.compute).result().unwrap()
        toy.network.final = False
        toy.agent.toy.pay_all("ann")
        toy.network.mining = False
        toy.pay("bob", wait=False)
        # The next job checks one operation as it resumes, and the other on a thread.
        toy.next_job()
        toy.agent.job.finish("succeeded")
    entry_points = {"factory", "property", "thread", "review_session", "plan", "result", "check"}
    entry_points |= {"log event", "job event", "operation event"}
    assert results == {name: {SDK_THIRD} for name in entry_points}


@pytest.mark.parametrize(
    ("arguments", "keywords", "stdout", "stderr", "is_stored"),
    [
        (("price", 3000), {}, "price 3000\n", "", True),
        (("counts", 0, None, "x"), {}, "counts 0 None x\n", "", True),
        (("row", [1]), {"error": True}, "", f"row {json.dumps([1], indent=2)}\n", True),
        (("paid", 5, True), {}, "paid 5 True\n", "", True),
        (("paid", True), {"error": False}, "paid True\n", "", True),
        (("failed", True), {}, "", "failed\n", True),
        (("failed", True), {"debug": True}, "", "failed\n", False),
        (("detail", False, True), {}, "detail\n", "", False),
        ((), {"message": "named"}, "named\n", "", True),
    ],
)
def test_log_keeps_values_and_positional_flags(
    toy, capsys, arguments, keywords, stdout, stderr, is_stored
):
    assert toy.agent.log(*arguments, **keywords)
    assert capsys.readouterr() == (stdout, stderr)
    lines = toy.agent.home.records.logs.read(toy.agent.sessionId, limit=9)
    assert [line.text for line in lines] == [(stdout + stderr).strip()] * is_stored
