"""`transfer`, `sign_and_send`, `token`, `balance` and `address`, on paper."""

import io
import sys
from decimal import Decimal

import pytest
from solders.keypair import Keypair

from agent_sdk_core import AgentError
from agent_sdk_wallet.sending import SendResponse

BASE = "ethereum:8453"
USDC = "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"
BOB = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"


def usdc(amount, **more):
    return {"network": BASE, "to": BOB, "token": "usdc", "amountFormatted": amount} | more


def held(agent, network=BASE):
    return agent.balance(network, "USDC").unwrap().amountFormatted


def test_a_send_echoes_its_fields_and_goes_to_json_and_back(make_agent):
    agent = make_agent()
    sent = agent.sign_and_send({"network": BASE, "request": {"to_address": BOB, "value": "7"}})
    assert sent.tx_hash == sent.unwrap().tx_hash
    assert len(sent.tx_hash) == 66
    assert (sent.status, sent.transaction_url) == ("succeeded", None)
    assert agent.operation(sent.internal_transaction_id).unwrap().tx_hash == sent.tx_hash
    assert SendResponse.model_validate_json(sent.model_dump_json()) == sent


@pytest.mark.parametrize("amount", [0.3, "0.3", " 0.30 ", Decimal("0.3")])
def test_whole_tokens_are_read_exactly(make_agent, amount):
    agent = make_agent()
    agent.transfer(usdc(amount)).unwrap()
    assert held(agent) == "9999.7"


def test_one_call_pays_on_both_families(make_agent):
    agent = make_agent()
    rows = [usdc(1), usdc(2, network="solana", to=str(Keypair().pubkey()))]
    assert [each.status for each in agent.transfer(rows)] == ["succeeded"] * 2
    assert (held(agent), held(agent, "solana")) == ("9999", "9998")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"amount": 5}, "exactly one of amount"),
        ({"amountFormatted": None}, "exactly one of amount"),
        ({"amountFormatted": None, "amount": 1.5}, "whole base units"),
        ({"amountFormatted": "0.0000001"}, "only 6 decimal places"),
        ({"amountFormatted": "1,000"}, "comma"),
        ({"to": BOB.replace("C5", "c5")}, "checksum"),
        ({"to": "0x" + "0" * 40}, "null address"),
        ({"to": USDC}, "token's contract"),
        ({"token": "USDX"}, "USDX"),
        ({"network": "etherium:1"}, "etherium"),
        ({"mesage": "hi"}, "'message'"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_sent(make_agent, change, cause):
    agent = make_agent()
    alone = agent.transfer(usdc(1) | change)
    assert alone.error == "Invalid request"
    assert cause in alone.error_message
    assert "request[" not in alone.error_message
    answers = agent.transfer([usdc(1), usdc(2), usdc(1) | change])
    assert len(answers) == 3
    for answer in answers:
        assert "request[2]" in answer.error_message
        assert cause in answer.error_message
    assert held(agent) == "10000"


def test_a_list_whose_total_is_too_much_sends_nothing(make_agent):
    agent = make_agent()
    answers = agent.transfer([usdc(6000), usdc(6000), usdc(1)])
    assert not any(answers)
    assert "Transaction failed" in {each.error for each in answers}
    assert all("request[" in each.error_message for each in answers)
    assert held(agent) == "10000"


def test_a_keyed_list_pays_each_row_once(make_agent):
    agent = make_agent()
    rows = [usdc(1, idempotencyKey=f"invoice-{n}") for n in range(3)]
    first = agent.transfer(rows[:2])
    again = make_agent(session_id=agent.sessionId)
    second = again.transfer(rows)
    assert [each.unwrap().replayed for each in second] == [True, True, False]
    assert [each.tx_hash for each in second[:2]] == [each.tx_hash for each in first]
    assert held(again) == "9997"


def test_the_calls_key_covers_every_row_of_a_list(make_agent):
    agent = make_agent()
    for _ in range(2):
        assert all(agent.transfer([usdc(1), usdc(1)], idempotency_key="payday"))
    assert held(agent) == "9998"
    both = agent.transfer(usdc(1, idempotencyKey="a"), idempotency_key="b")
    assert both.error_details["code"] == "key_conflict"
    assert agent.transfer([]) == []


def test_a_list_shows_a_bar_only_on_a_terminal(make_agent, monkeypatch, capsys):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    agent = make_agent()
    assert all(agent.transfer([usdc(1), usdc(2)]))
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    assert all(agent.transfer([usdc(1), usdc(2)]))
    assert "Transfers" in terminal.getvalue()


def test_token_balance_and_address(make_agent):
    agent = make_agent()
    token = agent.token(BASE, USDC.lower()).unwrap()
    assert (token.address, token.symbol, token.decimals) == (USDC, "USDC", 6)
    balance = agent.balance(BASE).unwrap()
    assert (balance.amount, balance.amountFormatted) == (str(10**19), "10")
    assert balance.available == balance.amount
    assert agent.address(BASE) == agent.sessionWalletAddress != agent.address("solana")
    with pytest.raises(AgentError, match="bitcoin"):
        agent.address("bitcoin")
