"""Each extra, installed alone from the wheel, runs an example of its own."""

import asyncio
import json
import os
import socket
import sys
from http.client import parse_headers

import pytest
from mcp import Client, StdioServerParameters

from agent_sdk.home import Home
from tests.support.host import Host
from tests.support.installs import Install
from tests.support.servers import Temporal, wait_for
from tests.support.workers import Worker

pytestmark = pytest.mark.server

PAY = """
def run(agent):
    payment = {"network": NETWORK, "to": agent.address(NETWORK), "token": "USDC", "amount": 1}
    agent.log(agent.transfer(payment).unwrap().status)
"""
SWAP = """
def run(agent):
    ends = {"from": {"network": NETWORK}, "to": {"network": NETWORK}}
    quote = agent.swidge.quote(ends | {"fromToken": "USDC", "amountFormatted": 50}).unwrap()
    agent.log(agent.swidge.execute(quote).unwrap().status)
"""


@pytest.fixture
def with_extras(tmp_path, wheel, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda names: Install(tmp_path / "env").add(f"agent-sdk[{names}] @ {wheel.as_uri()}")


@pytest.mark.parametrize(
    ("extras", "network", "code", "status"),
    [
        ("evm", "ethereum:8453", PAY, "succeeded"),
        ("solana", "solana", PAY, "succeeded"),
        ("evm,swidge", "ethereum:8453", SWAP, "success"),
        ("solana,swidge", "solana", SWAP, "success"),
    ],
    ids=["evm", "solana", "swidge-evm", "swidge-solana"],
)
def test_a_chain(with_extras, extras, network, code, status):
    install = with_extras(extras)
    (install.folder / "main.py").write_text(f"NETWORK = {network!r}\n{code}")
    assert install.agent_sdk("run") == f"{status}\n"


def test_polymarket(with_extras):
    install = with_extras("polymarket")
    install.agent_sdk("init", "--template", "polymarket", "trader")
    job = json.loads(install.agent_sdk("run", "trader", "--json").splitlines()[-1])
    assert job["operations"]["succeeded"] >= 1


@pytest.mark.parametrize("extra", ["redis", "postgres"])
def test_a_store(with_extras, request, extra):
    if extra == "redis":
        env = {"AGENT_SDK_MEMORY_URL": request.getfixturevalue("redis_server").url}
    else:
        env = {"AGENT_SDK_DATABASE_URL": request.getfixturevalue("postgres").new_url()}
    install = with_extras(extra)
    install.agent_sdk("init", "counter")
    install.agent_sdk("run", "counter", env=env)
    assert "run 2" in install.agent_sdk("run", "counter", env=env)


def test_alerts(with_extras):
    install = with_extras("alerts")
    (install.folder / "main.py").write_text("def run(agent): agent.log('Low on gas', error=True)")
    with socket.create_server(("127.0.0.1", 0)) as hook:
        url = f"json://127.0.0.1:{hook.getsockname()[1]}"
        install.agent_sdk("run", env={"AGENT_SDK_NOTIFY_URLS": url})
        hook.settimeout(60)
        with hook.accept()[0] as connection, connection.makefile("rb") as request:
            request.readline()
            body = request.read(int(parse_headers(request)["Content-Length"]))
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
    assert json.loads(body)["message"] == "Low on gas"


def test_server(with_extras, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(with_extras("server").python))
    with Host(tmp_path) as host:
        session = host.serve().start("def run(agent): agent.log('served')")
        host.wait_for_line(session, "served")
        assert "served" in host.request("GET", f"/sessions/{session}").text


def test_temporal(with_extras, on_postgres, monkeypatch):
    install = with_extras("temporal")
    with Temporal() as temporal:
        monkeypatch.setenv("AGENT_SDK_TEMPORAL_ADDRESS", temporal.address)
        monkeypatch.setattr(sys, "executable", str(install.python))
        install.agent_sdk("init", "counter")
        install.agent_sdk("publish", "counter")
        install.agent_sdk("start", "counter")
        with Worker(os.environ) as worker:
            worker.ready()
            [line, *_] = wait_for(lambda: Home().records.logs.read(1, limit=9))
    assert "run 1" in line.text


def test_mcp(with_extras):
    install = with_extras("mcp")
    server = StdioServerParameters(
        command=str(install.folder / "bin" / "agent-sdk"), args=["mcp"], env=dict(os.environ)
    )

    async def remember():
        async with Client(server) as client:
            await client.call_tool("memory_set", {"key": "k", "value": "v"})
            return await client.call_tool("memory_get", {"key": "k"})

    assert asyncio.run(remember()).structured_content["data"]["value"] == "v"
