"""Nodes that lack a block tag, an optional parameter, a method or historical state."""

import pytest

from tests.support.evm import new_address
from tests.support.evm_rig import BRIEF, SEND, call
from tests.support.providers import PROFILES, Provider
from tests.support.proxy import Error, answer, reset

pytestmark = pytest.mark.server

COUNT = "eth_getTransactionCount"


@pytest.fixture
def rig(make_rig):
    """A rig whose key another program also uses."""
    return make_rig(shared=True)


def send_from_other_program(rig, count):
    for _ in range(count):
        rig.node.send(rig.key, new_address(), 1)


@pytest.mark.parametrize("earlier_count", [0, 3])
@pytest.mark.parametrize(
    "pending_result", ["0x0", None, Error("invalid block tag", -32602)], ids=str
)
def test_stale_or_unsupported_pending_count(rig, pending_result, earlier_count):
    def override_pending(params, result):
        return pending_result if params[1] == "pending" else result

    rig.proxy.inject(answer(COUNT, override_pending, forward=True), times=None)
    for count in (earlier_count, 2, 2):
        send_from_other_program(rig, count)
        assert rig.pay().success
    assert len(rig.proxy.calls(SEND)) == 3
    rig.assert_sound(3)


def test_pending_transaction_of_other_program_keeps_its_nonce(rig):
    assert rig.pay().success
    rig.node.automine(False)
    rig.node.send(rig.key, new_address(), 1, wait=False)
    assert rig.look(rig.pay(wait=False)).step.sequence == 2


def test_estimate_without_block_parameter(rig):
    def reject_block_parameter(params, result):
        return Error("too many arguments, want at most 1", -32602) if params[1:] else result

    rig.proxy.inject(answer("eth_estimateGas", reject_block_parameter, forward=True), times=None)
    assert rig.pay().success
    assert rig.send(rig.gadget(), call("enter()")).success
    assert [len(each["params"]) for each in rig.proxy.calls("eth_estimateGas")] == [2, 1, 1]


def test_node_with_only_mandatory_methods_and_tags(rig):
    def reject_finalized(params, result):
        return Error("invalid block tag", -32602) if params[0] == "finalized" else result

    methods = "eth_maxPriorityFeePerGas", "eth_simulateV1", "debug_", SEND + "Sync"
    rig.proxy.inject(answer(methods, Error("Method not found", -32601)), times=None)
    rig.proxy.inject(answer("eth_getBlockByNumber", reject_finalized, forward=True), times=None)
    sent = rig.send(rig.gadget(), call("pay(address,uint256)", rig.address, 77))
    assert rig.look(sent).changes[0].amount == 77
    rig.node.mine(70)
    rig.clock.skipped += 3601
    rig.until(sent, lambda operation: operation.step.final)


def reject_historical_state(message):
    def replace_result(params, result):
        return result if params[1] in ("latest", "pending") else Error(message)

    return answer(("eth_getBalance", COUNT, "eth_call", "debug_"), replace_result, forward=True)


@pytest.mark.parametrize("provider", ["publicnode", "missing trie node", "header not found"])
@pytest.mark.parametrize("status", ["succeeded", "failed"])
def test_mined_call_ends_without_historical_state(rig, provider, status):
    gate = rig.gadget()
    rig.node.automine(False)
    sent = rig.send(gate, call("enter()"), wait=False)
    if status == "failed":
        rig.node.send(rig.node.wallet()[0], gate, data=call("close()"), tip=10**11, wait=False)
    rig.node.mine(110)
    is_profile = provider in PROFILES
    fault = Provider(PROFILES[provider]) if is_profile else reject_historical_state(provider)
    rig.proxy.inject(fault, times=None)
    assert rig.look(sent).status == status


def test_recent_replacement_is_proved_without_historical_state(rig):
    rig.node.mine(300)
    rig.proxy.inject(reset(), on=SEND, times=None)
    sent = rig.pay(timeout=BRIEF)
    other_hash = rig.node.send(rig.key, new_address(), 1)
    rig.node.mine(20)
    rig.proxy.heal()
    rig.proxy.inject(Provider(PROFILES["publicnode"]), times=None)
    assert rig.ends(sent, "failed").failure.facts["replaced_by"] == other_hash
    numbers = [each["params"][1] for each in rig.proxy.calls(COUNT)]
    assert min(int(each, 16) for each in numbers if each.startswith("0x")) > 221
