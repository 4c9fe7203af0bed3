import pytest

from tests.support.solana_node import SolanaNode

MANIFEST = 'walletType = "solana"'


@pytest.fixture
def node():
    with SolanaNode() as serving:
        yield serving


@pytest.fixture
def wallet(node):
    return node.new_wallet()


@pytest.fixture
def live(make_agent, node, wallet):
    """Starts a live job on the test node."""

    def start(*, config=None, **options):
        config = {"RPC_SOLANA": node.url} | (config or {})
        return make_agent("live", keys=[str(wallet)], config=config, manifest=MANIFEST, **options)

    return start


@pytest.fixture
def on_paper(make_agent):
    return lambda **options: make_agent(**{"manifest": MANIFEST} | options)
