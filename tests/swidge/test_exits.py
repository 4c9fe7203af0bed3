"""While the journal is behind, a swap is signed only if it is a sale into the own wallet."""

import pytest

from agent_sdk.jobs import ActiveJob
from agent_sdk_core import Context
from tests.support.evm import new_address
from tests.support.swidge import BASE, ask

pytestmark = pytest.mark.server


@pytest.fixture
def agent(live, world):
    agent = live()
    world.nodes[BASE].rpc("anvil_setNonce", agent.address(BASE), hex(3))
    return agent


def execute_swap(agent, source, target, amount, recipient=None):
    request = ask(BASE, source, BASE, target, amount) | {
        "to": {"network": BASE, "address": recipient}
    }
    result = agent.swidge.execute(agent.swidge.quote(request).unwrap())
    return result.error_details["code"] if result.error else "swapped"


def test_sale_is_signed_and_does_not_hide_the_unknown_transactions(agent):
    assert execute_swap(agent, "ETH", "USDC", "0.01") == "swapped"
    assert execute_swap(agent, "USDC", "ETH", "10") == "journal_behind"
    assert execute_swap(agent, "ETH", "USDC", "0.01", new_address()) == "journal_behind"


def test_stop_job_may_swap_anything_into_its_own_wallet(agent):
    agent.job.finish("succeeded")
    job = ActiveJob(agent.home, agent.home.records.sessions.get(agent.sessionId), "stop")
    assert execute_swap(Context(job.runtime), "USDC", "ETH", "10") == "swapped"
    job.finish("succeeded")
