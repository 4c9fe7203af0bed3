"""Endpoints that limit or lack an RPC method."""

import pytest

from agent_sdk_solana import rpc
from tests.support.providers import Rejection
from tests.support.proxy import Error, Proxy, Reply, answer, page
from tests.support.solana_builders import LAMPORTS, pay, paying, sending, v0
from tests.support.solana_node import USDC, new_address
from tests.support.toy_venue import SkippingClock

NO_HISTORY = Error("Transaction history is not available from this node", -32011)
NO_METHOD = Error("Method not found", -32601)
EXPIRY_BLOCKS = 151


@pytest.fixture
def proxy(node):
    with Proxy(node.url) as proxy:
        yield proxy


@pytest.fixture
def agent(live, proxy):
    return live(config={"RPC_SOLANA": proxy.url}, clock=SkippingClock())


def create_usdc_rows(recipients):
    return [{"network": "solana", "to": to, "token": "USDC", "amount": 7} for to in recipients]


def send_and_expire(agent, node, to):
    """Send a transfer that the node drops, and let its blockhash expire."""
    node.freeze()
    node.dropping = True
    operation_id = agent.transfer(paying(to), wait=False).unwrap().internal_transaction_id
    node.advance(EXPIRY_BLOCKS)
    node.dropping = False
    return operation_id


def test_default_endpoint_is_the_official_one():
    assert rpc.PUBLIC_URL == "https://api.mainnet.solana.com"


@pytest.mark.parametrize(
    ("limit", "rejection"),
    [
        (5, Rejection(413, -32615, "getMultipleAccounts is limited to a 5 range")),
        (20, Rejection(200, -32602, "Too many inputs provided; max 20")),
        (0, Rejection(200, -32601, "Method not found")),
    ],
)
def test_account_limit_is_learned(agent, node, proxy, limit, rejection):
    def limit_accounts(request):
        calls = [call for call in request.calls if call["method"] == "getMultipleAccounts"]
        if any(len(call["params"][0]) > limit for call in calls):
            return Reply.of(rejection.format(request.calls[0]["id"]), rejection.status)
        return None

    def get_account_info(address, options):
        result = node.get_multiple_accounts([address], options)
        return result | {"value": result["value"][0]}

    node.methods["getAccountInfo"] = get_account_info
    proxy.inject(limit_accounts, times=None)
    recipients = [new_address() for _ in range(12)]
    assert all(agent.transfer(create_usdc_rows(recipients)))
    assert {node.balance(to, USDC) for to in recipients} == {7}
    proxy.requests.clear()
    assert all(agent.transfer(create_usdc_rows(recipients)))
    assert all(len(call["params"][0]) <= limit for call in proxy.calls("getMultipleAccounts"))


def test_forbidden_fee_method_does_not_block_a_transfer(agent, proxy):
    proxy.inject(page(403), on="getRecentPrioritizationFees", times=None)
    assert agent.transfer(paying(new_address()))


def test_blockhash_is_requested_last(agent, proxy):
    assert all(agent.transfer(create_usdc_rows([new_address(), new_address()])))
    [request] = [each for each in proxy.requests if each.matches("simulateTransaction")]
    assert request.methods[-1] == "getLatestBlockhash"


@pytest.mark.parametrize("error", [NO_HISTORY, NO_METHOD])
def test_token_transfers_end_without_get_transaction(agent, node, wallet, proxy, error):
    proxy.inject(answer("getTransaction", error), times=None)
    to, lamports = new_address(), node.balance(wallet.pubkey())
    assert all(agent.transfer(create_usdc_rows([to, to])))
    changes = [change for _, change in agent.job.runtime.road.history()]
    assert [(c.recipient, c.amount) for c in changes if not c.is_gas] == [(to, 7), (to, 7)]
    assert sum(c.amount for c in changes if c.is_gas) == lamports - node.balance(wallet.pubkey())


def test_failed_transfer_ends_without_get_transaction(agent, node, wallet, proxy):
    proxy.inject(answer("getTransaction", NO_HISTORY), times=None)
    node.dropping = True
    sent = agent.transfer(paying(new_address(), 9 * LAMPORTS), wait=False).unwrap()
    node.send([pay(wallet, new_address(), 5 * LAMPORTS)], wallet)
    lamports = node.balance(wallet.pubkey())
    node.land(node.received[-1])
    operation = agent.job.runtime.road.follow(sent.internal_transaction_id)
    assert operation.status == "failed"
    assert [c.amount for c in operation.changes] == [lamports - node.balance(wallet.pubkey())]


def test_other_transaction_needs_an_endpoint_with_history(live, node, wallet, proxy, capsys):
    proxy.inject(answer("getTransaction", NO_HISTORY), times=None)
    request = sending(v0(wallet, [pay(wallet, to := new_address(), LAMPORTS)]))
    agent = live(config={"RPC_SOLANA": proxy.url}, clock=SkippingClock())
    assert agent.sign_and_send(request, timeout=3).error == "Outcome unknown"
    assert "does not serve getTransaction" in capsys.readouterr().err
    agent = live(config={"RPC_SOLANA": f"{proxy.url},{node.url}"}, session_id=agent.sessionId)
    assert agent.sign_and_send(request).unwrap().replayed
    assert node.balance(to) == LAMPORTS


@pytest.mark.parametrize(
    ("missing_methods", "is_proven"),
    [
        (["getFirstAvailableBlock"], True),
        (["getBlock"], True),
        (["getFirstAvailableBlock", "getBlock"], False),
    ],
)
def test_expiry_is_proven_by_either_history_method(agent, node, missing_methods, is_proven):
    for method in missing_methods:
        del node.methods[method]
    operation_id = send_and_expire(agent, node, to := new_address())
    agent.operation(operation_id, wait=True, timeout=3)
    assert node.balance(to) == is_proven * LAMPORTS


def test_unsearchable_history_blocks_only_the_expired_transaction(agent, node, proxy, capsys):
    def get_statuses(params, result):
        return NO_HISTORY if params[1]["searchTransactionHistory"] else result

    proxy.inject(answer("getSignatureStatuses", get_statuses, forward=True), times=None)
    expired_id = send_and_expire(agent, node, new_address())
    assert agent.transfer(paying(new_address()), wait=False)
    assert [each.id for each in agent.job.runtime.road.open(refresh=True)] == [expired_id]
    assert "stays open" in capsys.readouterr().err
