import pytest

from tests.support.commands import command  # noqa: F401
from tests.support.evm import ETHER, Anvil
from tests.support.limits import BASE
from tests.support.prices import PriceServer, coin


@pytest.fixture(scope="session")
def base_node():
    with Anvil(chain_id=8453) as running:
        yield running


@pytest.fixture
def node(base_node):
    yield base_node
    base_node.automine(True)
    base_node.mine()


@pytest.fixture
def wallet(node):
    """A key and its address, with 10 ETH and 1,000 USDC."""
    return node.wallet(10 * ETHER, USDC=1000 * 10**6)


@pytest.fixture
def live(make_agent, node, wallet):
    """Starts a live job on that wallet, with ETH at $3,000."""
    with PriceServer() as prices:
        prices.set(coin(BASE), 3000)
        prices.set(coin(BASE, node.spec.addresses["USDC"]), 1)

        def start(*, url=node.url, **options):
            config = node.config(url) | {"PRICES_URL": prices.url}
            return make_agent("live", keys=[wallet[0]], config=config, **options)

        start.prices = prices
        yield start
