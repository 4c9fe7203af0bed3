"""Swaps on paper: the market's arithmetic, paper.toml's rules, and what an agent may get wrong."""

import json
import threading
from collections import Counter
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_sdk_swidge.testing import failed_bridge, refunded_bridge, slow_bridge
from tests.support.paths import ROOT
from tests.support.swidge import BASE, POLYGON, SOLANA, SkippingClock, ask, held, refusal, swap

USDC_E = "0x2791Bca1f2de4661ED88A30C99A7a9449Aa84174"
START = 10_000 * 10**6


def test_a_quote_follows_the_documented_arithmetic(make_agent):
    agent = make_agent(paper="[prices]\nETH = 2000\n[swidge]\nliquidity_usd = 99748")
    quote = agent.swidge.quote(ask(BASE, "USDC", POLYGON, "USDC", "1000")).unwrap()
    # 1000 less 0.25% and 2 cents is 997.48, which is 1% of the pool: 997.48 / 1.01.
    assert quote.assetReceive.amountFormatted == "987.60396"
    assert quote.assetReceive.minimumAmount == "982665941"
    assert [(fee.name, fee.amountFormatted, fee.amountUsd) for fee in quote.fees] == [
        ("Swap fee", "2.5", "2.5"),
        ("Bridge fee", "0.02", "0.02"),
    ]
    assert (quote.priceImpact.percentage, quote.priceImpact.usd) == ("1.239604", "12.39604")
    assert agent.swidge.quote(ask(BASE, "ETH", BASE, "USDC", 1)).data.assetSend.amountUsd == "2000"


def test_quotes_repeat_and_impact_grows_with_size(make_agent):
    first, second = make_agent(), make_agent()
    quotes = [
        agent.swidge.quote(ask(BASE, "USDC", BASE, "ETH", amount)).unwrap()
        for agent, amount in [(first, 100), (second, 100), (first, 10**4), (first, 10**6)]
    ]
    assert quotes[0].assetReceive.amount == quotes[1].assetReceive.amount
    impacts = [Decimal(quote.priceImpact.percentage) for quote in quotes[1:]]
    assert 0 < impacts[0] < impacts[1] < impacts[2]


@pytest.mark.parametrize(
    "route",
    [
        (BASE, "USDC", BASE, "WETH", "100"),
        (BASE, "USDC", SOLANA, "SOL", "100"),
        (SOLANA, "USDC", POLYGON, "POL", "100"),
        (SOLANA, "USDC", SOLANA, "USDT", "100"),
        (POLYGON, "USDC", "ethereum:56", "USDC", "100"),
    ],
)
def test_a_swap_moves_paper_balances_and_joins_the_history(make_agent, route):
    agent = make_agent()
    before = held(agent, *route[2:4])
    quote = agent.swidge.quote(ask(*route)).unwrap()
    done = agent.swidge.execute(quote).unwrap()
    assert (done.status, done.in_.network, done.out.network) == ("success", route[0], route[2])
    assert len(done.in_.txs) == len(done.out.txs) == 1
    assert held(agent, *route[:2]) == START - 100 * 10**6
    assert held(agent, *route[2:4]) - before == int(quote.assetReceive.amount)
    assert done.received.amount == quote.assetReceive.amount
    assert [(row.network, row.amountRaw) for row in agent.transactions().unwrap()] == [
        (route[0], "100000000"),
        (route[2], done.received.amount),
    ]
    assert type(done).model_validate_json(done.model_dump_json()) == done


def test_a_little_sol_can_be_swapped(make_agent):
    assert swap(make_agent(), SOLANA, "SOL", SOLANA, "USDC", "0.0001").status == "success"


def test_the_example_runs(cli):
    assert "Bridge: success" in cli("run", ROOT / "examples" / "cross_chain.py").stdout


def test_a_slow_bridge_is_delayed_and_arrives_in_a_later_job(make_agent):
    clock = SkippingClock()
    agent = make_agent(paper=slow_bridge(3600, target=POLYGON), clock=clock)
    assert swap(agent, BASE, "USDC", SOLANA, "USDC", 1).status == "success"
    slow = swap(agent, BASE, "USDC", POLYGON, "USDC.e", 50)
    assert (slow.status, slow.received, slow.out.txs) == ("delayed", None, [])
    assert "3600 s" in slow.message
    [in_flight] = agent.get_current_positions().unwrap().inFlight
    assert (in_flight.network, in_flight.assetAddress) == (POLYGON, USDC_E)

    # With no key, an equal request joins the delayed one.
    agent = make_agent(session_id=agent.sessionId, clock=clock)
    again = swap(agent, BASE, "USDC", POLYGON, "USDC.e", 50, timeout=1)
    assert (again.status, again.replayed, again.id) == ("delayed", True, slow.id)

    clock.sleep(3600)
    agent = make_agent(session_id=agent.sessionId, clock=clock)
    done = agent.swidge.status(slow.id).unwrap()
    assert (done.status, done.message) == ("success", None)
    assert done.lastUpdated > slow.lastUpdated
    assert held(agent, BASE, "USDC") == START - 51 * 10**6
    positions = agent.get_current_positions().unwrap()
    assert not positions.inFlight
    [position] = [each for each in positions.positions if each.assetAddress == USDC_E]
    assert position.currentQty == done.received.amount


def test_a_refund_comes_back_less_the_bridge_fee(make_agent):
    agent = make_agent(paper=refunded_bridge())
    done = swap(agent, BASE, "USDC", POLYGON, "USDC", 50, idempotency_key="rent")
    assert (done.status, done.out.network) == ("refund", BASE)
    assert done.received.amountFormatted == "49.98"
    assert (held(agent, BASE, "USDC"), held(agent, POLYGON, "USDC")) == (START - 20_000, START)
    assert swap(agent, BASE, "USDC", POLYGON, "USDC", 50, idempotency_key="rent").replayed
    assert agent.swidge.status("rent").unwrap().status == "refund"
    assert swap(agent, BASE, "USDC", BASE, "WETH", 50).status == "success"


def test_a_failed_bridge_loses_the_funds_or_delivers_another_token(make_agent):
    agent = make_agent(paper=failed_bridge(delivers="USDC.e", target=POLYGON) + failed_bridge())
    lost = swap(agent, BASE, "USDC", SOLANA, "USDC", 50)
    assert (lost.status, lost.received) == ("failure", None)
    other = swap(agent, BASE, "USDC", POLYGON, "POL", 50)
    assert (other.status, other.received.token) == ("failure", USDC_E)
    assert f"{other.received.amountFormatted} USDC.e arrived" in other.message
    assert held(agent, POLYGON, "USDC.e") == int(other.received.amount) > 49 * 10**6
    assert held(agent, BASE, "USDC") == START - 100 * 10**6


@pytest.mark.parametrize(
    ("paper", "named"),
    [
        ("[swidge]\nfee_precent = 1", "fee_percent"),
        ("[swidge]\nliquidity_usd = 0", "liquidity_usd"),
        ("[swidge]\nfee_percent = -1", "negative"),
        ('[[swidge.bridges]]\noutcome = "lost"', "bridges[0].outcome"),
        ('[[swidge.bridges]]\nto = "polygon"', "polygon"),
        ('[[swidge.bridges]]\nto = ""', "network"),
        ('[[swidge.bridges]]\nto = "solana"\ndelivers = "DOGE"', "DOGE"),
        ('[[swidge.bridges]]\ndelivers = "DOGE"', "DOGE"),
    ],
)
def test_a_bad_rule_is_named_before_funds_leave(make_agent, paper, named):
    agent = make_agent(paper=paper)
    response = agent.swidge.quote(ask(BASE, "USDC", SOLANA, "USDC", 1))
    assert named in refusal(response, "Invalid request", "bad_paper_swidge")


def test_a_rule_as_people_type_it(make_agent):
    agent = make_agent(paper='[[swidge.bridges]]\nFrom = " Ethereum:8453"\noutcome = "Refund "')
    assert swap(agent, BASE, "usdc", POLYGON, "Usdc", " 5 ").status == "refund"


OTHER = "0x" + "12" * 20


@pytest.mark.parametrize(
    ("changes", "phrase", "code", "named"),
    [
        ({"amountFormatted": "0.01"}, "Quote failed", "amount_too_small", "larger amount"),
        ({"amountFormatted": 0}, "Invalid request", "invalid_request", "above zero"),
        ({"amountFormatted": "1.0000001"}, "Invalid request", "too_many_places", "6 decimal"),
        ({"amount": 5}, "Invalid request", "invalid_request", "either amount"),
        ({"amount": 1.5, "amountFormatted": None}, "Invalid request", "invalid_request", "float"),
        ({"fromToken": " "}, "Invalid request", "invalid_request", "empty token"),
        ({"toToken": "DOGE"}, "Invalid request", "unknown_token", "DOGE"),
        ({"toToken": OTHER}, "Refused", "no_contract", "paper.toml"),
        ({"slippage": "-1"}, "Invalid request", "invalid_request", "slippage cannot be negative"),
        ({"slippage": "0,5"}, "Invalid request", "invalid_request", "comma"),
        ({"slippage": 150}, "Invalid request", "invalid_request", "from 0 to 100"),
        ({"slippage": 100}, "Invalid request", "invalid_request", "nothing in return"),
        ({"slipage": 1}, "Invalid request", "invalid_request", "Did you mean 'slippage'"),
        ({"engines": ["lify"]}, "Invalid request", "unknown_engine", "Did you mean 'lifi'"),
        ({"priceImpact": "0.1"}, "Quote failed", "impact_too_high", "limit of 0.1%"),
        ({"from": {"network": BASE, "address": OTHER}}, "Invalid request", "not_our_wallet", OTHER),
        ({"to": {"network": SOLANA, "address": OTHER}}, "Invalid request", None, "to.address"),
        ({"to": {"network": POLYGON, "address": "1" * 32}}, "Invalid request", None, "to.address"),
        ({"to": {"network": POLYGON, "address": ""}}, "Invalid request", None, "to.address"),
        ({"to": {"network": POLYGON, "address": USDC_E}}, "Invalid request", None, "token's"),
        ({"to": {"network": POLYGON, "address": "0x" + "0" * 40}}, "Invalid request", None, "lost"),
        ({"to": {"network": "polygon"}}, "Invalid request", "unknown_network", "polygon"),
        ({"to": {"network": BASE}}, "Invalid request", "same_token", "agent.transfer"),
    ],
)
def test_a_bad_request_gets_its_cause(make_agent, changes, phrase, code, named):
    response = make_agent().swidge.quote(ask(BASE, "USDC", POLYGON, "USDC", 10) | changes)
    assert named in refusal(response, phrase, code)


def test_a_request_as_people_type_it(make_agent):
    agent = make_agent()
    quote = agent.swidge.quote(
        {
            "from_": {"network": " Ethereum:8453", "address": agent.sessionWalletAddress.lower()},
            "to": {"network": "SOLANA"},
            "amount": " 0x2386f26fc10000",
            "from_token": "0x" + "e" * 40,
            "slippage": " 1 % ",
            "engines": ["LI.FI"],
        }
    ).unwrap()
    assert (quote.assetSend.amountFormatted, quote.terms.slippage) == ("0.01", "1")
    assert quote.assetReceive.address == agent.address(SOLANA)


def test_a_token_with_no_price_has_no_route(make_agent):
    response = make_agent(paper="[prices]\nPOL = 0").swidge.quote(ask(BASE, None, POLYGON, None, 1))
    assert "[prices]" in refusal(response, "Quote failed", "no_route")


@pytest.mark.parametrize(
    ("paper", "amount"), [("", "10000.01"), ('[balances."ethereum:8453"]\nETH = 0', "1")]
)
def test_too_little_balance_or_gas_moves_nothing(make_agent, paper, amount):
    agent = make_agent(paper=paper)
    quote = agent.swidge.quote(ask(BASE, "USDC", POLYGON, "USDC", amount)).unwrap()
    refusal(agent.swidge.execute(quote), "Transaction failed", "insufficient_funds")
    assert (held(agent, BASE, "USDC"), held(agent, POLYGON, "USDC")) == (START, START)


def test_no_gas_at_the_destination_is_a_warning(make_agent):
    agent = make_agent(paper='[balances."ethereum:137"]\nPOL = 0')
    [warning] = agent.swidge.quote(ask(BASE, "USDC", POLYGON, "USDC", 10)).unwrap().warnings
    assert "no POL on ethereum:137" in warning
    assert agent.swidge.quote(ask(BASE, "USDC", POLYGON, "POL", 10)).unwrap().warnings == []


def test_trap_7_a_thin_pool_is_refused_whatever_the_slippage(make_agent):
    agent = make_agent(paper="[swidge]\nliquidity_usd = 1000")
    request = ask(BASE, "USDC", BASE, "WETH", 500, slippage="1")
    quote = agent.swidge.quote(request).unwrap()
    assert "33.44%" in refusal(agent.swidge.execute(quote), "Refused", "impact_too_high")
    assert held(agent, BASE, "USDC") == START
    accepted = agent.swidge.quote(request | {"priceImpact": "40"}).unwrap()
    assert agent.swidge.execute(accepted).unwrap().status == "success"


def test_trap_9_a_float_is_read_as_it_was_written(make_agent):
    quote = make_agent().swidge.quote(ask(BASE, "ETH", BASE, "USDC", 0.3, slippage=0.3)).unwrap()
    assert (quote.assetSend.amount, quote.terms.slippage) == ("300000000000000000", "0.3")


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from leaves(value[key], (*path, key))
    elif isinstance(value, str):
        yield path


def test_a_quote_survives_json_but_no_change_to_any_field(make_agent):
    agent = make_agent()
    text = agent.swidge.quote(ask(BASE, "USDC", POLYGON, "USDC", 10)).unwrap().model_dump_json()
    for *path, last in leaves(json.loads(text)):
        altered = place = json.loads(text)
        for key in path:
            place = place[key]
        place[last] += "0"
        refusal(agent.swidge.execute(altered), "Invalid request", "quote_altered")
    refusal(make_agent().swidge.execute(json.loads(text)), "Invalid request", "quote_altered")
    assert held(agent, BASE, "USDC") == START
    agent = make_agent(session_id=agent.sessionId)
    assert agent.swidge.execute(json.loads(text)).unwrap().status == "success"


def test_what_is_no_quote_is_named(make_agent):
    agent = make_agent()
    response = agent.swidge.quote(ask(BASE, "USDC", POLYGON, "USDC", 10))
    assert ".data" in refusal(agent.swidge.execute(response), "Invalid request")
    assert "failed" in refusal(agent.swidge.execute(None), "Invalid request")
    assert agent.swidge.execute([]) == []
    sent = agent.transfer({"network": BASE, "to": OTHER, "amount": 1}).unwrap()
    for name in ("op_0", sent.operationId):
        refusal(agent.swidge.status(name), "Invalid request", "unknown_operation")


def test_an_expired_quote_is_refused_unless_it_was_executed(make_agent):
    clock = SkippingClock()
    agent = make_agent(clock=clock)
    used, unused = (agent.swidge.quote(ask(BASE, "USDC", BASE, "WETH", 10)).data for _ in range(2))
    first = agent.swidge.execute(used).unwrap()
    clock.sleep(31)
    assert "Take a new one" in refusal(
        agent.swidge.execute(unused), "Quote failed", "quote_expired"
    )
    assert agent.swidge.execute(used).unwrap().id == first.id
    assert held(agent, BASE, "USDC") == START - 10**7


def test_a_quote_executes_once(make_agent):
    agent = make_agent()
    quote = agent.swidge.quote(ask(BASE, "USDC", POLYGON, "USDC", 10)).unwrap()
    results = []
    threads = [
        threading.Thread(
            target=lambda key=key: results.append(agent.swidge.execute(quote, idempotency_key=key))
        )
        for key in (None, None, "a", "b")
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(result.unwrap().replayed for result in results) == [False, True, True, True]
    assert held(agent, BASE, "USDC") == START - 10**7
    assert held(agent, POLYGON, "USDC") == START + int(quote.assetReceive.amount)


def test_a_list_answers_each_row_in_order(make_agent):
    agent = make_agent()
    one, large, two = (
        agent.swidge.quote(ask(BASE, "USDC", POLYGON, "USDC", n)).unwrap() for n in (1, 20_000, 1)
    )
    results = agent.swidge.execute([one, large, two, one])
    assert [(result.error_details or {}).get("code") for result in results] == [
        None,
        "insufficient_funds",
        None,
        "quote_repeated",
    ]
    assert held(agent, BASE, "USDC") == START - 2 * 10**6


def test_a_list_takes_a_key_for_each_row(make_agent):
    agent = make_agent()

    def quotes(*amounts):
        return [agent.swidge.quote(ask(BASE, "USDC", BASE, "WETH", n)).unwrap() for n in amounts]

    for result in agent.swidge.execute(quotes(1, 2), idempotency_key="day"):
        assert "each of the 2" in refusal(result, "Invalid request")
    assert all(agent.swidge.execute(quotes(1, 2), idempotency_key=["a", "b"]))
    replay, conflict = agent.swidge.execute(quotes(2, 3), idempotency_key=["b", "a"])
    assert replay.unwrap().replayed
    refusal(conflict, "Invalid request", "key_conflict")
    assert held(agent, BASE, "USDC") == START - 3 * 10**6


def test_another_recipient_is_paid_and_must_be_allowed(make_agent):
    to = {"to": {"network": POLYGON, "address": OTHER}}
    agent = make_agent(allow=[OTHER])
    quote = agent.swidge.quote(ask(BASE, "USDC", POLYGON, "USDC", 10) | to).unwrap()
    assert "not this session's wallet" in quote.warnings[0]
    done = agent.swidge.execute(quote).unwrap()
    assert (done.status, done.received.address) == ("success", OTHER)
    assert (held(agent, POLYGON, "USDC"), len(agent.transactions().unwrap())) == (START, 1)

    agent = make_agent(allow=["0x" + "34" * 20])
    quote = agent.swidge.quote(ask(BASE, "USDC", POLYGON, "USDC", 10) | to).unwrap()
    assert OTHER in refusal(agent.swidge.execute(quote), "Refused")
    assert swap(agent, BASE, "USDC", POLYGON, "USDC", 10).status == "success"


@pytest.mark.parametrize(
    ("price", "status"), [("3000", "success"), ("2991", "success"), ("2980", "failure")]
)
def test_a_held_swap_is_quoted_afresh_within_what_was_approved(make_agent, price, status):
    clock = SkippingClock()
    agent = make_agent(execution_mode="manual", clock=clock)
    quote = agent.swidge.quote(ask(BASE, "ETH", POLYGON, "USDC", 1)).unwrap()
    suggested = agent.swidge.execute(quote).unwrap()
    assert (suggested.status, suggested.suggested, suggested.in_.txs) == ("suggested", True, [])
    assert agent.swidge.status(suggested.id).unwrap().status == "suggested"
    clock.sleep(3600)
    agent.job.runtime.road.decide(suggested.suggestionId, approve=True)
    agent = make_agent(session_id=agent.sessionId, clock=clock, paper=f"[prices]\nETH = {price}")
    done = agent.operation(suggested.suggestionId, wait=True).unwrap().result
    assert done.status == status
    if status == "success":
        gained = held(agent, POLYGON, "USDC") - START
        assert gained == int(done.received.amount) >= int(quote.assetReceive.minimumAmount)
        assert (gained < int(quote.assetReceive.amount)) == (price != "3000")
    else:
        refusal(agent.swidge.status(suggested.id), "Quote failed", "price_moved")
        assert held(agent, BASE, "ETH") == 10 * 10**18


@pytest.mark.parametrize(("disabled", "network"), [("solana", BASE), ("evm,polymarket", SOLANA)])
def test_it_works_with_either_chain_alone(make_agent, disabled, network):
    agent = make_agent(config={"DISABLE_PLUGINS": disabled})
    assert swap(agent, network, "USDC", network, None, 10).status == "success"


def test_with_neither_chain_it_names_both_extras(make_agent):
    agent = make_agent(config={"DISABLE_PLUGINS": "evm,solana,polymarket"})
    message = refusal(agent.swidge.quote(ask(BASE, None, SOLANA, None, 1)), "Invalid request")
    assert "[evm], [solana]" in message


TOKENS = [(BASE, "ETH"), (BASE, "USDC"), (POLYGON, "USDC.e"), (SOLANA, "SOL"), (SOLANA, "USDC")]
TRADES = st.tuples(st.permutations(TOKENS), st.integers(0, 1100))
RULES = ["", refunded_bridge(target=POLYGON), failed_bridge(source=SOLANA)]


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(TRADES, min_size=1, max_size=3), max_size=4), st.sampled_from(RULES))
def test_balances_fees_and_history_add_up(make_agent, batches, rule):
    agent = make_agent(paper=rule)
    assets = {key: (key[0], agent.token(*key).unwrap().address) for key in TOKENS}
    start = {key: held(agent, *key) for key in TOKENS}
    expected = Counter()
    for batch in batches:
        quotes = [
            agent.swidge.quote(
                ask(*source, *target, None, amount=held(agent, *source) * per_mille // 1000)
            ).data
            for (source, target, *_), per_mille in batch
        ]
        quotes = [quote for quote in quotes if quote]
        for quote, result in zip(quotes, agent.swidge.execute(quotes), strict=True):
            send, receive = quote.assetSend, quote.assetReceive
            loss = Decimal(send.amountUsd) - Decimal(receive.amountUsd)
            fees = sum(Decimal(fee.amountUsd) for fee in quote.fees)
            assert abs(loss - Decimal(quote.priceImpact.usd)) < Decimal("1e-5")
            assert fees <= loss + Decimal("1e-5")
            if not result:
                assert result.error == "Transaction failed", result
                continue
            expected[send.network, send.token] -= int(send.amount)
            if got := result.data.received:
                expected[got.network, got.token] += int(got.amount)
                assert result.data.status == "refund" or got.amount == receive.amount
    moved, gas = Counter(), Counter()
    for _, change in agent.job.runtime.road.history():
        asset = change.token.asset
        (gas if change.is_gas else moved)[asset.network, asset.address] += change.net
    assert moved == expected
    for key, asset in assets.items():
        assert held(agent, *key) == start[key] + moved[asset] + gas[asset]
