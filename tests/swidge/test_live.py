"""Live swaps through the stand-ins, whose quotes really move funds."""

from decimal import Decimal

import pytest
from solders.system_program import allocate

from agent_sdk_core import Provider, hookimpl
from agent_sdk_swidge.lifi import Lifi
from agent_sdk_swidge.testing import EngineContract
from tests.support import solana_builders as build
from tests.support.evm import anvil_path, new_address
from tests.support.proxy import Error, Reply, answer
from tests.support.solana_node import wire
from tests.support.swidge import (
    BASE,
    ETHEREUM,
    POLYGON,
    SOLANA,
    SkippingClock,
    ask,
    held,
    refusal,
    swap,
)
from tests.support.swidge_market import DIAMOND
from tests.support.swidge_world import DOLLARS

pytestmark = pytest.mark.server


class Bundled(EngineContract):
    @pytest.fixture
    def agent(self, live):
        return live(relay=True)

    @pytest.fixture
    def bridge(self):
        return ask(BASE, "USDC", POLYGON, "USDC", 10)

    @pytest.fixture
    def no_route(self):
        return ask(BASE, "USDC", POLYGON, "USDC", "0.000001")


class TestLifi(Bundled):
    engine = "lifi"


class TestRelay(Bundled):
    engine = "relay"


class TestAThirdPartysEngine(Bundled):
    engine = "acme"

    @pytest.fixture
    def agent(self, live):
        class Plugin:
            @hookimpl
            def register_swap_engines(self):
                return [Provider("acme", Lifi)]

        return live(plugins={"acme": Plugin()})


@pytest.mark.parametrize(
    "route",
    [
        (BASE, "USDC", BASE, "WETH", 100),
        (BASE, "USDC", BASE, "ETH", 100),
        (BASE, "ETH", BASE, "USDC", "0.1"),
        (BASE, "USDC", POLYGON, "POL", 100),
        (POLYGON, "POL", BASE, "USDC", 10),
        (BASE, "USDC", SOLANA, "USDT", 100),
        (BASE, "ETH", SOLANA, "SOL", "0.1"),
        (SOLANA, "USDC", BASE, "ETH", 100),
        (SOLANA, "SOL", POLYGON, "USDC", 1),
        (SOLANA, "USDC", SOLANA, "SOL", 100),
        (SOLANA, "SOL", SOLANA, "USDT", 1),
    ],
    ids=lambda route: "-".join(route[:4]),
)
def test_a_swap_moves_the_funds_and_its_history_adds_up(live, world, engine, route):
    agent = live(relay=True)
    ends = route[:2], route[2:4]
    before = [held(agent, *end) for end in ends]
    quote = agent.swidge.quote(ask(*route, engines=[engine])).unwrap()
    done = agent.swidge.execute(quote, timeout=60).unwrap()
    assert (done.status, done.engine) == ("success", engine)
    [order] = world.market.paid_orders()
    assert done.in_.txs == world.market.deposits(order)
    assert done.out.txs == [world.market.settle(order)[1].tx]
    assert done.received.amount == quote.assetReceive.amount == str(order.output)
    assert [(row.network, int(row.amountRaw)) for row in agent.transactions().unwrap()] == [
        (route[0], order.amount),
        (route[2], order.output),
    ]
    moved = {(a.network, a.address): net for a, net in agent.job.runtime.road.moved().items()}
    for end, start, side in zip(ends, before, (quote.assetSend, quote.assetReceive), strict=True):
        assert held(agent, *end) - start == moved[side.network, side.token]


def test_an_approve_and_swap_is_exact_and_takes_few_round_trips(live, world):
    agent = live()
    swap(agent, BASE, "USDC", BASE, "WETH", 1)
    world.reset()
    swap(agent, BASE, "USDC", BASE, "WETH", 25)
    [order] = world.market.paid_orders()
    assert world.ledgers[BASE].allowance(order.sender, order.source, DIAMOND) == 0
    assert world.lifi.count("/status") == 0
    assert world.sent() == 2


@pytest.mark.parametrize(("allowance", "sent"), [(0, 2), (5, 3), (10**9, 1)])
def test_usdt_is_reset_only_when_it_must_be(live, world, engine, allowance, sent):
    agent = live(relay=True)
    usdt = agent.token(ETHEREUM, "USDT").unwrap().address
    world.nodes[ETHEREUM].set_balance(agent.sessionWalletAddress, DOLLARS, "USDT")
    request = ask(ETHEREUM, "USDT", BASE, "USDC", 100, engines=[engine])
    spender = agent.swidge.quote(request).unwrap().terms.spender
    data = agent.evm.encode("approve(address,uint256)", spender, allowance)
    agent.sign_and_send(
        {"network": ETHEREUM, "request": {"to_address": usdt, "data": data}}
    ).unwrap()
    world.reset()
    assert agent.swidge.execute(agent.swidge.quote(request).unwrap()).unwrap().status == "success"
    assert world.sent() == sent


def test_a_list_on_one_wallet_runs_side_by_side(live, world):
    agent = live(relay=True)
    routes = [
        *[(BASE, "USDC", POLYGON, "USDC.e", amount) for amount in (10, 10, 30)],
        (BASE, "ETH", SOLANA, "USDT", "0.1"),
        (SOLANA, "USDC", BASE, "USDT", 5),
        (POLYGON, "USDC", POLYGON, "WPOL", 7),
    ]
    quotes = [agent.swidge.quote(ask(*route)).unwrap() for route in routes]
    results = [each.unwrap() for each in agent.swidge.execute(quotes, timeout=60)]
    assert [each.received.amount for each in results] == [q.assetReceive.amount for q in quotes]
    assert len(world.market.paid_orders()) == len(routes)
    assert held(agent, BASE, "USDC") == DOLLARS - 50 * 10**6


def test_swaps_of_different_tokens_share_their_round_trips(live, world):
    agent = live()
    coins = [world.ledgers[BASE].add_token(f"T{number}") for number in range(10)]
    for coin in coins:
        world.ledgers[BASE].fund(agent.sessionWalletAddress, coin, DOLLARS)
    quotes = [agent.swidge.quote(ask(BASE, c.address, BASE, "USDC", 5)).unwrap() for c in coins]
    assert [each.unwrap().status for each in agent.swidge.execute(quotes)] == ["success"] * 10
    simulating = [each for each in world.proxies[BASE].requests if each.matches("eth_simulateV1")]
    assert len(simulating) < 10


def test_too_little_balance_costs_no_approval(live, world):
    agent = live()
    quotes = [agent.swidge.quote(ask(BASE, "USDC", POLYGON, "USDC", 6000)).data for _ in range(2)]
    first, second = agent.swidge.execute(quotes)
    message = refusal(second, "Transaction failed", "insufficient_funds")
    assert "holds 4000 USDC on ethereum:8453, and this needs 6000" in message
    assert (first.unwrap().status, world.sent()) == ("success", 2)
    assert "take a new one" in agent.swidge.execute(quotes[1]).error_message


@pytest.mark.parametrize(
    "route",
    [
        (BASE, "ETH", POLYGON, None, 100),
        (SOLANA, "USDC", BASE, None, 20_000),
        (SOLANA, None, BASE, None, 10),
    ],
)
def test_too_little_balance_or_gas_is_named(live, world, route):
    agent = live()
    response = agent.swidge.execute(agent.swidge.quote(ask(*route)).unwrap())
    refusal(response, "Transaction failed", "insufficient_funds")
    assert world.sent() == 0


def test_a_price_that_slips_too_far_sends_no_swap(live, world):
    agent, router = live(), world.ledgers[BASE]
    quotes = [agent.swidge.quote(ask(BASE, "ETH", BASE, "USDC", 1)).unwrap() for _ in range(2)]
    try:
        router.send("set_slip(uint256)", 40)
        within = agent.swidge.execute(quotes[0]).unwrap()
        router.send("set_slip(uint256)", 60)
        beyond = agent.swidge.execute(quotes[1])
    finally:
        router.send("set_slip(uint256)", 0)
    assert within.received.amountFormatted == "2980.53"
    assert "Too little received" in refusal(beyond, "Transaction failed")
    assert world.sent() == 1


@pytest.mark.parametrize(("network", "token"), [(BASE, "ETH"), (BASE, "USDC"), (SOLANA, "USDC")])
def test_a_swap_that_simulates_below_its_minimum_is_not_signed(live, world, network, token):
    def promise_double(reply):
        for name in ("toAmount", "toAmountMin"):
            reply["estimate"][name] = str(2 * int(reply["estimate"][name]))

    agent, world.lifi.edit = live(), promise_double
    source = "USDC" if token == "ETH" else None
    quote = agent.swidge.quote(ask(network, source, network, token, 1)).unwrap()
    assert "simulation" in refusal(agent.swidge.execute(quote), "Quote failed", "unsafe_quote")
    assert world.market.paid_orders() == []


@pytest.mark.parametrize(
    ("extra", "phrase", "code"),
    [
        ("transfer", "Refused", "beyond_effects"),
        ("approval", "Refused", "beyond_effects"),
        ("unreadable", "Quote failed", "unsafe_quote"),
    ],
)
def test_a_solana_quote_that_does_more_than_it_says_is_not_signed(live, world, extra, phrase, code):
    agent, ledger = live(), world.ledgers[SOLANA]
    owner, usdc = agent.address(SOLANA), world.market.coin(SOLANA, "USDC").address
    step = {
        "transfer": build.pay(owner, ledger.maker, 10**9),
        "approval": build.approve(owner, usdc, ledger.maker, 5),
        "unreadable": allocate({"pubkey": build.key(owner), "space": 8}),
    }[extra]

    def add_step(reply):
        steps = [*ledger.deposit(world.market.orders[reply["id"]]), step]
        reply["transactionRequest"]["data"] = wire(build.partly_signed(build.v0(owner, steps)))

    world.lifi.edit = add_step
    quote = agent.swidge.quote(ask(SOLANA, "USDC", BASE, "USDC", 1)).unwrap()
    refusal(agent.swidge.execute(quote), phrase, code)
    assert world.sent() == 0


def test_relay_may_wrap_and_unwrap_through_the_token_itself(live, world):
    agent = live(relay=True)
    weth = agent.token(BASE, "WETH").unwrap().address
    for source, target, data in [
        ("ETH", "WETH", "0xd0e30db0"),
        ("WETH", "ETH", f"0x2e1a7d4d{10**18:064x}"),
    ]:

        def wrap(reply, data=data):
            reply["steps"] = reply["steps"][-1:]
            reply["steps"][0]["data"] |= {"to": weth, "data": data}

        world.relay.edit, world.relay.fee = wrap, 0
        done = swap(agent, BASE, source, BASE, target, 1, engine="relay")
        assert (done.status, done.received.amountFormatted) == ("success", "1")
    assert (world.sent(), held(agent, BASE, "WETH")) == (2, 0)


def test_trap_4_a_lagging_node_gets_no_second_approval(live, world):
    agent, proxy, lagged = live(), world.proxies[BASE], []
    quote = agent.swidge.quote(ask(BASE, "USDC", POLYGON, "USDC", 10)).unwrap()
    height = int(world.nodes[BASE].rpc("eth_blockNumber"), 16)

    def lag(request):
        """Answer the swap's first two estimates as a node that lacks the approval's block."""
        if world.sent() != 1 or len(lagged) == 2:
            return None
        lagged.append(request)
        calls = [
            call | {"params": [hex(height) if p == "latest" else p for p in call["params"]]}
            for call in request.calls
        ]
        replies = request.forward(calls).json()
        numbers = {call["id"] for call in calls if call["method"] == "eth_blockNumber"}
        return Reply.of([r | {"result": hex(height)} if r["id"] in numbers else r for r in replies])

    proxy.inject(lag, on="eth_estimateGas", times=None)
    assert agent.swidge.execute(quote).unwrap().status == "success"
    assert (len(lagged), world.sent()) == (2, 2)


def test_trap_5_a_solana_swap_that_landed_is_not_called_expired(live, world):
    agent, node = live(), world.nodes[SOLANA]
    quote = agent.swidge.quote(ask(SOLANA, "SOL", BASE, "USDC", 1)).unwrap()

    def land_then_expire(real):
        signature = real()
        node.advance(400)
        return signature

    node.fault("sendTransaction", land_then_expire)
    lagging = Error("Node is behind by 400 slots", -32005)
    world.proxies[SOLANA].inject(
        answer(("getSignatureStatuses", "getTransaction"), lagging), times=2
    )
    assert agent.swidge.execute(quote, timeout=60).unwrap().status == "success"
    assert (len(world.market.paid_orders()), world.proxies[SOLANA].unspent) == (1, 0)


def test_trap_8_a_native_fee_counts_in_impact_balance_and_allocation(live, world):
    world.lifi.native_fee = 10**16
    request = ask(BASE, "USDC", POLYGON, "USDC", 1000)

    agent = live(allocate=[f"{BASE}/USDC=1000", f"{BASE}/ETH=0.009"])
    quote = agent.swidge.quote(request).unwrap()
    assert (quote.priceImpact.usd, quote.fees[1].included) == ("32.5", False)
    assert "ETH" in refusal(agent.swidge.execute(quote), "Refused", "over_limit")

    agent = live(limits=["per-operation=1010"], config={"PRICES_URL": world.prices.url})
    refusal(agent.swidge.execute(agent.swidge.quote(request).unwrap()), "Refused", "over_limit")

    agent = live()
    world.nodes[BASE].set_balance(agent.sessionWalletAddress, 9 * 10**15)
    response = agent.swidge.execute(agent.swidge.quote(request).unwrap())
    assert "needs 0.01 ETH" in refusal(response, "Transaction failed", "insufficient_funds")
    assert world.sent() == 0

    agent = live()
    assert agent.swidge.execute(agent.swidge.quote(request).unwrap()).unwrap().status == "success"
    assert "0.01" in [row.amount for row in agent.transactions().unwrap()]


def test_trap_10_polygons_two_dollars_are_told_apart(live, world):
    agent, bridged = live(), world.market.coin(POLYGON, "USDC.e")
    assert swap(agent, BASE, "USDC", POLYGON, "USDC.e", 10).received.token == bridged.address
    assert held(agent, POLYGON, "USDC") == DOLLARS
    world.lifi.edit = lambda reply: reply["action"]["toToken"].update(address=bridged.address)
    response = agent.swidge.quote(ask(BASE, "USDC", POLYGON, "USDC", 10))
    assert bridged.address in refusal(response, "Quote failed", "unsafe_quote")


def test_an_allocation_gains_what_arrives(live):
    agent = live(allocate=[f"{BASE}/USDC=100", f"{BASE}/ETH=0.1"], allow=[new_address()])
    done = swap(agent, BASE, "USDC", POLYGON, "USDC", 60)
    assert agent.balance(POLYGON, "USDC").unwrap().available == done.received.amount
    quote = agent.swidge.quote(ask(BASE, "USDC", POLYGON, "USDC", 60)).unwrap()
    refusal(agent.swidge.execute(quote), "Refused", "over_limit")


@pytest.mark.parametrize("target", [BASE, POLYGON])
def test_another_recipient_gets_the_funds(live, world, engine, target):
    other = new_address()
    agent = live(relay=True, allow=[other])
    request = ask(BASE, "USDC", target, "USDT", 10, engines=[engine])
    request["to"]["address"] = other
    done = agent.swidge.execute(agent.swidge.quote(request).unwrap()).unwrap()
    assert int(done.received.amount) == world.nodes[target].balance(other, "USDT") == 9_975_000
    assert len(agent.transactions().unwrap()) == 1


def test_a_held_swap_runs_on_a_fresh_quote(live, world, make_agent):
    clock = SkippingClock()
    agent = live(execution_mode="manual", clock=clock)
    suggested = swap(agent, BASE, "USDC", POLYGON, "USDC", 100)
    assert (suggested.status, world.sent()) == ("suggested", 0)
    clock.sleep(600)
    world.lifi.fee = Decimal("0.004")
    agent.job.runtime.road.decide(suggested.id, approve=True)
    agent = make_agent(session_id=agent.sessionId, clock=clock)
    assert agent.swidge.status(suggested.id, timeout=60).unwrap().received.amountFormatted == "99.6"
    [order] = world.market.paid_orders()
    assert order.minimum >= 99_251_250


def test_shadow_mode_moves_simulated_funds_by_a_real_quote(world, make_agent, engine):
    coin = world.ledgers[POLYGON].add_token("MEME", price="0.01")
    world.lifi.native_fee = 10**14
    agent = make_agent("shadow", config=world.config(relay=True))
    done = swap(agent, BASE, "USDC", POLYGON, coin.address, 100, engine=engine)
    assert (done.status, done.engine, done.received.symbol) == ("success", engine, "MEME")
    assert held(agent, POLYGON, coin.address) == 9975 * 10**6
    fee = ["0.0001"] if engine == "lifi" else []
    assert [row.amount for row in agent.transactions().unwrap()] == [*fee, "100", "9975"]
    assert swap(agent, POLYGON, coin.address, SOLANA, "SOL", 9000, engine=engine).received
    assert (world.sent(), world.market.paid_orders()) == (0, [])


def test_a_held_list_that_shares_an_allowance_is_carried_out_whole(live, world, make_agent):
    clock = SkippingClock()
    agent = live(execution_mode="manual", clock=clock)
    quotes = [agent.swidge.quote(ask(BASE, "USDC", BASE, "WETH", n)).unwrap() for n in (1, 2)]
    first, _ = agent.swidge.execute(quotes)
    clock.sleep(600)
    agent.job.runtime.road.decide(first.unwrap().suggestionId, approve=True)
    agent = make_agent(session_id=agent.sessionId, clock=clock)
    assert held(agent, BASE, "USDC") == DOLLARS - 3 * 10**6
    assert world.lifi.count("/quote") == 4


def test_a_node_that_cannot_simulate_still_swaps_through_a_known_contract(live, world):
    missing = answer("eth_simulateV1", Error("the method does not exist", -32601))
    world.proxies[BASE].inject(missing, times=None)
    assert swap(live(), BASE, "USDC", BASE, "WETH", 10).status == "success"


def test_a_shadow_swap_on_a_fork_leaves_the_real_chain_alone(world, make_agent):
    agent = make_agent("shadow", config=world.config() | {"ANVIL": anvil_path()}, forks=(BASE,))
    done = swap(agent, BASE, "ETH", BASE, "USDC", 1)
    assert held(agent, BASE, "USDC") == DOLLARS + int(done.received.amount)
    assert (world.sent(), world.nodes[BASE].balance(agent.sessionWalletAddress, "USDC")) == (0, 0)


@pytest.mark.parametrize("accepted", [0, 1], ids=["approval", "deposit"])
def test_a_refused_swap_is_retried_with_a_new_quote_and_pays_once(live, world, accepted):
    agent, route = live(), ask(BASE, "USDC", POLYGON, "USDC", 100)
    refuse, seen = answer("eth_sendRaw", Error("insufficient funds")), []

    def refuse_in_turn(request):
        seen.append(request)
        return refuse(request) if len(seen) > accepted else None

    world.proxies[BASE].inject(refuse_in_turn, on="eth_sendRaw", times=accepted + 1)
    answers = [
        agent.swidge.execute(agent.swidge.quote(route).unwrap(), idempotency_key="k")
        for _ in range(3)
    ]
    assert answers[0].error == "Transaction failed"
    assert [each.unwrap().replayed for each in answers[1:]] == [False, True]
    assert held(agent, BASE, "USDC") == DOLLARS - 100 * 10**6
