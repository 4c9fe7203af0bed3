RECIPIENT = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
REQUEST = {"network": "ethereum:8453", "to": RECIPIENT, "token": "USDC", "amountFormatted": "1"}


def test_each_row_gets_its_own_error_and_nothing_is_sent(make_agent):
    agent = make_agent()
    changes = [{"to": "0x12"}, {}, {"token": "DAI"}, {"amountFormatted": "0.0000001"}]
    responses = agent.validate_transfer([REQUEST | change for change in changes])
    assert [response.success for response in responses] == [False, True, False, False]
    assert "'DAI'" in responses[2].error_message
    assert "decimal places" in responses[3].error_message
    assert agent.validate_transfer(REQUEST).success
    assert agent.transactions().unwrap() == []


def test_oversized_list_is_refused_with_one_shared_response(make_agent):
    responses = make_agent().transfer([REQUEST] * 10**6)
    assert len(responses) == 10**6
    assert "over the limit" in responses[0].error_message
    assert responses[0] is responses[-1]
