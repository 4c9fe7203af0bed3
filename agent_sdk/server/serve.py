"""Starts the parts of a host, and stops them in order."""

import errno
import os
import pkgutil
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import uvicorn

from agent_sdk.home import Home
from agent_sdk.hosting.housekeeping import Housekeeping
from agent_sdk.hosting.launcher import Launcher, unlock_wallets
from agent_sdk.hosting.orders import Dispatcher
from agent_sdk.hosting.presence import announce_host, sole_host
from agent_sdk.hosting.scheduler import Scheduler
from agent_sdk.server.access import Access, host_token
from agent_sdk.server.app import create_app
from agent_sdk.server.controls import Controls
from agent_sdk.server.metrics import Metrics
from agent_sdk_core import ConfigurationError

TEMPORAL_DISPATCHER = "agent_sdk.temporal.dispatcher:TemporalDispatcher"


def run_host(home: Home, address: str, port: int, names: Sequence[str], max_jobs: int) -> None:
    stopping = threading.Event()
    with ExitStack() as parts:
        parts.enter_context(sole_host(home, "Use that one, or give this its own AGENT_SDK_HOME."))
        listener = parts.enter_context(_listen(address, port))
        bound, port = listener.getsockname()[:2]
        token, token_place = host_token(home)
        access = Access(token, bound, port, [address, *names])
        launcher, metrics = parts.enter_context(Launcher(home)), Metrics(home)
        dispatcher: Dispatcher
        if home.config.get("TEMPORAL_ADDRESS"):
            dispatcher = pkgutil.resolve_name(TEMPORAL_DISPATCHER)(home)
        else:
            dispatcher = Scheduler(home, launcher, max_jobs, metrics.observe)
            unlock_wallets(home, launcher)
        # From here on nothing may prompt: no one is watching the terminal.
        sys.stdin = parts.enter_context(Path(os.devnull).open(encoding="utf-8"))
        housekeeping = Housekeeping(home, launcher)
        app = create_app(Controls(home, dispatcher, housekeeping), access, metrics)
        web = uvicorn.Server(
            uvicorn.Config(
                app,
                log_level="warning",
                access_log=False,
                server_header=False,
                ws="none",
                lifespan="off",
                timeout_graceful_shutdown=5,
            )
        )
        web_thread = threading.Thread(target=web.run, args=[[listener]], daemon=True)
        web_thread.start()
        threading.Thread(target=housekeeping.run, args=[stopping], daemon=True).start()
        _stop_on_signals(stopping)
        url = f"http://{f'[{bound}]' if ':' in bound else bound}:{port}"
        announce_host(home, url)
        print(f"Serving at {url}\nLog in with the token in {token_place}", flush=True)
        if not access.is_loopback:
            print("Warning: this is plain HTTP on the network. Put TLS in front.", file=sys.stderr)
        dispatcher.run(stopping)
        web.should_exit = True
        web_thread.join()


def _listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ConfigurationError(
                f"Port {port} is in use by another program. Stop that, or choose another with "
                "--port.",
                code="port_in_use",
            ) from None
        raise ConfigurationError(
            f"The host cannot listen on {address}, port {port}: {error.strerror}."
        ) from None
    # Connections inherit it. Without it, a small reply can wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _stop_on_signals(stopping: threading.Event) -> None:
    def stop(number: int, _: object) -> None:
        if stopping.is_set():
            # Jobs die with us, and the next host finds them interrupted.
            os._exit(128 + number)
        # The code that the signal interrupted may hold the event's lock.
        threading.Thread(target=stopping.set).start()
        os.write(2, b"Stopping once running jobs have finished. Signal again to end them now.\n")

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
