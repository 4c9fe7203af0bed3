"""A rejection binds an idempotency key until `agent-sdk approvals reopen`."""

import pytest

from agent_sdk.sessions import SessionOptions, update_session
from agent_sdk_core import Ask
from tests.support.limits import BASE, BOB
from tests.support.toy_venue import Payment

SOLANA_RECIPIENT = "9WzDXwBbmkg8ZTbNMqUxvQRAyrZzDsGYdLVL9zYtAWWM"


@pytest.fixture
def toy(make_toy):
    return make_toy(execution_mode="manual")


def reject_payment(toy, recipient):
    suggestion_id = toy.pay(recipient, key="k").unwrap().suggestionId
    toy.road.decide(suggestion_id, approve=False)
    return suggestion_id


@pytest.mark.usefixtures("each_database")
def test_rejected_key_stays_rejected_until_reopened(toy):
    rejected_id = reject_payment(toy, "ann")
    toy.next_job()
    response = toy.pay("ann", key="k")
    assert response.error_details == {
        "code": "rejected",
        "retryable": False,
        "replayed": True,
        "operation_id": rejected_id,
    }
    assert f"agent-sdk approvals reopen {rejected_id}" in response.error_message
    assert toy.road.open() == []

    toy.road.reopen_suggestion(rejected_id)
    assert toy.road.open() == []
    assert reject_payment(toy, "ann") != rejected_id
    assert toy.pay("ann", key="k").error_details["code"] == "rejected"


def test_changed_request_is_new_suggestion_and_does_not_lift_rejection(toy):
    rejected_id = reject_payment(toy, "ann")
    assert toy.pay("bob", key="k").unwrap().suggested
    toy.agent.clear_suggested_transactions()
    assert toy.pay("ann", key="k").error_details["operation_id"] == rejected_id


def test_rejection_holds_in_automatic_execution(toy):
    reject_payment(toy, "ann")
    home = toy.agent.home
    record = home.records.sessions.get(toy.agent.sessionId)
    update_session(home, record, SessionOptions(execution_mode="auto"))
    toy.next_job()
    assert toy.pay("ann", key="k").error_details["code"] == "rejected"
    assert not toy.network.paid


def test_rejected_row_does_not_block_its_list(toy):
    reject_payment(toy, "ann")
    requests = [Ask(Payment(recipients=["ann"]), "k"), Ask(Payment(recipients=["bob"]), "other")]
    rejected, suggested = toy.road.run_all("toy", requests, whole=True)
    assert rejected.code == "rejected"
    toy.road.decide(suggested.suggestionId, approve=True)
    toy.next_job()
    assert toy.network.paid == {"bob": 1}


def test_keyless_request_can_be_suggested_again(toy):
    toy.road.decide(toy.pay("ann").unwrap().suggestionId, approve=False)
    assert toy.pay("ann").unwrap().suggested


@pytest.mark.parametrize(("network", "recipient"), [(BASE, BOB), ("solana", SOLANA_RECIPIENT)])
def test_reopen_command_takes_lists_and_several_ids(make_agent, command, network, recipient):
    agent = make_agent(execution_mode="manual")
    request = {"network": network, "to": recipient, "token": "USDC", "amountFormatted": "1"}

    def suggest_all():
        rows = agent.transfer([request, request], idempotency_key="list")
        singles = [agent.transfer(request, idempotency_key=key) for key in ("reopened", "kept")]
        return [*rows, *singles]

    ids = [response.unwrap().suggestionId for response in suggest_all()]
    assert command("approvals", "reopen", ids[0], "--json", status=2).json["code"] == "not_rejected"
    command("approvals", "reject", *ids)
    assert {response.error_details["code"] for response in suggest_all()} == {"rejected"}

    reopened = command("approvals", "reopen", ids[1], ids[2], "--json").json
    assert [each["id"] for each in reopened] == ids[:3]
    assert "Reopened" in command("approvals", "reopen", ids[0]).stdout
    assert [response.status for response in suggest_all()] == [*["suggested"] * 3, None]
    assert "A person reopened" in command("logs").stdout
