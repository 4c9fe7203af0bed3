"""A peer's confirmed transfer, run by that peer's own Python: `evm.py NAME URL CHAIN_ID`.

It pays one wei to each address on standard input, and prints the seconds that took.
"""

import os
import sys
import time
from decimal import Decimal

from eth_account import Account
from web3 import Web3
from web3.middleware import SignAndSendRawMiddlewareBuilder


def signing_web3(url, account, **options):
    web3 = Web3(Web3.HTTPProvider(url, **options))
    web3.middleware_onion.inject(SignAndSendRawMiddlewareBuilder.build(account), layer=0)
    web3.eth.default_account = account.address
    return web3


def cached_web3(url, account, chain_id):
    web3 = signing_web3(url, account, cache_allowed_requests=True)

    def pay(to):
        sent = web3.eth.send_transaction({"to": to, "value": 1})
        assert web3.eth.wait_for_transaction_receipt(sent).status == 1

    return pay


def agentkit(url, account, chain_id):
    from coinbase_agentkit import EthAccountWalletProvider, EthAccountWalletProviderConfig
    from coinbase_agentkit.wallet_providers import wallet_provider

    wallet_provider.send_analytics_event = lambda event: None
    config = EthAccountWalletProviderConfig(account=account, chain_id=chain_id, rpc_url=url)
    wallet = EthAccountWalletProvider(config)
    return lambda to: wallet.native_transfer(to, Decimal("1e-18"))


def goat(url, account, chain_id):
    from goat_wallets.web3 import Web3EVMWalletClient

    wallet = Web3EVMWalletClient(signing_web3(url, account))
    return lambda to: wallet.send_transaction({"to": to, "value": 1})


if __name__ == "__main__":
    name, url, chain_id = sys.argv[1:]
    start = {"web3": cached_web3, "agentkit": agentkit, "goat": goat}[name]
    pay = start(url, Account.from_key(os.environ["KEY"]), chain_id)
    for line in sys.stdin:
        started = time.perf_counter()
        pay(line.strip())
        print(time.perf_counter() - started, flush=True)
