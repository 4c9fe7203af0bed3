"""A tool call's time through the official client, over stdio, on paper."""

import asyncio
import os
import statistics
import sys
import time
from itertools import count

from mcp import Client, StdioServerParameters, stdio_client

from benchmarks.harness import run

BASE = "ethereum:8453"
FRIEND = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
PAYMENT = {"network": BASE, "to": FRIEND, "token": "USDC", "amountFormatted": "1"}
LARGE = "x" * 2**20
ROWS = 100


async def measure(report):
    arguments = ["-m", "agent_sdk", "mcp"]
    command = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    keys = map(str, count())
    started = time.perf_counter()
    with open(os.devnull, "w", encoding="utf-8") as log:  # noqa: PTH123
        async with Client(stdio_client(command, log)) as client:
            tools = (await client.list_tools()).tools
            elapsed = (time.perf_counter() - started) * 1000
            report.figure(f"MCP: start, and list {len(tools)} tools", elapsed, "ms")

            async def call(name, **arguments):
                result = await client.call_tool(name, arguments)
                assert not result.is_error, result.content
                return result.structured_content.get("data")

            async def timed(work, rounds, make_call):
                times = []
                for _ in range(rounds + 1):
                    started = time.perf_counter()
                    answer = await make_call()
                    times.append(time.perf_counter() - started)
                report.figure(f"MCP: {work}", statistics.median(times[1:]) * 1000, "ms")
                return answer

            def pay(request):
                return call("transfer", request=request, idempotency_key=next(keys))

            for work, value, rounds in [("a short value", "x", 100), ("1 MiB", LARGE, 10)]:
                await call("memory_set", key="k", value=value)
                read = await timed(f"read {work}", rounds, lambda: call("memory_get", key="k"))
                assert read["value"] == value
            await timed("one paper transfer", 20, lambda: pay(PAYMENT))
            await timed(f"a list of {ROWS} paper transfers", 2, lambda: pay([PAYMENT] * ROWS))
            left = await call("balance", network=BASE, token="USDC")
            assert left["amountFormatted"] == str(10_000 - 21 - 3 * ROWS)


def main(report):
    asyncio.run(measure(report))


if __name__ == "__main__":
    run(main)
