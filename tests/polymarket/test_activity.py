"""Orders that the journal lacks stop purchases, but no sale, until the wallet is adopted."""

import pytest

from tests.support.polymarket_trading import buy, code, limit, sell

pytestmark = pytest.mark.server


@pytest.fixture
def adopt(command, trader):
    arguments = "wallet", "adopt", trader.address, "--network", "ethereum:137", "--json"
    return lambda: command(*arguments).json


def test_new_store_can_sell_but_not_buy(live, trader, market, switch_store, adopt):
    buy(live(trader), market.yes, idempotency_key="bet").unwrap()
    switch_store()
    agent = live(trader)
    assert code(buy(agent, market.yes, idempotency_key="bet")) == "journal_behind"
    sell(agent, market.yes, 6).unwrap()
    agent.platforms.polymarket.withdraw({"amountFormatted": 1}).unwrap()
    assert code(buy(agent, market.yes)) == "journal_behind"
    assert adopt()["adopted"] == ["1 trade on polymarket"]
    buy(agent, market.yes).unwrap()
    buy(live(trader), market.yes).unwrap()


def test_fill_of_an_adopted_order_is_not_new_activity(
    live, stand_in, trader, market, switch_store, adopt
):
    order_id = limit(live(trader), market.yes).unwrap().orderInfo.orderId
    switch_store()
    assert code(buy(live(trader), market.yes)) == "journal_behind"
    assert adopt()["adopted"] == ["1 open order on polymarket"]
    stand_in.clob.take(order_id, 10)
    buy(live(trader), market.yes).unwrap()


def test_order_after_adoption_is_found_by_the_next_job(
    live, trader, market, switch_store, home_folder, monkeypatch, adopt
):
    agent = live(trader)
    buy(agent, market.yes).unwrap()
    agent.job.finish("succeeded")
    switch_store()
    live(trader)
    adopt()
    buy(live(trader), market.yes).unwrap()
    monkeypatch.setenv("AGENT_SDK_HOME", str(home_folder))
    assert code(buy(live(agent), market.yes)) == "journal_behind"


def test_adopt_creates_no_credentials(agent, stand_in, adopt):
    report = adopt()
    assert (report["adopted"], report["errors"], stand_in.credentials) == ([], {}, {})
