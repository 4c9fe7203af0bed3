"""A new live wallet on anvil, with an agent that pays one recipient under a given key."""

import pytest

from tests.support.evm import Anvil, new_address

AMOUNT = 1000
SOURCE = """
import os

def run(agent):
    request = {{"network": "{network}", "to": "{recipient}", "amount": {amount}}}
    result = agent.transfer(request, idempotency_key=os.environ["PAYMENT_KEY"])
    details = result.error_details
    print(details["code"] if details else "replayed" if result.data.replayed else "paid")
"""
LIVE = ("--mode", "live", "--wallet", "env:PAYER_KEY", "--allocate", "all")


class Payer:
    def __init__(self, node, make_agent, command, make_project, monkeypatch):
        self.node, self.recipient = node, new_address()
        self.key, self.address = node.wallet()
        self.request = {"network": node.network, "to": self.recipient, "amount": AMOUNT}
        self._make_agent, self._command = make_agent, command
        self._make_project, self._monkeypatch = make_project, monkeypatch
        monkeypatch.setenv("PAYER_KEY", self.key)
        for name, value in node.config().items():
            monkeypatch.setenv(f"AGENT_SDK_{name}", value)

    @property
    def payment_count(self):
        return self.node.balance(self.recipient) // AMOUNT

    def start_job(self, **options):
        return self._make_agent("live", wallets=["env:PAYER_KEY"], **options)

    def pay(self, agent, key=None):
        """Returns "paid", "replayed" or the error's code."""
        result = agent.transfer(self.request, idempotency_key=key)
        if not result.success:
            return result.error_details["code"]
        return "replayed" if result.data.replayed else "paid"

    def write_project(self, directory="agent", name=None):
        source = SOURCE.format(network=self.node.network, recipient=self.recipient, amount=AMOUNT)
        return self._make_project(source, name and f"name = '{name}'", name=directory)

    def run_project(self, path, key, *flags):
        """`agent-sdk run`, live. Returns what `pay` would, or the code of the command's error."""
        self._monkeypatch.setenv("PAYMENT_KEY", key)
        flags = flags if "--allocate" in flags else (*LIVE, *flags)
        printed = self._command("run", path, *flags, "--json", status=None)
        return printed.json.get("code") or printed.stdout.rstrip().rpartition("\n")[0].split()[-1]

    def send_elsewhere(self):
        self.node.send(self.key, new_address(), 1)

    def adopt(self, wallet="env:PAYER_KEY"):
        return self._command("wallet", "adopt", wallet, "--network", self.node.network, "--json")


@pytest.fixture(scope="session")
def payer_node():
    with Anvil() as node:
        yield node


@pytest.fixture
def payer(payer_node, make_agent, command, make_project, monkeypatch):
    return Payer(payer_node, make_agent, command, make_project, monkeypatch)
