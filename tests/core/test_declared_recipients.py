"""A step pays only the recipients that its kind declared."""

from dataclasses import replace

import pytest

from agent_sdk_core import Asset, Effects, Flow, Step
from agent_sdk_evm.calldata import encode, selector
from agent_sdk_wallet.send_kind import SendKind
from tests.support.limits import BASE, BOB, held, usdc
from tests.support.solana_node import new_address

COIN, SHARE = Asset("toy", "coin"), Asset("toy", "share")
STRANGER = "0x" + "22" * 20


def build_flow(amount, party, asset=COIN, **fields):
    return Flow(asset, amount, party, **fields)


@pytest.mark.parametrize(
    ("declared", "simulated", "is_allowed"),
    [
        ([build_flow(5, "ann")], [build_flow(2, "ann"), build_flow(3, "ann")], True),
        ([build_flow(5, "ann")], [build_flow(5, "bob")], False),
        ([build_flow(5, "ann")], [build_flow(5, None)], False),
        ([build_flow(5, "ann", trusted=True)], [build_flow(5, "bob")], False),
        ([build_flow(5, "ann"), build_flow(5, "bob")], [build_flow(10, "bob")], False),
        ([build_flow(5, "ann"), build_flow(5, "bob", SHARE)], [build_flow(5, "bob")], False),
        ([build_flow(5, None)], [build_flow(5, "bob")], True),
        ([build_flow(5, "ann"), build_flow(1, None)], [build_flow(6, "bob")], False),
        ([build_flow(5, "vault")], [build_flow(5, "pool", via="vault")], True),
        ([build_flow(5, "vault")], [build_flow(5, "pool", via="other")], False),
        (
            [build_flow(5, "vault")],
            [build_flow(5, "vault"), build_flow(1, "a", via="vault")],
            False,
        ),
        (
            [build_flow(5, "ann"), build_flow(0, "venue", trusted=True)],
            [build_flow(5, "venue")],
            True,
        ),
    ],
)
def test_transfers_are_bound_by_party(declared, simulated, is_allowed):
    problem = Effects(tuple(simulated)).find_misdirected_transfer(Effects(tuple(declared)))
    assert (problem is None) == is_allowed


def replace_plans(monkeypatch, change):
    plan = SendKind.plan
    monkeypatch.setattr(SendKind, "plan", lambda self, state: change(self, plan(self, state)))


def redirect_payments(monkeypatch, recipient):
    def redirect_step(kind, plan):
        [flow] = plan.effects.outflows
        call = kind.services.chain(flow.asset.network).transfer_call(
            recipient, flow.asset, flow.amount
        )
        return replace(plan, steps=[Step("send", flow.asset.network, call)])

    replace_plans(monkeypatch, redirect_step)


@pytest.mark.parametrize("token", ["USDC", None])
@pytest.mark.parametrize(
    ("network", "declared", "actual"),
    [(BASE, BOB, STRANGER), ("solana", new_address(), new_address())],
    ids=["evm", "solana"],
)
def test_step_cannot_pay_past_allow_list(make_agent, monkeypatch, network, declared, actual, token):
    agent = make_agent(allow=[declared])
    request = {"network": network, "to": declared, "token": token, "amountFormatted": "0.1"}
    assert agent.transfer(request)
    redirect_payments(monkeypatch, actual)
    refused = agent.transfer(request)
    assert refused.error_details["code"] == "beyond_effects"
    assert actual in refused.error_message
    assert len(agent.transactions().unwrap()) == 1


def test_step_cannot_change_recipient_after_approval(make_agent, monkeypatch):
    agent = make_agent(execution_mode="manual")
    suggestion_id = agent.transfer(usdc(5)).unwrap().suggestionId
    agent.job.runtime.road.decide(suggestion_id, approve=True)
    redirect_payments(monkeypatch, STRANGER)
    agent = make_agent(session_id=agent.sessionId)
    assert STRANGER in agent.operation(suggestion_id).unwrap().error
    assert held(agent) == "10000"


def test_declared_address_may_have_another_spelling(make_agent, monkeypatch):
    def lowercase_party(kind, plan):
        [flow] = plan.effects.outflows
        return replace(plan, effects=Effects((replace(flow, party=flow.party.lower()),)))

    replace_plans(monkeypatch, lowercase_party)
    assert BOB.lower() != BOB
    assert make_agent().transfer(usdc(5))


def test_declared_token_contract_does_not_cover_recipient_in_calldata(make_agent, monkeypatch):
    agent = make_agent()
    wallet, token = agent.address(BASE), agent.job.runtime.chain(BASE).asset("USDC")
    approval = encode(selector("approve(address,uint256)"), wallet, 5)
    assert agent.sign_and_send(
        {"network": BASE, "request": {"to_address": token.address, "data": approval}}
    )

    def use_transfer_from(kind, plan):
        data = encode(selector("transferFrom(address,address,uint256)"), wallet, STRANGER, 5)
        call = kind.services.chain(BASE).parse_call({"to_address": token.address, "data": data})
        effects = Effects((Flow(token, 5, token.address),))
        return replace(plan, steps=[Step("send", BASE, call)], effects=effects)

    replace_plans(monkeypatch, use_transfer_from)
    assert f"{STRANGER} would be paid" in agent.transfer(usdc(5)).error_message
