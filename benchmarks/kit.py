"""How soon the test kit has a context ready, once imports are done."""

import statistics
import time

from agent_sdk.cli.init import TEMPLATES
from agent_sdk.testing import Sandbox
from benchmarks.harness import race, run

ROUNDS = 101
BASE = "ethereum:8453"
PAYMENT = {"network": BASE, "to": "0x" + "11" * 20, "token": "USDC", "amountFormatted": 5}
OPTIONS = {"settings": {"greeting": "Hi"}, "balances": {BASE: {"USDC": 7}}, "prices": {"ETH": 9}}


def ready():
    started = time.perf_counter()
    with Sandbox(TEMPLATES / "default", **OPTIONS) as sandbox:
        greeting = sandbox.agent.settings["greeting"]
        elapsed = time.perf_counter() - started
    assert greeting == "Hi"
    return elapsed


def whole_test():
    with Sandbox(TEMPLATES / "default", **OPTIONS) as sandbox:
        sandbox.run(lambda agent: agent.transfer(PAYMENT).unwrap())
        assert sandbox.balance(BASE, "USDC") == 2


def main(report):
    times = race({"ready": ready, "whole": whole_test}, ROUNDS)
    ms = {name: statistics.median(each) * 1000 for name, each in times.items()}
    report.figure("A test kit's paper context is ready", ms["ready"], "ms", at_most=20)
    report.figure("A whole test that pays USDC in a job, and cleans up", ms["whole"], "ms")


if __name__ == "__main__":
    run(main)
