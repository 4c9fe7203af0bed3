"""After the funds have left: every status of both engines, faults, and later jobs."""

import pytest

from agent_sdk_core import AgentError
from agent_sdk_swidge import api
from agent_sdk_swidge.engine import Deposit
from agent_sdk_swidge.quoting import engine_named
from tests.support.evm import new_address, wait_until
from tests.support.proxy import Error, answer, page
from tests.support.swidge import (
    BASE,
    POLYGON,
    SOLANA,
    SkippingClock,
    ask,
    held,
    refusal,
    swap,
)
from tests.support.swidge_market import Payout
from tests.support.swidge_services import HANG
from tests.support.swidge_world import DOLLARS

pytestmark = pytest.mark.server

ROUTE = BASE, "USDC", POLYGON, "USDC", 100
ARRIVING = 99_750_000
PATHS = {"lifi": "/status", "relay": "/intents/status/v3"}

LIFI_PENDING = """WAIT_SOURCE_CONFIRMATIONS WAIT_DESTINATION_TRANSACTION BRIDGE_NOT_AVAILABLE
    CHAIN_NOT_AVAILABLE REFUND_IN_PROGRESS UNKNOWN_ERROR INTENT_READY
    NOT_PROCESSABLE_REFUND_NEEDED"""
LIFI_FAILED = """INSUFFICIENT_ALLOWANCE INSUFFICIENT_BALANCE OUT_OF_GAS EXPIRED SLIPPAGE_EXCEEDED
    UNKNOWN_FAILED_ERROR INTENT_REFUND_FAILED"""
STATUSES = {
    "lifi": {
        "DONE/COMPLETED": "success",
        "DONE/PARTIAL": "failure",
        "DONE/REFUNDED": "refund",
        "FAILED/REFUNDED": "refund",
        "FAILED/NOT_PROCESSABLE_REFUND_NEEDED": "delayed",
        **dict.fromkeys(["NOT_FOUND", "INVALID", "DONE/SOMETHING_NEW", "SOMETHING_NEW"], "delayed"),
        **{f"PENDING/{each}": "delayed" for each in LIFI_PENDING.split()},
        **{f"FAILED/{each}": "failure" for each in LIFI_FAILED.split()},
    },
    "relay": {
        "success": "success",
        "refund": "refund",
        "refunded": "refund",
        "failure": "failure",
        **dict.fromkeys(["waiting", "depositing", "pending", "submitted", "delayed"], "delayed"),
        **dict.fromkeys(["unknown", "fallback", "something_new"], "delayed"),
    },
}


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
def agent(live, clock):
    return live(relay=True, clock=clock)


@pytest.fixture
def in_flight(agent, world, engine):
    """Starts a bridge that is still under way when `execute` returns."""

    def start(*route):
        world.market.fate = "slow"
        quote = agent.swidge.quote(ask(*(route or ROUTE), engines=[engine])).unwrap()
        operation = agent.swidge.execute(quote, timeout=0)
        name = operation.data.id if operation else operation.error_details["operation_id"]
        started = wait_until(lambda: agent.swidge.status(name)).data
        assert (started.status, len(started.in_.txs)) == ("delayed", 1)
        world.market.fate = "success"
        return name

    return start


def test_each_status_has_its_outcome(agent, world, engine):
    reader = engine_named(agent.job.runtime.services("swidge"), engine)
    deposit = Deposit(source=BASE, target=POLYGON, tx_hash="0x1", reference="across")
    found = {}
    for name in STATUSES[engine]:
        body = dict(zip(("status", "substatus"), name.split("/"), strict=False))
        getattr(world, engine).script[PATHS[engine]].append((200, body))
        found[name] = reader.status(deposit).status
    assert found == STATUSES[engine]


def test_a_delayed_bridge_arrives_in_a_later_job(agent, world, make_agent, engine, clock):
    world.market.fate = "slow"
    delayed = swap(agent, *ROUTE, engine=engine)
    assert (delayed.status, delayed.received) == ("delayed", None)
    assert "pending" in delayed.message.lower()
    assert 25 < getattr(world, engine).count(PATHS[engine]) < 45
    assert len(agent.get_current_positions().unwrap().inFlight) == 1

    world.market.fate = "success"
    agent = make_agent(session_id=agent.sessionId, clock=clock)
    assert [row.amountRaw for row in agent.transactions().unwrap()] == ["100000000", str(ARRIVING)]
    again = swap(agent, *ROUTE, engine=engine)
    assert (again.id, again.status, again.replayed) == (delayed.id, "success", True)
    assert len(world.market.paid_orders()) == 1


@pytest.mark.parametrize("source", [BASE, SOLANA])
def test_a_refund_joins_the_history(agent, world, engine, source):
    world.market.fate = "refund"
    done = swap(agent, source, *ROUTE[1:], engine=engine)
    assert (done.status, done.out.network, done.received.amount) == (
        "refund",
        source,
        str(ARRIVING),
    )
    assert held(agent, source, "USDC") == DOLLARS - 250_000
    assert [row.amount for row in agent.transactions().unwrap()] == ["100", "99.75"]


def test_trap_6_another_token_is_a_failure_that_names_it(agent, world, engine):
    world.market.fate = "partial"
    done = swap(agent, BASE, "USDC", POLYGON, "POL", 100, engine=engine, idempotency_key="k")
    assert (done.status, done.received.symbol) == ("failure", "USDT")
    assert "99.75 USDT arrived on ethereum:137" in done.message
    assert (
        held(agent, POLYGON, "USDT") == int(agent.transactions().unwrap()[1].amountRaw) == ARRIVING
    )
    assert swap(agent, BASE, "USDC", POLYGON, "POL", 100, idempotency_key="k").replayed


def test_a_failure_that_is_taken_back_is_never_reported(agent, world, engine, in_flight):
    name = in_flight()
    world.market.fate = "failure"
    assert agent.swidge.status(name).unwrap().status == "delayed"
    world.market.fate = "success"
    assert agent.swidge.status(name).unwrap().status == "success"


def test_a_late_refund_corrects_a_failure(agent, world, make_agent, engine, clock):
    world.market.fate = "failure"
    failed = swap(agent, *ROUTE, engine=engine)
    assert (failed.status, failed.received) == ("failure", None)
    assert "do not send them again" in failed.message
    getattr(world, engine).script[PATHS[engine]].append((502, "Bad gateway"))
    assert agent.swidge.status(failed.id).unwrap() == failed

    clock.sleep(3600)
    world.market.fate = "refund"
    agent = make_agent(session_id=agent.sessionId, clock=clock)
    wait_until(lambda: len(agent.transactions().unwrap()) == 2)
    assert agent.swidge.status(failed.id).unwrap().status == "refund"


def test_failure_noted_while_the_clock_was_ahead_is_final_a_day_after_the_correction(
    agent, world, clock
):
    world.market.fate = "failure"
    failed = swap(agent, *ROUTE, engine="lifi")
    clock.skipped -= 30 * 86_400
    for hours, is_final in [(0, False), (1, False), (24, True)]:
        clock.sleep(hours * 3600)
        assert agent.swidge.status(failed.id).unwrap().status == "failure"
        assert agent.job.runtime.road.find(failed.id).steps[-1].final is is_final


def test_a_failure_is_final_after_a_day(agent, world, engine, clock):
    world.market.fate = "failure"
    failed = swap(agent, *ROUTE, engine=engine)
    clock.sleep(25 * 3600)
    assert agent.swidge.status(failed.id).unwrap().status == "failure"
    assert agent.job.runtime.road.find(failed.id).steps[-1].final


def test_a_failure_that_the_engine_forgets_is_final_after_a_week(agent, world, clock):
    world.market.fate = "failure"
    failed = swap(agent, *ROUTE, engine="lifi")
    world.lifi.script["/status"] += [(404, {"message": "Not found", "code": 1003})] * 9
    for days, is_final in [(2, False), (6, True)]:
        clock.sleep(days * 86_400)
        assert agent.swidge.status(failed.id).unwrap() == failed
        assert agent.job.runtime.road.find(failed.id).steps[-1].final == is_final


def test_a_failed_payout_of_native_coin_is_no_success(agent, world, clock):
    world.market.fate = "slow"
    name = swap(agent, BASE, "USDC", POLYGON, "POL", 100, engine="lifi").id
    [order], ledger = world.market.paid_orders(), world.ledgers[POLYGON]
    token = {"chainId": 137, "address": ledger.native.address, "symbol": "POL", "decimals": 18}
    receiving = {"chainId": 137, "token": token, "amount": str(order.output)}
    receiving["txHash"] = ledger.pay(ledger.native, order.recipient, [])
    reply = {"status": "FAILED", "substatus": "OUT_OF_GAS", "receiving": receiving}
    world.lifi.script["/status"] += [(200, reply)] * 30
    done = agent.swidge.status(name, timeout=60).unwrap()
    assert (done.status, done.received) == ("failure", None)
    assert len(agent.transactions().unwrap()) == 1


@pytest.mark.parametrize(("said", "status"), [("DONE", "delayed"), ("FAILED", "failure")])
def test_a_payout_that_reverted_is_no_success(agent, world, clock, said, status):
    world.market.fate = "slow"
    name = swap(agent, BASE, "USDC", POLYGON, "POL", 100, engine="lifi").id
    [order], node = world.market.paid_orders(), world.nodes[POLYGON]
    reverted = node.send(node.wallet()[0], node.place("0x5f5ffd"), wait=False)
    native = world.ledgers[POLYGON].native.address
    token = {"chainId": 137, "address": native, "symbol": "POL", "decimals": 18}
    receiving = {"chainId": 137, "token": token, "amount": str(order.output), "txHash": reverted}
    reply = {"status": said, "substatus": "COMPLETED", "receiving": receiving}
    world.lifi.script["/status"] += [(200, reply)] * 30
    assert agent.swidge.status(name, timeout=60).unwrap().status == status
    assert len(agent.transactions().unwrap()) == 1


def test_trap_1_no_status_error_is_a_failure(agent, world, engine, in_flight, clock):
    name, service = in_flight(), getattr(world, engine)
    faults = [
        (504, "<html>Gateway Time-out</html>"),
        (403, "<html>Forbidden</html>"),
        (404, {"message": "Not found", "code": 1003}),
        (200, "not JSON"),
        (200, {"status": 5}),
        (429, service.RATE_LIMITED),
    ]
    for fault in faults:
        service.script[PATHS[engine]].append(fault)
        assert agent.swidge.status(name).unwrap().status == "delayed"
    assert "rate limit" in agent.swidge.status(name).unwrap().message
    clock.sleep(60)
    assert agent.swidge.status(name).unwrap().status == "success"
    assert len(world.market.paid_orders()) == 1


def test_trap_2_a_status_call_that_hangs_ends_as_delayed(agent, world, engine, monkeypatch):
    monkeypatch.setattr(api, "STATUS_TIMEOUT", 0.05)
    getattr(world, engine).script[PATHS[engine]] += [HANG] * 30
    done = swap(agent, *ROUTE, engine=engine, timeout=30)
    [order] = world.market.paid_orders()
    assert (done.status, done.in_.txs) == ("delayed", world.market.deposits(order))
    assert "gave no response" in done.message


def test_trap_3_an_error_after_the_broadcast_bridges_nothing_twice(agent, world, make_agent, clock):
    proxy, route = world.proxies[BASE], (BASE, "ETH", POLYGON, "USDC", "0.1")

    def go_down(request):
        request.forward()
        proxy.inject(page(502), times=None)
        return page(502)(request)

    proxy.inject(go_down, on="eth_sendRaw")
    response = agent.swidge.execute(agent.swidge.quote(ask(*route)).unwrap(), timeout=10)
    refusal(response, "Outcome unknown")
    [order] = world.market.paid_orders()
    assert [response.error_details["tx_hash"]] == world.market.deposits(order)

    proxy.heal()
    again = swap(make_agent(session_id=agent.sessionId, clock=clock), *route)
    assert (again.status, again.replayed, world.market.paid_orders()) == ("success", True, [order])


@pytest.mark.parametrize("fault", [page(503), answer("eth_getTransactionReceipt", None)])
def test_success_waits_for_the_destinations_node(agent, world, in_flight, fault):
    name = in_flight()
    world.proxies[POLYGON].inject(fault, times=None)
    assert agent.swidge.status(name).unwrap().status == "delayed"
    world.proxies[POLYGON].heal()
    assert agent.swidge.status(name).unwrap().status == "success"


def test_a_payout_to_someone_else_is_no_success(agent, world, in_flight):
    name, [order] = in_flight(), world.market.paid_orders()
    tx = world.ledgers[POLYGON].pay(order.target, "0x" + "12" * 20, [order.output])
    order.end = "success", Payout(tx, order.target, order.output)
    assert agent.swidge.status(name).unwrap().status == "delayed"
    assert len(agent.transactions().unwrap()) == 1


def test_two_bridges_paid_in_one_transaction_each_count_their_own(agent, world, in_flight):
    names = [in_flight(BASE, "USDC", POLYGON, "USDC", amount) for amount in (100, 3)]
    orders = world.market.paid_orders()
    coin, outputs = orders[0].target, [order.output for order in orders]
    tx = world.ledgers[POLYGON].pay(coin, agent.sessionWalletAddress, outputs)
    for order in orders:
        order.end = "success", Payout(tx, coin, order.output)
    assert [int(agent.swidge.status(name).unwrap().received.amount) for name in names] == outputs
    arrived = [row for row in agent.transactions().unwrap() if row.network == POLYGON]
    assert sum(int(row.amountRaw) for row in arrived) == held(agent, POLYGON, "USDC") - DOLLARS


@pytest.mark.parametrize("target", [BASE, POLYGON])
def test_native_coin_that_no_node_can_show_is_still_counted(agent, world, engine, target):
    quote = agent.swidge.quote(ask(BASE, "USDC", target, None, 100, engines=[engine])).unwrap()
    blind = answer(("debug_", "eth_getBalance"), Error("missing trie node"))
    blind.on = "debug_"
    world.proxies[target].inject(blind, times=None)
    done, receive = agent.swidge.execute(quote).unwrap(), quote.assetReceive
    # Relay states no amount, so only its minimum is certain.
    expected = receive.amount if engine == "lifi" else receive.minimumAmount
    assert (done.status, done.received.amount) == ("success", expected)
    assert "the engine's word" in done.message
    assert [row.amountRaw for row in agent.transactions().unwrap()] == ["100000000", expected]


def test_a_deposit_that_a_reorg_drops_is_sent_again(agent, world, in_flight):
    name, node = in_flight(BASE, "ETH", POLYGON, "USDC", "0.1"), world.nodes[BASE]
    node.rpc("anvil_reorg", 1, [])
    assert world.market.paid_orders() == []
    node.mine(3)
    assert agent.swidge.status(name, timeout=600).unwrap().status == "success"
    assert len(world.market.paid_orders()) == 1


@pytest.mark.parametrize("fate", ["dropped", "reverted"])
def test_a_payout_that_a_reorg_undoes_leaves_the_history_until_it_is_paid_again(
    agent, world, clock, fate
):
    name, [order] = swap(agent, *ROUTE).id, world.market.paid_orders()
    if fate == "dropped":
        world.nodes[POLYGON].rpc("anvil_reorg", 1, [])
        world.nodes[POLYGON].mine(3)
    else:
        receipt = world.nodes[POLYGON].receipt(order.end[1].tx) | {"status": "0x0", "logs": []}
        world.proxies[POLYGON].inject(answer("eth_getTransactionReceipt", receipt), times=None)
    # One look is no evidence, since a node may lag.
    assert agent.swidge.status(name).unwrap().status == "success"
    clock.sleep(61)
    undone = agent.swidge.status(name).unwrap()
    assert (undone.status, undone.received) == ("delayed", None)
    assert len(agent.transactions().unwrap()) == 1
    world.proxies[POLYGON].heal()
    order.end = None
    assert agent.swidge.status(name).unwrap().status == "success"
    clock.sleep(3600)
    assert agent.swidge.status(name).unwrap().received.amount == str(ARRIVING)
    assert agent.job.runtime.road.find(name).steps[-1].final
    assert [row.amountRaw for row in agent.transactions().unwrap()] == ["100000000", str(ARRIVING)]


def test_a_node_that_lags_now_and_then_undoes_no_payout(agent, world, clock):
    done = swap(agent, *ROUTE)
    for _ in range(2):
        world.proxies[POLYGON].inject(answer("eth_getTransactionReceipt", None), times=None)
        assert agent.swidge.status(done.id).unwrap() == done
        world.proxies[POLYGON].heal()
        assert agent.swidge.status(done.id).unwrap() == done
        clock.sleep(61)


def test_what_a_bridge_brings_in_is_its_sessions_before_a_job_has_seen_it(world, make_agent, clock):
    wiring = {"keys": world.wallets(), "config": world.config(), "clock": clock}
    owner = make_agent("live", allocate=[f"{BASE}/USDC=100", f"{BASE}/ETH=1"], **wiring)
    rest = make_agent("live", name="rest", **wiring)
    world.market.fate = "slow"
    swap(owner, *ROUTE)
    world.market.fate = "success"
    world.market.settle(*world.market.paid_orders())
    assert held(rest, POLYGON, "USDC") == DOLLARS + ARRIVING
    with pytest.raises(AgentError, match="too much"):
        make_agent("live", allocate=[f"{POLYGON}/USDC=10001", f"{POLYGON}/POL=1"], **wiring)
    payment = {"network": POLYGON, "to": new_address(), "token": "USDC"}
    refusal(rest.transfer(payment | {"amountFormatted": 10_001}), "Refused", "over_limit")
    rest.transfer(payment | {"amountFormatted": 10_000}).unwrap()


def test_what_a_slow_bridge_has_taken_is_not_also_being_sent(world, make_agent, clock):
    wiring = {"keys": world.wallets(), "config": world.config(), "clock": clock}
    rest = make_agent("live", name="rest", **wiring)
    world.market.fate = "slow"
    assert swap(rest, BASE, "USDC", POLYGON, "USDC", 6000).status == "delayed"
    with pytest.raises(AgentError, match="is 1 too much"):
        make_agent("live", allocate=[f"{BASE}/USDC=4001", f"{BASE}/ETH=1"], **wiring)
    make_agent("live", allocate=[f"{BASE}/USDC=3000", f"{BASE}/ETH=1"], **wiring)
    payment = {"network": BASE, "to": new_address(), "token": "USDC"}
    refusal(rest.transfer(payment | {"amountFormatted": 1001}), "Refused", "over_limit")
    rest.transfer(payment | {"amountFormatted": 1000}).unwrap()
