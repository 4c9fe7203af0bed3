"""Every kind of work completes on every provider's profile. Rate limits run on virtual time."""

import pytest

from tests.support import evm, solana_node
from tests.support import solana_builders as build
from tests.support.providers import PROFILES, Profile, Provider, list_profile_names
from tests.support.proxy import Error, answer
from tests.support.swidge import BASE, SOLANA, SkippingClock, swap
from tests.support.swidge_world import DOLLARS, World

pytestmark = pytest.mark.server

ROW_COUNT = 100
# In base units of USDC.
AMOUNT = 1_000
FAMILIES = {BASE: "ethereum", SOLANA: "solana"}


@pytest.fixture(scope="module")
def world():
    with World() as world:
        # Past the state that PublicNode keeps.
        world.nodes[BASE].mine(200)
        yield world


def create_contract_call(agent, network):
    """A call whose effects only a simulation shows."""
    if network == SOLANA:
        wallet = agent.address(SOLANA)
        instructions = [build.pay(wallet, solana_node.new_address(), 10**7)]
        return build.sending(build.v0(wallet, instructions))
    weth = agent.token(BASE, "WETH").unwrap().address
    request = {"to_address": weth, "data": agent.evm.encode("deposit()"), "value": 10**15}
    return {"network": BASE, "request": request}


@pytest.mark.parametrize(
    ("network", "name"),
    [(network, name) for network in FAMILIES for name in list_profile_names(FAMILIES[network])],
)
def test_payments_and_reads(world, make_agent, network, name):
    world.reset()
    clock, node = SkippingClock(), world.nodes[network]
    world.proxies[network].inject(Provider(PROFILES[name], clock.monotonic), times=None)
    native, usdc, create_address = (
        ("SOL", solana_node.USDC, solana_node.new_address)
        if network == SOLANA
        else ("ETH", "USDC", evm.new_address)
    )
    allocate = [f"{network}/USDC=200", f"{network}/{native}=1"]
    agent = make_agent(
        "live", keys=world.wallets(), config=world.config(), allocate=allocate, clock=clock
    )
    recipients = [create_address() for _ in range(1 + ROW_COUNT)]
    rows = [{"network": network, "to": to, "token": "USDC", "amount": AMOUNT} for to in recipients]

    agent.transfer(rows[0]).unwrap()
    assert {each.unwrap().status for each in agent.transfer(rows[1:])} == {"succeeded"}
    assert {node.balance(to, usdc) for to in recipients} == {AMOUNT}

    sent = agent.sign_and_send(create_contract_call(agent, network)).unwrap()
    assert not agent.job.runtime.road.find(sent.internal_transaction_id).effects.unknown

    assert swap(agent, network, "USDC", network, native, 100).status == "success"
    spent = len(rows) * AMOUNT + 100 * 10**6
    assert node.balance(agent.address(network), usdc) == DOLLARS - spent

    positions = agent.get_current_positions().unwrap().positions
    [position] = [each for each in positions if (each.network, each.symbol) == (network, "USDC")]
    assert int(position.currentQty) == 200 * 10**6 - spent


def test_warm_send_takes_two_round_trips(world, make_agent):
    world.reset()
    agent, proxy = (
        make_agent("live", keys=world.wallets(), config=world.config()),
        world.proxies[BASE],
    )
    request = {"network": BASE, "to": evm.new_address(), "token": "USDC", "amount": AMOUNT}
    agent.transfer(request).unwrap()
    proxy.requests.clear()
    agent.transfer(request).unwrap()
    assert len(proxy.requests) == 2


def test_rate_limited_simulation_is_retryable(world, make_agent):
    world.reset()
    allocate, clock = [f"{BASE}/ETH=1"], SkippingClock()
    agent = make_agent(
        "live", keys=world.wallets(), config=world.config(), allocate=allocate, clock=clock
    )
    request, proxy = create_contract_call(agent, BASE), world.proxies[BASE]
    proxy.inject(answer("eth_simulateV1", Error("over rate limit", -32016)), times=None)
    details = agent.sign_and_send(request, timeout=10).error_details
    assert (details["code"], details["retryable"]) == ("rate_limited", True)
    proxy.heal()
    proxy.inject(answer("eth_simulateV1", Error("over rate limit", -32016)), times=3)
    assert agent.sign_and_send(request)


@pytest.mark.parametrize(("network", "name"), [(BASE, "proxyd"), (SOLANA, "helius")])
def test_list_that_outlasts_its_timeout_continues_when_repeated(world, make_agent, network, name):
    world.reset()
    clock, node = SkippingClock(), world.nodes[network]
    world.proxies[network].inject(Provider(PROFILES[name], clock.monotonic), times=None)
    agent = make_agent("live", keys=world.wallets(), config=world.config(), clock=clock)
    usdc = solana_node.USDC if network == SOLANA else "USDC"
    to = solana_node.new_address() if network == SOLANA else evm.new_address()
    rows = [{"network": network, "to": to, "token": "USDC", "amount": n + 1} for n in range(120)]

    def transfer(timeout):
        return agent.transfer(rows, timeout=timeout, idempotency_key="list")

    assert {each.error_details["code"] for each in transfer(2)} == {"rate_limited"}
    assert world.sent() == 0
    # There is time to sign and send every row, but not to confirm them.
    assert "Outcome unknown" in {each.error for each in transfer(28)}
    # Each of these is too short to read all the remaining receipts.
    assert any(all(transfer(7)) for _ in range(6))
    assert node.balance(to, usdc) == sum(row["amount"] for row in rows)


@pytest.mark.parametrize(
    ("network", "methods"),
    [(BASE, ("eth_simulateV1", "debug_")), (SOLANA, ("getTransaction", "getSignaturesForAddress"))],
)
def test_second_endpoint_serves_the_methods_that_the_first_lacks(
    world, make_agent, network, methods
):
    world.reset()
    proxy, config = world.proxies[network], world.config()
    proxy.inject(Provider(Profile(missing_methods=methods)), times=None)
    config[f"RPC_{network.rpartition(':')[2].upper()}"] += f",{world.nodes[network].url}"
    allocate = [f"{network}/{'SOL' if network == SOLANA else 'ETH'}=1"]
    agent = make_agent(
        "live", keys=world.wallets(), config=config, allocate=allocate, clock=SkippingClock()
    )
    assert agent.sign_and_send(create_contract_call(agent, network)).unwrap().status == "succeeded"
    assert world.sent() == 1


def create_solana_payer(world, make_agent, method, error):
    """A function that pays one SOL, through an endpoint that answers `method` with `error`."""
    world.reset()
    world.proxies[SOLANA].inject(answer(method, error), times=None)
    agent = make_agent("live", keys=world.wallets(), config=world.config(), clock=SkippingClock())
    request = {"network": SOLANA, "to": solana_node.new_address(), "amountFormatted": "1"}
    return lambda: agent.transfer(request, timeout=5, idempotency_key="payment")


def test_missing_solana_method_is_not_retryable(world, make_agent):
    error = Error("Method not found", -32601)
    response = create_solana_payer(world, make_agent, "getLatestBlockhash", error)()
    assert not response.error_details["retryable"]
    assert "Try again" not in response.error_message


def test_unrecognized_solana_rejection_is_shown(world, make_agent):
    pay = create_solana_payer(world, make_agent, "sendTransaction", Error("a tip is required"))
    response = pay()
    assert response.error == "Outcome unknown"
    assert "a tip is required" in response.error_message
    world.proxies[SOLANA].heal()
    assert any(pay() for _ in range(20))
