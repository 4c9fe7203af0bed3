"""Lag, fee spikes, reorgs, other users of the key, and forks."""

import pytest
from eth_account import Account

from agent_sdk_core import at_once
from agent_sdk_evm.networks import GWEI
from tests.support.evm import ETHER, Anvil, new_address, wait_until
from tests.support.evm_rig import AMOUNT, BRIEF, RECEIPT, SEND, call, code_of
from tests.support.proxy import Error, answer, reset

pytestmark = pytest.mark.server

COUNT = "eth_getTransactionCount"


def pool_as_the_only_one(rig, attempt):
    rig.node.rpc("anvil_dropAllTransactions")
    rig.node.rpc(SEND, attempt.payload)


def test_fifty_sends_from_eight_threads(make_rig):
    rig = make_rig("--block-time", "0.05")
    assert all(at_once(lambda _: all(rig.pay() for _ in range(6)), range(8)))
    assert rig.pay()
    assert rig.pay()
    assert rig.node.balance(rig.to) == 50 * AMOUNT
    assert rig.node.count(rig.address) == 50


def test_a_stale_nonce(rig):
    assert rig.pay().success
    rig.proxy.inject(answer(COUNT, "0x0"), times=None)
    assert rig.pay().success
    rig.assert_sound(2)


def test_a_used_nonce_with_no_receipt_stays_open(rig):
    rig.proxy.inject(answer(SEND, "0x" + "00" * 32, forward=True))
    rig.proxy.inject(answer(RECEIPT, None), times=None)
    sent = rig.pay(timeout=BRIEF)
    assert code_of(sent) == "outcome_unknown"
    wait_until(lambda: rig.node.count(rig.address) == 1)
    rig.node.mine(100)
    rig.clock.skipped += 45 * 60
    assert rig.look(sent).status == "pending"
    assert any(each["params"][1] is True for each in rig.proxy.calls("eth_getBlockByNumber"))
    rig.proxy.heal()
    rig.ends(sent, "succeeded")
    rig.assert_sound(1)


def test_a_head_that_goes_backwards_is_waited_for(rig):
    assert rig.pay().success
    rig.proxy.inject(answer("eth_blockNumber", "0x0"), times=3)
    assert rig.pay().success
    rig.proxy.inject(answer("eth_blockNumber", "0x0"), times=None)
    assert code_of(rig.pay()) == "node_behind"
    rig.assert_sound(2)


def test_an_estimate_waits_for_the_block_of_the_approval(rig):
    token, shop = rig.node.spec.addresses["USDC"], rig.gadget()
    rig.node.set_balance(rig.address, 100, token)
    before = rig.node.rpc("eth_blockNumber")
    assert rig.send(token, call("approve(address,uint256)", shop, 100)).success

    def lagging(request):
        for each in request.calls:
            each["params"] = [before if param == "latest" else param for param in each["params"]]
        return answer("eth_blockNumber", before)(request)

    rig.proxy.inject(lagging, on="eth_estimateGas", times=2)
    assert rig.send(shop, call("sell(address,uint256,uint256)", token, 100, 1)).success
    assert rig.proxy.unspent == 0


def test_a_base_fee_spike_is_met_by_a_bump(make_rig):
    rig = make_rig(config={"BUMP_SECONDS": 30})
    rig.node.automine(False)
    sent = rig.pay(wait=False)
    rig.node.rpc("anvil_setNextBlockBaseFeePerGas", hex(50 * GWEI))
    rig.node.mine()
    assert rig.node.count(rig.address) == 0
    rig.clock.skipped += 30
    rig.until(sent, lambda operation: len(operation.step.attempts) > 1)
    rig.node.mine()
    assert rig.ends(sent, "succeeded").reference != sent.tx_hash
    rig.assert_sound(1)


@pytest.mark.parametrize("wish", ["bump", "cancel"])
@pytest.mark.parametrize("original_wins", [True, False])
def test_the_chain_decides_between_attempts(rig, wish, original_wins):
    rig.node.automine(False)
    sent = rig.pay(wait=False)
    [operation] = rig.road.want([sent.internal_transaction_id], wish)
    original, replacement = operation.step.attempts
    assert rig.node.rpc("eth_getTransactionByHash", replacement.reference)
    if original_wins:
        pool_as_the_only_one(rig, original)
    rig.node.mine()
    is_paid = original_wins or wish == "bump"
    ended = rig.ends(sent, "succeeded" if is_paid else "cancelled")
    assert ended.reference == (original if original_wins else replacement).reference
    rig.assert_sound(int(is_paid))


def test_a_locked_key_skips_the_bump_and_still_looks(make_rig, monkeypatch):
    rig = make_rig(config={"BUMP_SECONDS": 0})
    rig.node.automine(False)
    sent = rig.pay(wait=False)
    monkeypatch.delenv(rig.agent.job.runtime.session.wallets["ethereum"].removeprefix("env:"))
    rig.next_job()
    assert len(rig.look(sent).step.attempts) == 1
    rig.node.mine()
    rig.ends(sent, "succeeded")


@pytest.mark.parametrize("included_again", [True, False])
def test_a_reorg(rig, included_again):
    rig.node.mine(3)
    sent = rig.pay()
    [attempt], old = rig.look(sent).step.attempts, rig.node.receipt(sent.tx_hash)
    rig.node.rpc("anvil_reorg", 2, [[attempt.payload, 0]] if included_again else [])
    assert rig.node.balance(rig.to) == included_again * AMOUNT
    rig.until(sent, lambda o: o.ended and o.step.notes["block_hash"] != old["blockHash"])
    assert not rig.look(sent).step.final
    rig.node.mine(100)
    operation = rig.until(sent, lambda each: each.step.final)
    assert operation.step.notes["block_hash"] == rig.node.receipt(sent.tx_hash)["blockHash"]
    rig.assert_sound(1)


def test_a_reorg_that_changes_the_outcome_corrects_the_history(rig, capsys):
    shop = rig.gadget()
    rig.node.mine(2)
    sent = rig.send(shop, call("pay(address,uint256)", rig.address, 7))
    assert [each.amountRaw for each in rig.agent.transactions().unwrap()] == ["7"]
    rig.node.rpc("anvil_reorg", 1, [])
    rig.node.set_balance(shop, 0)
    operation = rig.until(sent, lambda each: each.status == "failed")
    assert operation.failure.code == "reverted"
    assert rig.agent.transactions().unwrap() == []
    assert "changed its outcome" in capsys.readouterr().err
    rig.assert_sound(0)


def test_a_failure_that_is_reorganised_away_is_cancelled_not_paid(rig):
    gate, (other, _) = rig.gadget(), rig.node.wallet()
    rig.node.mine(2)
    rig.node.automine(False)
    sent = rig.send(gate, call("enter()"), wait=False)
    rig.node.send(other, gate, data=call("close()"), tip=100 * GWEI, wait=False)
    rig.node.mine()
    assert rig.ends(sent, "failed").failure.facts["reason"] == "The gate is closed"
    rig.node.rpc("anvil_reorg", 1, [])
    rig.node.automine(True)
    operation = rig.until(sent, lambda o: o.ended and o.failure.code == "reorganised")
    assert operation.step.attempts[-1].cancels
    assert rig.node.call(gate, call("entries()")) == 0
    rig.assert_sound(0)


def test_a_receipt_with_a_zero_block_hash_is_not_mined(rig):
    def unsealed(_, receipt):
        return receipt and receipt | {"blockHash": "0x" + "00" * 32}

    rig.proxy.inject(answer((SEND + "Sync", RECEIPT), unsealed, forward=True), times=None)
    sent = rig.pay(timeout=BRIEF)
    assert code_of(sent) == "outcome_unknown"
    rig.proxy.heal()
    rig.ends(sent, "succeeded")
    rig.assert_sound(1)


def test_hundreds_of_unfinal_steps_cost_a_handful_of_calls(rig):
    row = {"network": rig.network, "to": rig.to, "amount": AMOUNT}
    for _ in range(10):
        assert all(rig.agent.transfer([row] * 20, timeout=1200))
    rig.next_job()
    rig.next_job()
    rig.road.finish(ran_to_end=False)
    rig.proxy.requests.clear()
    rig.next_job()
    rig.road.finish(ran_to_end=False)
    assert 0 < len(rig.proxy.calls("eth_")) < 15
    rig.node.mine(100)
    rig.next_job()
    rig.road.finish(ran_to_end=False)
    assert rig.agent.job.runtime.journal.awaiting_finality(500) == []


def lose_a_send_and_use_its_nonce(rig):
    rig.proxy.inject(reset(), on=SEND, times=None)
    sent = rig.pay(timeout=BRIEF, key="rent")
    assert code_of(sent) == "outcome_unknown"
    rig.node.mine(37)
    rival = rig.node.send(rig.key, new_address(), 1)
    rig.node.mine(45)
    rig.proxy.heal()
    return sent, rival


def test_another_program_uses_our_nonce_while_we_are_down(rig):
    sent, rival = lose_a_send_and_use_its_nonce(rig)
    rig.next_job()
    failure = rig.ends(sent, "failed").failure
    assert (failure.code, failure.facts["replaced_by"]) == ("replaced", rival)
    assert code_of(rig.pay()) == "journal_behind"
    rig.adopt_wallet()
    rig.assert_sound(0)
    assert code_of(rig.pay(key="rent")) == "failure_not_final"
    rig.node.mine(100)
    assert not rig.pay(key="rent").unwrap().replayed
    rig.assert_sound(1)


def test_an_eip_7702_authorisation_uses_our_nonce(rig):
    rig.proxy.inject(reset(), on=SEND, times=None)
    sent = rig.pay(timeout=BRIEF)
    grant = Account.sign_authorization({"chainId": 1, "address": rig.gadget(), "nonce": 0}, rig.key)
    fees = {"gas": 100_000, "maxFeePerGas": 10 * GWEI, "maxPriorityFeePerGas": GWEI}
    upgrade = {"chainId": 1, "nonce": 0, "to": new_address(), "authorizationList": [grant]}
    signed = Account.sign_transaction(upgrade | fees, rig.node.wallet()[0])
    rival = rig.node.rpc(SEND + "Sync", signed.raw_transaction.to_0x_hex())["transactionHash"]
    rig.proxy.heal()
    assert rig.ends(sent, "failed").failure.facts["replaced_by"] == rival
    rig.adopt_wallet()
    rig.assert_sound(0)


def test_a_pruned_node_proves_no_replacement(rig, capsys):
    sent, _ = lose_a_send_and_use_its_nonce(rig)

    def pruned(params, count):
        is_old = params[1].startswith("0x") and int(params[1], 16) < 60
        return Error("missing trie node") if is_old else count

    rig.proxy.inject(answer(COUNT, pruned, forward=True), times=None)
    rig.next_job()
    assert rig.look(sent).status == "unknown"
    assert "archive node" in capsys.readouterr().err
    assert rig.pay(to=new_address()).success


def test_a_refused_send_gives_its_nonce_to_the_next(rig):
    rig.proxy.inject(answer(SEND, Error("insufficient funds")))
    refused = rig.pay(key="first")
    assert code_of(refused) == "insufficient_funds"
    # Equal in all but its key, and with no history on the node to search.
    assert rig.pay(key="second").success
    rig.proxy.inject(
        answer(COUNT, lambda p, n: n if p[1] == "latest" else Error("pruned"), forward=True),
        times=None,
    )
    assert rig.ends(refused, "failed").failure.code == "insufficient_funds"
    assert rig.node.count(rig.address) == 1
    rig.assert_sound(1)


def test_a_refused_send_that_lands_after_all_is_corrected(rig):
    rig.proxy.inject(answer(SEND, Error("insufficient funds")))
    refused = rig.pay()
    for _ in range(3):
        rig.clock.skipped += 100
        assert rig.look(refused).status == "refused"
    assert len(rig.proxy.calls(SEND)) == 1
    rig.node.rpc(SEND, rig.look(refused).step.attempts[0].payload)
    wait_until(lambda: not rig.agent.operations().unwrap())
    assert rig.pay().unwrap().replayed
    rig.assert_sound(1)


@pytest.mark.parametrize("lands_meanwhile", [False, True])
def test_a_refused_send_that_is_retried_late_or_on_other_terms_pays_once(rig, lands_meanwhile):
    for retry in (
        lambda: rig.send(rig.to, value=AMOUNT, gas=30_000),
        lambda: setattr(rig.clock, "skipped", 3600) or rig.send(rig.to, value=AMOUNT),
    ):
        rig.proxy.inject(answer(SEND, Error("insufficient funds")))
        first = rig.look(rig.send(rig.to, value=AMOUNT)).step.attempts[0].payload
        if lands_meanwhile:
            rig.proxy.inject(lambda _, raw=first: rig.node.rpc(SEND, raw) and None, on=SEND)
        else:
            assert code_of(retry()) == "failure_not_final"
            rig.node.mine(100)
        assert retry().unwrap().replayed == lands_meanwhile
    rig.assert_sound(2)


def test_a_gap_is_filled_at_once(rig):
    seen = []

    def refuse_the_first(params, _):
        seen.append(params)
        return Error("intrinsic gas too low") if len(seen) == 1 else rig.node.rpc(SEND, *params)

    rig.proxy.inject(answer(SEND, refuse_the_first))
    row = {"network": rig.network, "to": rig.to, "amount": AMOUNT}
    results = rig.agent.transfer([row] * 3, timeout=1200)
    assert [each.success for each in results] == [False, True, True]
    assert rig.ends(results[0], "failed").step.attempts[-1].cancels
    rig.assert_sound(2)


def test_recorded_bytes_that_can_no_longer_be_paid_for_do_not_jam_the_wallet(rig):
    rig.proxy.inject(reset(), on=SEND, times=None)
    sent = rig.pay(amount=50 * ETHER, timeout=BRIEF)
    rig.node.set_balance(rig.address, ETHER)
    rig.proxy.heal()
    assert rig.ends(sent, "failed").failure.code == "insufficient_funds"
    rig.assert_sound(0)


def test_another_sessions_unsent_bytes_are_pushed_on(rig):
    first = rig.agent
    second = rig.new_session(name="other")
    rig.proxy.inject(reset(), on=SEND, times=None)
    stuck = rig.pay(timeout=BRIEF)
    rig.proxy.heal()
    rig.agent = second
    assert rig.pay(to=new_address()).success
    rig.agent = first
    rig.ends(stuck, "succeeded")
    rig.assert_sound(1)


def test_a_call_that_passes_simulation_and_reverts_when_mined(rig):
    gate, (other, _) = rig.gadget(), rig.node.wallet()

    def front_run(request):
        rig.node.send(other, gate, data=call("close()"))

    rig.proxy.inject(front_run, on=SEND)
    result = rig.send(gate, call("enter()"))
    assert (result.error, code_of(result)) == ("Transaction failed", "reverted")
    assert "The gate is closed" in result.error_message
    assert rig.node.receipt(result.tx_hash)["status"] == "0x0"
    assert rig.road.moved() == {rig.chain.native.asset: rig.node.balance(rig.address) - 100 * ETHER}
    rig.assert_sound(0)


@pytest.mark.parametrize("fork_is_known", [True, False], ids=["by instance", "by block"])
def test_a_rehearsal_on_a_fork_is_not_resumed_on_the_real_chain(rig, fork_is_known, capsys):
    as_a_real_node = answer("hardhat_metadata", Error("Method not found", -32601))
    rig.proxy.inject(as_a_real_node, times=None)
    rig.node.mine()
    with Anvil(
        "--fork-url", rig.node.url, "--no-storage-caching", "--no-mining", chain_id=1
    ) as fork:
        rig.proxy.upstream = fork.url
        if fork_is_known:
            rig.proxy.heal()
        else:
            fork.mine()
        rehearsed = rig.pay(wait=False)
        assert rehearsed.success
    rig.proxy.upstream = rig.node.url
    rig.proxy.inject(as_a_real_node, times=None)
    rig.next_job()
    assert rig.look(rehearsed).status == "pending"
    assert "another copy" in capsys.readouterr().err
    if not fork_is_known:
        rig.road.want([rehearsed.internal_transaction_id], "cancel")
        rig.ends(rehearsed, "cancelled")
    assert rig.pay(to=new_address()).success
    assert rig.node.balance(rig.to) == 0


def test_a_send_whose_recorded_block_is_reorganised_away_does_not_jam_the_wallet(make_rig):
    rig = make_rig(config={"BUMP_SECONDS": 30})
    as_a_real_node = answer("hardhat_metadata", Error("Method not found", -32601))
    rig.proxy.inject(as_a_real_node, times=None)
    rig.node.mine(2)
    rig.node.send(rig.node.wallet()[0], new_address(), 1)
    sent = rig.pay()
    rig.road.finish(ran_to_end=True)
    rig.node.rpc("anvil_reorg", 2, [])
    rig.next_job()
    rig.road.finish(ran_to_end=False)
    rig.clock.skipped += 60
    assert rig.look(sent).status == "pending"
    assert rig.pay(to=new_address(), timeout=120).success
    assert rig.ends(sent, "failed").failure.code == "other_chain"
    assert (rig.node.balance(rig.to), rig.node.count(rig.address)) == (0, 2)


def test_a_transfer_that_returns_false_when_mined_has_failed(rig):
    token = rig.node.place_token()
    rig.node.set_balance(rig.address, AMOUNT, token)
    refusing = rig.node.rpc("eth_getCode", rig.gadget(), "latest")
    rig.proxy.inject(lambda _: rig.node.place(refusing, address=token) and None, on=SEND)
    result = rig.pay(token=token)
    assert (result.error, code_of(result)) == ("Transaction failed", "reverted")
    assert "returned false" in result.error_message
    assert rig.node.receipt(result.tx_hash)["status"] == "0x1"


def test_a_receipt_that_lacks_its_logs_proves_no_failure(rig):
    token = rig.node.place_token()
    rig.node.set_balance(rig.address, AMOUNT, token)
    bare = answer((SEND + "Sync", RECEIPT), lambda _, r: r and r | {"logs": []}, forward=True)
    rig.proxy.inject(bare, times=None)
    assert rig.pay(token=token).success
    assert rig.node.balance(rig.to, token) == AMOUNT
