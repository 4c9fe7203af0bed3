"""The soak's agent: it asks for each of its payments until it is told that it was made."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agent_sdk_core import AgentError, Leg

THREADS = 4
# A key whose payment failed is free only once that block is final, 64 blocks later on anvil.
RETRY_SECONDS = 120


def run(agent):
    folder = Path(__file__).parent
    plan = json.loads((folder / f"plan-{agent.sessionId}.json").read_bytes())
    if plan["broadcast_first"]:
        broadcast_before_the_commit(agent._runtime.chain(plan["network"]))
    log = folder / f"answers-{agent.sessionId}.jsonl"

    def pay(row):
        request = {"network": plan["network"], "to": row["to"], "amount": row["amount"]}
        deadline = time.monotonic() + RETRY_SECONDS
        while time.monotonic() < deadline:
            if result := agent.transfer(request, timeout=20, idempotency_key=row["key"]):
                answers.write(
                    json.dumps({"to": row["to"], "tx_hash": result.tx_hash}).encode() + b"\n"
                )
                return
            time.sleep(0.05)
        result.unwrap()

    with log.open("ab", buffering=0) as answers, ThreadPoolExecutor(THREADS) as pool:
        done = {json.loads(line)["to"] for line in log.read_bytes().splitlines()}
        list(pool.map(pay, [row for row in plan["rows"] if row["to"] not in done]))


def broadcast_before_the_commit(chain):
    """The fault that the soak must catch: `sign` runs inside the commit, and now sends too."""
    sign = chain.sign

    def sign_and_broadcast(leg, draft, sequence):
        attempt = sign(leg, draft, sequence)
        step = replace(leg.step, attempts=(attempt,), sequence=sequence)
        with suppress(AgentError):
            chain.submit([Leg(leg.operation.with_step(leg.position, step), leg.position)], 0)
        return attempt

    chain.sign = sign_and_broadcast
