import pytest

from agent_sdk_core import (
    AgentError,
    BaseUnits,
    Request,
    Response,
    Result,
    action,
    conceal,
    list_action,
)


class Order(Request):
    to_address: str
    maxAmount: BaseUnits = 0


class Receipt(Result):
    to: str
    amount: int


class StormError(AgentError):
    phrase = "Storm"
    code = "storm"


class Shop:
    @action
    def buy(self, request: Order, *, wait: bool = True) -> Receipt:
        if request.to_address == "storm":
            raise StormError("It rains.", inches=3)
        if request.to_address.startswith("bug"):
            raise KeyError(request.to_address)
        return Receipt(to=request.to_address, amount=request.maxAmount)

    @list_action(Response)
    def buy_all(self, request: list[Order]) -> list[int | AgentError]:
        return [each.maxAmount or StormError("None.") for each in request]


@pytest.mark.parametrize(
    "order", [{"toAddress": "a", "max_amount": "0x10"}, Order(to_address="a", maxAmount=16)]
)
def test_a_dict_in_either_case_or_a_model(order):
    response = Shop().buy(order)
    assert response
    assert response.unwrap() == Receipt(to="a", amount=16)
    assert Response[Receipt].model_validate_json(response.model_dump_json()).data == response.data


@pytest.mark.parametrize(
    ("request_", "options", "cause"),
    [
        ({"to_adress": "a"}, {}, "Did you mean 'to_address'?"),
        ({"to_address": "a", "toAddress": "b"}, {}, "twice"),
        ({"to_address": "a", "maxAmount": 1.5}, {}, "request.maxAmount must be whole base units"),
        ({}, {}, "request.to_address is required"),
        ({"to_address": "a"}, {"wiat": True}, "Did you mean 'wait'?"),
        ({"to_address": [0] * 300_000}, {}, "over the limit"),
    ],
)
def test_bad_input_names_the_field(request_, options, cause):
    response = Shop().buy(request_, **options)
    assert (bool(response), response.data, response.error) == (False, None, "Invalid request")
    assert cause in response.error_message


def test_a_circular_request_is_refused():
    circular = {}
    circular["to_address"] = circular
    assert "nested deeper" in Shop().buy(circular).error_message


def test_a_plugins_own_error_keeps_its_phrase_and_facts():
    response = Shop().buy({"to_address": "storm"})
    assert response.error_details == {"code": "storm", "retryable": False, "inches": 3}
    with pytest.raises(AgentError, match=r"^Storm: It rains\.$"):
        response.unwrap()


def test_a_bug_is_a_redacted_failure():
    conceal("bug-with-a-secret")
    response = Shop().buy({"to_address": "bug-with-a-secret"})
    assert response.error_message == "Unavailable: KeyError: '[redacted]'"


def test_a_list_gets_a_list():
    good, bad = Shop().buy_all([{"to_address": "a", "maxAmount": 2}, {"to_address": "b"}])
    assert (good.data, bad.error) == (2, "Storm")
    assert Shop().buy_all({"to_address": "a", "maxAmount": 2}).data == 2
    assert Shop().buy_all([]) == []
    assert "request[1].to_address" in Shop().buy_all([{"to_address": "a"}, {}])[0].error_message


def test_list_validation_stops_at_the_first_invalid_row():
    message = Shop().buy_all([{}, {}])[1].error_message
    assert "request[0].to_address" in message
    assert "request[1]" not in message


def test_each_shape_of_call_is_validated_every_time():
    class Adder:
        @action
        def add(self, first: int, second: int = 0, *others, times: int = 1) -> int:
            return sum([first, second, *others]) * times

    add = Adder().add
    for _ in range(2):
        calls = add("1"), add("1", second="2"), add("1", "2", 3, 4, times="2"), add(first="5")
        assert [each.data for each in calls] == [1, 3, 20, 5]
        assert "second should be" in add(1, "x").error_message
        assert "multiple values" in add(1, first=1).error_message
        assert "missing" in add().error_message


def test_the_size_limit_holds_for_the_total_of_variadic_arguments():
    class Gatherer:
        @action
        def gather(self, *values, **options) -> int:
            return len(values) + len(options)

    gather, half = Gatherer().gather, [0] * 150_000
    assert gather(half, a=half).data == 2
    assert "values is over the limit" in gather(half, half).error_message
    assert "options is over the limit" in gather(a=half, b=half).error_message
