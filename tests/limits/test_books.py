"""Whatever a session does, its allocation, its history and its wallet agree."""

from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from agent_sdk_polymarket.paper_markets import EXAMPLE_TOKEN_ID
from tests.support.evm import ETHER
from tests.support.limits import BASE, BOB, HUNDRED_USDC, available, call, quote, refusal, usdc

POLYGON = "ethereum:137"
WETH = "0x4200000000000000000000000000000000000006"
GRANTS = {(BASE, "USDC"): 100 * 10**6, (BASE, "ETH"): ETHER // 10, (BASE, "WETH"): 0}
WITH_PUSD = [*HUNDRED_USDC, f"{POLYGON}/pUSD=50"]
SHORT_OF_FUNDS = ("over_limit", "insufficient_shares")
some_examples = settings(
    max_examples=8, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)


def moves(*names):
    return st.lists(st.tuples(st.sampled_from(names), st.integers(5, 70)), min_size=6, max_size=14)


def order(agent, side, size):
    request = {"tokenId": EXAMPLE_TOKEN_ID, "side": side, "size": size}
    return agent.platforms.polymarket.market_order(request)


def rest(agent, shares):
    request = {"tokenId": EXAMPLE_TOKEN_ID, "side": "BUY", "shares": shares, "price": "0.3"}
    return agent.platforms.polymarket.limit_order(request)


MOVES = {
    "pay": lambda agent, n: agent.transfer(usdc(n)),
    "pay ether": lambda agent, n: agent.transfer(usdc(n / 1000, token="ETH")),
    "pay wrapped": lambda agent, n: agent.transfer(usdc(n / 2000, token="WETH")),
    "swap": lambda agent, n: agent.swidge.execute(quote(agent, n * 10**6).unwrap()),
    "swap back": lambda agent, n: agent.swidge.execute(
        quote(agent, n * ETHER // 4000, "WETH", "USDC").unwrap()
    ),
    "wrap": lambda agent, n: call(agent, WETH, "deposit()", value=n * ETHER // 2000),
    "buy": lambda agent, n: order(agent, "BUY", n),
    "sell": lambda agent, n: order(agent, "SELL", n),
    "rest": rest,
    "cancel": lambda agent, n: agent.platforms.polymarket.cancel_all(),
}


def balances(agent, grants):
    return {asset: int(agent.balance(*asset).unwrap().amount) for asset in grants}


def check_books(agent, grants, at_start):
    """Returns what is left of each grant, which three sources agree on."""
    by_history = Counter(grants)
    for _, change in agent.job.runtime.road.history():
        if change.token.asset.token_id is None:
            by_history[change.token.asset.network, change.token.symbol] += change.net
    by_wallet = {a: grants[a] + now - at_start[a] for a, now in balances(agent, grants).items()}
    assert dict(by_history) == by_wallet
    positions = agent.get_current_positions().unwrap().positions
    shown = {(p.network, p.symbol): int(p.currentQty) for p in positions if p.tokenId is None}
    assert shown == dict(+by_history)
    return by_wallet


@some_examples
@given(
    moves("pay", "pay ether", "pay wrapped", "swap", "swap back", "buy", "sell", "rest", "cancel")
)
def test_transfers_swaps_and_orders_on_paper(make_agent, steps):
    agent = make_agent(allocate=WITH_PUSD, paper=f'[balances."{BASE}"]\nWETH = 5')
    grants = GRANTS | {(POLYGON, "pUSD"): 50 * 10**6}
    at_start = balances(agent, grants)
    for name, size in steps:
        response = MOVES[name](agent, size)
        assert response or response.error_details["code"] in SHORT_OF_FUNDS, response
        assert min(check_books(agent, grants, at_start).values()) >= 0
    agent.job.finish("succeeded")


def replace_sends(node, agent, wallet, sent):
    """Reorganise away the blocks of these sends. Another program takes the first one's nonce."""
    key, me = wallet
    first = node.rpc("eth_getTransactionByHash", sent[0].tx_hash)
    depth = int(node.rpc("eth_blockNumber"), 16) - int(first["blockNumber"], 16) + 1
    node.rpc("anvil_reorg", depth, [])
    before = node.balance(me)
    node.send(key, me, nonce=int(first["nonce"], 16))
    # The other program's gas is no part of the session's books.
    node.set_balance(me, before)
    node.mine(2)
    for each in sent:
        agent.operation(each.internal_transaction_id).unwrap()
        agent.operation(each.internal_transaction_id, wait=True).unwrap()


@pytest.mark.server
@some_examples
@given(moves("pay", "pay ether", "pay wrapped", "wrap", "reorg"))
def test_transfers_wraps_and_reorgs_on_a_chain(make_agent, node, steps):
    wallet = node.wallet(USDC=10**10, WETH=ETHER)
    node.set_balance(WETH, 10 * ETHER)
    allocate = [*HUNDRED_USDC, f"{BASE}/WETH=0"]
    agent = make_agent(
        "live", keys=[wallet[0]], config=node.config(), allocate=allocate, shared=True
    )
    node.mine()
    at_start, left, sent = balances(agent, GRANTS), GRANTS, []
    for name, size in steps:
        if name == "reorg":
            if undone := sent[-(size % 3 + 1) :]:
                replace_sends(node, agent, wallet, undone)
            sent = []
        elif response := MOVES[name](agent, size):
            assert min(left.values()) >= 0
            sent.append(response)
        else:
            assert refusal(response) == ("overdrawn" if min(left.values()) < 0 else "over_limit")
        left = check_books(agent, GRANTS, at_start)
    agent.job.finish("succeeded")


@pytest.mark.server
def test_a_reorg_that_takes_back_what_was_spent_overdraws_the_session(live, node, wallet):
    node.set_balance(wallet[1], ETHER, "WETH")
    agent = live(allocate=HUNDRED_USDC, shared=True)
    node.mine()
    replace_sends(node, agent, wallet, [MOVES["wrap"](agent, 20), MOVES["pay wrapped"](agent, 20)])
    assert [change.symbol for change in agent.transactions().unwrap()] == ["WETH"]
    assert refusal(agent.transfer(usdc(1, BOB))) == "overdrawn"


def test_orders_count_and_a_resting_one_holds_its_funds(make_agent):
    agent = make_agent(allocate=WITH_PUSD, allow=[BOB], limits=["per-operation=40"])
    assert refusal(order(agent, "BUY", 41)) == "over_limit"
    rest(agent, 100).unwrap()
    # $30, and the most that it could pay in fees as a taker.
    assert available(agent, "pUSD", POLYGON) == "18.80012"
    assert refusal(order(agent, "BUY", 21)) == "over_limit"
    agent.platforms.polymarket.cancel_all().unwrap()
    bought = order(agent, "BUY", 39).unwrap().orderInfo
    order(agent, "SELL", int(float(bought.size))).unwrap()


def test_deposits_and_withdrawals_move_the_allocation(make_agent):
    agent = make_agent(
        allocate=[f"{POLYGON}/USDC.e=30", f"{POLYGON}/POL=1"],
        paper=f'[balances."{POLYGON}"]\n"USDC.e" = 500',
    )
    polymarket = agent.platforms.polymarket
    assert refusal(order(agent, "BUY", 5)) == "over_limit"
    assert refusal(polymarket.deposit({"amount": 31 * 10**6})) == "over_limit"
    polymarket.deposit({"amount": 20 * 10**6}).unwrap()
    polymarket.withdraw({"amount": 5 * 10**6}).unwrap()
    assert [available(agent, each, POLYGON) for each in ("USDC.e", "pUSD")] == ["15", "15"]
    assert refusal(polymarket.withdraw({"amount": 16 * 10**6})) == "over_limit"
