"""Faults between signing and finality. After each: one effect at most, and a true status."""

import pytest
from solders.hash import Hash

from agent_sdk_core import AgentError, RpcError
from agent_sdk_solana import landing
from tests.support.proxy import Error, Proxy, answer
from tests.support.solana_builders import LAMPORTS, code, pay, paying, sending, v0
from tests.support.solana_node import SolanaNode, new_address

EXPIRY = 151


@pytest.fixture(autouse=True)
def eager_rebroadcast(monkeypatch):
    monkeypatch.setattr(landing, "REBROADCAST_SECONDS", 0)


@pytest.fixture
def to():
    return new_address()


def signatures(node):
    return {str(each.signatures[0]) for each in node.received}


def status(agent, operation_id, wait=False):
    return agent.operation(operation_id, wait=wait).unwrap().status


def lost(agent, node, request, send="transfer"):
    """Send something that the node accepts and never forwards. Returns the operation's id."""
    node.freeze()
    node.dropping = True
    return getattr(agent, send)(request, wait=False).unwrap().internal_transaction_id


def test_a_dropped_transaction_is_sent_again_as_it_was(live, node, to):
    agent = live()
    operation = lost(agent, node, paying(to))
    node.dropping = False
    assert status(agent, operation, wait=True) == "succeeded"
    assert len(node.received) > len(signatures(node)) == 1
    assert node.balance(to) == LAMPORTS


def test_a_time_out_never_signs_again_and_a_retry_joins(live, node, to):
    agent, node.dropping = live(), True
    node.freeze()
    for _ in range(2):
        assert agent.transfer(paying(to), timeout=0.2).error == "Outcome unknown"
        node.advance(70)
    node.dropping = False
    assert agent.transfer(paying(to)).unwrap().replayed
    assert (len(signatures(node)), node.balance(to)) == (1, LAMPORTS)


@pytest.mark.parametrize("send", ["transfer", "sign_and_send"])
def test_a_proven_expiry_is_signed_again(live, node, wallet, to, send):
    agent = live()
    request = paying(to) if send == "transfer" else sending(v0(wallet, [pay(wallet, to, LAMPORTS)]))
    operation = lost(agent, node, request, send)
    node.advance(EXPIRY - 1)
    assert (status(agent, operation), len(signatures(node))) == ("pending", 1)
    node.advance(1)
    node.dropping = False
    assert status(agent, operation, wait=True) == "succeeded"
    assert (len(signatures(node)), node.balance(to)) == (2, LAMPORTS)
    [change] = agent.transactions().unwrap()
    assert change.transactionHash in node.landed


@pytest.mark.parametrize("later", [1, 1000])
def test_landing_in_the_last_valid_block_is_found(live, node, to, later):
    agent = live()
    operation = lost(agent, node, paying(to))
    node.advance(EXPIRY - 1)
    node.land(node.received[0])
    node.advance(later)
    node.dropping = False
    assert status(agent, operation, wait=True) == "succeeded"
    assert (len(signatures(node)), node.balance(to)) == (1, LAMPORTS)


def test_a_lagging_status_node_proves_nothing(live, node, to):
    agent = live()
    operation = lost(agent, node, paying(to))
    node.advance(EXPIRY - 1)
    node.land(node.received[0])
    node.advance(5)
    node.dropping, node.status_lag = False, 10
    assert [status(agent, operation) for _ in range(3)] == ["pending"] * 3
    node.status_lag = 0
    assert status(agent, operation, wait=True) == "succeeded"
    assert (len(signatures(node)), node.balance(to)) == (1, LAMPORTS)


@pytest.mark.parametrize("serves_blocks", [True, False])
def test_a_restart_after_history_is_pruned_stays_open(live, node, to, capsys, serves_blocks):
    agent = live()
    operation = lost(agent, node, paying(to))
    node.land(node.received[0])
    node.advance(1000)
    node.dropping, node.first_slot = False, node.slot() - 500
    if not serves_blocks:
        del node.methods["getBlock"]
    agent = live(session_id=agent.sessionId, previous="interrupted")
    assert agent.transfer(paying(to), timeout=0.1).error == "Outcome unknown"
    assert "full history" in capsys.readouterr().err
    node.first_slot = 0
    assert status(agent, operation, wait=True) == "succeeded"
    assert (len(signatures(node)), node.balance(to)) == (1, LAMPORTS)


@pytest.mark.parametrize("error", [-32005, -32011, -32016, -32019, -1])
@pytest.mark.parametrize("method", ["getSignatureStatuses", "getFirstAvailableBlock", "getBlock"])
def test_an_error_is_not_absence(live, node, to, method, error):
    agent = live()
    operation = lost(agent, node, paying(to))
    node.advance(EXPIRY)
    node.fault(method, lambda real: RpcError(error, "Not now"), times=100)
    assert (status(agent, operation), len(signatures(node))) == ("pending", 1)


def test_a_rehearsal_on_a_fork_is_not_repeated_on_the_real_chain(live, node, wallet, to):
    agent = live()
    operation = lost(agent, node, paying(to))
    with SolanaNode() as real:
        real.fund(wallet.pubkey(), 10 * LAMPORTS)
        real.advance(1000)
        agent = live(session_id=agent.sessionId, config={"RPC_SOLANA": real.url})
        assert status(agent, operation) == "pending"
        assert not real.received


def test_processed_is_not_final_and_not_expired(live, node, to):
    agent, node.confirmation = live(), "processed"
    unsure = agent.transfer(paying(to), timeout=0.2)
    node.advance(EXPIRY)
    assert status(agent, unsure.internal_transaction_id) == "pending"
    node.confirmation = "finalized"
    assert status(agent, unsure.internal_transaction_id) == "succeeded"
    assert node.balance(to) == LAMPORTS


def test_a_partly_signed_transaction_that_expires_has_failed(live, node, wallet, to):
    agent, sponsor = live(), node.new_wallet()
    message = v0(sponsor, [pay(wallet, to, LAMPORTS)], blockhash=node.latest())
    operation = lost(agent, node, sending(message, sponsor), "sign_and_send")
    node.advance(EXPIRY)
    node.dropping = False
    assert status(agent, operation, wait=True) == "failed"
    assert (len(signatures(node)), node.balance(to)) == (1, 0)


def test_a_cancelled_send_is_left_to_expire(live, node, to):
    agent = live()
    operation = lost(agent, node, paying(to))
    node.dropping = False
    agent.job.runtime.road.want([operation], "cancel")
    assert status(agent, operation) == "pending"
    node.advance(EXPIRY)
    assert status(agent, operation) == "cancelled"
    assert (len(node.received), node.balance(to)) == (1, 0)


def test_landing_with_an_error_costs_only_the_fee(live, node, wallet, to):
    agent = live()
    operation = lost(agent, node, paying(to, 9 * LAMPORTS))
    node.send([pay(wallet, new_address(), 5 * LAMPORTS)], wallet)
    node.dropping = False
    assert status(agent, operation, wait=True) == "failed"
    [(_, fee)] = agent.job.runtime.road.history()
    assert fee.is_gas
    assert node.balance(wallet.pubkey()) == 5 * LAMPORTS - 5_000 - fee.amount
    assert agent.job.runtime.road.find(operation).failure.code == "insufficient_funds"


def test_a_refusal_in_preflight_is_watched_until_it_expires(live, node, wallet, to):
    def drained_first(real):
        node.send([pay(wallet, new_address(), 5 * LAMPORTS)], wallet)
        return real()

    agent = live()
    node.freeze()
    node.fault("sendTransaction", drained_first)
    refused = agent.transfer(paying(to, 9 * LAMPORTS))
    assert (code(refused), refused.error) == ("insufficient_funds", "Transaction failed")
    assert status(agent, refused.internal_transaction_id) == "refused"
    node.advance(EXPIRY)
    assert status(agent, refused.internal_transaction_id) == "failed"
    assert len(node.received) == 1
    agent.transfer(paying(to)).unwrap()


def test_a_retry_on_other_terms_waits_until_the_refused_bytes_have_expired(live, node, wallet, to):
    agent, steps = live(), [pay(wallet, to, LAMPORTS)]
    node.freeze()
    node.fault("sendTransaction", lambda real: preflight("InsufficientFundsForFee"))
    assert not agent.sign_and_send(sending(v0(wallet, steps)), idempotency_key="k")
    again = sending(v0(wallet, steps, blockhash=Hash.new_unique()))
    assert not agent.sign_and_send(again, idempotency_key="k", timeout=0.2)
    assert not node.balance(to)
    node.advance(EXPIRY)
    paid = agent.sign_and_send(again, idempotency_key="k", wait=False).unwrap()
    assert (paid.replayed, node.balance(to)) == (False, LAMPORTS)


def preflight(err):
    return RpcError(-32002, "Transaction simulation failed", {"err": err, "logs": []})


@pytest.mark.parametrize("forwards", [True, False])
@pytest.mark.parametrize(
    "answer",
    [
        preflight("AlreadyProcessed"),
        preflight("BlockhashNotFound"),
        RpcError(-32005, "Node is behind by 42 slots"),
        RpcError(-32099, "Something new"),
        None,
        "another signature",
    ],
    ids=str,
)
def test_an_answer_that_is_no_refusal_decides_nothing(live, node, to, answer, forwards):
    node.fault("sendTransaction", lambda real: [forwards and real(), answer][1])
    live().transfer(paying(to)).unwrap()
    assert (len(signatures(node)), node.balance(to)) == (1, LAMPORTS)


def test_a_refusal_that_was_forwarded_anyway_is_corrected(live, node, to):
    agent = live()
    node.fault("sendTransaction", lambda real: [real(), preflight("AccountInUse")][1])
    assert agent.transfer(paying(to)).error == "Transaction failed"
    assert agent.transfer(paying(to)).unwrap().replayed
    assert node.balance(to) == LAMPORTS


def test_a_transaction_that_is_null_just_after_finality(live, node, to):
    agent = live()
    node.fault("getTransaction", lambda real: None, times=4)
    agent.transfer(paying(to, 5, "USDC")).unwrap()
    assert [change.amountRaw for change in agent.transactions().unwrap()] == ["5"]


def test_reads_wait_for_a_node_that_has_our_last_transaction(live, node, to):
    agent = live()
    node.freeze()
    agent.transfer(paying(to)).unwrap()
    node.advance(-3)
    answers = []

    def catching_up(real):
        answers.append(real())
        node.advance(3)
        return answers[0]

    node.fault("getMultipleAccounts", catching_up)
    agent.balance("solana").unwrap()
    assert answers[0].code == -32016


def test_an_endpoint_of_another_cluster_gets_no_transaction(live, node, wallet, to):
    with SolanaNode(genesis=new_address()) as devnet:
        devnet.fund(wallet.pubkey(), 5 * LAMPORTS)
        live(config={"RPC_SOLANA": f"{devnet.url}, {node.url}"}).transfer(paying(to)).unwrap()
        with pytest.raises(AgentError, match="AGENT_SDK_GENESIS_SOLANA"):
            live(config={"RPC_SOLANA": devnet.url}).transfer(paying(to)).unwrap()
        assert (devnet.received, node.balance(to)) == ([], LAMPORTS)
        meant = {"RPC_SOLANA": devnet.url, "GENESIS_SOLANA": devnet.genesis}
        live(config=meant).transfer(paying(to)).unwrap()
        assert devnet.balance(to) == LAMPORTS


@pytest.mark.parametrize("method", ["sendTransaction", "simulateTransaction"])
def test_an_endpoint_that_is_behind_is_passed_over(live, node, to, method):
    with Proxy(node.url) as sick:
        sick.inject(answer(method, Error("Node is behind by 420 slots", -32005)), times=None)
        agent = live(config={"RPC_SOLANA": f"{sick.url},{node.url}"})
        assert agent.transfer(paying(to), timeout=5).success
        assert len(sick.calls(method)) == 1
    assert node.balance(to) == LAMPORTS
