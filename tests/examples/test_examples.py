"""The files in examples/, on paper."""

import pytest

from agent_sdk.testing import Sandbox
from tests.support.paths import ROOT

EXAMPLES = ROOT / "examples"
BASE = "ethereum:8453"


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.py")), ids=lambda file: file.name)
def test_an_example_runs_twice_and_stops(file):
    with Sandbox(file) as sandbox:
        sandbox.run()
        sandbox.run()
        sandbox.stop()
        assert sandbox.logs
        assert sandbox.errors == []


def test_the_demo_runs_as_a_script_and_only_on_paper(cli):
    demo = (EXAMPLES / "demo-agent.py",)
    assert "replayed is True" in cli(program=demo).stdout
    assert "only on paper" in cli("--mode", "shadow", program=demo, status=1).stderr


@pytest.mark.parametrize("fault", [None, "crash", "lose_reply"])
def test_the_production_example_tops_up_once_a_day(fault):
    low = {BASE: {"ETH": "0.001", "USDC": 100}}
    with Sandbox(EXAMPLES / "example_agent.py", balances=low) as sandbox:
        if fault:
            getattr(sandbox, fault)()
        sandbox.run()
        sandbox.run()
        assert (sandbox.balance(BASE, "USDC"), sandbox.errors) == (80, [])
        sandbox.set_balance(BASE, "ETH", "0.001")
        sandbox.run()
        assert sandbox.errors == ["Gas is low again, after today's top-up."]
        sandbox.advance(days=1)
        sandbox.run()
        assert sandbox.balance(BASE, "USDC") == 60
