"""The parsers and checks against recorded replies, and the reference's example."""

import json
import re
from base64 import b64decode
from contextlib import ExitStack
from decimal import Decimal

import pytest
from solders.transaction import VersionedTransaction

from agent_sdk import AgentContext
from agent_sdk_swidge.engine import Deposit
from agent_sdk_swidge.quoting import engine_named
from tests.support.swidge import BASE, ETHEREUM, POLYGON, SOLANA, ask, refusal, swap
from tests.support.swidge_market import DIAMOND

pytestmark = pytest.mark.server


@pytest.fixture
def recorded(shared):
    return lambda name: json.loads((shared / "data/swidge" / f"{name}.json").read_bytes())


@pytest.fixture
def shadow_of(world, monkeypatch):
    """A shadow session that sends as a recording's wallet."""
    for name, value in world.config(relay=True).items():
        monkeypatch.setenv(f"AGENT_SDK_{name}", value)
    with ExitStack() as stack:
        yield lambda wallet: stack.enter_context(
            AgentContext(sessionId=7, sessionWalletAddress=wallet, mode="shadow")
        )


def as_v3(legacy):
    """Derived by the rules of Relay's migration guide. It is no recording of v3."""
    steps = [
        {"id": step["id"].rstrip("12"), "kind": step["kind"], "status": "incomplete", **item}
        for step in legacy["steps"]
        for item in step["items"]
    ]
    fees, details = legacy["fees"], dict(legacy["details"])
    impact = details.pop("expandedPriceImpact", {})
    charged = {
        name: {"usd": impact[old]["usd"], "amount": fees[source]["amount"]}
        for name, old, source in [
            ("execution", "execution", "relayerGas"),
            ("platform", "relay", "relayerService"),
        ]
        if old in impact
    }
    return {
        "requestId": legacy["steps"][-1].get("requestId", "0x1"),
        "steps": steps,
        "fees": charged | {"currency": fees["relayer"]["currency"]},
        "originGas": fees["gas"],
        "details": details,
    }


def relay_quote(world, shadow_of, body):
    details = body["details"]
    sent, wanted = details["currencyIn"], details["currencyOut"]
    # Older replies state no minimum.
    wanted.setdefault("minimumAmount", wanted["amount"])
    ends = [
        (f"ethereum:{e['currency']['chainId']}", e["currency"]["address"]) for e in (sent, wanted)
    ]
    world.relay.script["/quote/v3"].append((200, body))
    request = ask(*ends[0], *ends[1], None, amount=sent["amount"], engines=["relay"])
    return shadow_of(details["sender"]).swidge.quote(request)


@pytest.mark.parametrize("target", ["arbitrum", "polygon"])
def test_relays_recorded_bridges_pass_the_checks(world, shadow_of, recorded, target):
    body = as_v3(recorded(f"relay/quote-legacy-native-ethereum-to-{target}")["body"])
    quote, details = relay_quote(world, shadow_of, body).unwrap(), body["details"]
    assert quote.assetReceive.amount == details["currencyOut"]["amount"]
    assert quote.terms.transaction["value"] == details["currencyIn"]["amount"]
    assert (quote.terms.reference, quote.terms.spender) == (body["requestId"], None)
    stated = -Decimal(details["totalImpact"]["usd"])
    assert abs(Decimal(quote.priceImpact.usd) - stated) <= Decimal("0.000001")
    assert [fee.name for fee in quote.fees] == ["Execution fee", "Relay fee", "Gas"]
    assert all(Decimal(fee.amountUsd) > 0 for fee in quote.fees)


def test_relays_recorded_usdt_swap_names_its_spender(world, shadow_of, recorded):
    body = as_v3(recorded("relay/quote-legacy-usdt-reset-approve-swap"))
    quote = relay_quote(world, shadow_of, body).unwrap()
    assert quote.terms.spender == "0xccc88a9d1b4ed6b0eaba998850414b24f1c315be"
    assert (quote.assetSend.symbol, quote.priceImpact.percentage) == ("USDT", "-0.143039")


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [
        ("approve-swap", "unknown_contract", "calls"),
        ("permit2-signature", "unsafe_quote", "signature"),
    ],
)
def test_relays_other_recorded_quotes_are_refused(world, shadow_of, recorded, name, code, cause):
    body = as_v3(recorded(f"relay/quote-legacy-{name}"))
    # One of them ends on a network that is not built in.
    wanted = body["details"]["currencyOut"]["currency"]
    wanted["chainId"] = {7777777: 8453}.get(wanted["chainId"], wanted["chainId"])
    assert cause in refusal(relay_quote(world, shadow_of, body), "Quote failed", code)


def test_lifis_recorded_transactions_pass_the_checks(world, shadow_of, recorded):
    evm = recorded("lifi/tx-arbitrum-to-base-eth")
    world.lifi.edit = lambda reply: reply["transactionRequest"].update(evm)
    quote = shadow_of(evm["from"]).swidge.quote(ask(ETHEREUM, None, BASE, None, "0.001")).unwrap()
    assert quote.terms.transaction == {
        "to_address": DIAMOND,
        "data": evm["data"],
        "value": evm["value"],
    }


def test_lifis_recorded_solana_transaction_passes_the_checks(world, shadow_of, recorded):
    given = recorded("lifi/tx-solana-sol-to-ray")
    payer = VersionedTransaction.from_bytes(b64decode(given["data"])).message.account_keys[0]
    world.lifi.edit = lambda reply: reply.update(transactionRequest=given)
    quote = shadow_of(str(payer)).swidge.quote(ask(SOLANA, None, SOLANA, "USDC", 1)).unwrap()
    assert quote.terms.transaction == {"base64_transaction": given["data"]}


def test_lifis_recorded_statuses_parse(world, live, recorded):
    engine = engine_named(live().job.runtime.services("swidge"), "lifi")
    deposit = Deposit(source="ethereum:100", target=BASE, tx_hash="0x1", reference="stargateV2Bus")
    done = recorded("lifi/status-done-completed")
    world.lifi.script["/status"] += [
        (done["status"], done["body"], done["headers"]),
        (200, recorded("lifi/status-pending.handwritten")),
        (200, recorded("lifi/status-done-refunded.handwritten")),
    ]
    paid, pending, refund = (engine.status(deposit) for _ in range(3))
    assert (paid.status, paid.network, paid.amount) == ("success", BASE, 381 * 10**12)
    assert (paid.txs, int(paid.token, 16)) == ([done["body"]["receiving"]["txHash"]], 0)
    assert (pending.status, refund.status, refund.txs) == ("delayed", "refund", ["0xrefund"])


@pytest.mark.parametrize("mode", ["paper", "shadow", "live"])
def test_the_references_example_runs_unchanged(shared, world, live, make_agent, capsys, mode):
    text = (shared / "reference/agent-interface.txt").read_text("utf-8")
    [code] = re.findall(r"def run\(.*\n +# 1\. Get quote\n(?:(?: .*)?\n)+", text)
    [bulk] = re.findall(r"agent\.swidge\.execute\(\[.*?\]\)", text)
    agent = live() if mode == "live" else make_agent(mode, config=world.config())
    names = {"AgentContext": AgentContext, "agent": agent}
    exec(code, names)
    names["run"](agent)
    assert "Swap completed" in capsys.readouterr().out

    request = ask(BASE, None, POLYGON, "USDC.e", "0.001")
    names |= {name: agent.swidge.quote(request) for name in ("quote1", "quote2")}
    assert [result.data.status for result in eval(bulk, names)] == ["success"] * 2
    assert 8.8 < Decimal(agent.balance(POLYGON, "USDC.e").unwrap().amountFormatted) < 9
    assert len(world.market.paid_orders()) == (3 if mode == "live" else 0)
    assert len(world.lifi.asked) >= 3 if mode != "paper" else world.lifi.asked == []


def strays(ours, theirs, path=""):
    """The paths in a stand-in's reply that a recording lacks, or has with another type."""
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return [] if type(ours) is type(theirs) else [path]
    return [each for key in ours for each in strays(ours[key], theirs.get(key), f"{path}.{key}")]


def test_the_stand_ins_answer_in_the_recorded_shapes(world, live, recorded):
    agent, replies = live(relay=True), []
    done = swap(agent, BASE, None, POLYGON, None, 1, engine="lifi")
    status = world.lifi.status({"txHash": done.in_.txs[0]}, {})
    assert strays(status, recorded("lifi/status-done-completed")["body"]) == []

    world.relay.edit = replies.append
    agent.swidge.quote(ask(BASE, None, POLYGON, None, 1, engines=["relay"])).unwrap()
    [ours], theirs = replies, recorded("relay/quote-legacy-native-ethereum-to-arbitrum")["body"]
    theirs = as_v3(theirs)
    for part in ("details", "originGas"):
        assert strays(ours[part], theirs[part]) == []
    assert strays(ours["steps"][0], theirs["steps"][0]) == []
