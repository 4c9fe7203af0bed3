"""The manual's blocks for plugin authors, with working parts in place of their made-up names."""

from types import ModuleType

import pytest

from agent_sdk_memory.in_process import InProcessMemory
from tests.examples.test_pages import blocks
from tests.support.kms import Kms
from tests.support.swidge_world import World


def module(code, **names):
    made = ModuleType("example")
    vars(made).update(names)
    exec(code, vars(made))
    return made


[MEMORY] = blocks("memory.md")
[SIGNER] = blocks("wallets.md")
ENGINE, ENGINE_SUITE = blocks("swap-engines.md")

TestVault = module(MEMORY, VaultMemory=lambda url: InProcessMemory()).TestVault


@pytest.mark.server
class TestAcme(module(ENGINE_SUITE).TestAcme):
    @pytest.fixture
    def agent(self, make_agent):
        plugin = module(ENGINE.replace("acme_swaps.engine:Acme", "agent_sdk_swidge.lifi:Lifi"))
        with World() as world:
            keys, config = world.wallets(), world.config()
            yield make_agent("live", keys=keys, config=config, plugins={"acme": plugin})


def test_the_signer_gives_a_session_its_wallet(make_agent):
    plugin = module(SIGNER.replace("my_plugin.kms:KmsKeys", "tests.support.kms:Kms"))
    agent = make_agent("live", wallets=["kms:treasury"], plugins={"kms": plugin})
    assert agent.sessionWalletAddress == Kms(None).open("kms:treasury", "ethereum").address
