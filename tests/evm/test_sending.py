"""Sends on a healthy node: round trips, fees, checks before signing, and what they record."""

import pytest

from agent_sdk_evm.calldata import encode
from agent_sdk_evm.fees import OP_ORACLE
from agent_sdk_evm.networks import GWEI
from tests.support.evm import ETHER, new_address, wait_until
from tests.support.evm_rig import AMOUNT, SEND, call, code_of
from tests.support.proxy import Error, answer

pytestmark = pytest.mark.server

PAYER = """
import sys

def run(agent):
    paid = int(agent.memory.get("paid").data.value) if agent.memory.get("paid") else 0
    for token, amount in [(None, "0.01"), ("USDC", "12.5")]:
        request = {{"network": "ethereum:8453", "to": {to!r}, "token": token}}
        sent = agent.transfer(request | {{"amountFormatted": amount}}).unwrap()
        if agent.mode == "live":
            heavy = {{"web3", "eth_account", "eth_abi", "rlp", "eth_utils", "eth"}}
            assert not heavy & set(sys.modules)
        node = agent._runtime.chain("ethereum:8453").node
        print("gas", node.batch([("eth_getTransactionReceipt", [sent.tx_hash])])[0]["gasUsed"])
    agent.memory.set("paid", str(paid + 1)).unwrap()
    print("run", paid + 1, "holds", agent.balance("ethereum:8453", "USDC").unwrap().amount)
"""


def mined(rig, result):
    transaction = rig.node.rpc("eth_getTransactionByHash", result.unwrap().tx_hash)
    numbers = ("type", "gas", "gasPrice", "maxFeePerGas", "maxPriorityFeePerGas", "nonce")
    return {name: int(transaction[name], 16) for name in numbers if name in transaction}


def test_one_agent_pays_alike_on_paper_and_live(make_rig, make_project, cli):
    rig = make_rig(chain_id=8453)
    rig.node.set_balance(rig.address, 10_000 * 10**6, "USDC")
    folder = make_project(PAYER.format(to=rig.to), name="payer")
    live = ("--mode", "live", "--wallet", "env:KEY", "--allocate", "all")
    outputs = [
        [
            line
            for _ in range(2)
            for line in cli("run", folder, *flags, env={"KEY": rig.key}).stdout.splitlines()
            if line.startswith(("gas", "run"))
        ]
        for flags in ((), live)
    ]
    assert outputs[0] == outputs[1]
    assert outputs[0][-1] == "run 2 holds 9975000000"
    assert (rig.node.balance(rig.to), rig.node.balance(rig.to, "USDC")) == (ETHER // 50, 25 * 10**6)


def test_a_send_takes_two_round_trips_even_when_cold(make_rig):
    rig = make_rig(chain_id=8453)
    rig.node.set_balance(rig.address, AMOUNT, "USDC")
    assert rig.pay().success
    assert len(rig.proxy.requests) == 2
    rig.clock.skipped -= 10**4  # So that the look for reorgs, beside the job, is not due.
    assert rig.pay(token="usdc").success
    assert len(rig.proxy.requests) == 4


def test_a_send_takes_three_where_the_node_has_no_sync_send(rig):
    def once_mined(params, tx_hash):
        wait_until(lambda: rig.node.receipt(tx_hash))
        return tx_hash

    rig.proxy.inject(answer(SEND + "Sync", Error("Method not found", -32601)), times=None)
    rig.proxy.inject(answer(SEND, once_mined, forward=True), times=None)
    assert rig.pay().success
    rig.clock.skipped -= 10**4
    rig.proxy.requests.clear()
    assert rig.pay().success
    assert len(rig.proxy.requests) == 3


def test_every_spelling_of_the_native_token(rig):
    mixed = "0xEeeeeEeeeEeEeeEeEeEeeEEEeeeeEeeeeeeeEEeE"
    spellings = (None, "0x" + "00" * 20, mixed, mixed.lower(), " eth ")
    assert all(rig.pay(token=each) for each in spellings)
    assert rig.node.balance(rig.to) == len(spellings) * AMOUNT


def test_fees_on_a_chain_without_eip_1559(make_rig):
    rig = make_rig("--hardfork", "berlin", "--gas-price", 3 * GWEI, chain_id=4242)
    sent = mined(rig, rig.pay())
    assert (sent["type"], sent["gasPrice"]) == (0, 3 * GWEI)
    assert mined(rig, rig.send(rig.to, max_fee_per_gas=90 * GWEI))["gasPrice"] == 3 * GWEI


def test_polygons_floor_is_applied_before_the_max_fee(make_rig):
    rig = make_rig(chain_id=137)
    sent = mined(rig, rig.pay())
    assert sent["maxPriorityFeePerGas"] == 25 * GWEI
    assert 27 * GWEI <= sent["maxFeePerGas"] < 28 * GWEI


def test_a_floor_that_only_the_refusal_names_is_met(rig):
    first = []

    def demanding(params, _):
        first.append(params)
        if params == first[0]:
            return Error("transaction underpriced: gas tip cap 1, minimum needed 30000000000")
        return rig.node.rpc(SEND, *params)

    rig.proxy.inject(answer(SEND, demanding), times=None)
    assert mined(rig, rig.pay())["maxPriorityFeePerGas"] == 30 * GWEI


def test_a_rollups_fees_count_against_the_balance(make_rig):
    rig = make_rig(chain_id=8453)
    # An oracle that answers 1 ether to every call: as the L1 fee, and as the operator fee.
    rig.node.place("0x670de0b6b3a76400005f5260205ff3", address=OP_ORACLE)
    assert code_of(rig.pay()) == "fee_too_high"
    rig.next_job(MAX_FEE_GWEI_8453=10**6)
    assert code_of(rig.pay(amount=98 * ETHER + ETHER // 2)) == "insufficient_funds"
    [fee] = rig.look(rig.pay()).effects.fees
    assert 2 * ETHER < fee.amount < 2 * ETHER + 10**15


def test_the_default_ceiling_and_its_setting(rig):
    rig.node.rpc("anvil_setNextBlockBaseFeePerGas", hex(600 * GWEI))
    rig.node.mine()
    refused = rig.pay()
    assert (refused.error, code_of(refused)) == ("Refused", "fee_too_high")
    assert "AGENT_SDK_MAX_FEE_GWEI_1" in refused.error_message
    rig.next_job(MAX_FEE_GWEI="700")
    assert mined(rig, rig.pay())["maxFeePerGas"] == 700 * GWEI


def test_bumps_stop_once_the_fee_is_not_the_cause(make_rig):
    rig = make_rig(config={"BUMP_SECONDS": 30})
    rig.node.automine(False)
    sent = rig.pay(wait=False)
    for _ in range(20):
        rig.clock.skipped += 31
        tips = [each.notes["tip"] for each in rig.look(sent).step.attempts]
    assert 4 * GWEI <= max(tips) < 4.5 * GWEI
    assert tips == sorted(set(tips))


def test_a_bump_raises_the_gas_limit_if_a_new_estimate_asks(make_rig):
    rig = make_rig(chain_id=8453)
    rig.node.automine(False)
    sent = rig.pay(wait=False)
    rig.proxy.inject(answer("eth_estimateGas", hex(204_600)))
    [operation] = rig.road.want([sent.internal_transaction_id], "bump")
    assert [each.notes["gas"] for each in operation.step.attempts] == [21_000, 255_750]


def test_the_requests_own_gas_fees_and_nonce(rig):
    fields = {"gas": 30_000, "max_fee_per_gas": 9 * GWEI, "max_priority_fee_per_gas": 7, "nonce": 0}
    sent = mined(rig, rig.send(rig.to, **fields))
    assert (sent["gas"], sent["maxFeePerGas"], sent["maxPriorityFeePerGas"]) == (
        30_000,
        9 * GWEI,
        7,
    )
    assert code_of(rig.send(rig.to, nonce=5)) == "wrong_nonce"
    assert code_of(rig.send(rig.to, gas=100)) == "gas_too_low"
    assert code_of(rig.send(rig.to, max_fee_per_gas=1)) == "fee_too_low"
    assert rig.node.count(rig.address) == 1


def test_what_would_fail_is_never_signed(rig):
    gadget = rig.gadget()
    assert rig.send(gadget, call("close()")).success
    rig.proxy.requests.clear()
    reverted = rig.send(gadget, call("enter()"))
    assert (code_of(reverted), reverted.error_details["reason"]) == (
        "reverted",
        "The gate is closed",
    )
    assert "gas included" in rig.pay(amount=rig.node.balance(rig.address)).error_message
    assert "holds 0 USDC" in rig.pay(token="USDC").error_message
    assert code_of(rig.pay(token=new_address())) == "not_a_token"
    assert "no built-in token 'usdcc'" in rig.pay(token="usdcc").error_message
    assert (
        "returns false"
        in rig.send(gadget, call("transfer(address,uint256)", rig.to, 1)).error_message
    )
    rows = [{"network": rig.network, "to": rig.to, "amount": 40 * ETHER}] * 3
    assert [code_of(each) for each in rig.agent.transfer(rows)][1:] == [
        "list_refused",
        "insufficient_funds",
    ]
    assert not rig.proxy.calls(SEND)


@pytest.mark.parametrize(
    ("network", "hint"),
    [("ethereum:999", "AGENT_SDK_RPC_999"), ("ethereum", "ethereum:8453 (Base)")],
)
def test_an_unknown_network(rig, network, hint):
    result = rig.agent.transfer({"network": network, "to": rig.to, "amount": 1})
    assert code_of(result) == "unknown_network"
    assert hint in result.error_message


def test_a_real_chains_tokens_are_remembered_across_jobs(rig):
    rig.proxy.inject(answer("hardhat_metadata", Error("Method not found", -32601)), times=None)
    token = rig.node.place_token("PEPE", 9)
    rig.node.set_balance(rig.address, AMOUNT, token)
    assert rig.pay(token=token).unwrap().transaction_url.startswith("https://etherscan.io/tx/0x")
    [change] = rig.agent.transactions().unwrap()
    assert (change.amount, change.token) == ("0.000012345", token)
    rig.next_job()
    assert rig.agent.balance(rig.network).success
    rig.node.place("0x", address=token)
    assert rig.agent.token(rig.network, token).unwrap().symbol == "PEPE"


def test_a_busy_node_does_not_make_a_token_unknown(rig):
    token = rig.node.place_token("PEPE", 9)
    rig.proxy.inject(answer("eth_call", Error("upstream failure")))
    assert code_of(rig.agent.token(rig.network, token)) == "node_error"
    assert rig.agent.token(rig.network, token).unwrap().decimals == 9


def test_wrapping_and_nfts_reach_the_history_and_positions(rig):
    wrapper, gadget = rig.node.spec.wrapper, rig.gadget()
    assert rig.send(wrapper, call("deposit()"), value=500).success
    assert rig.send(wrapper, call("withdraw(uint256)", 200)).success
    assert rig.send(gadget, call("mint(uint256)", 7)).success
    assert [
        (c.tokenType, c.amountRaw, c.to == rig.address) for c in rig.agent.transactions().unwrap()
    ] == [
        ("native", "500", False),
        ("ERC20", "500", True),
        ("ERC20", "200", False),
        ("native", "200", True),
        ("ERC721", "1", True),
    ]
    positions = rig.agent.get_current_positions().unwrap().positions
    held = {(each.assetAddress, each.tokenId): each.currentQty for each in positions}
    assert (held[wrapper, None], held[gadget, "7"]) == ("300", "1")


@pytest.mark.parametrize("has_traces", [True, False])
def test_ether_paid_out_with_no_log_is_found(rig, has_traces):
    if not has_traces:
        rig.proxy.inject(answer("debug_", Error("Method not found", -32601)), times=None)
    gadget, (relayer, _) = rig.gadget(), rig.node.wallet()
    payout = call("pay(address,uint256)", rig.address, 77)
    [own, _] = rig.look(rig.send(gadget, payout)).changes
    [foreign] = rig.chain.changes(rig.node.send(relayer, gadget, data=payout), rig.address)
    for change in (own, foreign):
        assert (change.direction, change.amount, change.sender) == ("in", 77, gadget)
    assert rig.chain.changes(encode("0x", 1), rig.address) is None


def test_a_strangers_deposit_in_the_same_block_is_no_payout(rig):
    rig.proxy.inject(answer("debug_", Error("Method not found", -32601)), times=None)
    rig.node.automine(False)
    sent = rig.send(rig.gadget(), call("pay(address,uint256)", rig.address, 77), wait=False)
    rig.node.send(rig.node.wallet()[0], rig.address, 1000, wait=False)
    rig.node.mine()
    assert rig.ends(sent, "succeeded").changes[0].amount == 77


def test_a_payout_that_cannot_be_told_apart_is_not_guessed(rig, capsys):
    rig.proxy.inject(answer("debug_", Error("Method not found", -32601)), times=None)
    rig.node.automine(False)
    payout = rig.gadget(), call("pay(address,uint256)", rig.address, 10**17)
    sends = [rig.send(*payout, wait=False) for _ in range(2)]
    rig.node.mine()
    assert [change.is_gas for each in sends for change in rig.look(each).changes] == [True, True]
    assert "may be incomplete" in capsys.readouterr().err


def test_a_call_that_needs_a_new_slot_by_the_time_it_is_mined_has_the_gas(rig):
    token = rig.node.place_token()
    rig.node.set_balance(rig.address, 10 * AMOUNT, token)
    rig.node.set_balance(rig.to, 1, token)
    rig.proxy.inject(lambda _: rig.node.set_balance(rig.to, 0, token), on=SEND)
    rig.pay(token=token).unwrap()
    assert rig.node.balance(rig.to, token) == AMOUNT
