import agent_sdk_myvenue
from agent_sdk.testing.operations import OperationContract

pytest_plugins = ["agent_sdk.testing"]

# Given in code, so that the tests also run before the package is installed.
PLUGINS = {"myvenue": agent_sdk_myvenue}
BASE = "ethereum:8453"
PAYEE = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"


def request(amount):
    return {"network": BASE, "to": PAYEE, "token": "USDC", "amountFormatted": amount}


class TestPay(OperationContract):
    options = {"plugins": PLUGINS}

    def pay(self, agent, key):
        return agent.platforms.myvenue.pay(request(5), idempotency_key=key)

    def pay_other(self, agent, key):
        return agent.platforms.myvenue.pay(request(6), idempotency_key=key)

    def paid(self, sandbox):
        return sandbox.balance(BASE, "USDC", owner=PAYEE)


def test_an_allocation_stops_it(make_sandbox):
    sandbox = make_sandbox(plugins=PLUGINS, allocate=[f"{BASE}/USDC=8", f"{BASE}/ETH=0.01"])
    sandbox.agent.platforms.myvenue.pay(request(5)).unwrap()
    assert sandbox.agent.platforms.myvenue.pay(request(5)).error == "Refused"
