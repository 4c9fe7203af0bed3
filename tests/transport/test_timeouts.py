"""A timeout holds in every layer. Each server here stalls until the test ends."""

import socket
import socketserver
import threading
from contextlib import ExitStack, suppress

import pytest
from solders.keypair import Keypair

from agent_sdk_core import (
    Clock,
    DeadlineExceededError,
    Http,
    ServiceError,
    Timeout,
    action,
    at_once,
    enforce_timeout,
    hold_lock,
    retry_while,
)
from agent_sdk_core.transport import deadline
from tests.support.echo_node import create_calls, create_client
from tests.support.proxy import page, reset
from tests.support.toy_venue import SkippingClock, ToyPlugin

TIMEOUT = 0.05
# What each server sends first, and then repeats.
SLOW_RESPONSES = {
    "silence": (b"", b""),
    "status-line": (b"HTTP/1.1 200 ", b"x"),
    "headers": (b"HTTP/1.1 200 OK\r\nX-Padding: ", b"x"),
    "continue": (b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
    "body": (b"HTTP/1.1 200 OK\r\nContent-Length: 9999999\r\n\r\n", b" "),
    "chunk-size": (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", b"0"),
    "gzip-header": (
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n\x1f\x8b\x08\x08\0\0\0\0\0\0",
        b"x",
    ),
}
TLS_RECORD_START = b"\x16\x03\x03\x40\x00"


@pytest.fixture(autouse=True)
def no_grace(monkeypatch):
    monkeypatch.setattr(deadline, "IO_GRACE_SECONDS", 0)


@pytest.fixture
def test_ended():
    yield (event := threading.Event())
    event.set()


@pytest.fixture
def start_slow_server(test_ended):
    """Returns the address of a server that sends `start`, and then `repeated` without end."""

    def start_server(start, repeated):
        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                with suppress(OSError):
                    self.request.sendall(start)
                    while not test_ended.wait(0.005):
                        self.request.sendall(repeated)

        server = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        return f"127.0.0.1:{server.server_address[1]}"

    with ExitStack() as stack:
        yield start_server


def assert_times_out(url, method="GET", **options):
    with pytest.raises(ServiceError, match=r"no response within 0\.05 s"):
        Http(offline=False).request(method, url, timeout=TIMEOUT, **options)
    with enforce_timeout(Clock(), TIMEOUT), pytest.raises(DeadlineExceededError):
        Http(offline=False).request(method, url, timeout=3600, retries=100, **options)


@pytest.mark.parametrize("phase", SLOW_RESPONSES)
def test_slow_response(start_slow_server, phase):
    assert_times_out(f"http://{start_slow_server(*SLOW_RESPONSES[phase])}")


def test_request_body_that_is_never_read(start_slow_server):
    assert_times_out(f"http://{start_slow_server(b'', b'')}", "POST", body=bytes(2**25))


def test_slow_tls_handshake(start_slow_server):
    assert_times_out(f"https://{start_slow_server(TLS_RECORD_START, b'x')}")


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_slow_proxy(start_slow_server, node, monkeypatch, scheme):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(f"{scheme}_proxy", f"http://{start_slow_server(*SLOW_RESPONSES['headers'])}")
    assert_times_out(node.url.replace("http", scheme))


def test_request_is_not_sent_after_slow_name_resolution(node, monkeypatch):
    resolve, may_resolve, threads = socket.getaddrinfo, threading.Event(), []

    def resolve_slowly(*arguments):
        threads.append(threading.current_thread())
        may_resolve.wait()
        return resolve(*arguments)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_slowly)
    assert_times_out(node.url)
    may_resolve.set()
    for thread in threads:
        thread.join()
    assert node.requests == []


def test_deadline_reaches_the_threads_of_a_long_batch(node):
    node.inject(reset(hang=True), times=None)
    client = create_client(node)
    with enforce_timeout(Clock(), TIMEOUT), pytest.raises(DeadlineExceededError, match="RPC_1"):
        at_once(lambda calls: client.batch(calls, timeout=3600), [create_calls(300)] * 2)


def test_hung_endpoint_leaves_time_for_the_next(node, fallback):
    node.inject(reset(hang=True), times=None)
    with enforce_timeout(Clock(), 2):
        assert create_client(node, fallback).batch(create_calls(1), timeout=3600) == [0]


def test_lock_held_by_another_request():
    lock = threading.Lock()
    with (
        lock,
        enforce_timeout(Clock(), TIMEOUT),
        pytest.raises(DeadlineExceededError),
        hold_lock(lock),
    ):
        pytest.fail("The lock was acquired twice.")


def test_retries_stop_at_the_deadline(clock):
    with enforce_timeout(clock, 1), enforce_timeout(clock, 60):
        last_attempt_at = retry_while(clock, clock.now, lambda _: True, [0.4] * 10)
    assert last_attempt_at == clock.now() == pytest.approx(0.3 + 0.8)


def test_timeout_parameter_of_any_action_is_enforced(node):
    class Venue:
        @action
        def fetch(self, timeout: Timeout = TIMEOUT) -> int:
            return Http(offline=False).request("GET", node.url, timeout=3600).status

    node.inject(reset(hang=True), times=None)
    assert "timeout=0.05 s expired" in Venue().fetch().error_message
    assert "timeout=0.02 s expired" in Venue().fetch(0.02).error_message
    node.heal()
    assert Venue().fetch(timeout=0).unwrap() == 200


class JumpingClock(SkippingClock):
    """The system time jumps by `step` seconds during each sleep."""

    def __init__(self, step):
        super().__init__()
        self._step, self._offset = step, 0

    def now(self):
        return super().now() + self._offset

    def sleep(self, seconds):
        assert self.ahead < 1000, "The timeout did not end the wait."
        super().sleep(seconds)
        self._offset += self._step


@pytest.mark.parametrize("step", [-3600, 3600])
def test_system_clock_changes_do_not_affect_a_wait(make_agent, step):
    plugin, clock = ToyPlugin(), JumpingClock(step)
    plugin.network.mining = False
    agent = make_agent(plugins={"toy": plugin}, clock=clock)
    assert agent.toy.pay("payee").error == "Outcome unknown"
    # The action's timeout is 5 s.
    assert 2 < clock.ahead <= 5


@pytest.mark.parametrize("network", ["ethereum:1", "solana"])
@pytest.mark.parametrize("token", [None, "unknown"])
@pytest.mark.parametrize("fault", [reset(hang=True), page(429)], ids=["hang", "429"])
def test_transfer_returns_within_its_timeout(make_agent, node, network, token, fault):
    node.inject(fault, times=None)
    keys = ["0x" + "11" * 32, str(Keypair())]
    agent = make_agent("live", keys=keys, config={"RPC_1": node.url, "RPC_SOLANA": node.url})
    address = str(Keypair().pubkey()) if network == "solana" else "0x" + "22" * 20
    request = {"network": network, "to": agent.address(network), "amountFormatted": 1}
    response = agent.transfer(request | {"token": token and address}, timeout=0.3)
    assert (response.error, response.error_details["retryable"]) == ("Unavailable", True)
    assert "timeout" in response.error_message
    assert "within 15 s" not in response.error_message
