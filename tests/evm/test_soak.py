"""The soak on anvil. SOAK_PAYMENTS=2000 makes it the full one."""

import pytest

from tests.support.evm import Anvil, new_address
from tests.support.evm_faults import EVM_FAULTS, SEND
from tests.support.soak import Target, soak

pytestmark = pytest.mark.server


@pytest.fixture
def target():
    with Anvil("--block-time", "0.1") as node:
        yield Target(
            network=node.network,
            url=node.url,
            setting=f"RPC_{node.chain_id}",
            key=node.wallet()[0],
            send_method=SEND,
            amounts=range(1, 10**12),
            new_address=new_address,
            balance=node.balance,
            landed=lambda tx_hash: node.receipt(tx_hash)["status"] == "0x1",
            faults=EVM_FAULTS,
        )


def test_the_chain_equals_the_journal(target, tmp_path, child_environment):
    problems, counts = soak(target, tmp_path, child_environment(), payments=80)
    print(counts)
    assert problems == []
    assert counts["kills"] >= 2
    assert counts["faults"] >= 3


def test_it_fails_if_bytes_leave_before_the_journal_has_them(target, tmp_path, child_environment):
    environment = child_environment()
    problems, _ = soak(target, tmp_path, environment, payments=32, kills=16, broadcast_first=True)
    assert any(problem.startswith("doubled") for problem in problems)
