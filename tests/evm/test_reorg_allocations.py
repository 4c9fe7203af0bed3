"""A reorg takes no session past its allocation, and gives no session another's funds."""

from dataclasses import replace

import pytest

from agent_sdk_core import AgentError, Step
from agent_sdk_evm.offers import Offer
from agent_sdk_wallet.send_kind import SendKind
from tests.support.evm import ETHER, new_address
from tests.support.evm_rig import AMOUNT, code_of
from tests.support.proxy import page

pytestmark = pytest.mark.server

DOLLAR = 10**6
GAS_ALLOCATION = "ethereum:1/ETH=1"


def get_available_amount(agent, token=None):
    return int(agent.balance("ethereum:1", token).unwrap().available)


def compute_max_fees(operation):
    return sum(Offer.of(step.attempts[-1]).max_total_fee for step in operation.steps)


def finalize_operation(rig, response):
    rig.node.mine(100)
    rig.until(response, lambda operation: not operation.is_watched)


@pytest.mark.parametrize("step_count", [1, 2])
def test_unpaid_fee_is_reserved_until_success_is_final(make_rig, monkeypatch, step_count):
    plan_send = SendKind.plan

    def plan_with_earlier_steps(self, state):
        plan = plan_send(self, state)
        earlier_step = Step("first", state.network, state.call | {"value": "0"})
        return replace(plan, steps=[earlier_step] * (step_count - 1) + list(plan.steps))

    monkeypatch.setattr(SendKind, "plan", plan_with_earlier_steps)
    rig = make_rig(allocate=[GAS_ALLOCATION])
    paid = rig.pay()
    max_fees = compute_max_fees(rig.look(paid))
    assert get_available_amount(rig.agent) == ETHER - AMOUNT - max_fees
    finalize_operation(rig, paid)
    remaining = rig.node.balance(rig.address) - 99 * ETHER
    assert get_available_amount(rig.agent) == remaining > ETHER - AMOUNT - max_fees


def test_unpaid_fee_of_unallocated_session_cannot_be_allocated(rig):
    paid = rig.pay()
    allocate = [f"ethereum:1/ETH={rig.agent.balance(rig.network).unwrap().amountFormatted}"]
    with pytest.raises(AgentError, match="too much"):
        rig.new_session(name="other", allocate=allocate)
    finalize_operation(rig, paid)
    rig.new_session(name="other", allocate=allocate)


@pytest.fixture
def rig_with_reorg(rig, monkeypatch):
    """A wallet of 10 USDC. `drop_payment` pays 4 USDC, and removes its block unnoticed."""
    monkeypatch.setattr(type(rig.road._driver), "watch_finality", lambda self: None)
    rig.node.set_balance(rig.address, 10 * DOLLAR, "USDC")
    rig.node.mine(3)

    def drop_payment(agent):
        request = {"network": rig.network, "to": new_address(), "token": "USDC"}
        assert agent.transfer(request | {"amount": 4 * DOLLAR})
        rig.node.rpc("anvil_reorg", 1, [])
        rig.node.automine(False)
        assert rig.node.balance(rig.address, "USDC") > 9 * DOLLAR

    rig.drop_payment = drop_payment
    return rig


@pytest.mark.parametrize("allocated", [4, 5], ids=["used up", "partly used"])
@pytest.mark.parametrize("payer", ["owner", "unallocated"])
def test_returned_funds_are_not_spent_twice(rig_with_reorg, payer, allocated):
    rig = rig_with_reorg
    owner = rig.new_session(name="owner", allocate=[GAS_ALLOCATION, f"ethereum:1/USDC={allocated}"])
    assert rig.pay(token="USDC", amount=1)
    rig.drop_payment(owner if payer == "owner" else rig.agent)
    free_amount = (10 - allocated - 4 * (payer != "owner")) * DOLLAR - 1
    assert code_of(rig.pay(token="USDC", amount=free_amount + 1, wait=False)) == "over_limit"
    assert rig.pay(token="USDC", amount=free_amount, wait=False)


def test_returned_funds_cannot_be_allocated(rig_with_reorg):
    rig = rig_with_reorg
    rig.drop_payment(rig.agent)
    with pytest.raises(AgentError, match="is 1 too much"):
        rig.new_session(name="other", allocate=[GAS_ALLOCATION, "ethereum:1/USDC=7"])


def test_contested_payment_waits_while_a_reorg_cannot_be_ruled_out(rig_with_reorg):
    rig = rig_with_reorg
    rig.drop_payment(rig.new_session(name="owner", allocate=[GAS_ALLOCATION, "ethereum:1/USDC=5"]))
    rig.proxy.inject(page(502), on="eth_getTransactionReceipt", times=None)
    refused = rig.pay(token="USDC", amount=9 * DOLLAR, wait=False)
    assert (code_of(refused), refused.error_details["retryable"]) == ("review_failed", True)
