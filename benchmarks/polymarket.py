"""Signing orders, and a market order at 50 ms a request, beside Polymarket's official client.

Each contender has a process of its own, and this one serves the stand-in.
"""

import json
import secrets
import sys
import time

import requests

from agent_sdk_evm.crypto import KeySigner
from agent_sdk_polymarket.accounts import accounts_of
from benchmarks.harness import OURS, Report, job, race, run
from tests.support.polymarket_oracle import Worker, official_client
from tests.support.polymarket_orders import random_orders, sign_case

DELAY, ROUNDS = 0.05, 15
OFFICIAL, FLOOR = "the official client", "one book read and one post"


def signing(report, official):
    key, cases = secrets.token_bytes(32), random_orders(100)
    signer, bodies = KeySigner(key), {}
    accounts = accounts_of(signer.address)

    def ours():
        bodies[OURS] = [sign_case(signer, accounts, case)[1] for case in cases]

    def theirs():
        seconds, bodies[OFFICIAL] = official.ask("sign", key.hex(), cases)
        return seconds

    times = race({OURS: ours, OFFICIAL: theirs}, rounds=5)
    assert bodies[OURS] == bodies[OFFICIAL]
    report.faster("Build and sign 100 Polymarket orders", times, than=OFFICIAL, target=2)


def ordering(report, official, stand_in, node_url):
    from tests.support.polymarket_relayer import RELAYER_KEY

    market = stand_in.market(fee_rate="0.04", asks=[("0.5", 10**6)])
    mine, theirs = stand_in.trader(), stand_in.trader()
    official.ask("connect", theirs.key, stand_in.url, node_url, RELAYER_KEY)
    config = stand_in.config() | stand_in.polygon.config(node_url)
    # What our size of 10 leaves after the maximum fee.
    purchase = {"token_id": market.yes, "side": "BUY", "amount": 9.61, "max_spend": 10}
    with Worker(sys.executable, "-m", __spec__.name, "trade", mine.key, json.dumps(config)) as us:

        def timed(contender):
            """To the exchange's word that it matched. Settlement follows, off the clock."""

            def once():
                stand_in.delay, stand_in.clob.settles = DELAY, False
                seconds, shares = contender()
                assert shares == "19.22", shares
                stand_in.delay = 0
                stand_in.clob.settle()
                us.ask("catch_up")
                return seconds

            return once

        def official_order():
            seconds, reply = official.ask("order", "place_market_order", purchase)
            return seconds, reply["taking_amount"]

        contenders = {
            OURS: lambda: us.ask("order", market.yes),
            OFFICIAL: official_order,
            FLOOR: lambda: us.ask("floor", market.yes),
        }
        times = race({name: timed(each) for name, each in contenders.items()}, ROUNDS, warm_up=2)
    work = "A warm Polymarket market order, until it has matched"
    report.faster(work, times, than=OFFICIAL, target=None)
    report.within(work, times, of=FLOOR, percent=15)


def positions(report, stand_in):
    trader, stand_in.page_size = stand_in.trader(), 1000
    tokens = [stand_in.market("v2", stocked=False).yes for _ in range(500)]
    stand_in.polygon.mint(trader.wallet, tokens, 10**6)
    with job(trader.key, **stand_in.config()) as agent:
        stand_in.requests.clear()
        assert len(agent.platforms.polymarket.positions().unwrap()) == 500
    work = "Polymarket positions in 500 markets"
    report.figure(work, len(stand_in.requests), "requests to Polymarket", at_most=5)


class Trading:
    """Our side of the race. The floor is a bare session, with its order signed beforehand."""

    def __init__(self, agent, key, url):
        self.agent, self.url, self.session = agent, url, requests.Session()
        self.session.trust_env = False
        self.signer = KeySigner(bytes.fromhex(key[2:]))

    def order(self, token):
        request, started = {"tokenId": token, "size": 10, "side": "BUY"}, time.perf_counter()
        placed = self.agent.platforms.polymarket.market_order(request, wait=False)
        return time.perf_counter() - started, placed.unwrap().orderInfo.size

    def catch_up(self):
        assert self.agent.platforms.polymarket.orders().unwrap() == []

    def floor(self, token):
        credentials = self.agent.platforms.polymarket._venue.live.clob.credentials()
        case = random_orders(1, seed=time.time_ns())[0] | {
            "kind": "market",
            "side": "BUY",
            "order_type": "FAK",
            "wallet_kind": "deposit",
            "token_id": token,
            "amount": "9.8",
            "price": "0.5",
            "tick_size": "0.01",
            "neg_risk": False,
            "post_only": False,
            "expiration": 0,
            "fee_cap": None,
            "api_key": credentials.key,
        }
        body = json.dumps(sign_case(self.signer, accounts_of(self.signer.address), case)[1])
        headers = credentials.headers("POLY", int(time.time()), "POST", "/order", body)
        headers["POLY_ADDRESS"] = self.signer.address
        started = time.perf_counter()
        self.session.get(f"{self.url}/book", params={"token_id": token}).json()
        reply = self.session.post(f"{self.url}/order", body, headers=headers).json()
        return time.perf_counter() - started, reply["takingAmount"]


def trade(key, config):
    with job(key, **config) as agent:
        trading = Trading(agent, key, config["POLYMARKET_CLOB_URL"])
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            print(json.dumps(getattr(trading, name)(*arguments)), flush=True)


def main(report: Report) -> None:
    from tests.support.polymarket import StandIn
    from tests.support.polymarket_chain import Polygon
    from tests.support.proxy import delaying

    with official_client() as official, Polygon() as polygon, StandIn(polygon) as stand_in:
        signing(report, official)
        with delaying(polygon.url, DELAY) as node_url:
            ordering(report, official, stand_in, node_url)
        positions(report, stand_in)


if __name__ == "__main__":
    if sys.argv[1:2] == ["trade"]:
        trade(sys.argv[2], json.loads(sys.argv[3]))
    else:
        run(main)
