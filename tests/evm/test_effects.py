"""What a draft says may leave the wallet, and the steps that approve a spender."""

from dataclasses import replace

import pytest

from agent_sdk_core import MAX_UNITS, Asset, Flow, Leg, Step
from agent_sdk_evm.calldata import topic
from agent_sdk_evm.calls import make_call
from agent_sdk_evm.logs import grants_in
from tests.support.evm import new_address
from tests.support.evm_rig import call
from tests.support.proxy import Error, answer

pytestmark = pytest.mark.server

APPROVE = "approve(address,uint256)"
SIMULATION_METHODS = ("eth_simulateV1", "debug_traceCall")


@pytest.fixture
def draft(rig):
    """Prepares a step, or a call's fields, as the road would."""
    operation = rig.look(rig.pay())

    def prepare(step, *fields, **changed):
        if not isinstance(step, Step):
            step = Step("send", rig.network, make_call(step, *fields))
        [found] = rig.chain.prepare([Leg(replace(operation, steps=(step,), **changed), 0)])
        return found

    return prepare


def spends(draft):
    assert draft.effects.unknown is None
    return [flow for flow in draft.effects.outflows if flow.how != "fee"]


def test_value_transfers_and_approvals_need_no_simulation(rig, draft):
    usdc = rig.chain.asset("USDC")
    rig.node.set_balance(rig.address, 9, "USDC")
    paying = draft(rig.to, "0x", 5)
    assert spends(paying) == [Flow(rig.chain.native.asset, 5, rig.to)]
    [fee] = paying.effects.fees
    assert fee.amount == paying.unsigned.gas * paying.unsigned.fees.max_fee
    transfer = call("transfer(address,uint256)", rig.to, 9)
    assert spends(draft(usdc.address, transfer)) == [Flow(usdc, 9, rig.to)]
    unlimited = draft(usdc.address, call(APPROVE, rig.to, MAX_UNITS))
    assert spends(unlimited) == [Flow(usdc, MAX_UNITS, rig.to, "approval")]
    assert spends(draft(usdc.address, call(APPROVE, rig.to, 0))) == []
    assert not rig.proxy.calls("eth_simulateV1")


def test_calldata_with_a_suffix_is_still_an_approval(rig, draft):
    usdc = rig.chain.asset("USDC")
    tagged = draft(usdc.address, call(APPROVE, rig.to, 5) + "c0ffee")
    assert spends(tagged) == [Flow(usdc, 5, rig.to, "approval")]


def test_nfts_and_operators(rig, draft):
    nft = rig.gadget()
    item = Asset(rig.network, nft, "7")
    assert rig.send(nft, call("mint(uint256)", 7)).success
    moving = draft(nft, call("transferFrom(address,address,uint256)", rig.address, rig.to, 7))
    assert spends(moving) == [Flow(item, 1, rig.to)]
    assert spends(draft(nft, call(APPROVE, rig.to, 7))) == [Flow(item, 1, rig.to, "approval")]
    operator = draft(nft, call("setApprovalForAll(address,bool)", rig.to, 1))
    assert spends(operator) == [Flow(Asset(rig.network, nft), MAX_UNITS, rig.to, "authority")]
    assert spends(draft(nft, call("setApprovalForAll(address,bool)", rig.to, 0))) == []


def test_arbitrary_calldata_is_simulated_in_the_same_round_trip(rig, draft):
    usdc, shop = rig.chain.asset("USDC"), rig.gadget()
    rig.node.set_balance(rig.address, 100, "USDC")
    assert rig.send(usdc.address, call(APPROVE, shop, MAX_UNITS - 1)).success
    sale = shop, call("sell(address,uint256,uint256)", usdc.address, 60, 1000)
    rig.road.finish(ran_to_end=False)
    rig.proxy.requests.clear()
    selling = draft(*sale)
    assert len(rig.proxy.requests) == 1
    assert spends(selling) == [Flow(usdc, 60, shop)]
    assert selling.effects.inflows == (Flow(rig.chain.native.asset, 1000, shop),)
    assert draft(*sale, hold="suggested", declared=None).effects.inflows[0].amount == 990
    # A kind that declares what must arrive compares it with the simulation as it is.
    assert draft(*sale, hold="suggested").effects.inflows[0].amount == 1000


def test_a_node_that_cannot_simulate_leaves_the_effects_unknown(rig, draft):
    rig.proxy.inject(answer(SIMULATION_METHODS, Error("Method not found", -32601)), times=None)
    wrapping = draft(rig.node.spec.wrapper, call("deposit()"), 5)
    assert "eth_simulateV1 (Method not found)" in wrapping.effects.unknown
    assert wrapping.effects.outflows[0] == Flow(rig.chain.native.asset, 5, rig.node.spec.wrapper)
    token = rig.node.place_token()
    approval = draft(token, call(APPROVE, rig.to, 5)).effects
    assert approval.outflows[0].how == "approval"
    assert "debug_traceCall (Method not found)" in approval.unknown


def test_permit2_approves_a_token_that_is_not_itself():
    owner, permit2, token, spender = (new_address() for _ in range(4))
    event = topic("Approval(address,address,address,uint160,uint48)")
    log = {"address": permit2, "topics": [event, owner, token, spender], "data": f"0x{5:064x}"}
    assert grants_in([log], "ethereum:1", owner, permit2) == [
        Flow(Asset("ethereum:1", token), 5, spender, "approval")
    ]


@pytest.mark.parametrize(
    ("token", "allowed", "signed"),
    [
        ("USDC", 0, ["approve"]),
        ("USDC", 4, ["approve"]),
        ("USDC", 5, []),
        ("USDT", 0, ["approve"]),
        ("USDT", 4, ["reset", "approve"]),
        ("USDT", 6, []),
        ("plain", 4, ["approve"]),
        ("tether", 4, ["reset", "approve"]),
    ],
)
def test_approval_steps(rig, draft, token, allowed, signed):
    asset = rig.chain.asset(token if token.isupper() else rig.node.place_token(style=token))
    rig.node.send(rig.key, asset.address, data=call(APPROVE, rig.to, allowed))
    rig.adopt_wallet()
    assert draft(rig.chain.approval_steps(asset, rig.to, 5)[0]).code == "insufficient_funds"
    rig.node.set_balance(rig.address, 5, asset.address)
    done = []
    for step in rig.chain.approval_steps(asset, rig.to, 5):
        if not draft(step).skip:
            assert rig.send(step.call["to"], step.call["data"]).success
            done.append(step.name)
    assert done == signed
    allowance = call("allowance(address,address)", rig.address, rig.to)
    assert rig.node.call(asset.address, allowance) == max(allowed, 5)
