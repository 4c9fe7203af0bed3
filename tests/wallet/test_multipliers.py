"""Tokens whose displayed amount is the raw amount times a multiplier, on both chain families."""

import json
from decimal import Decimal
from types import SimpleNamespace

import pytest

from agent_sdk_core import MULTIPLIER_CACHE_SECONDS
from agent_sdk_evm.contracts import place_contract
from tests.support import evm, solana_node
from tests.support.limits import BASE, refusal, remedy
from tests.support.prices import coin
from tests.support.proxy import Proxy
from tests.support.scaled_tokens import MULTIPLIER_SLOT, RUNTIME_CODE, Erc8056Token, Token2022Mint
from tests.support.swidge import ask
from tests.support.toy_venue import SkippingClock

pytestmark = pytest.mark.server

RAW_BALANCE = 25 * 10**6
YEAR_SECONDS = 365 * 86_400


@pytest.fixture(scope="module")
def anvil():
    with evm.Anvil(chain_id=8453) as node:
        yield node


@pytest.fixture
def solana():
    with solana_node.SolanaNode() as node:
        yield node


@pytest.fixture(params=[BASE, "solana"])
def stock(request, make_agent, prices):
    """A live wallet with 25 raw tokens at a multiplier of 4. A raw token is worth 400 USD."""
    network, clock = request.param, SkippingClock()
    if network == BASE:
        node = request.getfixturevalue("anvil")
        (key, owner), payee, gas = node.wallet(), evm.new_address(), f"{BASE}/ETH=1"
        token = Erc8056Token(node, 4)
    else:
        node = request.getfixturevalue("solana")
        wallet, payee, gas = node.new_wallet(), solana_node.new_address(), "solana/SOL=1"
        key, owner, token = str(wallet), str(wallet.pubkey()), Token2022Mint(node, 4)
    token.mint(owner, RAW_BALANCE)
    prices.set(coin(network), 1)
    prices.set(coin(network, token.address), 400)
    manifest = f'walletType = "{network.partition(":")[0]}"'

    def start(mode="live", *, allocation=None, **options):
        allocate = allocation and [f"{network}/{token.address}={allocation}", gas]
        config = {f"RPC_{network.rpartition(':')[2].upper()}": proxy.url}
        options |= {"config": config, "manifest": manifest, "clock": clock, "allocate": allocate}
        return make_agent(mode, keys=[key] * (mode == "live"), **options)

    def pay(agent, whole_tokens, key=None):
        payment = {"network": network, "to": payee, "token": token.address}
        return agent.transfer(payment | {"amountFormatted": whole_tokens}, idempotency_key=key)

    with Proxy(node.url) as proxy:
        yield SimpleNamespace(
            network=network,
            token=token,
            clock=clock,
            proxy=proxy,
            start=start,
            pay=pay,
            get_balance=lambda agent: agent.balance(network, token.address).unwrap(),
            get_raw_paid=lambda: node.balance(payee, token.address),
        )


def get_position(agent, stock):
    positions = agent.get_current_positions().unwrap().positions
    return next(each for each in positions if each.assetAddress == stock.token.address)


def test_amounts_and_prices_are_in_displayed_tokens(stock, command):
    agent = stock.start()
    assert agent.token(stock.network, stock.token.address).unwrap().multiplier == "4"
    balance = stock.get_balance(agent)
    assert (balance.amount, balance.amountFormatted) == (str(RAW_BALANCE), "100")
    assert agent.price(stock.network, stock.token.address).unwrap().usd == "100"
    sent = stock.pay(agent, 10).unwrap()
    assert stock.get_raw_paid() == 2_500_000
    assert agent.operation(sent.operationId).unwrap().summary.startswith("Send 10 ")
    assert "holds 90 " in stock.pay(agent, 91).error_message
    position = get_position(agent, stock)
    assert (position.currentQty, position.multiplier) == ("22500000", "4")
    assert " 90 " in command("positions", "--session", agent.sessionId).stdout


def test_history_keeps_the_multiplier_of_its_time(stock):
    agent = stock.start()
    stock.pay(agent, 10).unwrap()
    stock.token.set_multiplier(8)
    agent = stock.start(session_id=agent.sessionId)
    assert stock.get_balance(agent).availableFormatted == "180"
    [change] = agent.transactions().unwrap()
    assert (change.amount, change.amountRaw, change.tokenUsdPrice) == ("10", "2500000", "100")


@pytest.mark.parametrize("key", ["invoice-1", None])
def test_retry_after_a_multiplier_change_pays_once(stock, key):
    agent = stock.start()
    stock.pay(agent, 10, key).unwrap()
    stock.token.set_multiplier(5)
    agent = stock.start(session_id=agent.sessionId, previous="interrupted")
    assert stock.pay(agent, 10, key).unwrap().replayed
    assert stock.get_raw_paid() == 2_500_000


def test_outdated_cached_multiplier_is_never_signed(stock):
    agent = stock.start()
    assert stock.get_balance(agent).amountFormatted == "100"
    stock.token.set_multiplier(10)
    details = stock.pay(agent, 10, "invoice-1").error_details
    assert (details["code"], details["retryable"]) == ("multiplier_changed", True)
    stock.pay(agent, 10, "invoice-1").unwrap()
    assert stock.get_raw_paid() == 10**6
    stock.token.set_multiplier(2)
    assert stock.get_balance(agent).amountFormatted == "48"
    stock.token.set_multiplier(1)
    stock.clock.sleep(MULTIPLIER_CACHE_SECONDS)
    assert agent.price(stock.network, stock.token.address).unwrap().usd == "400"


def test_multiplier_adds_no_round_trip_to_a_warm_transfer(stock):
    agent = stock.start()
    stock.pay(agent, 1).unwrap()
    stock.proxy.requests.clear()
    stock.pay(agent, 1).unwrap()
    methods = [[call["method"] for call in each.calls] for each in stock.proxy.requests]
    read_methods = {"eth_call", "getMultipleAccounts"}
    assert sum(not read_methods.isdisjoint(batch) for batch in methods) == 1


def test_allocation_is_in_displayed_tokens_and_keeps_its_value(stock, command):
    agent = stock.start(allocation=40)
    stock.pay(agent, 30).unwrap()
    refused = stock.pay(agent, 11)
    assert refusal(refused) == "over_limit"
    assert "is 40. Net of what came in, 30 is used, and this asks for 11" in refused.error_message
    stock.token.set_multiplier(1)
    command("update", "--session", agent.sessionId, "--limit", "per-day=100000")
    assert stock.get_balance(agent).availableFormatted == "2.5"
    refused = stock.pay(agent, 3)
    assert "is 10. Net of what came in, 7.5 is used" in refused.error_message
    command(*remedy(refused))
    assert stock.get_balance(agent).availableFormatted == "5.5"


@pytest.mark.parametrize(("multiplier", "whole_tokens"), [(4, 1), ("0.5", "0.5")])
def test_usd_limit_holds_whichever_unit_the_price_is_for(stock, multiplier, whole_tokens):
    stock.token.set_multiplier(multiplier)
    assert refusal(stock.pay(stock.start(limits=["per-operation=399"]), whole_tokens))
    stock.pay(stock.start(limits=["per-operation=401"]), whole_tokens).unwrap()


def test_suggestion_shows_displayed_tokens(stock, command):
    stock.pay(stock.start(execution_mode="manual"), 10).unwrap()
    [suggestion] = command("approvals", "--json").json
    assert '"10 ' in json.dumps(suggestion)


def test_shadow_mode_uses_the_real_multiplier(stock):
    paper = f'[balances."{stock.network}"]\n"{stock.token.address}" = 100'
    agent = stock.start("shadow", paper=paper)
    stock.pay(agent, 10).unwrap()
    balance = stock.get_balance(stock.start("shadow", session_id=agent.sessionId))
    assert (balance.amount, balance.amountFormatted) == ("22500000", "90")


def test_token_that_gains_a_multiplier_is_detected(anvil, make_agent):
    (key, owner), payee, address = anvil.wallet(), evm.new_address(), anvil.place_token()
    anvil.set_balance(owner, RAW_BALANCE, address)
    clock = SkippingClock()
    agent = make_agent("live", keys=[key], config=anvil.config(), clock=clock)
    assert agent.token(BASE, address).unwrap().multiplier == "1"
    Erc8056Token(anvil, 4, address)
    clock.sleep(MULTIPLIER_CACHE_SECONDS)
    payment = {"network": BASE, "to": payee, "token": address, "amountFormatted": 10}
    assert agent.transfer(payment).error_details["code"] == "multiplier_changed"
    agent.transfer(payment).unwrap()
    assert anvil.balance(payee, address) == 2_500_000


def test_fallback_return_value_is_not_a_multiplier(anvil, make_agent):
    # Returns 6 from every function.
    address = anvil.place("0x60065f5260205ff3")
    agent = make_agent("live", keys=[anvil.wallet()[0]], config=anvil.config())
    token = agent.token(BASE, address).unwrap()
    assert (token.decimals, token.multiplier) == (6, "1")


def test_token_cached_without_a_multiplier_field_is_read_again(anvil, make_agent):
    address = Erc8056Token(anvil, 4).address
    agent = make_agent("live", keys=[anvil.wallet()[0]], config=anvil.config())
    chain = agent.job.runtime.chain(BASE)
    agent.balance(BASE).unwrap()
    # Only a production node's tokens are cached in the store.
    chain.node.instance = ""
    entry = json.dumps(["CACHED", "", 6, False]).encode()
    chain.services.state.set(chain.services.session.ledger, f"token/{BASE}/{address}", entry)
    token = agent.token(BASE, address).unwrap()
    assert (token.symbol, token.multiplier) == ("CACHED", "4")


def test_solana_multipliers_agree_with_the_token_program(solana, make_agent):
    wallet = solana.new_wallet()
    scheduled, interest_bearing = Token2022Mint(solana, 2), Token2022Mint(solana, interest_bps=500)
    svm = solana.bank._svm
    scheduled.set_multiplier("2.5", effective_at=svm.get_clock().unix_timestamp + YEAR_SECONDS + 1)
    for mint in (scheduled, interest_bearing):
        mint.mint(wallet.pubkey(), RAW_BALANCE)
    config, manifest = {"RPC_SOLANA": solana.url}, 'walletType = "solana"'
    agent = make_agent("live", keys=[str(wallet)], config=config, manifest=manifest)
    balances = []
    for next_interest_bps in (-200, 0):
        clock = svm.get_clock()
        clock.unix_timestamp += YEAR_SECONDS
        svm.set_clock(clock)
        for mint in (scheduled, interest_bearing):
            balances.append(Decimal(agent.balance("solana", mint.address).unwrap().amountFormatted))
            assert abs(balances[-1] - mint.get_ui_amount(RAW_BALANCE)) <= Decimal("0.000001")
        interest_bearing.set_interest(next_interest_bps)
    assert [round(each, 2) for each in balances] == list(
        map(Decimal, ["50", "26.28", "62.5", "25.76"])
    )


def test_swaps_and_unit_costs_are_in_displayed_tokens(make_agent):
    address = evm.new_address()
    paper = f'[prices]\n"{BASE}/{address}" = 100\n[swidge]\nfee_percent = 0\nliquidity_usd = 1e30'
    agent = make_agent(paper=paper)
    storage = {MULTIPLIER_SLOT: 4 * 10**18}
    place_contract(
        agent.job.runtime.services("evm"), BASE, address, bytes.fromhex(RUNTIME_CODE[2:]), storage
    )
    quote = agent.swidge.quote(ask(BASE, "USDC", BASE, address, "1000.0004")).unwrap()
    assert (quote.assetReceive.amount, quote.assetReceive.amountFormatted) == ("2500000", "10")
    swap = agent.swidge.execute(quote).unwrap()
    assert swap.received.amountFormatted == "10"
    assert "at least 9.95 STOCK" in agent.operation(swap.id).unwrap().summary
    [position] = [
        p for p in agent.get_current_positions().unwrap().positions if p.symbol == "STOCK"
    ]
    assert position.avgUnitCost == "100.00004"
    sale = agent.swidge.quote(ask(BASE, address, BASE, "USDC", 4)).unwrap()
    assert (sale.assetSend.amount, sale.assetSend.amountUsd) == ("1000000", "400")
