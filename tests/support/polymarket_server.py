"""The stand-in's HTTP side: routes, paging, HMACs, a log of requests, and faults to order."""

import base64
import hmac
import json
import re
import secrets
import threading
import time
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.support.polymarket_clob import Refusal, require


@dataclass
class Request:
    line: str
    query: dict
    headers: object
    text: str

    @property
    def body(self):
        return json.loads(self.text)

    def get(self, name, default=None):
        return self.query.get(name, [default])[0]


@dataclass
class Fault:
    start: str
    status: int | None
    body: object
    headers: dict
    after: bool
    times: int
    then: object


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_GET(self):
        url = urlsplit(self.path)
        text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        request = Request(f"{self.command} {url.path}", parse_qs(url.query), self.headers, text)
        status, body, headers = self.server.respond(request)
        if status is None:
            self.close_connection = True
            return
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        headers = {"Content-Type": "application/json", "Content-Length": len(data), **headers}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_DELETE = do_GET

    def log_message(self, *ignored):
        pass


def route(pattern):
    def mark(method):
        method.pattern = re.compile(pattern)
        return method

    return mark


class Server(ThreadingHTTPServer):
    """Answers with the methods that `route` marks, one request at a time."""

    block_on_close = False
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.faults = [], []
        self.delay, self.page_size = 0, 2
        self._lock = threading.Lock()
        methods = (each for base in type(self).__mro__ for each in vars(base).values())
        self._routes = [each for each in methods if hasattr(each, "pattern")]
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client that was killed mid-request is part of the tests."""

    def fail(self, start, status=None, body=None, *, headers=(), after=False, times=1, then=None):
        """Answer the next requests whose line starts so, or with no status hang up on them.

        With `after`, each is carried out first. `then` is called before the answer.
        """
        self.faults.append(Fault(start, status, body, dict(headers), after, times, then))

    def seen(self, start):
        return [each for each in self.requests if each.line.startswith(start)]

    def respond(self, request):
        self.requests.append(request)
        time.sleep(self.delay)
        with self._lock:
            found = (f for f in self.faults if f.times and request.line.startswith(f.start))
            fault = next(found, None)
            if fault is None or fault.after:
                answer = self._answer(request)
            if fault is None:
                return *answer, {}
            fault.times -= 1
        if fault.then:
            fault.then()
        return fault.status, fault.body, fault.headers

    def _answer(self, request):
        try:
            for method in self._routes:
                if found := method.pattern.fullmatch(request.line):
                    return 200, method(self, request, *found.groups())
            return 404, {"error": "not found"}
        except Refusal as refusal:
            return refusal.status, {"error": refusal.text}

    def _page(self, rows, cursor, size=None):
        start = int(base64.b64decode(cursor or "MA=="))
        end = start + min(size or self.page_size, self.page_size)
        return rows[start:end], base64.b64encode(b"%d" % end).decode() if end < len(rows) else None


def new_credentials():
    secret = base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()
    return str(uuid.uuid4()), secret, secrets.token_hex(16)


def check_hmac(request, prefix, credentials):
    require(credentials, "Unauthorized/Invalid api key", 401)
    key, secret, passphrase = credentials
    stamp = request.headers[f"{prefix}_TIMESTAMP"]
    message = f"{stamp}{request.line.replace(' ', '')}{request.text}".encode()
    signature = base64.urlsafe_b64encode(
        hmac.digest(base64.urlsafe_b64decode(secret), message, "sha256")
    )
    given = [request.headers[f"{prefix}_{name}"] for name in ("API_KEY", "PASSPHRASE", "SIGNATURE")]
    require(given == [key, passphrase, signature.decode()], "Unauthorized/Invalid api key", 401)
