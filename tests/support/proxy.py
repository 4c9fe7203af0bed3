"""A loopback HTTP proxy that adds delay, counts requests and injects faults.

    with Proxy(node.url, delay=0.05) as proxy:
        proxy.inject(reset(forward=True), on="eth_sendRaw")  # The next such request only.
        proxy.inject(answer("getSlot", 7), times=None)  # Every one, until `proxy.heal()`.

A fault is a function from a `Request` to a `Reply`, or to None to let the next fault try.
"""

import json
import socket
import socketserver
import struct
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from tests.support.paths import ROOT

HOP_HEADERS = {"host", "connection", "content-length", "accept-encoding"}


@dataclass
class Reply:
    body: bytes = b""
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)

    @classmethod
    def of(cls, value, status=200, headers=None):
        return cls(json.dumps(value).encode(), status, headers=headers or {})

    def json(self):
        return json.loads(self.body)


@dataclass
class Error:
    """A JSON-RPC error, in place of a result."""

    message: str
    code: int = -32000


class Hangup(Exception):
    """Raised by a fault to reset the connection."""


class Request:
    def __init__(self, verb, path, headers, body, handler):
        self.verb, self.path, self.headers, self.body = verb, path, headers, body
        self._handler = handler

    @cached_property
    def json(self):
        try:
            return json.loads(self.body)
        except ValueError:
            return None

    @property
    def calls(self):
        """Its JSON-RPC calls: none, one, or a batch's."""
        items = self.json if isinstance(self.json, list) else [self.json]
        return [item for item in items if isinstance(item, dict) and "method" in item]

    @property
    def methods(self):
        return [call["method"] for call in self.calls]

    def matches(self, start):
        """Whether its path, or a method in it, starts so. `start` may be a tuple."""
        return any(name.startswith(start) for name in (self.path, *self.methods))

    def forward(self, value=None):
        """The real service's reply to this request, or to the JSON `value` in its place."""
        body = self.body if value is None else json.dumps(value).encode()
        return self._handler.forward(self, body)

    def wait_for_hangup(self):
        with suppress(OSError):
            self._handler.connection.recv(1)


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.upstream = None
        self.server.connections.add(self.connection)
        try:
            while line := self.rfile.readline():
                self._answer(*line.decode().split()[:2])
        except Hangup, OSError, HTTPException:
            with suppress(OSError):
                linger = struct.pack("ii", 1, 0)
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        finally:
            self.server.connections.discard(self.connection)
            if self.upstream:
                self.upstream.close()

    def _answer(self, verb, path):
        headers = {}
        while line := self.rfile.readline().strip():
            name, _, value = line.decode().partition(":")
            headers[name.lower()] = value.strip()
        body = self.rfile.read(int(headers.get("content-length", 0)))
        reply = self.server.reply_to(Request(verb, path, headers, body, self))
        extra = "".join(f"{name}: {value}\r\n" for name, value in reply.headers.items())
        head = (
            f"HTTP/1.1 {reply.status} Reply\r\nContent-Type: {reply.content_type}\r\n{extra}"
            f"Content-Length: {len(reply.body)}\r\n\r\n"
        )
        self.wfile.write(head.encode() + reply.body)

    def forward(self, request, body):
        target = urlsplit(self.server.upstream)
        if self.upstream is None or self.upstream.port != target.port:
            self.upstream = HTTPConnection(target.hostname, target.port)
        headers = {name: v for name, v in request.headers.items() if name not in HOP_HEADERS}
        self.upstream.request(request.verb, target.path.rstrip("/") + request.path, body, headers)
        response = self.upstream.getresponse()
        return Reply(response.read(), response.status, response.getheader("Content-Type", ""))


@dataclass
class _Rule:
    fault: object
    on: str | tuple
    times: int | None


class Proxy(socketserver.ThreadingTCPServer):
    """`requests` holds every `Request` so far. `upstream` and `delay` may be changed."""

    daemon_threads = True
    block_on_close = False
    request_queue_size = 256

    def __init__(self, upstream, delay=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.delay = upstream, delay
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests = []
        self.connections = set()
        self._rules = []
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def inject(self, fault, *, on="", times=1):
        """Apply a fault to the next `times` requests that match `on`; with None, to all."""
        with self._lock:
            self._rules.append(_Rule(fault, getattr(fault, "on", on), times))

    def heal(self):
        with self._lock:
            self._rules = []

    @property
    def unspent(self):
        """How many counted faults are still to happen. A test asserts that this is 0."""
        return sum(rule.times or 0 for rule in self._rules)

    def calls(self, start):
        """The JSON-RPC calls so far whose method starts so."""
        return [c for each in self.requests for c in each.calls if c["method"].startswith(start)]

    def reply_to(self, request):
        self.requests.append(request)
        time.sleep(self.delay)
        for rule in list(self._rules):
            with self._lock:
                if rule.times == 0 or not request.matches(rule.on):
                    continue
                rule.times = rule.times and rule.times - 1
            if reply := rule.fault(request):
                return reply
        return request.forward()


def page(status, body=b"<html><h1>Something went wrong</h1></html>", *, forward=False):
    """Answer with an HTTP status and a page. With `forward`, the service gets the request first."""

    def fault(request):
        if forward:
            request.forward()
        return Reply(body, status, "text/html")

    return fault


def reset(*, forward=False, hang=False):
    """Reset the connection: at once, or with `hang` when the client has given up."""

    def fault(request):
        if forward:
            request.forward()
        if hang:
            request.wait_for_hangup()
        raise Hangup

    return fault


def answer(start, result, *, forward=False):
    """Replace the result of each JSON-RPC call whose method starts so; the others go through.

    `result` is a value or an `Error`, or a function of the call's params and its real result,
    which is None unless it is forwarded.
    """

    def fault(request):
        ours = [call for call in request.calls if call["method"].startswith(start)]
        passed = [call for call in request.calls if forward or call not in ours]
        items = {item["id"]: item for item in request.forward(passed).json()} if passed else {}
        for call in ours:
            item = items.get(call["id"], {})
            error = item.get("error")
            real = Error(error["message"], error["code"]) if error else item.get("result")
            given = result(call.get("params"), real) if callable(result) else result
            body = {"error": vars(given)} if isinstance(given, Error) else {"result": given}
            items[call["id"]] = {"jsonrpc": "2.0", "id": call["id"], **body}
        ordered = [items[call["id"]] for call in request.calls]
        return Reply.of(ordered if isinstance(request.json, list) else ordered[0])

    fault.on = start
    return fault


def reshape_batch(change):
    """Answer a batch with `change(list of replies)`. Single calls go through."""

    def fault(request):
        is_batch = isinstance(request.json, list)
        return Reply.of(change(request.forward().json())) if is_batch else None

    return fault


def refuse_batches(request):
    """A fault: answer any batch as geth answers one that is too large."""
    too_large = {"jsonrpc": "2.0", "id": 0, "error": {"code": -32600, "message": "batch too large"}}
    return Reply.of([too_large]) if isinstance(request.json, list) else None


@contextmanager
def delaying(upstream, delay):
    """The URL of a proxy in a process of its own, where it shares no lock with what is timed."""
    command = [sys.executable, "-m", __spec__.name, upstream, str(delay)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, encoding="utf-8", **pipes) as process:
        yield process.stdout.readline().strip()


if __name__ == "__main__":
    with Proxy(sys.argv[1], float(sys.argv[2])) as server:
        print(server.url, flush=True)
        sys.stdin.read()
