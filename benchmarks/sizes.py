"""Every everyday action, command and route on paper, at a usual size and at ten times it.

The size is the session's payments, tokens (a tenth as many), memory keys, log lines and book
levels. Each row has a median time and the peak memory: allocations for an action, and the
process's resident size for a command or the host.
"""

import io
import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from contextlib import redirect_stdout
from decimal import Decimal
from pathlib import Path

from agent_sdk_polymarket.testing import EXAMPLE_TOKEN_ID, set_book
from benchmarks.harness import job, run
from tests.support.evm import new_address, wait_until
from tests.support.host import Host

SIZES, ROUNDS = (500, 5_000), 3
BASE = "ethereum:8453"
COMMANDS = [
    "run",
    "sessions",
    "logs",
    "history",
    "history --csv",
    "positions",
    "operations",
    "doctor",
]


ROUTES = [
    "/",
    "/sessions/ID",
    *(f"/api/sessions/ID{part}" for part in ("", "/logs", "/jobs", "/portfolio", "/operations")),
    "/metrics",
]


def fill(agent, size, tokens):
    rows = [
        {"network": BASE, "to": new_address(), "token": tokens[n % len(tokens)], "amount": 1}
        for n in range(size)
    ]
    assert all(agent.transfer(rows))
    for number in range(size):
        agent.memory.set(f"key {number}", "value").unwrap()
        agent.log(f"line {number}")
    levels = [(Decimal(10 + n % 39) / 100, 10) for n in range(size)]
    set_book(agent, EXAMPLE_TOKEN_ID, bids=levels, asks=[(1 - p, n) for p, n in levels])


def actions(agent):
    to, market = new_address(), agent.platforms.polymarket
    order = {"tokenId": EXAMPLE_TOKEN_ID, "side": "BUY", "size": 5}
    swap = {"from": {"network": BASE}, "to": {"network": "solana"}, "amount": 10**15}
    message = {"messageType": "eip191", "chainId": 8453, "data": {"message": "hello"}}
    return {
        "log": lambda: agent.log("line"),
        "memory.list": agent.memory.list,
        "balance": lambda: agent.balance(BASE, "USDC"),
        "price": lambda: agent.price(BASE),
        "transfer": lambda: agent.transfer({"network": BASE, "to": to, "amount": 1}),
        "sign_message": lambda: agent.sign_message(message),
        "evm.read": lambda: agent.evm.read(BASE, "USDC", "balanceOf(address)(uint256)", to),
        "operations": agent.operations,
        "transactions": agent.transactions,
        "get_current_positions": agent.get_current_positions,
        "swidge.execute": lambda: agent.swidge.execute(agent.swidge.quote(swap).unwrap()),
        "polymarket.book": lambda: market.book(EXAMPLE_TOKEN_ID),
        "polymarket.market_order": lambda: market.market_order(order),
        "polymarket.positions": market.positions,
    }


def measure_action(call):
    def once():
        started = time.perf_counter()
        answer = call()
        assert answer, answer.error_message
        return time.perf_counter() - started

    once()
    seconds = statistics.median(once() for _ in range(ROUNDS))
    tracemalloc.start()
    once()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def measure_command(command, folder):
    # Through a small process, since a child's peak starts at its parent's size.
    timer = (
        "import resource, subprocess, sys, time; started = time.perf_counter(); "
        "subprocess.run(sys.argv[1:], check=True, capture_output=True); "
        "print(time.perf_counter() - started, "
        "resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    line = [
        sys.executable,
        "-c",
        timer,
        Path(sys.executable).with_name("agent-sdk"),
        *command.split(),
    ]
    runs = [subprocess.check_output(line, cwd=folder).split() for _ in range(ROUNDS)]
    return statistics.median(float(each[0]) for each in runs), int(runs[-1][1]) * 1024


def measure_routes(folder, session_id):
    with Host(folder, AGENT_SDK_HOME=os.environ["AGENT_SDK_HOME"]) as host:
        host.serve()
        wait_until(lambda: host.api("GET", f"/sessions/{session_id}/portfolio")["valuedAt"])
        found = {}
        for route in ROUTES:
            path = route.replace("ID", str(session_id))
            replies = [host.request("GET", path) for _ in range(ROUNDS)]
            assert all(replies)
            seconds = statistics.median(each.elapsed.total_seconds() for each in replies)
            found[f"`GET {route}`"] = seconds, host.processes()[0].memory_info().rss
        return found


def measure(size):
    tokens = [new_address() for _ in range(size // 10)]
    paper = f'[balances."{BASE}"]\n' + "".join(f'"{token}" = 1000\n' for token in tokens)
    paper += "".join(
        f'[[evm.tokens]]\nnetwork = "{BASE}"\naddress = "{token}"\nsymbol = "T{n}"\ndecimals = 6\n'
        for n, token in enumerate(tokens)
    )
    with job(paper=paper) as agent, redirect_stdout(io.StringIO()):
        fill(agent, size, tokens)
        found = {f"`agent.{name}`": measure_action(call) for name, call in actions(agent).items()}
    folder = max(Path(os.environ["AGENT_SDK_HOME"]).glob("*/main.py"), key=os.path.getmtime).parent
    (folder / "main.py").write_text("def run(agent): agent.log('hello')", encoding="utf-8")
    found |= {f"`agent-sdk {each}`": measure_command(each, folder) for each in COMMANDS}
    return found | measure_routes(folder, agent.sessionId)


def main(report):
    small, large = map(measure, SIZES)
    for name in small:
        sizes = zip(SIZES, (small[name], large[name]), strict=True)
        report.note(
            name, "; ".join(f"{n:,}: {s * 1000:,.2f} ms, {b / 1e6:.1f} MB" for n, (s, b) in sizes)
        )
    report.figure("An agent that only logs", small["`agent-sdk run`"][1] / 1e6, "MB", at_most=80)


if __name__ == "__main__":
    run(main)
