import pytest

from tests.support.commands import command  # noqa: F401
from tests.support.prices import PriceServer


@pytest.fixture
def prices(monkeypatch):
    with PriceServer() as server:
        monkeypatch.setenv("AGENT_SDK_PRICES_URL", server.url)
        yield server
