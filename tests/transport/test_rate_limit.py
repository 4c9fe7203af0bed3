"""Rate limits delay calls, and fail them only when the caller's time is up. Time is virtual."""

import random
import threading
from collections import deque
from dataclasses import replace
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_sdk.testing.homes import StillClock
from agent_sdk_core import (
    Http,
    RateLimit,
    RateLimitError,
    Reply,
    RpcError,
    at_once,
    enforce_timeout,
)
from agent_sdk_core.transport.rate_limit import RateLimiter
from tests.support import proxy
from tests.support.echo_node import create_calls, create_client
from tests.support.evm import wait_until
from tests.support.providers import PROFILES, Profile, Provider
from tests.support.proxy import Error, answer, page

LIMITED_PROFILES = [name for name, profile in PROFILES.items() if profile.calls_per_second]


def reject(retry_after, status=429):
    return lambda _: proxy.Reply(b"", status, headers={"Retry-After": retry_after})


@pytest.mark.parametrize("name", LIMITED_PROFILES)
def test_each_call_is_served_once_at_80_percent_of_the_limit(node, clock, name):
    node.inject(Provider(PROFILES[name], clock.now), times=None)
    call_count = 10 * PROFILES[name].calls_per_second
    results = create_client(node, clock=clock).batch(create_calls(call_count))
    assert results == sorted(node.served) == list(range(call_count))
    assert clock.now() < 10 / 0.8


def simulate_limiter(rate, is_bucket, retry_after, latency, start):
    """The shares of the limit that were accepted and rejected in 40 s of unlimited demand."""
    clock = StillClock(start)
    profile = Profile(calls_per_second=rate, bucket_capacity=rate if is_bucket else None)
    provider, limiter = Provider(profile, clock.now), RateLimiter("host", RateLimit(), clock)
    while clock.now() < start + 40:
        permits = [limiter.acquire(100, 60, is_divisible=True)]
        while len(permits) < 8 and (permit := limiter.try_acquire(100)):
            permits.append(permit)
        rejected = [each.weight - provider.admit_calls(each.weight) for each in permits]
        clock.sleep(latency)
        for permit, rejected_weight in zip(permits, rejected, strict=True):
            limiter.release(permit, permit.weight - rejected_weight, rejected_weight, retry_after)
    # The first 800 calls leave before the limit is known.
    return provider.accepted_count / (rate * 40), (provider.throttled_count - 800) / (rate * 40)


def test_learned_limit_converges():
    generator = random.Random(1)
    shares = [
        simulate_limiter(
            rate=generator.randint(2, generator.choice([12, 120, 600])),
            is_bucket=generator.random() < 0.5,
            retry_after=generator.choice([None, 1]),
            latency=generator.uniform(0, 0.1),
            start=generator.random(),
        )
        for _ in range(200)
    ]
    assert min(accepted for accepted, _ in shares) > 0.65
    assert sum(accepted >= 0.8 and rejected <= 0.25 for accepted, rejected in shares) >= 190


@pytest.mark.parametrize("rate", [10, 25, 100])
def test_varying_latency_keeps_80_percent_of_a_sliding_window(rate):
    generator, clock, arrivals = random.Random(1), StillClock(0), []
    limiter = RateLimiter("host", RateLimit(), clock)
    while clock.now() < 40:
        permit = limiter.acquire(100, 60, is_divisible=True)
        clock.sleep(generator.uniform(0.01, 0.08))
        used_weight = sum(arrived_at > clock.now() - 1 for arrived_at in arrivals)
        accepted_weight = permit.weight if used_weight + permit.weight <= rate else 0
        arrivals += [clock.now()] * accepted_weight
        limiter.release(permit, accepted_weight, permit.weight - accepted_weight)
    assert len(arrivals) >= 0.8 * rate * 40


@given(st.lists(st.tuples(st.integers(1, 60), st.floats(0, 5)), max_size=80))
def test_stated_limit_is_never_exceeded_in_any_window(requests):
    clock, sent = StillClock(0), deque()
    limiter = RateLimiter("host", RateLimit("info", 120, 60), clock)
    for weight, delay in requests:
        clock.sleep(delay)
        limiter.release(limiter.acquire(weight, 3600), weight)
        sent.append((clock.now(), weight))
        assert sum(weight for sent_at, weight in sent if sent_at >= clock.now() - 60) <= 120


@pytest.mark.parametrize(("setting", "rate"), [("10", 10), ("0.5", 1), ("2.5", 2)])
def test_configured_limit_causes_no_rejection(node, clock, setting, rate):
    node.inject(provider := Provider(Profile(calls_per_second=rate), clock.now), times=None)
    config = {"MAX_CALLS_PER_SECOND": setting}
    create_client(node, clock=clock, config=config).batch(create_calls(40))
    assert provider.throttled_count == 0
    assert 0.7 < clock.now() / (40 / float(setting)) < 1.3


def test_limit_on_requests_does_not_shrink_batches_to_one_call(node, clock):
    requests = Provider(Profile(calls_per_second=2), clock.now)
    node.inject(lambda request: None if requests.admit_calls(1) else page(429)(request), times=None)
    create_client(node, clock=clock).batch(create_calls(1000))
    assert clock.now() < 30


@pytest.mark.parametrize("rate", [1, 2, 5])
def test_limit_on_requests_keeps_full_batches_after_small_ones(node, clock, rate):
    requests = Provider(Profile(calls_per_second=rate), clock.now)
    node.inject(lambda request: None if requests.admit_calls(1) else page(429)(request), times=None)
    client, call_counts = create_client(node, clock=clock), [9, 1] * 15 + [100] * 20
    for call_count in call_counts:
        client.batch(create_calls(call_count))
    assert clock.now() < 1.6 * len(call_counts) / rate


def test_large_burst_allowance_is_not_taken_for_a_limit_on_requests(node, clock):
    node.inject(Provider(Profile(calls_per_second=20, bucket_capacity=200), clock.now), times=None)
    client = create_client(node, clock=clock)
    for call_count in [100, 100, *[9, 1] * 10, 500]:
        assert client.batch(create_calls(call_count)) == list(range(call_count))
    assert clock.now() < 600 / 20 / 0.8


def test_one_spurious_rejection_leaves_no_lasting_limit(node, clock):
    client = create_client(node, clock=clock)
    node.inject(page(429))
    client.batch(create_calls(5))
    client.batch(create_calls(2000))
    assert clock.now() < 1
    clock.sleep(61)
    client.batch(create_calls(100))
    assert node.list_batch_sizes()[-1] == 100


def test_threads_share_one_limit(node, clock):
    node.inject(provider := Provider(PROFILES["alchemy"], clock.now), times=None)
    client = create_client(node, clock=clock, config={"MAX_CALLS_PER_SECOND": "25"})
    assert at_once(client.batch, [create_calls(30)] * 8) == [list(range(30))] * 8
    assert provider.throttled_count == 0


def test_waiting_thread_is_served_before_a_later_one(clock):
    limiter = RateLimiter("host", RateLimit(max_weight=10), clock)
    first, order = limiter.acquire(9, 0), []

    def acquire(weight):
        permit = limiter.acquire(weight, 60)
        order.append(weight)
        limiter.release(permit, weight)

    waiter = threading.Thread(target=acquire, args=[10])
    waiter.start()
    wait_until(lambda: limiter._waiters)
    assert limiter.try_acquire(1) is None
    limiter.release(first, 9)
    waiter.join()
    assert order == [10]


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_obeyed_until_the_deadline(node, clock, status):
    client = create_client(node, clock=clock)
    node.inject(reject(40, status))
    with enforce_timeout(clock, 60):
        assert client.batch(create_calls(1)) == [0]
    assert clock.now() == pytest.approx(40.3)
    node.inject(reject(61, status))
    with enforce_timeout(clock, 60), pytest.raises(RateLimitError) as failure:
        client.batch(create_calls(1))
    assert (failure.value.code, failure.value.facts) == ("rate_limited", {"retry_after": 61})
    assert clock.now() < 41


def test_exhausted_quota_fails_with_the_providers_message(node, clock):
    node.inject(answer("echo", Error("daily request count exceeded", -32005)), times=None)
    with pytest.raises(RateLimitError, match=r"count exceeded\)\. Try again.*AGENT_SDK_RPC_1"):
        create_client(node, clock=clock).batch(create_calls(50))
    assert clock.now() < 16
    assert len(node.requests) < 12


def test_long_batch_without_a_deadline_continues_while_it_progresses(node, clock):
    node.inject(Provider(replace(PROFILES["alchemy"], calls_per_second=2), clock.now), times=None)
    assert create_client(node, clock=clock).batch(create_calls(60)) == list(range(60))


@pytest.mark.parametrize("fault", [page(429), reject(3600)])
def test_exhausted_endpoint_is_passed_over(node, fallback, clock, fault):
    node.inject(fault, times=None)
    assert create_client(node, fallback, clock=clock).batch(create_calls(3)) == [0, 1, 2]
    assert clock.now() < 3


def test_first_endpoint_to_recover_serves_the_call(node, fallback, clock):
    node.inject(page(429), times=None)
    fallback.inject(reject(10))
    assert create_client(node, fallback, clock=clock).batch(create_calls(1)) == [0]


@pytest.mark.parametrize(
    "error",
    [
        Error("execution reverted: rate limit exceeded"),
        Error("RateLimited()", 3),
        Error("Minimum context slot has not been reached", -32016),
        Error("limit exceeded", -32005),
    ],
)
def test_similar_error_is_a_result(node, clock, error):
    node.inject(answer("echo", error), times=None)
    results = create_client(node, clock=clock).batch(create_calls(2))
    assert results == [RpcError(error.code, error.message)] * 2
    assert len(node.requests) == 1


def test_plain_requests_share_a_weighted_limit(node, clock):
    http, limit = Http(offline=False, clock=clock), RateLimit("info", 100, 60)
    for path in ("/a", "/b"):
        http.request("GET", node.url + path, rate_limit=limit, weight=50)
    http.request("GET", node.url, rate_limit=RateLimit("orders"))
    with pytest.raises(RateLimitError):
        http.request("GET", node.url, rate_limit=limit)
    assert (len(node.requests), clock.now()) == (3, 0.3)
    http.request("GET", node.url, rate_limit=limit, timeout=90)
    assert clock.now() > 60


def test_plain_request_is_repeated_only_if_that_is_safe(node, clock):
    http = Http(offline=False, clock=clock)
    node.inject(reject(2), times=4)
    assert http.request("POST", node.url).status == 429
    assert http.request("GET", node.url, retries=1).status == 200
    assert clock.now() == pytest.approx(8.3)
    node.inject(reject(16))
    assert http.request("GET", node.url, retries=1).retry_after == 16


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Retry-After": " 7 "}, 7),
        ({"Retry-After": "0.5"}, 0.5),
        ({"Retry-After": "9" * 400}, 7200),
        ({"RateLimit-Reset": "12"}, 12),
        ({"Retry-After": formatdate(1030, usegmt=True), "Date": formatdate(1000, usegmt=True)}, 30),
        ({"Retry-After": formatdate(1030, usegmt=True)}, 0),
        *(({"Retry-After": value}, None) for value in ("", "-1", "soon", "nan", "²")),
    ],
)
def test_retry_after_forms(headers, expected):
    assert Reply("host", 429, headers, b"").retry_after == expected
