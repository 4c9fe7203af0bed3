"""What happens inside a job's own process."""

import io
import json
import os
import resource
import signal
import socket
import sys
import tempfile
import threading
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from agent_sdk import Agent, AgentContext
from agent_sdk.config import PREFIX, load_config
from agent_sdk.home import Home
from agent_sdk.hosting.orders import Order
from agent_sdk.hosting.portfolio import look
from agent_sdk.jobs import run_job
from agent_sdk.project import Project
from agent_sdk.records.documents import dump
from agent_sdk.sessions import SessionOptions, open_session
from agent_sdk_core import AgentError, Plugins, redact


def tell(channel: socket.socket, **facts: Any) -> None:
    """Send the host one line. It begins with a line end, in case a kill cut the last one short."""
    with suppress(OSError):
        channel.sendall(f"\n{json.dumps(facts)}\n".encode())


def warm_up(disabled_plugins: str) -> Plugins:
    """Run a job of our own on a throwaway store, so that what every job builds is built once."""

    def run(agent: AgentContext) -> None:
        agent.log({"warm": True})
        with suppress(AttributeError):
            agent.memory.get("key")
            agent.memory.set("key", "value")
            agent.memory.get("key")

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        Path(folder, "main.py").touch()
        Path(folder, "circuit.toml").write_text('settings.a.type = "text"', encoding="utf-8")
        home = Home(config={"HOME": folder, "DISABLE_PLUGINS": disabled_plugins})
        with suppress(AgentError):
            record = open_session(home, Project.at(folder), SessionOptions())
            dump(run_job(home, record, agent=Agent(run)))
            home.versions.all()
        home.records.database.close()
    return home.plugins


def perform(channel: socket.socket, plugins: Plugins) -> None:
    """Read one request from the host, carry it out, and answer."""
    with channel.makefile("rb") as lines:
        request = json.loads(lines.readline())
    threading.Thread(target=_die_with_host, args=[channel], daemon=True).start()
    limit = request["memory"]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    os.environ.update(request["variables"], AGENT_SDK_HOME=request["config"]["HOME"])
    home = Home(config=_concealed(request["config"]), plugins=plugins)
    loaded = set(sys.modules)
    answer: dict[str, Any]
    try:
        record = home.records.sessions.get(request["session"])
        if request["order"] is None:
            look(home, record)
            answer = {}
        else:
            order = Order(**request["order"])
            if request["folder"]:
                os.chdir(request["folder"])
            job = run_job(
                home,
                record,
                order.command,
                job_id=order.job_id,
                scheduled_at=order.scheduled_at,
                unwind=order.unwind,
            )
            answer = {"job": dump(job)}
    except AgentError as error:
        answer = {"error": redact(error.message), "code": error.code}
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    tell(channel, answer=answer, imported=_plugin_modules(plugins, set(sys.modules) - loaded))


def _concealed(config: dict[str, str]) -> dict[str, str]:
    """Tell the redactor of the secrets in the job's config and environment."""
    load_config(os.environ | {PREFIX + name: value for name, value in config.items()})
    return config


def _die_with_host(channel: socket.socket) -> None:
    """The fork server kills us when the host dies. This is for when both die at once."""
    with suppress(OSError):
        channel.recv(1)
    os.killpg(0, signal.SIGKILL)


def _plugin_modules(plugins: Plugins, names: set[str]) -> list[str]:
    packages = {i.entry_point.module.partition(".")[0] for i in plugins.infos if i.entry_point}
    return sorted(name for name in names if name.partition(".")[0] in packages)
