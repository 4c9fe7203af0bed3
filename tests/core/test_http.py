import json
import threading
from contextlib import suppress
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agent_sdk_core import (
    ConfigurationError,
    Endpoints,
    Http,
    JsonRpc,
    RefusedError,
    RpcError,
    ServiceError,
)


class Server(ThreadingHTTPServer):
    # A batch that is split opens more connections at once than the default of 5.
    request_queue_size = 128


@pytest.fixture
def serve():
    """Starts a server whose `answer(request)` returns a status and a body."""
    servers = []

    def start(answer):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                server.requests.append(request)
                status, body = answer(request)
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                with suppress(OSError):
                    self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        server = Server(("127.0.0.1", 0), Handler)
        server.requests, server.url = (
            [],
            f"http://127.0.0.1:{server.server_port}/v2/a-key-in-the-path",
        )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def echo(request, network="ours"):
    def one(call):
        return {
            "id": call["id"],
            "result": network if call["method"] == "who" else call["params"][0],
        }

    return 200, [one(call) for call in reversed(request)] if isinstance(request, list) else one(
        request
    )


def client(*servers):
    def verify(results):
        if results != ["ours"]:
            raise ConfigurationError("It serves another network.")

    endpoints = Endpoints("RPC_TEST", " , ".join(server.url for server in servers))
    return JsonRpc(Http(offline=False), endpoints, [("who", [])], verify)


def calls(count):
    return [("echo", [number]) for number in range(count)]


def test_paper_opens_no_connection(serve):
    server = serve(echo)
    with pytest.raises(RefusedError, match="shadow"):
        Http(offline=True).request("POST", server.url, json={})
    assert server.requests == []


def test_fractions_are_decimal_and_transient_statuses_are_retried(serve):
    replies = iter([(503, b""), (200, b"0.3")])
    reply = Http(offline=False).request(
        "POST", serve(lambda _: next(replies)).url, json=1, retries=2
    )
    assert reply.json() == Decimal("0.3")


def test_the_greeting_rides_in_the_first_batch(serve):
    server = serve(echo)
    rpc = client(server)
    assert rpc.batch(calls(3)) == rpc.batch(calls(3), writes=True) == [0, 1, 2]
    assert [len(request) for request in server.requests] == [4, 3]


@pytest.mark.parametrize(
    "reply",
    [(502, b"<html>"), (200, b"<html>"), (200, b""), (429, b""), (200, b" " * 2**25 + b"1")],
    ids=["502", "html", "empty", "429", "oversized"],
)
def test_a_bad_reply_fails_over_and_never_shows_the_url(serve, reply):
    broken = serve(lambda _: reply)
    assert client(broken, serve(echo)).batch(calls(2)) == [0, 1]
    with pytest.raises(ServiceError, match="AGENT_SDK_RPC_TEST") as failure:
        client(broken).batch(calls(2))
    assert "a-key" not in str(failure.value)


def test_a_write_that_may_have_arrived_twice_says_so(serve):
    flaky = serve(lambda request: echo(request) if request["method"] == "who" else (502, b""))
    rpc = client(flaky, serve(echo))
    assert rpc.batch(calls(1), writes=True).repeated
    assert not rpc.batch(calls(1), writes=True).repeated


def test_another_network_gets_no_signed_bytes(serve):
    other = serve(lambda request: echo(request, "theirs"))
    with pytest.raises(ConfigurationError):
        client(other).batch(calls(1), writes=True)
    assert client(other, serve(echo)).batch(calls(1), writes=True) == [0]
    assert {request["method"] for request in other.requests} == {"who"}


@pytest.mark.parametrize("limit", [0, 10])
@pytest.mark.parametrize("refusal", ["object", "list", "short", "413"])
def test_batches_shrink_to_what_the_node_takes(serve, limit, refusal):
    def answer(request):
        if not isinstance(request, list) or len(request) <= limit:
            return echo(request)
        error = {"id": 0, "error": {"code": -32600, "message": "batch too large"}}
        return {
            "object": (200, error | {"id": None}),
            "list": (200, [error]),
            "short": echo(request[:limit]),
            "413": (413, b""),
        }[refusal]

    assert client(serve(answer)).batch(calls(25)) == list(range(25))


def test_an_error_stands_in_its_place(serve):
    def answer(request):
        _, results = echo(request)
        return 200, [{"id": 2, "error": {"code": 3, "message": "no"}}, *results[1:]]

    assert client(serve(answer)).batch(calls(2)) == [0, RpcError(3, "no")]
