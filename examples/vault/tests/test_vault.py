from agent_sdk.testing.operations import OperationContract
from agent_sdk_vault import PAPER_VAULT

pytest_plugins = ["agent_sdk.testing"]

BASE = "ethereum:8453"


def request(amount):
    return {"network": BASE, "vault": PAPER_VAULT, "amountFormatted": amount}


class TestDeposit(OperationContract):
    def pay(self, agent, key):
        return agent.platforms.vault.deposit(request(100), idempotency_key=key)

    def pay_other(self, agent, key):
        return agent.platforms.vault.deposit(request(99), idempotency_key=key)

    def paid(self, sandbox):
        return sandbox.balance(BASE, "USDC", owner=PAPER_VAULT)


class TestRedeem(TestDeposit):
    def set_up(self, agent):
        agent.platforms.vault.deposit(request(500)).unwrap()

    def pay(self, agent, key):
        return agent.platforms.vault.redeem(request(100), idempotency_key=key)


def test_shares_grow_with_the_vault(sandbox):
    assert sandbox.agent.platforms.vault.deposit(request(100)).unwrap().received == "100000000"
    sandbox.set_balance(BASE, "USDC", 110, owner=PAPER_VAULT)
    # The vault rounds in its own favour.
    assert sandbox.agent.platforms.vault.redeem(request(100)).unwrap().received == "109999999"


def test_an_allocation_stops_it(make_sandbox):
    sandbox = make_sandbox(allocate=[f"{BASE}/USDC=150", f"{BASE}/ETH=0.01"])
    sandbox.agent.platforms.vault.deposit(request(100)).unwrap()
    assert sandbox.agent.platforms.vault.deposit(request(100)).error == "Refused"
    assert sandbox.balance(BASE, PAPER_VAULT) == 100


def test_an_approval_outlasts_a_small_change_of_rate_but_not_a_large_one(make_sandbox):
    for grown, status in [("100.1", "succeeded"), (110, "failed")]:
        sandbox = make_sandbox(execution_mode="manual")
        sandbox.agent.platforms.vault.deposit(request(100)).unwrap()
        sandbox.approve()
        sandbox.agent.platforms.vault.deposit(request(50)).unwrap()
        sandbox.set_balance(BASE, "USDC", grown, owner=PAPER_VAULT)
        assert [each.status for each in sandbox.approve()] == [status]


def test_bad_requests_move_nothing(sandbox):
    vault = sandbox.agent.platforms.vault
    for change, cause in [
        ({"amountFormatted": 0}, "greater than 0"),
        ({"amountFormatted": "0.0000001"}, "decimal"),
        ({"amountFormatted": 20_000}, "Insufficient balance"),
        ({"vault": "USDC"}, "revert"),
        ({"vault": "0x" + "11" * 20}, "contract"),
    ]:
        assert cause in vault.deposit(request(1) | change).error_message
    assert "Not enough shares" in vault.redeem(request(1)).error_message
    assert (sandbox.balance(BASE), sandbox.balance(BASE, "USDC")) == (10, 10_000)
