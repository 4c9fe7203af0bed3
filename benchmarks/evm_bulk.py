"""200 transfers from one wallet, and a portfolio of three chains, at 50 ms a request."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from eth_account import Account
from web3 import Web3

from agent_sdk_evm.calldata import BALANCE_OF, encode
from benchmarks.harness import OURS, job, race, run
from benchmarks.peers.bare import Bare
from tests.support.evm import Anvil, new_address
from tests.support.proxy import delaying

DELAY = 0.05
TRANSFERS, THREADS, ROUNDS = 200, 32, 3
CHAINS, TOKENS, PORTFOLIO_ROUNDS = (1, 10, 8453), 20, 15
THREADED, BATCHED = f"web3.py on {THREADS} threads", "web3.py's make_batch_request"
IN_TURN, FLOOR = "web3.py's batch_requests(), chain after chain", "three bare batches at once"
ABI = [
    {
        "type": "function",
        "name": "balanceOf",
        "stateMutability": "view",
        "inputs": [{"name": "owner", "type": "address"}],
        "outputs": [{"name": "", "type": "uint256"}],
    }
]


class Web3Payer:
    """web3.py at its quickest: one look at the fees, its own nonce counter, and fixed gas."""

    def __init__(self, node, url, recipients):
        self._web3 = Web3(Web3.HTTPProvider(url, cache_allowed_requests=True))
        self._account, self._recipients = Account.from_key(node.wallet()[0]), recipients
        self._fixed = {"chainId": node.chain_id, "gas": 21_000, "value": 1}
        self._nonce = 0

    def _unsigned(self):
        tip = self._web3.eth.max_priority_fee
        most = 2 * self._web3.eth.get_block("latest").baseFeePerGas + tip
        fields = self._fixed | {"maxFeePerGas": most, "maxPriorityFeePerGas": tip}
        first, self._nonce = self._nonce, self._nonce + len(self._recipients)
        return [fields | {"to": to, "nonce": n} for n, to in enumerate(self._recipients, first)]

    def _sign(self, transaction):
        return self._account.sign_transaction(transaction).raw_transaction

    def on_threads(self):
        def pay(transaction):
            sent = self._web3.eth.send_raw_transaction(self._sign(transaction))
            assert self._web3.eth.wait_for_transaction_receipt(sent).status == 1

        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(pay, self._unsigned()))

    def in_batches(self):
        def batch(method, values):
            replies = self._web3.provider.make_batch_request([(method, [each]) for each in values])
            return [reply["result"] for reply in replies]

        hashes = batch(
            "eth_sendRawTransaction", [self._sign(t).to_0x_hex() for t in self._unsigned()]
        )
        while hashes:
            receipts = batch("eth_getTransactionReceipt", hashes)
            assert all(each["status"] == "0x1" for each in receipts if each)
            hashes = [each for each, receipt in zip(hashes, receipts, strict=True) if not receipt]


def transfers(report):
    recipients = [new_address() for _ in range(TRANSFERS)]
    # Blocks on a timer as well: mining only on arrival can strand a nonce that came out of order.
    with (
        Anvil("--mixed-mining", "--block-time", "0.5", chain_id=8453) as node,
        delaying(node.url, DELAY) as url,
        job(node.wallet()[0], **node.config(url)) as agent,
    ):
        rows = [{"network": node.network, "to": to, "amount": 1} for to in recipients]
        contenders = {
            OURS: lambda: [each.unwrap() for each in agent.transfer(rows)],
            THREADED: Web3Payer(node, url, recipients).on_threads,
            BATCHED: Web3Payer(node, url, recipients).in_batches,
        }
        times = race(contenders, ROUNDS)
        assert {node.balance(to) for to in recipients} == {len(contenders) * (ROUNDS + 1)}
    work = f"{TRANSFERS} transfers, until every receipt is read"
    report.faster(work, times, than=THREADED, target=5)
    report.faster(work, times, than=BATCHED, target=3)


def portfolio(report):
    tokens = [new_address() for _ in range(TOKENS)]
    expected = list(range(1, TOKENS + 1)) * len(CHAINS)
    with ExitStack() as stack:
        nodes = [stack.enter_context(Anvil(chain_id=each)) for each in CHAINS]
        urls = [stack.enter_context(delaying(node.url, DELAY)) for node in nodes]
        key, owner = nodes[0].wallet(0)
        manifest, config = "", {}
        for node, url in zip(nodes, urls, strict=True):
            config |= node.config(url)
            for amount, token in enumerate(tokens, 1):
                node.set_balance(owner, amount, node.place_token(address=token))
                manifest += (
                    f'[[requiredAssets]]\nnetwork = "{node.network}"\naddress = "{token}"\n'
                    'minimumAmount = "1"\n'
                )
        agent = stack.enter_context(job(key, manifest=manifest, **config))
        clients = [Web3(Web3.HTTPProvider(url, cache_allowed_requests=True)) for url in urls]
        contracts = [[web3.eth.contract(each, abi=ABI) for each in tokens] for web3 in clients]
        bares, pool = [Bare(url) for url in urls], stack.enter_context(ThreadPoolExecutor())

        def ours():
            return [int(p.currentQty) for p in agent.get_current_positions().unwrap().positions]

        def in_turn():
            amounts = []
            for web3, some in zip(clients, contracts, strict=True):
                with web3.batch_requests() as batch:
                    for contract in some:
                        batch.add(contract.functions.balanceOf(owner))
                    amounts += batch.execute()
            return amounts

        def floor():
            calls = [("eth_call", {"to": t, "data": encode(BALANCE_OF, owner)}) for t in tokens]
            results = pool.map(lambda bare: bare.batch(*calls), bares)
            return [int(each, 16) for some in results for each in some]

        def checked(read):
            def contender():
                started = time.perf_counter()
                amounts = read()
                elapsed = time.perf_counter() - started
                assert sorted(amounts) == sorted(expected)
                return elapsed

            return contender

        readers = {OURS: ours, IN_TURN: in_turn, FLOOR: floor}
        times = race({name: checked(read) for name, read in readers.items()}, PORTFOLIO_ROUNDS)
    work = f"{TOKENS} token balances on each of {len(CHAINS)} chains"
    report.faster(work, times, than=IN_TURN, target=3)
    report.within(work, times, of=FLOOR, percent=25)


def main(report):
    transfers(report)
    portfolio(report)


if __name__ == "__main__":
    run(main)
