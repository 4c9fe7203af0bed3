import pytest

from tests.support.commands import command  # noqa: F401
from tests.support.evm import Anvil
from tests.support.host import Host
from tests.support.proxy import Error, Proxy, answer


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    """One running host for the tests that need nothing special of it."""
    variables = {"AGENT_SDK_JOB_MEMORY_MB": "600", "VENUE_SECRET": "open-sesame"}
    with Host(tmp_path_factory.mktemp("host"), **variables) as shared:
        yield shared.serve()
        own_lines = [line for line in shared.stderr.splitlines() if not line.startswith("[")]
        assert not [line for line in own_lines if "Traceback" in line or "Warning" in line]


@pytest.fixture(scope="session")
def node():
    with Anvil(chain_id=8453) as anvil:
        yield anvil


@pytest.fixture
def as_base(node):
    """The node's URL, behind which it passes for the real chain, and so gets explorer links."""
    with Proxy(node.url) as proxy:
        proxy.inject(answer("hardhat_metadata", Error("Method not found", -32601)), times=None)
        yield proxy.url
