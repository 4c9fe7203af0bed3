"""A loopback stand-in for DefiLlama's coins API. Its prices are made up by each test."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from agent_sdk_wallet.defillama import CHAINS

# The real service looks this far for a past price, and gives a current one up to twice as old.
SEARCH_SECONDS = 6 * 3600


def coin(network, address=None):
    """The service's name for a token; by default for the native one, by its wrapped form."""
    slug, wrapped = CHAINS[network]
    return f"{slug}:{address or wrapped}"


def _folded(name):
    return name if name.startswith("solana:") else name.lower()


class PriceServer:
    """`with PriceServer() as prices`, then give `prices.url` as AGENT_SDK_PRICES_URL.

    `requests` lists the paths that were asked for. `reply`, if set, is the (status, body) of
    every answer. `get_time` dates the current prices.
    """

    def __init__(self, delay=0, get_time=time.time):
        self._get_time = get_time
        self.requests = []
        self.reply = None
        self._points = {}
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                stand_in.requests.append(self.path)
                time.sleep(delay)
                status, body = stand_in.reply or stand_in._answer(self.path)
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def set(self, name, price, *, at=None, confidence=0.99):
        """Price a coin such as "base:0x...": at one Unix time, or by default at every time."""
        self._points.setdefault(_folded(name), {})[at] = float(price), confidence

    def _nearest(self, name, moment, width):
        found = [
            {"price": price, "timestamp": int(moment if at is None else at), "confidence": sure}
            for at, (price, sure) in self._points.get(_folded(name), {}).items()
        ]
        near = [point for point in found if abs(point["timestamp"] - moment) <= width]
        return min(near, key=lambda point: abs(point["timestamp"] - moment), default=None)

    def _answer(self, target):
        url, coins = urlsplit(target), {}
        if url.path.startswith("/prices/current/"):
            for name in unquote(url.path.removeprefix("/prices/current/")).split(","):
                if point := self._nearest(name, self._get_time(), 2 * SEARCH_SECONDS):
                    coins[name] = {"symbol": "COIN", **point}
        elif url.path == "/batchHistorical":
            try:
                asked = json.loads(parse_qs(url.query)["coins"][0])
            except KeyError, ValueError:
                return 502, b'{"message": "Internal server error"}'
            for name, moments in asked.items():
                points = [self._nearest(name, moment, SEARCH_SECONDS) for moment in moments]
                if any(points):
                    coins[name] = {"symbol": "COIN", "prices": [each for each in points if each]}
        else:
            return 404, b'{"message": "Not Found"}'
        return 200, json.dumps({"coins": coins}).encode()
