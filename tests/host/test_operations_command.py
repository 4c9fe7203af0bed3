import pytest

from tests.support.evm import Anvil, new_address

pytestmark = pytest.mark.server


@pytest.fixture
def stuck(make_agent):
    """A node that mines nothing, and a live job with a payment in its pool."""
    with Anvil("--no-mining") as node:
        agent = make_agent("live", keys=[node.wallet()[0]], config=node.config())
        to = new_address()
        payment = {"network": node.network, "to": to, "amount": 5}
        agent.transfer(payment, wait=False, idempotency_key="rent").unwrap()
        yield node, agent, to


@pytest.mark.parametrize("beside_a_running_job", [True, False])
@pytest.mark.parametrize(
    ("action", "status", "paid"), [("bump", "succeeded", 5), ("cancel", "cancelled", 0)]
)
def test_bump_or_cancel_then_settle(stuck, command, beside_a_running_job, action, status, paid):
    node, agent, to = stuck
    if not beside_a_running_job:
        agent.job.finish("succeeded")
    [listed] = command("operations", "--json").json
    assert (listed["status"], listed["idempotencyKey"]) == ("pending", "rent")
    command("operations", action, listed["id"])
    node.mine()
    [settled] = command("operations", "settle", "rent", "--json").json
    assert (settled["status"], node.balance(to), node.receipt(listed["tx_hash"])) == (
        status,
        paid,
        None,
    )
    assert "No operation is open" in command("operations").stdout
    assert status in command("operations", "show", "rent").stdout


def test_an_unknown_id_is_named(stuck, command):
    assert "'rnet'" in command("operations", "cancel", "rnet", status=2).stderr
    assert "Name the operation" in command("operations", "bump", status=2).stderr
