"""Asking the engines: the best offer, their errors and limits, and offers that must be refused."""

import time
from decimal import Decimal
from functools import reduce
from operator import getitem

import pytest

from agent_sdk_core import Provider, hookimpl
from agent_sdk_swidge import bidding
from tests.support.swidge import BASE, POLYGON, SOLANA, SkippingClock, ask, refusal
from tests.support.swidge_market import DEPOSITORY
from tests.support.swidge_services import HANG

pytestmark = pytest.mark.server

BRIDGE = ask(BASE, "USDC", POLYGON, "USDC", 100)
OTHER = "0x" + "12" * 20
RELAY_ROUTER = "0xb92fe925dc43a0ecde6c8b1a2709c170ec4fff4f"
PATHS = {"lifi": "/quote", "relay": "/quote/v3"}


@pytest.fixture(autouse=True)
def prompt_retries(monkeypatch):
    monkeypatch.setattr(bidding, "RETRY_PAUSES", (0, 0))
    monkeypatch.setattr(bidding, "GRACE_SECONDS", 30)


def setting(path, value):
    """An edit of a reply that sets one dotted path."""
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    return lambda reply: reduce(getitem, parents, reply).__setitem__(last, value)


def test_lifi_is_asked_alone_until_relay_has_a_key(live, world):
    agent = live()
    quote = agent.swidge.quote(BRIDGE | {"slippage": "0.3"}).unwrap()
    assert (quote.engine, quote.warnings, world.relay.asked) == ("lifi", [], [])
    assert [step.name for step in quote.steps] == ["approve", "swap", "arrive"]
    assert (quote.estimatedSeconds, quote.priceImpact.percentage) == (13, "0.25")
    assert world.lifi.asked[0][1]["slippage"] == "0.003"
    response = agent.swidge.quote(BRIDGE | {"engines": ["relay"]})
    assert "AGENT_SDK_RELAY_KEY" in refusal(response, "Quote failed", "engine_not_set_up")


def test_relay_gets_basis_points_and_a_refund_address(live, world):
    agent = live(relay=True)
    request = ask(BASE, "USDC", SOLANA, "USDC", 5, slippage="0.255", engines=["relay"])
    assert agent.swidge.quote(request).unwrap().assetReceive.address == agent.address(SOLANA)
    [(_, body)] = world.relay.asked
    assert (body["slippageTolerance"], body["refundTo"]) == ("25", agent.sessionWalletAddress)


def test_the_best_offer_is_net_of_fees_and_gas(live, world):
    agent = live(relay=True)

    def winner():
        return agent.swidge.quote(BRIDGE).unwrap().engine

    assert winner() == "lifi"
    world.relay.fee = Decimal("0.001")
    assert winner() == "relay"
    world.relay.gas_usd = "0.5"
    assert winner() == "lifi"
    world.lifi.native_fee = 2 * 10**14
    assert winner() == "relay"
    # An engine cannot win by valuing the same output more highly.
    world.lifi.edit = setting("estimate.toAmountUSD", "101")
    assert winner() == "relay"


@pytest.mark.parametrize("fault", [HANG, (503, "<html>down</html>"), (200, {"steps": 1})])
def test_an_engine_that_is_slow_or_down_does_not_hold_up_the_other(live, world, monkeypatch, fault):
    monkeypatch.setattr(bidding, "GRACE_SECONDS", 0.1)
    agent = live(relay=True)
    world.lifi.script["/quote"] += [fault] * 3
    started = time.monotonic()
    quote = agent.swidge.quote(BRIDGE).unwrap()
    assert time.monotonic() - started < 15
    assert quote.engine == "relay"
    assert quote.warnings[0].startswith("lifi gave no quote")


def test_an_engine_that_cannot_be_built_leaves_the_others_working(live):
    class Plugin:
        @hookimpl
        def register_swap_engines(self):
            return [Provider("acme", lambda services: 1 / 0)]

    quote = live(plugins={"acme": Plugin()}).swidge.quote(BRIDGE).unwrap()
    assert (quote.engine, "ZeroDivisionError" in quote.warnings[0]) == ("lifi", True)


LIFI_ERRORS = [
    *[(status, code, "engine_unavailable") for status, code in [(500, 1006), (424, 1008)]],
    *[(status, code, "engine_unavailable") for status, code in [(408, 1009), (400, 1012)]],
    *[(status, code, "engine_unavailable") for status, code in [(409, 1007), (422, 1001)]],
    (502, None, "engine_unavailable"),
    (404, 1002, "no_route"),
    (401, 1010, "bad_engine_key"),
    *[(400, code, "engine_refused") for code in (1000, 1003, 1004, 1011, 1013)],
]
RELAY_ERRORS = [
    *[(503, code, "engine_unavailable") for code in ("SERVICE_UNAVAILABLE", "PRICE_FETCH_FAILED")],
    *[(400, code, "engine_unavailable") for code in ("REQUEST_TIMED_OUT", "RPC_HTTP_ERROR")],
    (400, "ROUTE_TEMPORARILY_RESTRICTED", "engine_unavailable"),
    (500, "UNKNOWN_ERROR", "engine_unavailable"),
    *[(400, code, "no_route") for code in ("NO_QUOTES", "NO_SWAP_ROUTES_FOUND", "CHAIN_DISABLED")],
    *[(400, c, "no_route") for c in ("NO_INTERNAL_SWAP_ROUTES_FOUND", "INSUFFICIENT_LIQUIDITY")],
    *[(400, code, "no_route") for code in ("SWAP_IMPACT_TOO_HIGH", "UNSUPPORTED_CURRENCY")],
    (400, "AMOUNT_TOO_LOW", "amount_too_small"),
    (401, "UNAUTHORIZED_QUOTE", "bad_engine_key"),
    (403, "FORBIDDEN", "engine_refused"),
    *[(400, code, "engine_refused") for code in ("INVALID_ADDRESS", "INSUFFICIENT_FUNDS")],
    (400, "SANCTIONED_WALLET_ADDRESS", "engine_refused"),
    (500, "DESTINATION_TX_FAILED", "engine_refused"),
]


def test_each_error_has_its_code_and_only_passing_ones_are_retried(live, world, engine, subtests):
    agent, service = live(relay=True), getattr(world, engine)
    key, rows = ("code", LIFI_ERRORS) if engine == "lifi" else ("errorCode", RELAY_ERRORS)
    for status, theirs, ours in rows:
        with subtests.test(code=theirs):
            service.reset()
            service.script[PATHS[engine]] += [(status, {"message": "Its words", key: theirs})] * 3
            response = agent.swidge.quote(BRIDGE | {"engines": [engine]})
            assert f"{engine}: Its words" in refusal(response, "Quote failed", ours)
            passes = ours == "engine_unavailable"
            assert response.error_details["retryable"] == passes
            assert len(service.asked) == (3 if passes else 1)
    service.reset()
    service.script[PATHS[engine]] += [(504, "<html></html>")] * 2
    assert agent.swidge.quote(BRIDGE | {"engines": [engine]})


def test_no_route_gives_each_engines_reason(live):
    response = live(relay=True).swidge.quote(BRIDGE | {"amountFormatted": "0.001"})
    assert refusal(response, "Quote failed").count("too low to cover the fees") == 2
    assert response.error_details["engines"] == {"lifi": "no_route", "relay": "amount_too_small"}


def test_an_unknown_token_asks_no_engine(live, world):
    refusal(live().swidge.quote(BRIDGE | {"toToken": OTHER}), "Invalid request", "not_a_token")
    assert world.lifi.asked == []


def test_a_wrong_key_is_named_and_never_shown(live, world):
    agent = live(config={"LIFI_KEY": "wrong-key-123"})
    assert "AGENT_SDK_LIFI_KEY" in refusal(agent.swidge.quote(BRIDGE), "Quote failed")
    world.lifi.script["/quote"].append((401, {"message": "wrong-key-123 is unknown"}))
    assert "wrong-key-123" not in agent.swidge.quote(BRIDGE).model_dump_json()


@pytest.mark.parametrize(("too_large", "code"), [(2, None), (3, "no_route")])
def test_relay_shortens_a_route_that_is_too_large_for_solana(live, world, too_large, code):
    error = {"message": "Too large", "errorCode": "SOLANA_TX_TOO_LARGE"}
    world.relay.script["/quote/v3"] += [(400, error)] * too_large
    response = live(relay=True).swidge.quote(ask(SOLANA, None, BASE, None, 1, engines=["relay"]))
    assert (response.error_details or {}).get("code") == code
    assert [body.get("maxRouteLength") for _, body in world.relay.asked] == [None, 4, 3]


@pytest.mark.parametrize("left", [0, 1])
def test_a_used_up_limit_holds_for_other_sessions_until_it_resets(live, world, left):
    clock = SkippingClock()
    world.lifi.quota["/quote"] = left
    assert bool(live(clock=clock).swidge.quote(BRIDGE)) == bool(left)
    agent = live(clock=clock)
    response = agent.swidge.quote(BRIDGE)
    assert "AGENT_SDK_LIFI_KEY" in refusal(response, "Quote failed", "rate_limited")
    assert (response.error_details["retry_after"] > 7000, len(world.lifi.asked)) == (True, 1)
    world.lifi.reset()
    clock.sleep(7200)
    assert agent.swidge.quote(BRIDGE)


def test_a_limit_that_resets_at_once_is_waited_for(live, world):
    limited = 429, world.relay.RATE_LIMITED, {"Retry-After": 1}
    world.relay.script["/quote/v3"].append(limited)
    assert live(relay=True).swidge.quote(BRIDGE | {"engines": ["relay"]})
    assert len(world.relay.asked) == 2


def test_relay_is_asked_for_no_more_than_50_quotes_a_minute(live, world):
    clock = SkippingClock()
    clock.now = lambda start=clock.now(): start + clock.skipped  # noqa: B008
    agent, request = (
        live(relay=True, clock=clock),
        ask(BASE, None, POLYGON, None, 1, engines=["relay"]),
    )
    assert sum(bool(agent.swidge.quote(request)) for _ in range(52)) == len(world.relay.asked) == 50
    world.relay.reset()
    clock.sleep(60)
    assert agent.swidge.quote(request)


def test_slippage_is_shared_among_lifis_legs(live, world):
    world.lifi.legs = 2
    receive = live().swidge.quote(BRIDGE | {"slippage": 1}).unwrap().assetReceive
    assert int(receive.minimumAmount) >= int(receive.amount) * 99 // 100
    assert [query["slippage"] for _, query in world.lifi.asked] == ["0.01", "0.005"]


def test_an_unknown_impact_is_hidden_until_allowed_or_priced(live, world, engine):
    coin = world.ledgers[POLYGON].add_token("NEW", is_listed=False)
    agent = live(relay=True, config={"PRICES_URL": world.prices.url})
    request = BRIDGE | {"toToken": coin.address, "engines": [engine]}
    response = agent.swidge.quote(request)
    assert "allowUnknownImpact" in refusal(response, "Quote failed", "unknown_impact")
    quote = agent.swidge.quote(request | {"allowUnknownImpact": True}).unwrap()
    assert (quote.priceImpact.percentage, quote.assetReceive.amountUsd) == (None, None)
    assert agent.swidge.execute(quote).unwrap().status == "success"

    world.prices.set(f"polygon:{coin.address}", "0.5")
    assert live(relay=True).swidge.quote(request).unwrap().priceImpact.percentage == "50.125"


def test_an_impact_past_100_percent_is_hidden(live, world):
    world.lifi.native_fee = 10**18
    assert "3000.25%" in refusal(live().swidge.quote(BRIDGE), "Quote failed", "impact_too_high")


APPROVE_OTHER = f"0x095ea7b3{OTHER[2:]:0>64}{1:064x}"
TAMPERED = {
    "lifi": {
        "unsafe_quote": {
            "action.fromChainId": 10,
            "action.toToken.chainId": 10,
            "action.fromToken.address": OTHER,
            "action.toToken.address": "no address",
            "action.toToken.decimals": 18,
            "action.fromAmount": "100000001",
            "action.fromAddress": OTHER,
            "action.toAddress": OTHER,
            "estimate.toAmountMin": "0",
            "estimate.toAmount": "1",
            "estimate.feeCosts.0.included": False,
            "estimate.feeCosts.0.token.decimals": 10**9,
            "transactionRequest.chainId": 1,
            "transactionRequest.from": OTHER,
            "transactionRequest.value": "0x1",
            "transactionRequest.data": f"0xdeadbeef{OTHER[2:]}",
            "transactionRequest.to": "0x12",
        },
        "unknown_contract": {
            "transactionRequest.to": DEPOSITORY,
            "estimate.approvalAddress": OTHER,
        },
        "bad_engine_reply": {
            "action": None,
            "estimate.toAmount": 99.75,
            "estimate.toAmountMin": "-1",
            "estimate.toAmountUSD": "NaN",
            "transactionRequest": None,
            "transactionRequest.data": ["a", "Jito bundle"],
            "transactionRequest.value": "lots",
        },
    },
    "relay": {
        "unsafe_quote": {
            "details.currencyOut.currency.chainId": 10,
            "details.currencyOut.minimumAmount": "99000000",
            "details.currencyIn.amount": "1",
            "details.recipient": OTHER,
            "steps.0.kind": "signature",
            "steps.0.data.to": OTHER,
            "steps.0.data.data": f"0xa9059cbb{APPROVE_OTHER[10:]}",
            "steps.1.data.value": "5",
            "steps.1.data.chainId": 137,
            "steps.1.data.data": "0xzz",
        },
        "unknown_contract": {
            "steps.0.data.data": APPROVE_OTHER.replace(OTHER[2:], RELAY_ROUTER[2:]),
            "steps.1.data.to": "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913",
        },
        "bad_engine_reply": {
            "requestId": None,
            "steps": [],
            "steps.0.id": "deposit",
            "steps.1.status": "complete",
            "details.currencyOut.minimumAmount": None,
        },
    },
}


def test_a_tampered_or_malformed_offer_is_refused(live, world, engine, subtests):
    agent, service = live(relay=True), getattr(world, engine)
    for code, edits in TAMPERED[engine].items():
        for path, value in edits.items():
            with subtests.test(path=path, code=code):
                service.edit = setting(path, value)
                response = agent.swidge.quote(BRIDGE | {"engines": [engine]})
                assert "nothing was signed" in refusal(response, "Quote failed", code)
    for body in ([], "null", "{"):
        service.script[PATHS[engine]] += [(200, body)] * 3
        refusal(agent.swidge.quote(BRIDGE | {"engines": [engine]}), "Quote failed")


def test_a_solana_offer_for_another_wallet_is_refused(live, world):
    agent = live()
    request = ask(SOLANA, None, BASE, None, 1)
    theirs = live().swidge.quote(request).unwrap().terms.transaction["base64_transaction"]
    for data in (theirs, "AAAA"):
        world.lifi.edit = setting("transactionRequest.data", data)
        refusal(agent.swidge.quote(request), "Quote failed", "unsafe_quote")


def test_a_user_can_add_a_contract_on_one_network(live, world):
    world.lifi.edit = setting("estimate.approvalAddress", OTHER)
    response = live(config={"SWIDGE_CONTRACTS": f"{POLYGON}/{OTHER}"}).swidge.quote(BRIDGE)
    assert f"add {BASE}/{OTHER} to" in refusal(response, "Quote failed", "unknown_contract")
    typed = f" {POLYGON}/{OTHER},\n {BASE.title()}/{OTHER.upper()},"
    assert live(config={"SWIDGE_CONTRACTS": typed}).swidge.quote(BRIDGE)
    response = live(config={"SWIDGE_CONTRACTS": OTHER}).swidge.quote(BRIDGE)
    assert "NETWORK/ADDRESS" in refusal(response, "Invalid request", "bad_configuration")
