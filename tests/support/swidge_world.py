"""Everything that a live swap touches, on loopback: three anvils, Solana, LI.FI and Relay."""

from contextlib import ExitStack

from tests.support.evm import Anvil
from tests.support.prices import PriceServer, coin
from tests.support.proxy import Proxy
from tests.support.solana_node import SolanaNode
from tests.support.swidge import BASE, ETHEREUM, POLYGON, SOLANA
from tests.support.swidge_market import EvmLedger, Market, SolanaLedger
from tests.support.swidge_services import LifiService, RelayService

DOLLARS = 10_000 * 10**6


class World(ExitStack):
    """`nodes`, `proxies` and `ledgers` are by network. Sessions reach nodes through the proxies."""

    def __enter__(self):
        self.nodes = {
            network: self.enter_context(Anvil(chain_id=int(network.partition(":")[2])))
            for network in (BASE, POLYGON, ETHEREUM)
        }
        ledgers = list(map(EvmLedger, self.nodes.values()))
        self.nodes[SOLANA] = self.enter_context(SolanaNode())
        self.market = Market([*ledgers, SolanaLedger(self.nodes[SOLANA])])
        self.ledgers = self.market.ledgers
        self.proxies = {name: self.enter_context(Proxy(n.url)) for name, n in self.nodes.items()}
        self.lifi, self.relay = LifiService(self.market), RelayService(self.market)
        self.callback(self.lifi.close)
        self.callback(self.relay.close)
        self.prices = self.enter_context(PriceServer())
        for network, ledger in self.ledgers.items():
            for each in ledger.coins:
                address = None if each is ledger.native else each.address
                self.prices.set(coin(network, address), each.price)
        return self

    def reset(self):
        for part in (self.market, self.lifi, self.relay):
            part.reset()
        for proxy in self.proxies.values():
            proxy.heal()
            proxy.requests.clear()

    def config(self, *, relay=False):
        """AGENT_SDK_ variables, without the prefix. Relay is on only when it has its key."""
        return {
            **{f"RPC_{name.rpartition(':')[2].upper()}": p.url for name, p in self.proxies.items()},
            "LIFI_URL": self.lifi.url,
            "RELAY_URL": self.relay.url,
            "RELAY_KEY": self.relay.KEY if relay else "",
        }

    def wallets(self):
        """A new EVM key and Solana key. Each has gas and 10,000 USDC on each of its networks."""
        key, address = self.nodes[BASE].wallet(USDC=DOLLARS)
        for network in (POLYGON, ETHEREUM):
            self.nodes[network].set_balance(address, 100 * 10**18)
            self.nodes[network].set_balance(address, DOLLARS, "USDC")
        return key, str(self.nodes[SOLANA].new_wallet())

    def sent(self):
        """How many signed transactions have been offered to the nodes."""
        starts = ("eth_sendRaw", "sendTransaction")
        return sum(len(proxy.calls(starts)) for proxy in self.proxies.values())
