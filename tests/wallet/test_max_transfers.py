"""`amount: "max"`, on both chain families, on paper and live."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from agent_sdk.testing.homes import StillClock
from agent_sdk_evm.fees import OP_ORACLE
from tests.support import evm, solana_node
from tests.support.limits import BASE, refusal
from tests.support.proxy import Error, Proxy, answer
from tests.support.solana_builders import code

pytestmark = pytest.mark.server

SOLANA, SOL, RENT_MINIMUM = "solana", 10**9, 890_880
USDC_BALANCE = 10_000 * 10**6


@pytest.fixture(scope="module")
def running_anvil():
    with evm.Anvil(chain_id=8453) as node:
        yield node


@pytest.fixture
def anvil(running_anvil):
    yield running_anvil
    running_anvil.automine(True)
    running_anvil.mine()


@pytest.fixture
def solana():
    with solana_node.SolanaNode() as node:
        yield node


@pytest.fixture
def make_wallet(request, make_agent):
    """Builds a wallet with 10 native tokens and 10,000 USDC, and a payee."""

    def make(network, mode="live"):
        is_solana = network == SOLANA
        options = {"manifest": f'walletType = "{network.partition(":")[0]}"'}
        payee = solana_node.new_address() if is_solana else evm.new_address()
        if mode == "live" and is_solana:
            node = request.getfixturevalue("solana")
            options |= {"keys": [str(node.new_wallet())], "config": {"RPC_SOLANA": node.url}}
        elif mode == "live":
            node = request.getfixturevalue("anvil")
            key, _ = node.wallet(10 * evm.ETHER, USDC=USDC_BALANCE)
            options |= {"keys": [key], "config": node.config()}

        def get_balance(agent, token=None, owner=None):
            chain = agent.job.runtime.chain(network)
            return chain.holdings(owner or agent.address(network), [chain.asset(token)])[0].amount

        return SimpleNamespace(
            network=network,
            payee=payee,
            native="SOL" if is_solana else "ETH",
            one=SOL if is_solana else evm.ETHER,
            # The unused part of the maximum fee: 21,000 gas at a few gwei.
            max_dust=0 if is_solana else 10**14,
            start=lambda **more: make_agent(mode, **options | more),
            row=lambda token=None, amount="max": {
                "network": network,
                "to": payee,
                "token": token,
                "amount": amount,
            },
            get_balance=get_balance,
        )

    return make


@pytest.fixture(
    params=[(BASE, "paper"), (BASE, "live"), (SOLANA, "paper"), (SOLANA, "live")], ids=str
)
def wallet(request, make_wallet):
    return make_wallet(*request.param)


@pytest.fixture(params=[BASE, SOLANA])
def live_wallet(request, make_wallet):
    return make_wallet(request.param)


def test_max_empties_the_wallet_and_a_key_replays_it(wallet):
    agent = wallet.start()
    for token in ("USDC", None):
        sent = agent.transfer(wallet.row(token, " MAX "), idempotency_key=f"sweep {token}").unwrap()
        assert wallet.get_balance(agent, token, wallet.payee) == int(sent.amount)
        assert wallet.get_balance(agent, token) == 0
        replay = agent.transfer(wallet.row(token), idempotency_key=f"sweep {token}").unwrap()
        assert (replay.replayed, replay.amount) == (True, sent.amount)
        conflict = agent.transfer(wallet.row(token, 5), idempotency_key=f"sweep {token}")
        assert code(conflict) == "key_conflict"
        assert code(agent.transfer(wallet.row(token))) == "nothing_to_send"


def test_max_in_a_list_takes_what_the_other_rows_leave(wallet):
    agent = wallet.start()
    rows = [wallet.row(), wallet.row("USDC"), wallet.row("USDC", 7), wallet.row(None, wallet.one)]
    amounts = [int(response.unwrap().amount) for response in agent.transfer(rows)]
    assert amounts[1:] == [USDC_BALANCE - 7, 7, wallet.one]
    assert wallet.get_balance(agent, "USDC", wallet.payee) == USDC_BALANCE
    assert wallet.get_balance(agent, None, wallet.payee) == amounts[0] + wallet.one
    assert wallet.get_balance(agent) < (2 * RENT_MINIMUM if wallet.network == SOLANA else 10**16)
    agent.transfer(wallet.row()).unwrap()
    assert wallet.get_balance(agent) == 0


def test_invalid_max_list_sends_nothing(wallet):
    agent = wallet.start()
    for rows, expected_text in [
        ([wallet.row("USDC"), wallet.row("USDC")], "Row 2 (request[1]): An earlier row also has"),
        ([wallet.row("USDC", USDC_BALANCE), wallet.row("USDC")], "other rows take 10000"),
        ([wallet.row(), wallet.row("USDC", USDC_BALANCE + 1)], "Row 2"),
        ([wallet.row(amount="all")], '"max" is also accepted'),
    ]:
        for response in agent.transfer(rows):
            assert expected_text in response.error_message
    assert wallet.get_balance(agent) == 10 * wallet.one


def test_max_stays_within_the_allocation(wallet):
    allocate = [f"{wallet.network}/USDC=40", f"{wallet.network}/{wallet.native}=2"]
    agent = wallet.start(allocate=allocate)
    assert agent.transfer(wallet.row("USDC")).unwrap().amount == str(40 * 10**6)
    agent.transfer(wallet.row()).unwrap()
    # The first transfer's unpaid fee is still reserved, since its block is not final.
    assert 0 <= wallet.get_balance(agent) - 8 * wallet.one <= 3 * wallet.max_dust


def test_max_leaves_other_sessions_allocations(live_wallet):
    wallet = live_wallet
    allocate = [f"{wallet.network}/USDC=40", f"{wallet.network}/{wallet.native}=2"]
    wallet.start(allocate=allocate, name="owner")
    agent = wallet.start()
    for response in agent.transfer([wallet.row("USDC"), wallet.row()]):
        response.unwrap()
    assert wallet.get_balance(agent, "USDC") == 40 * 10**6
    assert 0 <= wallet.get_balance(agent) - 2 * wallet.one <= 100 * wallet.max_dust


def test_max_over_a_usd_limit_is_refused_not_reduced(make_wallet):
    wallet = make_wallet(BASE, "paper")
    agent = wallet.start(limits=["per-operation=9999"])
    assert refusal(agent.transfer(wallet.row("USDC"))) == "over_limit"


@pytest.mark.parametrize("token", ["USDC", None])
@pytest.mark.parametrize("balance_change", [10**9, -(10**9)])
def test_approved_max_never_exceeds_the_suggestion(make_wallet, command, token, balance_change):
    for network in (BASE, SOLANA):
        wallet = make_wallet(network, "paper")
        agent = wallet.start(execution_mode="manual")
        suggestion = agent.transfer(wallet.row(token)).unwrap()
        chain = agent.job.runtime.chain(network)
        chain.credit_paper(agent.address(network), chain.asset(token), balance_change, once="test")
        agent.job.finish("succeeded")
        command("approvals", "approve", suggestion.suggestionId)
        paid = wallet.get_balance(wallet.start(session_id=agent.sessionId), token, wallet.payee)
        assert paid == int(suggestion.amount) + min(balance_change, 0)


def test_interrupted_max_is_joined_though_the_balance_changed(make_wallet, anvil):
    wallet = make_wallet(BASE)
    agent = wallet.start()
    agent.transfer(wallet.row("USDC")).unwrap()
    anvil.set_balance(agent.address(BASE), 5, "USDC")
    agent = wallet.start(session_id=agent.sessionId, previous="interrupted")
    assert agent.transfer(wallet.row("USDC")).unwrap().replayed
    assert agent.transfer(wallet.row("USDC")).unwrap().amount == "5"


def test_max_subtracts_the_pending_sends_of_every_session(make_wallet, anvil):
    wallet = make_wallet(BASE)
    other, agent = wallet.start(name="other"), wallet.start()
    anvil.automine(False)
    other.transfer(wallet.row(None, evm.ETHER), wait=False).unwrap()
    agent.transfer(wallet.row(None, evm.ETHER), wait=False).unwrap()
    sent = agent.transfer(wallet.row(), wait=False).unwrap()
    anvil.mine()
    assert agent.operation(sent.operationId, wait=True).unwrap().status == "succeeded"
    assert wallet.get_balance(agent) <= 3 * wallet.max_dust


@pytest.mark.parametrize("base_fee_percent", [10, 190])
def test_max_is_exact_when_the_base_fee_changes(make_wallet, anvil, base_fee_percent):
    wallet = make_wallet(BASE)
    agent = wallet.start()
    anvil.automine(False)
    base_fee = int(anvil.rpc("eth_getBlockByNumber", "latest", False)["baseFeePerGas"], 16)
    sent = agent.transfer(wallet.row(), wait=False).unwrap()
    anvil.rpc("anvil_setNextBlockBaseFeePerGas", hex(base_fee * base_fee_percent // 100))
    anvil.mine()
    assert (wallet.get_balance(agent), anvil.balance(wallet.payee)) == (0, int(sent.amount))


def test_max_is_exact_without_eip_1559(make_agent):
    with evm.Anvil("--hardfork", "berlin") as node:
        key, address = node.wallet()
        agent = make_agent("live", keys=[key], config=node.config())
        agent.transfer({"network": node.network, "to": evm.new_address(), "amount": "max"}).unwrap()
        assert node.balance(address) == 0


def test_max_to_a_new_account_is_exact_since_amsterdam(make_wallet):
    wallet = make_wallet("ethereum:1", "paper")
    agent = wallet.start(clock=StillClock(datetime(2027, 2, 1, tzinfo=UTC).timestamp()))
    agent.transfer(wallet.row()).unwrap()
    assert wallet.get_balance(agent) == 0


def test_max_that_leaves_funds_tips_at_the_market_rate(make_wallet, anvil):
    wallet = make_wallet(BASE)
    tip = anvil.rpc("eth_maxPriorityFeePerGas")
    sent = wallet.start(allocate=[f"{BASE}/ETH=2"]).transfer(wallet.row()).unwrap()
    assert anvil.rpc("eth_getTransactionByHash", sent.tx_hash)["maxPriorityFeePerGas"] == tip


def test_pending_max_can_be_cancelled(make_wallet, anvil):
    wallet = make_wallet(BASE)
    agent = wallet.start()
    anvil.automine(False)
    sent = agent.transfer(wallet.row(), wait=False).unwrap()
    agent.job.runtime.road.want([sent.operationId], "cancel")
    anvil.mine()
    assert agent.operation(sent.operationId, wait=True).unwrap().status == "cancelled"


@pytest.mark.parametrize("is_same_recipient", [True, False])
def test_max_after_a_refused_max_empties_the_wallet_once(make_wallet, anvil, is_same_recipient):
    wallet, method = make_wallet(BASE), "eth_sendRawTransactionSync"
    row = wallet.row() | ({} if is_same_recipient else {"to": evm.new_address()})
    with Proxy(anvil.url) as proxy:
        agent = wallet.start(config=anvil.config(proxy.url))
        proxy.inject(answer(method, Error("transaction rejected")), on=method)
        assert code(agent.transfer(wallet.row(), idempotency_key="first")) == "node_refused"
        sent = agent.transfer(row, idempotency_key="second").unwrap()
        assert wallet.get_balance(agent) == 0
        assert agent.operation("first").unwrap().status != "succeeded"
        assert [each.amountRaw for each in agent.transactions().unwrap()] == [sent.amount]


def test_max_to_a_contract_covers_its_gas(make_wallet, anvil):
    wallet = make_wallet(BASE)
    # SSTORE(0, CALLVALUE)
    contract = anvil.place("0x345f55")
    sent = wallet.start().transfer(wallet.row() | {"to": contract}).unwrap()
    assert anvil.balance(contract) == int(sent.amount) > 9.99 * evm.ETHER


def test_max_reserves_an_l1_fee_that_rises_after_pricing(make_wallet, anvil, monkeypatch):
    wallet, l1_fee = make_wallet(BASE), 10**15
    # Returns storage slot 0 for getL1FeeUpperBound(uint256), and nothing for other functions.
    anvil.place("0x5f3560e01c63f1c7a58b14600f57005b5f545f5260205ff3", {0: l1_fee}, OP_ORACLE)
    agent = wallet.start()
    chain = agent.job.runtime.chain(BASE)
    price_transfers = chain.price_transfers

    def raise_fee_after_pricing(calls):
        costs = price_transfers(calls)
        anvil.store(OP_ORACLE, 0, l1_fee * 3 // 2)
        return costs

    monkeypatch.setattr(chain, "price_transfers", raise_fee_after_pricing)
    response = agent.transfer(wallet.row())
    anvil.place("0x", address=OP_ORACLE)
    assert 0 < 10 * evm.ETHER - 2 * l1_fee - int(response.unwrap().amount) < wallet.max_dust


def test_solana_max_is_exact_when_the_priority_fee_changes(make_wallet, solana):
    wallet = make_wallet(SOLANA)
    with Proxy(solana.url) as proxy:
        agent = wallet.start(config={"RPC_SOLANA": proxy.url})
        high_fees = [{"slot": 1, "prioritizationFee": 4_321_987}]
        method = "getRecentPrioritizationFees"
        proxy.inject(answer(method, high_fees), on=method)
        sent = agent.transfer(wallet.row()).unwrap()
        assert int(sent.amount) < 10 * SOL - 20_000
        assert wallet.get_balance(agent) == 0


def test_solana_max_keeps_the_rent_minimum_for_a_small_remainder(make_wallet):
    wallet = make_wallet(SOLANA)
    agent = wallet.start(allocate=["solana/SOL=9.9999"])
    agent.transfer(wallet.row()).unwrap()
    assert RENT_MINIMUM < wallet.get_balance(agent) < 2 * RENT_MINIMUM


def test_remainder_of_a_solana_list_can_be_sent_at_the_highest_fee(make_wallet, solana):
    wallet = make_wallet(SOLANA)
    agent = wallet.start()
    assert all(agent.transfer([wallet.row("USDC"), wallet.row()]))
    solana.prices = [10**9] * 150
    agent.transfer(wallet.row()).unwrap()
    assert wallet.get_balance(agent) == 0
