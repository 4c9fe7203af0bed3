"""The stand-in is only worth trusting if Polymarket's own client can use it."""

import pytest

from tests.support import polymarket_chain as chain
from tests.support.polymarket_oracle import official_client
from tests.support.polymarket_relayer import RELAYER_KEY
from tests.support.polymarket_trading import buy

pytestmark = pytest.mark.server


def test_the_official_client_trades_against_the_stand_in(stand_in, polygon, child_environment):
    trader = stand_in.trader(approvals=None)
    market, other = stand_in.market(fee_rate="0.04"), stand_in.market("neg_risk")
    with official_client(child_environment()) as official:

        def order(method, settle=False, **arguments):
            return official.ask("order", method, arguments, settle)[1]

        wallet = official.ask("connect", trader.key, stand_in.url, polygon.url, RELAYER_KEY)
        assert (wallet, polygon.has_code(wallet)) == (trader.wallet, True)
        # It approves the exchange through the relayer when its first order is refused.
        purchase = {"side": "BUY", "amount": 10, "max_spend": 10}
        bought = order("place_market_order", True, token_id=market.yes, **purchase)
        assert (bought["status"], bought["taking_amount"]) == ("matched", "19.6")
        assert polygon.receipt(*bought["hashes"])["status"] == "0x1"
        sold = order("place_market_order", True, token_id=market.yes, side="SELL", shares=5)
        assert sold["taking_amount"] == "2.4"
        assert chain.RETIRED_ADAPTER in order("place_market_order", token_id=other.yes, **purchase)

        resting = {"token_id": market.yes, "side": "BUY", "price": "0.3", "size": 10}
        ids = [order("place_limit_order", **resting)["order_id"] for _ in range(3)]
        assert [each["id"] for each in official.ask("listed", "list_open_orders", {})] == ids
        stand_in.clob.take(ids[0], 4)
        assert order("get_order", order_id=ids[0])["size_matched"] == "4"
        assert len(official.ask("listed", "list_account_trades", {})) == 3
        assert order("cancel_orders", order_ids=ids)["canceled"] == ids
    assert polygon.shares(wallet, chain.CTF, [market.yes]) == [18_600_000]


def test_pusd_is_withdrawn_by_the_official_clients_call(
    stand_in, polygon, trader, agent, child_environment
):
    with official_client(child_environment()) as official:
        official.ask("connect", trader.key, stand_in.url, polygon.url, RELAYER_KEY)
        moving = {"token_address": chain.PUSD, "recipient_address": trader.address, "amount": 7}
        official.ask("relay", "transfer_erc20", moving)
    agent.platforms.polymarket.withdraw({"amount": 7, "token": "pUSD"}).unwrap()
    theirs, ours = (each.body["depositWalletParams"] for each in stand_in.seen("POST /submit"))
    assert ours["calls"] == theirs["calls"]
    assert polygon.balance(trader.address, chain.PUSD) == 14


def test_the_stand_in_refuses_what_is_not_signed_right(stand_in, market, agent):
    buy(agent, market.yes).unwrap()
    clob = agent.platforms.polymarket._venue.live.clob
    [good] = [each.body for each in stand_in.seen("POST /order")]

    def refusal(**change):
        reply = clob.send("POST", "/order", body=good | {"order": good["order"] | change})
        return reply.json()["error"]

    assert "Duplicated" in refusal()
    assert refusal(salt=1) == refusal(makerAmount="9900000") == "invalid signature"
    assert "API KEY" in refusal(maker=chain.OPERATOR)
    headers = dict(stand_in.seen("POST /order")[0].headers)
    del headers["Content-Length"]
    forged = clob.service.send("POST", "/order", body="{}", auth=lambda *_: headers)
    assert forged.status == 401
