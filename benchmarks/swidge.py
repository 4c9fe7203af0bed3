"""Quotes and swaps at 50 ms a request, against the stand-ins, and a quote on paper."""

import statistics
import time

import requests
from web3 import Web3

from agent_sdk_core import at_once
from benchmarks.harness import OURS, Report, job, race, run
from tests.support.proxy import delaying
from tests.support.swidge import BASE, POLYGON, ask, swap
from tests.support.swidge_world import DOLLARS, World

DELAY, ROUNDS = 0.05, 5
ERC20 = [
    {
        "type": "function",
        "name": name,
        "inputs": [{"name": "", "type": kind} for kind in ("address", second)],
        "outputs": [{"name": "", "type": output}],
    }
    for name, second, output in [
        ("allowance", "address", "uint256"),
        ("approve", "uint256", "bool"),
    ]
]


def two_engines(report, agent):
    def quote(*engines):
        found = agent.swidge.quote(ask(BASE, "USDC", POLYGON, "USDC", 10, engines=engines)).unwrap()
        assert not found.warnings

    contenders = {
        OURS: lambda: quote("lifi", "relay"),
        "LI.FI alone": lambda: quote("lifi"),
        "Relay alone": lambda: quote("relay"),
    }
    times = race(contenders, rounds=15)
    slower = max(list(contenders)[1:], key=lambda name: statistics.median(times[name]))
    report.within("A quote from two engines", times, of=slower, percent=15)


def ten_swaps(report, agent, world):
    coins = [world.ledgers[BASE].add_token(f"T{number}") for number in range(10)]
    for coin in coins:
        world.ledgers[BASE].fund(agent.sessionWalletAddress, coin, DOLLARS)

    def execute(some):
        world.reset()
        requested = [ask(BASE, coin.address, BASE, "USDC", 5, engines=["lifi"]) for coin in some]
        quotes = [response.unwrap() for response in at_once(agent.swidge.quote, requested)]
        started = time.perf_counter()
        for response in agent.swidge.execute(quotes):
            assert response.unwrap().status == "success"
        return time.perf_counter() - started

    contenders = {OURS: lambda: execute(coins), "one swap": lambda: execute(coins[:1])}
    work = "Ten approve-and-swaps of different tokens, in a list"
    report.within(work, race(contenders, ROUNDS), of="one swap", percent=100)


def plain_web3(node, node_url, lifi_url, *, cache):
    """A quote, an approval and a swap as one would write them with web3.py, and its wallet."""
    key, address = node.wallet(USDC=DOLLARS)
    usdc, weth = node.spec.addresses["USDC"], node.spec.addresses["WETH"]
    web3 = Web3(Web3.HTTPProvider(node_url, cache_allowed_requests=cache))
    token, http = web3.eth.contract(usdc, abi=ERC20), requests.Session()

    def send(transaction):
        transaction["nonce"] = web3.eth.get_transaction_count(address)
        signed = web3.eth.account.sign_transaction(transaction, key)
        sent = web3.eth.send_raw_transaction(signed.raw_transaction)
        assert web3.eth.wait_for_transaction_receipt(sent).status == 1

    def trade():
        query = {"fromChain": 8453, "toChain": 8453, "fromToken": usdc, "toToken": weth}
        query |= {"fromAmount": 10**7, "fromAddress": address}
        quote = http.get(f"{lifi_url}/quote", params=query).json()
        spender, call = quote["estimate"]["approvalAddress"], quote["transactionRequest"]
        if token.functions.allowance(address, spender).call() < 10**7:
            send(token.functions.approve(spender, 10**7).build_transaction({"from": address}))
        transaction = {name: call[name] for name in ("from", "to", "data", "value", "chainId")}
        fees = {"gas": web3.eth.estimate_gas(transaction), "gasPrice": web3.eth.gas_price}
        send(transaction | fees)

    return trade, address


def approve_and_swap(report, agent, world, *urls):
    def ours():
        assert swap(agent, BASE, "USDC", BASE, "WETH", 10, engine="lifi").status == "success"

    node = world.nodes[BASE]
    peers = {
        "web3.py": plain_web3(node, *urls, cache=False),
        "web3.py with its request cache": plain_web3(node, *urls, cache=True),
    }
    world.reset()
    times = race({OURS: ours} | {name: trade for name, (trade, _) in peers.items()}, ROUNDS)
    for name, (_, address) in peers.items():
        assert node.balance(address, "WETH") == node.balance(agent.sessionWalletAddress, "WETH") > 0
        report.faster("A quote, approval and swap", times, than=name, target=2)


def on_paper(report):
    with job() as agent:
        request = ask(BASE, "ETH", POLYGON, "USDC", "0.5")

        def quotes():
            for _ in range(200):
                assert agent.swidge.quote(request).unwrap().assetReceive.amount == "1495782393"

        seconds = statistics.median(race({OURS: quotes}, ROUNDS)[OURS])
    report.figure("A paper quote for a bridge", seconds * 1000 / 200, "ms", at_most=2)


def main(report: Report) -> None:
    with World() as world:
        config = world.config(relay=True) | {
            name: world.enter_context(delaying(url, DELAY))
            for name, url in [
                ("RPC_8453", world.nodes[BASE].url),
                ("RPC_137", world.nodes[POLYGON].url),
                ("LIFI_URL", world.lifi.url),
                ("RELAY_URL", world.relay.url),
            ]
        }
        with job(world.wallets()[0], **config) as agent:
            two_engines(report, agent)
            approve_and_swap(report, agent, world, config["RPC_8453"], config["LIFI_URL"])
            ten_swaps(report, agent, world)
    on_paper(report)


if __name__ == "__main__":
    run(main)
