"""Listing an agent's idempotency keys, and withdrawing single suggestions."""

RECIPIENT = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
REQUEST = {"network": "ethereum:8453", "to": RECIPIENT, "amount": 1}


def suggest_transfers(agent, *keys):
    responses = agent.transfer([REQUEST | {"idempotencyKey": key} for key in keys])
    return [response.unwrap().suggestionId for response in responses]


def test_keys_are_listed_by_literal_prefix_within_the_ledger(make_agent):
    agent = make_agent(execution_mode="manual")
    suggest_transfers(agent, "pay/ü", "pay/a", "Pay/b", "%", None)
    assert agent.list_idempotency_keys("pay/").unwrap() == ["pay/a", "pay/ü"]
    assert agent.list_idempotency_keys("%").unwrap() == ["%"]
    assert len(agent.list_idempotency_keys().unwrap()) == 4
    assert make_agent().list_idempotency_keys().unwrap() == []


def test_only_the_suggestions_in_ids_are_cleared(make_agent):
    agent = make_agent(execution_mode="manual")
    first_id, second_id = suggest_transfers(agent, "first", "second")
    assert agent.clear_suggested_transactions([]).unwrap() == 0
    assert agent.clear_suggested_transactions([first_id, "op_unknown"]).unwrap() == 1
    assert [operation.id for operation in agent.operations().unwrap()] == [second_id]
