"""A swap declares both contracts when its spender is not the one that it calls."""

import pytest

from agent_sdk_swidge.swap_kind import SwapKind
from tests.support.evm import new_address
from tests.support.swidge import BASE, swap

pytestmark = pytest.mark.server


def test_transfer_through_router_is_declared(live, monkeypatch):
    # The mock router is its own spender, so only the declared venue is replaced.
    build_steps = SwapKind._live_steps
    monkeypatch.setattr(
        SwapKind, "_live_steps", lambda *arguments: (new_address(), build_steps(*arguments)[1])
    )
    assert swap(live(), BASE, "USDC", BASE, "WETH", 100).status == "success"
