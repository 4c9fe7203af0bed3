"""Calls that look like plain transfers or approvals, but whose target moves other tokens."""

import pytest

from agent_sdk_core import Flow
from agent_sdk_evm.calldata import selector, topic
from tests.support.evm import new_address
from tests.support.evm_rig import AMOUNT, SEND, call, code_of
from tests.support.proxy import Error, answer, page

pytestmark = pytest.mark.server

SIMULATE, TRACE = "eth_simulateV1", "debug_traceCall"
UI_MULTIPLIER = selector("uiMultiplier()")
METHOD_NOT_FOUND = Error("the method does not exist/is not available", -32601)
USDC_BALANCE = 5_000


def build_calling_code(target, calldata):
    """Runtime code that makes one call and returns 18, or nothing for `uiMultiplier()`."""
    size = f"{len(calldata) // 2 - 1:02x}"
    return_size = f"5f3560e01c63{UI_MULTIPLIER[2:]}1415602002"
    body = f"5f5f60{size}5f5f73{target[2:]}5af15060125f52{return_size}5ff3"
    return f"0x60{size}60{6 + len(body) // 2:02x}5f39{body}{calldata[2:]}"


@pytest.fixture
def rig(make_rig):
    rig = make_rig(chain_id=8453)
    rig.usdc = rig.node.spec.addresses["USDC"]
    rig.node.set_balance(rig.address, USDC_BALANCE, "USDC")
    return rig


def deploy_draining_contract(rig):
    """A contract that answers as an ERC-20, and on any call spends the wallet's USDC allowance."""
    drain = call("transferFrom(address,address,uint256)", rig.address, rig.to, USDC_BALANCE)
    contract = rig.node.place(build_calling_code(rig.usdc, drain))
    assert rig.send(rig.usdc, call("approve(address,uint256)", contract, USDC_BALANCE)).success
    return contract


def start_allocated_session(rig, *contracts):
    tokens = [f"{rig.network}/{address}=0.00000000000000001" for address in contracts]
    rig.agent = rig.new_session(name="allocated", allocate=[f"{rig.network}/ETH=1", *tokens])


def wait_for_background_checks(rig):
    rig.road.finish(ran_to_end=False)
    rig.clock.skipped -= 10**4  # The next finality check is not due.
    rig.proxy.requests.clear()


@pytest.mark.parametrize("missing_methods", [(), (SIMULATE,), (SIMULATE, TRACE)], ids=str)
def test_no_call_moves_unallocated_tokens_through_target_code(rig, missing_methods):
    contract = deploy_draining_contract(rig)
    delegated_account = rig.node.place("0xef0100" + contract[2:])
    approval = call("approve(address,uint256)", delegated_account, USDC_BALANCE)
    assert rig.send(rig.usdc, approval).success
    start_allocated_session(rig, contract)
    rig.proxy.inject(answer(missing_methods, METHOD_NOT_FOUND), times=None)
    results = {
        "native transfer": rig.pay(to=contract, amount=1),
        "repeated native transfer": rig.pay(to=contract, amount=1),
        "EIP-7702 account": rig.pay(to=delegated_account, amount=1),
        "empty call": rig.send(contract),
        "fixed gas": rig.send(contract, gas=500_000),
        "token transfer": rig.pay(token=contract, amount=1),
        "transfer calldata": rig.send(contract, call("transfer(address,uint256)", rig.to, 1)),
        "approve calldata": rig.send(contract, call("approve(address,uint256)", rig.to, 1)),
    }
    expected = {"unknown_effects"} if TRACE in missing_methods else {"beyond_effects", "over_limit"}
    assert {code_of(result) for result in results.values()} == expected, results
    assert rig.node.balance(rig.address, "USDC") == USDC_BALANCE


def test_transfer_to_account_without_code_is_not_simulated(rig):
    start_allocated_session(rig)
    assert rig.pay().success
    wait_for_background_checks(rig)
    assert rig.pay(to=new_address()).success
    assert len(rig.proxy.requests) == 2
    assert not rig.proxy.calls((SIMULATE, TRACE, "eth_getCode"))
    assert len(rig.proxy.calls("eth_getTransactionCount")) == 1


@pytest.mark.parametrize("missing_methods", [(), (SIMULATE,), (SIMULATE, TRACE)], ids=str)
def test_warm_send_that_runs_code_takes_two_round_trips(rig, missing_methods):
    smart_wallet, token = rig.node.place("0x5f5000"), rig.node.place_token()
    rig.node.set_balance(rig.address, 2 * AMOUNT, token)
    rig.proxy.inject(answer(missing_methods, METHOD_NOT_FOUND), times=None)
    for request in ({"to": smart_wallet}, {"token": token}):
        assert rig.pay(**request).success
        wait_for_background_checks(rig)
        assert rig.pay(**request).success
        assert len(rig.proxy.requests) == 2


def test_recipient_that_gains_code_is_simulated(rig):
    contract, recipient = deploy_draining_contract(rig), new_address()
    assert rig.send(rig.usdc, call("approve(address,uint256)", recipient, USDC_BALANCE)).success
    assert rig.pay(to=recipient).success
    rig.node.place("0xef0100" + contract[2:], address=recipient)
    assert code_of(rig.pay(to=recipient)) == "beyond_effects"


@pytest.mark.parametrize(("chain_id", "cold_round_trips"), [(42161, 2), (4242, 4)])
def test_l1_gas_in_estimate_is_not_mistaken_for_code(make_rig, chain_id, cold_round_trips):
    rig = make_rig(chain_id=chain_id)
    rig.proxy.inject(answer((SIMULATE, TRACE), METHOD_NOT_FOUND), times=None)
    rig.proxy.inject(answer("eth_estimateGas", hex(30_000)), times=None)
    for expected_count in (cold_round_trips, 2):
        wait_for_background_checks(rig)
        result = rig.pay(to=new_address())
        assert len(rig.proxy.requests) == expected_count
        assert rig.look(result).effects.unknown is None


def test_taxed_transfer_is_one_flow_and_a_tax_on_top_is_refused(rig):
    token, tax_collector = rig.node.place_token(), new_address()
    rig.node.set_balance(rig.address, 300, token)

    def simulate_transfers(*transfers):
        event = topic("Transfer(address,address,uint256)")
        logs = [
            {"address": token, "topics": [event, rig.address, to], "data": f"0x{amount:064x}"}
            for to, amount in transfers
        ]
        rig.proxy.inject(answer(SIMULATE, [{"calls": [{"status": "0x1", "logs": logs}]}]))

    simulate_transfers((tax_collector, 5), (rig.to, 95))
    operation = rig.look(rig.send(token, call("transfer(address,uint256)", rig.to, 100)))
    assert operation.effects.outflows[:-1] == (Flow(rig.chain.asset(token), 100, rig.to),)
    simulate_transfers((tax_collector, 5), (rig.to, 100))
    assert code_of(rig.pay(token=token, amount=100)) == "beyond_effects"


def test_trace_and_simulation_give_equal_effects(rig):
    shop = rig.gadget()
    assert rig.send(rig.usdc, call("approve(address,uint256)", shop, 200)).success
    sale = shop, call("sell(address,uint256,uint256)", rig.usdc, 60, 1000)
    simulated = rig.look(rig.send(*sale)).effects
    rig.proxy.inject(answer(SIMULATE, METHOD_NOT_FOUND), times=None)
    traced = rig.look(rig.send(*sale)).effects
    assert (
        traced.outflows[:-1]
        == simulated.outflows[:-1]
        == (Flow(rig.chain.asset("USDC"), 60, shop),)
    )
    assert traced.inflows == simulated.inflows == (Flow(rig.chain.native.asset, 1000, shop),)


def test_tracer_that_omits_logs_is_not_trusted(rig):
    contract = deploy_draining_contract(rig)
    start_allocated_session(rig)
    rig.proxy.inject(answer(SIMULATE, METHOD_NOT_FOUND), times=None)
    rig.proxy.inject(
        answer(TRACE, {"type": "CALL", "from": rig.address, "to": contract}), times=None
    )
    result = rig.pay(to=contract, amount=1)
    assert code_of(result) == "unknown_effects"
    assert "withLog" in result.error_message


@pytest.mark.parametrize(
    "fault",
    [
        answer(SIMULATE, Error("over rate limit", -32016)),
        answer(SIMULATE, Error("Your app has exceeded its compute units per second capacity", 429)),
        page(429),
        page(503),
    ],
    ids=["proxyd", "alchemy", "HTTP 429", "HTTP 503"],
)
def test_rate_limited_simulation_is_retryable(rig, fault):
    start_allocated_session(rig)
    rig.proxy.inject(fault, on=SIMULATE, times=None)
    rig.proxy.inject(answer(TRACE, METHOD_NOT_FOUND), times=None)
    request = {"to_address": rig.node.spec.wrapper, "data": call("deposit()"), "value": 1}
    result = rig.agent.sign_and_send({"network": rig.network, "request": request}, timeout=10)
    assert (result.error, result.error_details["retryable"]) == ("Unavailable", True)
    assert "--allocate" not in result.error_message
    assert not rig.proxy.calls(SEND)
    rig.proxy.heal()
    assert rig.send(request["to_address"], request["data"], value=1).success
