"""A keyed swap that reverted in a block that is not final."""

import pytest

from tests.support.evm import new_address
from tests.support.swidge import BASE, ask, refusal

pytestmark = pytest.mark.server


@pytest.mark.parametrize("is_own_wallet", [True, False])
def test_only_swap_into_own_wallet_is_retried_before_finality(live, world, is_own_wallet):
    agent, router, request = live(), world.ledgers[BASE], ask(BASE, "ETH", BASE, "USDC", 1)
    if not is_own_wallet:
        request["to"]["address"] = new_address()

    def execute_swap():
        return agent.swidge.execute(agent.swidge.quote(request).unwrap(), idempotency_key="k")

    def move_price_after_simulation(rpc_request):
        router.send("set_slip(uint256)", 500)
        return rpc_request.forward()

    world.proxies[BASE].inject(move_price_after_simulation, on="eth_sendRaw")
    try:
        refusal(execute_swap(), "Transaction failed", "reverted")
    finally:
        router.send("set_slip(uint256)", 0)
    assert not agent.operation("k").unwrap().final
    if is_own_wallet:
        assert execute_swap().unwrap().status == "success"
    else:
        refusal(execute_swap(), "Unavailable", "failure_not_final")
