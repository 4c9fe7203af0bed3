import pytest

from tests.support.swidge_world import World


@pytest.fixture(scope="session")
def running_world():
    with World() as world:
        yield world


@pytest.fixture
def world(running_world):
    running_world.reset()
    return running_world


@pytest.fixture
def live(world, make_agent):
    """Starts a live job on new, funded wallets, with every service replaced by a stand-in."""

    def start(*, relay=False, config=None, **options):
        config = world.config(relay=relay) | (config or {})
        return make_agent("live", keys=world.wallets(), config=config, **options)

    return start


@pytest.fixture(params=["lifi", "relay"])
def engine(request):
    return request.param
