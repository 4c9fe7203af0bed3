"""Batch sizes are learned, and a rejection that one call causes affects only that call."""

import pytest

from agent_sdk_core import ConfigurationError, RpcError, ServiceError
from tests.support.echo_node import create_calls, create_client
from tests.support.providers import (
    ARCHIVE_ONLY,
    Profile,
    Provider,
    Rejection,
    reject_each_call,
    reject_with_one_object,
)
from tests.support.proxy import Error, Reply, answer, page

NO_METHOD = Error("Method not found", -32601)
REJECTIONS = {
    **{
        f"{reject.__name__}-{status}": reject(Rejection(status, 31, "batch request limit exceeded"))
        for reject in (reject_each_call, reject_with_one_object)
        for status in (200, 403, 500)
    },
    "unexplained-errors-500": reject_each_call(Rejection(500, 31, "upgrade your plan")),
    "empty-list": lambda calls: Reply.of([]),
    **{f"html-{status}": page(status) for status in (400, 403, 405, 413, 500)},
}


@pytest.mark.parametrize(("limit", "expected_sizes"), [(0, [1] * 7), (3, [1, 3, 3])])
@pytest.mark.parametrize("rejection", REJECTIONS)
def test_batch_size_is_learned_once(node, rejection, limit, expected_sizes):
    profile = Profile(max_batch_size=limit, reject_batch=REJECTIONS[rejection])
    node.inject(Provider(profile), times=None)
    client = create_client(node)
    assert client.batch(create_calls(12)) == sorted(node.served) == list(range(12))
    node.requests.clear()
    assert not client.batch(create_calls(7), writes=True).repeated
    assert sorted(node.list_batch_sizes()) == expected_sizes


def test_batch_size_learned_from_a_transient_error_expires(node, clock):
    client = create_client(node, clock=clock)
    node.inject(page(500))
    client.batch(create_calls(20))
    clock.sleep(301)
    client.batch(create_calls(20))
    assert node.list_batch_sizes() == [20, 10, 10, 20]


@pytest.mark.parametrize("fault", [lambda _: Reply.of(ARCHIVE_ONLY.format(), 403), page(403)])
def test_one_forbidden_call_fails_alone_and_keeps_the_batch_size(node, fault):
    node.inject(fault, on="forbidden", times=None)
    client, calls = create_client(node), create_calls(30)
    calls[17] = ("forbidden", [17])
    results = client.batch(calls)
    error = results.pop(17)
    assert (type(error), error.http_status) == (RpcError, 403)
    assert results == sorted(node.served) == [index for index in range(30) if index != 17]
    client.batch(create_calls(30))
    assert node.list_batch_sizes()[-1] == 30


def test_forbidden_call_is_tried_on_the_other_endpoints(node, fallback):
    node.inject(lambda _: Reply.of(ARCHIVE_ONLY.format(), 403), times=None)
    assert create_client(node, fallback).batch(create_calls(1)) == [0]
    assert create_client(node).batch(create_calls(1)) == [RpcError(-32602, ARCHIVE_ONLY.message)]


@pytest.mark.parametrize("status", [401, 403, 500, 503])
def test_endpoint_that_rejects_everything_gets_few_requests(node, status):
    node.inject(page(status), times=None)
    with pytest.raises(ServiceError, match=f"HTTP {status}"):
        create_client(node, handshake=[("identify", ["ours"])]).batch(create_calls(99))
    assert len(node.requests) <= 8


@pytest.mark.parametrize(
    ("fault", "is_retryable"),
    [
        *((page(status), False) for status in (301, 401, 402, 404, 405)),
        (lambda _: Reply.of(Rejection(403, -32600, "network not enabled").format(), 403), False),
        *((page(status), True) for status in (403, 500, 503)),
    ],
)
def test_only_a_retryable_error_says_try_again(node, fault, is_retryable):
    node.inject(fault, times=None)
    with pytest.raises(ServiceError, match="AGENT_SDK_RPC_1") as failure:
        create_client(node, handshake=[("identify", ["ours"])]).batch(create_calls(2))
    assert failure.value.retryable == ("Try again" in failure.value.message) == is_retryable


def test_error_is_retryable_if_any_endpoint_may_recover(node, fallback):
    node.inject(page(401), times=None)
    fallback.inject(page(503), times=None)
    with pytest.raises(ServiceError, match="Try again") as failure:
        create_client(node, fallback).batch(create_calls(1))
    assert failure.value.retryable


@pytest.mark.parametrize("error", [NO_METHOD, Error("Unsupported method: rare", -32600)])
def test_missing_method_is_read_from_another_endpoint(node, fallback, error):
    node.inject(answer("rare", error), times=None)
    client = create_client(node, fallback)
    assert client.batch([("echo", [1]), ("rare", [2])]) == fallback.served == [1, 2]
    assert client.batch([("echo", [3])]) == [3]
    assert isinstance(client.batch([("rare", [4])], writes=True)[0], RpcError)
    assert fallback.served == [1, 2]


@pytest.mark.parametrize("fault", [answer("rare", NO_METHOD), page(503), page(429)])
def test_endpoint_that_cannot_serve_a_missing_method_is_skipped(node, fallback, clock, fault):
    node.inject(answer("rare", NO_METHOD), times=None)
    fallback.inject(fault, times=None)
    client, calls = create_client(node, fallback, clock=clock), [("echo", [1]), ("rare", [2])]
    assert client.batch(calls) == [1, RpcError(NO_METHOD.code, NO_METHOD.message)]
    fallback.heal()
    assert client.batch(calls) != [1, 2]
    clock.sleep(301)
    assert client.batch(calls) == [1, 2]


def test_revert_is_not_a_missing_method(node, fallback):
    node.inject(answer("echo", Error("execution reverted: token not supported")), times=None)
    create_client(node, fallback).batch(create_calls(2))
    assert fallback.requests == []


def test_only_the_failed_request_of_a_long_batch_is_repeated(node):
    node.inject(page(502))
    assert create_client(node).batch(create_calls(350)) == sorted(node.served) == list(range(350))


def test_network_setting_overrides_the_general_one(node):
    config = {"MAX_BATCH_SIZE": "2", "MAX_BATCH_SIZE_1": "4", "MAX_BATCH_SIZE_SOLANA": "1"}
    create_client(node, config=config).batch(create_calls(8))
    create_client(node, config={"MAX_BATCH_SIZE": "2"}).batch(create_calls(4))
    assert node.list_batch_sizes() == [4, 4, 2, 2]


@pytest.mark.parametrize("name", ["MAX_BATCH_SIZE", "MAX_CALLS_PER_SECOND_1"])
@pytest.mark.parametrize("value", ["0", "-1", "ten", "10/s", "1,000", "nan", "1e400"])
def test_invalid_setting_is_named(node, name, value):
    with pytest.raises(ConfigurationError, match=f"AGENT_SDK_{name} is '{value}'"):
        create_client(node, config={name: value})
