"""Adds live sessions through release 0.1.0. It uses that release's names: see generate.py."""

import os
from urllib.request import urlopen

from harness import run_command
from scenarios import (
    BASE,
    ETHEREUM,
    LIMIT_ORDER,
    MARKET_ORDER,
    POLYMARKET,
    SOLANA,
    SWAP,
    build_account_creation,
    build_route,
    build_solana_calls,
    export_wallet,
    repeat_option,
    transfer,
)

from agent_sdk.home import Home
from agent_sdk.hosting import portfolio
from tests.support import solana_builders as solana
from tests.support.evm import wait_until
from tests.support.proxy import Error, answer, reset
from tests.support.swidge_market import DIAMOND


class LiveScenarios:
    """`world` has the nodes and swap services. Each scenario has its own wallet."""

    def __init__(self, recorder, world, polymarket):
        self.recorder, self.world, self.polymarket = recorder, world, polymarket

    def start_session(self, name, *options, network=BASE, wallet_name=None):
        wallet_options, address = export_wallet((wallet_name or name).replace(" ", "_"))
        if wallet_name is None:
            self.world.nodes[network].set_balance(address, 10 * 10**18)
            self.world.nodes[network].set_balance(address, 1000 * 10**6, "USDC")
        options = options or repeat_option("--allocate", f"{network}/USDC=300", f"{network}/ETH=9")
        arguments = "--mode", "live", *wallet_options, *options
        self.recorder.start_session(name, *arguments, agent="treasurer@1.0")
        return address

    def start_solana_session(self, name):
        wallet_options, address = export_wallet(name.replace(" ", "_"), SOLANA)
        self.world.nodes[SOLANA].fund(address, 10**10)
        evm_options, _ = export_wallet(name.replace(" ", "_") + "_evm")
        arguments = "--mode", "live", *wallet_options, *evm_options, "--allocate", "all"
        self.recorder.start_session(name, *arguments, agent="treasurer@1.0")

    def clear_faults(self):
        for network, proxy in self.world.proxies.items():
            proxy.heal()
            if network != SOLANA:
                # Bytes that were signed on a development node are tied to that one run of it.
                proxy.inject(answer("hardhat_metadata", Error("Not found", -32601)), times=None)

    def drop_broadcasts(self, network=BASE):
        self.world.proxies[network].inject(reset(), on="eth_sendRaw", times=None)

    def reject_broadcast(self, network=BASE):
        error = Error("insufficient funds for gas * price + value")
        self.world.proxies[network].inject(answer("eth_sendRaw", error))

    def write_replacements(self):
        """Bumps, cancellations, a foreign replacement and a reorg, on Ethereum."""
        node, name = self.world.nodes[ETHEREUM], "live replacements"
        address = self.start_session(name, network=ETHEREUM)
        with self.recorder.open_job(name) as job:
            road = job.runtime.road

            def record_unsent(key, **options):
                self.drop_broadcasts(ETHEREUM)
                transfer(job, key, "unknown", ETHEREUM, timeout=0.1, **options)
                self.clear_faults()

            record_unsent("bumped")
            job.request_action("bumped", "bump")
            road.follow("bumped", timeout=20)
            record_unsent("replaced")
            node.send(os.environ["FIXTURE_KEY_LIVE_REPLACEMENTS"], address)
            assert road.follow("replaced", timeout=20).status == "failed"
            record_unsent("unaffordable", token="ETH")
            node.set_balance(address, 10**18)
            assert road.follow("unaffordable", timeout=20).ended
            self.reject_broadcast(ETHEREUM)
            transfer(job, "superseded", "refused", ETHEREUM)
            transfer(job, "successor", network=ETHEREUM)
            assert road.follow("superseded", timeout=20).status == "failed"
            snapshot = node.rpc("evm_snapshot")
            record_unsent("reorganized")
            job.request_action("reorganized", "cancel")
            assert road.follow("reorganized", timeout=20).status == "cancelled"
            node.rpc("evm_revert", snapshot)
            node.mine(3)
            self.drop_broadcasts(ETHEREUM)
            road.follow("reorganized")
        self.clear_faults()

    def write_swaps(self):
        """Each outcome of a bridge, from a wallet that an allocated session shares."""
        world, name = self.world, "live swaps"
        solana_options, solana_address = export_wallet("live_swaps_solana", SOLANA)
        address = self.start_session(name, "--allocate", "all", *solana_options, network=ETHEREUM)
        world.nodes[ETHEREUM].set_balance(address, 100 * 10**6, "USDT")
        world.nodes[SOLANA].fund(solana_address, 10**10)
        self.start_session("live stopped", network=ETHEREUM, wallet_name=name)
        with self.recorder.open_job(name) as job:
            job.submit("to solana", SWAP, build_route(ETHEREUM, SOLANA, engines=["relay"]))
            from_solana = build_route(SOLANA, SOLANA, "SOL", amountFormatted="20", engines=["lifi"])
            job.submit("cosigned swap", SWAP, from_solana)
            transfer(job, "live spl", network=SOLANA)
            for key, request in build_solana_calls(job).items():
                job.submit(key, "sign_and_send", request)
            request = build_account_creation(world.nodes[SOLANA], solana.key(solana_address))
            job.submit("rented account", "sign_and_send", request)
            job.agent.token(ETHEREUM, world.nodes[ETHEREUM].place_token()).unwrap()
            mint = world.nodes[SOLANA].add_mint()
            world.nodes[SOLANA].fund(solana_address, 10**8, mint)
            transfer(job, "unlisted spl", network=SOLANA, token=mint)
            job.submit("reset", SWAP, build_route(ETHEREUM, ETHEREUM, fromToken="USDT"))
            usdc = job.agent.token(ETHEREUM, "USDC").unwrap().address
            data = job.agent.evm.encode("approve(address,uint256)", DIAMOND, 100 * 10**6)
            request = {"network": ETHEREUM, "request": {"to_address": usdc, "data": data}}
            job.submit("approval", "sign_and_send", request)
            route = build_route(ETHEREUM, BASE, engines=["lifi"])
            world.lifi.native_fee = 10**14
            job.submit("payout missing", SWAP, route)
            world.lifi.native_fee = 0
            for fate in ("refund", "failure"):
                world.market.fate = fate
                job.submit(f"bridge {fate}", SWAP, route, "failed")
            world.market.fate = "slow"
            native_route = route | {"fromToken": "ETH", "amountFormatted": "0.1"}
            job.submit("native bridge", SWAP, native_route, "pending", timeout=5)
            job.agent.transactions().unwrap()
        world.prices.reply = 404, b"{}"
        portfolio.look(Home(), self.recorder.get_record(name))
        world.prices.reply = None
        with self.recorder.open_job("live stopped") as job:
            self.drop_broadcasts(ETHEREUM)
            transfer(job, "abandoned", "unknown", ETHEREUM, timeout=0.1)
        run_command("stop", "--session", self.recorder.session_ids["live stopped"])
        world.proxies[BASE].inject(answer("eth_getTransactionReceipt", None), times=None)
        with self.recorder.open_job(name) as job:
            wait_until(lambda: "missed" in job.runtime.road.follow("payout missing").step.notes)
        self.clear_faults()

    def write_polymarket(self):
        service, name = self.polymarket, "live polymarket"
        market = service.market("neg_risk", fee_rate="0.04")
        wallet_options, address = export_wallet("live_polymarket")
        service.polygon.set_balance(address, 100 * 10**18)
        service.polygon.set_balance(address, 100 * 10**6, "USDC.e")
        run_command("polymarket", "setup", *wallet_options)
        self.start_session(name, "--allocate", "all", wallet_name=name)
        with self.recorder.open_job(name) as job:
            job.submit("deposit", f"{POLYMARKET}.deposit", {"amountFormatted": "90"})
            buy = {"tokenId": market.yes, "side": "BUY", "size": 10}
            job.submit("buy", MARKET_ORDER, buy)
            service.fail("POST /submit")
            job.submit("resent", f"{POLYMARKET}.withdraw", {"amountFormatted": "5"})
            service.resolve(market)
            job.submit("redeem", f"{POLYMARKET}.redeem_positions", {"tokenIds": [market.yes]})
            market = service.market()
            buy["tokenId"] = market.yes
            bid = {"tokenId": market.yes, "side": "BUY", "shares": 10, "price": "0.4"}
            order = job.submit("partly filled", LIMIT_ORDER, bid, "resting")
            service.clob.take(order.step.attempts[0].reference, 4)
            job.runtime.road.follow("partly filled")
            order = job.submit("vanished", LIMIT_ORDER, bid | {"price": "0.3"}, "resting")
            del service.clob.orders[order.step.attempts[0].reference]
            job.runtime.road.follow("vanished")
            service.clob.settles = False
            job.submit("unsettled", MARKET_ORDER, buy | {"size": 3}, "pending", timeout=1)
            service.clob.trades[-1].status = "FAILED"
            assert job.runtime.road.follow("unsettled", timeout=5).status == "failed"
            job.submit("settling", MARKET_ORDER, buy | {"size": 4}, "pending", timeout=1)
            service.clob.delays = True
            job.submit("delayed", MARKET_ORDER, buy | {"size": 5}, "pending", timeout=1)
            service.fail("POST /order", times=1000)
            job.submit("unseen", MARKET_ORDER, buy | {"size": 6}, "unknown", timeout=1)
            service.fail("POST /submit", times=1000)
            request = {"amountFormatted": "1", "token": "pUSD"}
            job.submit("unsent", f"{POLYMARKET}.withdraw", request, "unknown", timeout=0.1)
            service.polygon.mine(1001)
            job.runtime.road.follow("unsent")

    def write_bridge_in_flight(self):
        """Returns LI.FI's reply once the bridge has paid out, which the store has not seen."""
        world, name = self.world, "live bridge"
        options = repeat_option("--allocate", f"{ETHEREUM}/USDC=300", f"{ETHEREUM}/ETH=1")
        self.start_session(name, *options, network=ETHEREUM)
        world.market.fate = "slow"
        with self.recorder.open_job(name) as job:
            route = build_route(ETHEREUM, BASE, engines=["lifi"])
            deposit = job.submit("bridge", SWAP, route, "pending", timeout=5).reference
            world.nodes[ETHEREUM].mine(70)
            assert job.runtime.road.follow("bridge").steps[-2].final
        world.market.fate = "success"
        with urlopen(f"{world.lifi.url}/status?txHash={deposit}") as response:
            return response.read().decode()

    def write_open_operations(self):
        """One open operation for each session, which the tests resume on Base and on Solana."""
        recorder = self.recorder
        self.start_solana_session("live solana")
        with recorder.open_job("live solana") as job:
            self.world.nodes[SOLANA].dropping = True
            transfer(job, "live sol", "pending", SOLANA, "SOL", wait=False)
        self.start_session("live refused")
        with recorder.open_job("live refused") as job:
            self.reject_broadcast()
            transfer(job, "live refused", "refused")
        self.start_session("live mined")
        with recorder.open_job("live mined") as job:
            job.lose_next_reply(is_delivered=True)
            transfer(job, "live mined", "unknown", timeout=0.1)
        self.drop_broadcasts()
        for name, action in [
            ("live unsent", None),
            ("live bump", "bump"),
            ("live cancel", "cancel"),
        ]:
            self.start_session(name)
            with recorder.open_job(name) as job:
                transfer(job, name, "unknown", timeout=0.1)
                if action:
                    job.request_action(name, action)
        self.start_session("live lock")
        with recorder.open_job("live lock") as job:
            route = build_route(BASE, BASE, "WETH", engines=["lifi"])
            # The release stores when an exhausted quota resets.
            self.world.lifi.quota["/quote"] = 1
            assert job.submit("live lock", SWAP, route, "unknown", timeout=0.1).locked
