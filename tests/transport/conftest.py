import pytest

from agent_sdk.testing.homes import StillClock
from tests.support.echo_node import EchoNode


@pytest.fixture
def clock():
    return StillClock(0.3)


@pytest.fixture
def node():
    with EchoNode() as node:
        yield node


@pytest.fixture
def fallback():
    with EchoNode() as node:
        yield node
