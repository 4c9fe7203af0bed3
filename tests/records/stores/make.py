"""Writes a store in the newest format beside this file, for every later version to open.

python -m tests.records.stores.make

It replaces the stores of unreleased formats. At a release, add the format to `RELEASED_FORMATS`.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from agent_sdk.home import Home
from agent_sdk.jobs import run_job
from agent_sdk.records.migrate import known_migrations
from agent_sdk_polymarket.testing import EXAMPLE_TOKEN_ID
from tests.support.evm import Anvil
from tests.support.proxy import Error, Proxy, answer, reset

RELEASED_FORMATS = ["0002_hosting"]
PASSWORD = "a wallet for tests"
PAYEE = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
FILES = {
    "circuit.toml": """
name = "keeper"
runtimeIntervalMinutes = 60
settings.usdc = { type = "integer", default = 1 }
""",
    "paper.toml": "[[swidge.bridges]]\nseconds = 2\n",
    "main.py": f"""
def run(agent):
    runs = agent.memory.get("runs")
    agent.memory.set("runs", str(int(runs.data.value) + 1) if runs else "1").unwrap()
    usdc = {{"token": "USDC", "amountFormatted": agent.settings["usdc"]}}
    base = {{"network": "ethereum:8453", "to": "{PAYEE}"}}
    agent.log(agent.transfer(base | usdc, idempotency_key="rent", timeout=1).success)
    if agent.mode == "live" or agent.executionMode == "manual":
        return
    solana = {{"network": "solana", "to": "9WzDXwBbmkg8ZTbNMqUxvQRAyrZzDsGYdLVL9zYtAWWM"}}
    agent.transfer(solana | usdc, idempotency_key="tip").unwrap()
    polymarket = agent.platforms.polymarket
    yes = {{"tokenId": "{EXAMPLE_TOKEN_ID}", "side": "BUY"}}
    polymarket.market_order(yes | {{"size": 3}}, idempotency_key="bet").unwrap()
    polymarket.limit_order(yes | {{"shares": 10, "price": 0.3}}, idempotency_key="bid").unwrap()
    route = {{"from": {{"network": "ethereum:8453"}}, "to": {{"network": "ethereum:42161"}}}}
    tokens = {{"fromToken": "USDC", "toToken": "USDC", "amountFormatted": 100}}
    quote = agent.swidge.quote(route | tokens).unwrap()
    agent.swidge.execute(quote, idempotency_key="bridge", timeout=0.1).unwrap()
""",
}


def as_a_real_node(node):
    """What was signed on a development node would be tied to that one run of it."""
    proxy = Proxy(node.url)
    proxy.inject(answer("hardhat_metadata", Error("Method not found", -32601)), times=None)
    return proxy


def command(*arguments, input=""):
    program = [sys.executable, "-m", "agent_sdk", *arguments]
    subprocess.run(program, input=input, encoding="utf-8", check=True)


def fill(home, node, proxy):
    """Session 1 is on paper, 2 holds a suggestion, and 3 is live, with bytes that never arrived."""
    (project := home / "project").mkdir()
    for name, text in FILES.items():
        (project / name).write_text(text, encoding="utf-8")
    command("publish", project)
    command("wallet", "import", "main", input=node.wallet(USDC=10**9)[0])
    start = "start", "keeper", "--new", "--setting", "usdc=7"
    command(*start)
    command(*start, "--execution-mode", "manual")
    allocation = "--allocate", "ethereum:8453/USDC=10", "--allocate", "ethereum:8453/ETH=1"
    command(*start, "--mode", "live", "--wallet", "main", *allocation)
    proxy.inject(reset(), on="eth_sendRaw", times=None)
    opened = Home()
    for record in opened.records.sessions.all():
        assert run_job(opened, record).status == "succeeded"


def main():
    if (newest_format := max(known_migrations())) in RELEASED_FORMATS:
        sys.exit(f"{newest_format} is released, so its store never changes. Add a migration.")
    for directory in Path(__file__).parent.glob("[0-9]*"):
        if directory.name not in RELEASED_FORMATS:
            shutil.rmtree(directory)
    (folder := Path(__file__).with_name(newest_format)).mkdir()
    with (
        tempfile.TemporaryDirectory() as name,
        Anvil(chain_id=8453) as node,
        as_a_real_node(node) as proxy,
    ):
        home = Path(name)
        config = {"HOME": name, "PASSWORD": PASSWORD, "PRICES_URL": "off"} | node.config(proxy.url)
        os.environ.update({f"AGENT_SDK_{key}": value for key, value in config.items()})
        node.mine()
        fill(home, node, proxy)
        with closing(sqlite3.connect(home / "records.db")) as store:
            dump = "\n".join(store.iterdump()).replace(name, "/var/lib/agent-sdk")
        (folder / "records.sql").write_text(f"{dump}\n", "utf-8")
        (home / "wallets" / "main.json").copy(folder / "wallet.json")
        (folder / "chain.json").write_text(json.dumps(node.rpc("anvil_dumpState")), "utf-8")


if __name__ == "__main__":
    main()
