"""An anvil process that forks a real network, through a relay that can only read."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from collections import deque
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

from agent_sdk_core import (
    AgentError,
    ConfigurationError,
    Endpoints,
    JsonRpc,
    RpcError,
    Services,
    UnavailableError,
    redact,
)
from agent_sdk_evm.node import Rpc

START_SECONDS = 120
READS = ("eth_get", "eth_chainId", "eth_blockNumber", "eth_gasPrice", "eth_feeHistory")
# It runs without the job's secrets, and without a proxy between it and the relay.
INHERITED_VARIABLES = ("PATH", "HOME", "SYSTEMROOT")
FLAGS = ("--host", "127.0.0.1", "--port", "0", "--accounts", "0", "--no-storage-caching")


def find_anvil(services: Services) -> str:
    if found := shutil.which(services.config.get("ANVIL") or "anvil"):
        return found
    raise ConfigurationError(
        "--fork needs anvil, which was not found. Install it with "
        "`npm install --global @foundry-rs/anvil`, or set AGENT_SDK_ANVIL to its path.",
        code="missing_anvil",
    )


class _Relay(ThreadingTCPServer):
    """Keeps a keyed URL off anvil's command line, and gives it our failover and chain check."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, upstream: Rpc) -> None:
        super().__init__(("127.0.0.1", 0), _RelayHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._upstream = upstream

    def answer(self, call: dict[str, Any]) -> dict[str, Any]:
        result: Any = RpcError(-32601, "a fork only reads from its network")
        if call["method"].startswith(READS):
            try:
                [result] = self._upstream.batch([(call["method"], call.get("params") or [])])
            except AgentError as error:
                result = RpcError(-32603, error.message)
        reply = {"jsonrpc": "2.0", "id": call["id"]}
        if isinstance(result, RpcError):
            return reply | {"error": {"code": result.code, "message": redact(result.message)}}
        return reply | {"result": result}

    def handle_error(self, request: Any, client_address: Any) -> None:
        """anvil hangs up when it is stopped, and reports any other failure itself."""


class _RelayHandler(BaseHTTPRequestHandler):
    server: _Relay

    def do_POST(self) -> None:
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(self.server.answer(call), default=str).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""


class Anvil:
    """A fork at the network's latest block. It ends with `stop`, or with this process."""

    def __init__(self, services: Services, program: str, upstream: Rpc) -> None:
        self._relay = _Relay(upstream)
        threading.Thread(target=self._relay.serve_forever, args=[0.05], daemon=True).start()
        keeper = [sys.executable, "-I", "-S", str(Path(__file__).with_name("keeper.py"))]
        self._process = subprocess.Popen(
            [*keeper, program, *FLAGS, "--fork-url", self._relay.url],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ},
            start_new_session=True,
        )
        url: Future[str] = Future()
        self._reader = threading.Thread(target=self._read_output, args=[url], daemon=True)
        self._reader.start()
        try:
            self.url = url.result(START_SECONDS)
        except BaseException as error:
            self.stop()
            if isinstance(error, TimeoutError):
                raise _not_started(f"it was not ready after {START_SECONDS} s") from None
            raise
        self.rpc = JsonRpc(services.http, Endpoints("ANVIL", self.url), (), lambda _: None)

    def _read_output(self, url: Future[str]) -> None:
        """Read to the end, or anvil would block on a full pipe."""
        last_lines: deque[str] = deque(maxlen=4)
        for line in self._process.stdout or ():
            last_lines.append(line.decode(errors="replace").strip())
            if not url.done() and (match := re.search(r"Listening on (\S+)", last_lines[-1])):
                url.set_result(f"http://{match[1]}")
        if not url.done():
            url.set_exception(_not_started(" ".join(last_lines)))

    def stop(self) -> None:
        if self._process.stdin:
            self._process.stdin.close()
        self._reader.join(START_SECONDS)
        with self._process:
            self._relay.shutdown()
            self._relay.server_close()


def _not_started(cause: str) -> UnavailableError:
    return UnavailableError(
        f"anvil could not fork the network: {cause[:500]}. Check the network's endpoint, and that "
        "anvil is up to date.",
        code="fork_failed",
    )
