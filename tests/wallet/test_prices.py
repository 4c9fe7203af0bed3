"""Prices on paper, and from a stand-in for DefiLlama."""

import json
import time
from urllib.request import urlopen

import jsonschema
import pytest

from agent_sdk_core import Clock
from tests.support.prices import coin

BASE = "ethereum:8453"
USDC = "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"
BOB = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
PAYMENT = {"network": BASE, "to": BOB, "amountFormatted": "0.5"}


class Later(Clock):
    ahead = 0

    def now(self):
        return time.time() + self.ahead


def usd(agent, *token):
    return agent.price(*token).unwrap().usd


def test_every_built_in_token_has_a_paper_price(make_agent):
    agent = make_agent()
    runtime = agent.job.runtime
    for network in [*runtime.family("ethereum").networks, "solana"]:
        for token in runtime.chain(network).tokens:
            assert float(usd(agent, network, token.asset.address)) > 0


def test_the_most_exact_paper_price_wins(make_agent):
    agent = make_agent(
        paper="""
        [prices]
        eth = 4000.10
        "ethereum:1/ETH" = "4100"
        "USDC.e" = 0.98
        SOL = 0
        """
    )
    assert usd(agent, BASE) == usd(agent, BASE, "WETH") == "4000.1"
    assert usd(agent, "ethereum:1") == "4100"
    assert (usd(agent, "ethereum:137", "usdc.e"), usd(agent, BASE, "USDC")) == ("0.98", "1")
    assert agent.price("solana").error_details["code"] == "unknown_price"


@pytest.mark.parametrize(
    ("line", "cause"),
    [("USDC.e = 1", "quotes"), ("ETH = -1", "negative"), ('"ethereum:1/NOPE" = 1', "NOPE")],
)
def test_a_bad_paper_price_is_named(make_agent, line, cause):
    failure = make_agent(paper=f"[prices]\n{line}").price(BASE)
    assert failure.error_details["code"] == "bad_paper_price"
    assert cause in failure.error_message


def test_history_keeps_the_paper_price_of_its_time(make_agent):
    agent = make_agent()
    for price in (None, 3500, 3500, 2000):
        paper = price and f"[prices]\nETH = {price}"
        agent = make_agent(session_id=agent.sessionId, paper=paper)
        agent.transfer(PAYMENT).unwrap()
    agent = make_agent(session_id=agent.sessionId, paper="[prices]\nETH = 1")
    found = [change.tokenUsdPrice for change in agent.transactions().unwrap()]
    assert found == ["3000", "3500", "3500", "2000"]


def test_real_prices_are_batched_and_cached_for_a_minute(make_agent, prices):
    prices.set(coin(BASE), "3210.55")
    prices.set(coin(BASE, USDC), "0.9998")
    agent = make_agent("shadow", clock=(clock := Later()))
    assert (usd(agent, BASE), usd(agent, BASE, "USDC")) == ("3210.55", "0.9998")
    prices.set(coin(BASE), "3300")
    assert usd(agent, BASE) == "3210.55"
    assert len(prices.requests) == 1
    clock.ahead = 61
    assert usd(agent, BASE) == "3300"


@pytest.mark.parametrize(
    "given",
    [None, {"price": 0}, {"price": 1, "confidence": 0.2}, {"price": 1, "at": time.time() - 7200}],
    ids=["missing", "zero", "doubtful", "stale"],
)
def test_a_price_that_cannot_be_trusted_is_unknown(make_agent, prices, given):
    if given:
        prices.set(coin(BASE), **given)
    assert make_agent("shadow").price(BASE).error_details["code"] == "unknown_price"


@pytest.mark.parametrize("reply", [(502, b"{}"), (200, b"<html>"), (200, b'{"coins": []}')])
def test_a_broken_service_fails_a_price_but_not_a_send_or_the_history(make_agent, prices, reply):
    prices.reply = reply
    agent = make_agent("shadow")
    agent.transfer(PAYMENT).unwrap()
    assert prices.requests == []
    assert agent.price(BASE).error_details["retryable"]
    assert [change.tokenUsdPrice for change in agent.transactions().unwrap()] == [None]


def test_a_change_gets_the_price_of_its_time_once_and_for_good(make_agent, prices):
    agent = make_agent("shadow")
    assert all(agent.transfer([PAYMENT, PAYMENT | {"token": "USDC"}]))
    prices.set(coin(BASE), 3000, at=time.time() - 100)
    prices.set(coin(BASE), 9000, at=time.time() + 3000)
    prices.set(coin(BASE, USDC), 1)
    for _ in range(2):
        agent = make_agent(session_id=agent.sessionId)
        assert [change.tokenUsdPrice for change in agent.transactions().unwrap()] == ["3000", "1"]
    assert len(prices.requests) == 1


def test_a_test_network_has_no_real_price(make_agent, prices):
    assert not make_agent("shadow").price("ethereum:11155111")
    assert prices.requests == []


def test_the_stand_in_answers_as_the_specification_says(shared, prices):
    text = (shared / "data/swidge/defillama/openapi-prices.json").read_text(encoding="utf-8")
    paths = json.loads(text)["paths"]
    for path in ("/prices/current/{coins}", "/batchHistorical"):
        schema = paths[path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
        [(name, row)] = schema["properties"]["coins"]["properties"].items()
        prices.set(name, "1.5")
        query = f'?coins={{"{name}":[1666876743]}}' if "batch" in path else ""
        with urlopen(prices.url + path.format(coins=f"{name},base:0x0") + query) as reply:
            body = json.load(reply)
        jsonschema.validate(body, schema)
        assert list(body["coins"]) == [name]
        assert set(body["coins"][name]) <= set(row["properties"])
