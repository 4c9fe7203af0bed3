"""The test kit, as an agent's author uses it."""

import tempfile
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from agent_sdk.testing import Crash, Sandbox
from agent_sdk_core import ConfigurationError
from agent_sdk_polymarket.testing import EXAMPLE_TOKEN_ID, resolve_market, set_book
from agent_sdk_swidge.testing import refunded_bridge, slow_bridge

pytest_plugins = ["agent_sdk.testing"]

BASE, POLYGON = "ethereum:8453", "ethereum:137"
FRIEND = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
PAYMENT = {"network": BASE, "to": FRIEND, "token": "USDC", "amountFormatted": "25"}
MANIFEST = '[settings.amount]\ntype = "integer"\ndefault = 1'
CODE = """
    def run(agent):
        agent.log(f"{agent.settings['amount']} at {agent.scheduledAt[:13]}")

    def stop(agent):
        agent.log("Bye", error=True)
"""


def pay(agent):
    agent.transfer(PAYMENT).unwrap()


def paid(sandbox):
    return sandbox.balance(BASE, "USDC", FRIEND)


def test_run_and_stop_are_jobs_that_see_the_settings_and_clock(make_sandbox, make_project):
    sandbox = make_sandbox(make_project(CODE, MANIFEST), settings={"amount": 5}, now="2030-01-01")
    assert sandbox.run().status == "succeeded"
    sandbox.advance(days=1, hours=2)
    sandbox.set_settings(amount=7)
    sandbox.run()
    sandbox.stop()
    assert sandbox.now == datetime(2030, 1, 2, 2, tzinfo=UTC)
    assert [sandbox.logs[0], sandbox.logs[2]] == ["5 at 2030-01-01T00", "7 at 2030-01-02T02"]
    assert sandbox.errors == ["Bye"]
    assert sandbox.agent.balance(BASE, "USDC").unwrap().amountFormatted == "10000"
    with pytest.raises(ConfigurationError, match="has been stopped"):
        sandbox.run()


def test_a_failed_job_fails_the_test_with_its_traceback(sandbox):
    with pytest.raises(AssertionError, match=r"(?s)ZeroDivisionError.*test_sandbox\.py"):
        sandbox.run(lambda agent: 1 / 0)
    assert sandbox.run(lambda agent: 1 / 0, check=False).status == "failed"


def test_balances_and_prices_are_laid_over_the_agents_own(make_sandbox, make_project):
    own = f'[prices]\nETH = 1\nBNB = 2\n[balances."{BASE}"]\nETH = 3\nUSDC = 4'
    sandbox = make_sandbox(
        make_project(paper=own), balances={"Ethereum:8453": {"usdc": 0.1}}, prices={"eth": 9}
    )
    agent = sandbox.agent
    assert (sandbox.balance(BASE), sandbox.balance(BASE, "USDC")) == (3, Decimal("0.1"))
    assert [agent.price(each).unwrap().usd for each in (BASE, "ethereum:56")] == ["9", "2"]
    sandbox.set_price("ETH", "4000.5")
    sandbox.set_balance(BASE, "USDC", 77)
    assert agent.price(BASE).unwrap().usd == "4000.5"
    assert sandbox.balance(BASE, "USDC") == 77


def test_a_sandbox_with_no_agent_takes_any_settings(make_sandbox):
    assert make_sandbox(settings={"any": [1]}).agent.settings == {"any": [1]}


@pytest.mark.parametrize("at", ["before_record", "before_submit", "after_submit", "before_return"])
def test_the_run_after_a_crash_pays_once(sandbox, at):
    sandbox.crash(at)
    assert sandbox.run(pay).status == "interrupted"
    assert paid(sandbox) == (0 if at in ("before_record", "before_submit") else 25)
    recorded = {"before_record": [], "before_return": ["succeeded"]}.get(at, ["unknown"])
    assert [each.status for each in sandbox.operations] == recorded
    sandbox.run(pay)
    assert paid(sandbox) == 25
    assert [each.status for each in sandbox.operations] == ["succeeded"]


def test_a_crashed_job_saves_and_pays_nothing_on_its_way_out(sandbox):
    def run(agent):
        try:
            pay(agent)
        finally:
            try:
                agent.memory.set("note", "saved")
            finally:
                agent.transfer({**PAYMENT, "amountFormatted": "1"})

    sandbox.agent.memory.set("note", "old").unwrap()
    sandbox.crash()
    sandbox.run(run)
    assert sandbox.agent.memory.get("note").unwrap().value == "old"
    assert paid(sandbox) == 25


def test_a_crash_by_hand_raises_and_the_next_use_is_a_new_job(sandbox):
    sandbox.crash(skip=1)
    pay(sandbox.agent)
    with pytest.raises(Crash):
        pay(sandbox.agent)
    pay(sandbox.agent)
    pay(sandbox.agent)
    assert paid(sandbox) == 50


@pytest.mark.parametrize("delivered", [True, False])
def test_a_lost_reply_is_an_unknown_outcome(sandbox, delivered):
    sandbox.lose_reply(delivered=delivered)
    assert sandbox.agent.transfer(PAYMENT).error == "Outcome unknown"
    assert paid(sandbox) == (25 if delivered else 0)
    assert sandbox.agent.transfer(PAYMENT).unwrap().replayed
    assert paid(sandbox) == 25


def test_a_fault_that_never_happens_fails_the_test():
    def misspelt():
        with Sandbox() as sandbox:
            sandbox.crash(step="sned")
            sandbox.run(pay)

    with pytest.raises(
        AssertionError, match=r"(?s)'sned'\) never happened.*kind='send', step='send'"
    ):
        misspelt()


def test_limits_and_approval(make_sandbox):
    sandbox = make_sandbox(allocate=[f"{BASE}/USDC=30", f"{BASE}/ETH=1"], execution_mode="manual")
    sandbox.run(pay)
    assert [each.status for each in sandbox.reject()] == ["rejected"]
    sandbox.run(pay)
    assert paid(sandbox) == 0
    assert [each.status for each in sandbox.approve()] == ["succeeded"]
    assert sandbox.agent.transfer(PAYMENT).error == "Refused"
    assert paid(sandbox) == 25


def bridge(agent):
    usdc = [agent.token(each, "USDC").unwrap().address for each in (BASE, POLYGON)]
    ends = [{"network": each, "address": agent.sessionWalletAddress} for each in (BASE, POLYGON)]
    request = {"from": ends[0], "to": ends[1], "fromToken": usdc[0], "toToken": usdc[1]}
    quote = agent.swidge.quote({**request, "amount": "100000000"}).unwrap()
    return agent.swidge.execute(quote).unwrap()


def test_a_slow_bridge_arrives_when_the_clock_moves(make_sandbox):
    sandbox = make_sandbox(paper=slow_bridge(7200))
    assert bridge(sandbox.agent).status == "delayed"
    assert sandbox.balance(POLYGON, "USDC") == 10_000
    sandbox.advance(hours=2)
    sandbox.settle()
    assert 10_099 < sandbox.balance(POLYGON, "USDC") <= 10_100


def test_a_refunded_bridge(make_sandbox):
    assert bridge(make_sandbox(paper=refunded_bridge()).agent).status == "refund"


def test_polymarkets_helpers_move_a_book_and_resolve_it(sandbox):
    agent, polymarket = sandbox.agent, lambda: sandbox.agent.platforms.polymarket
    set_book(agent, EXAMPLE_TOKEN_ID, bids=[("0.2", 1000)], asks=[("0.25", 1000)])
    sandbox.crash()
    order = {"tokenId": EXAMPLE_TOKEN_ID, "size": 10, "side": "BUY"}
    for status in ("interrupted", "succeeded"):
        job = sandbox.run(lambda agent: agent.platforms.polymarket.market_order(order).unwrap())
        assert job.status == status
    resolve_market(agent, EXAMPLE_TOKEN_ID)
    [redeemed] = polymarket().redeem_positions().unwrap()
    assert redeemed.success
    [bought] = [each for each in agent.transactions().unwrap() if each.tokenId][:1]
    assert 38 < Decimal(bought.amount) <= 40


def test_it_takes_nothing_from_the_users_home(home_folder, monkeypatch, tmp_path):
    config = home_folder / "config.toml"
    config.write_text("this is not TOML", encoding="utf-8")
    elsewhere = f"sqlite:///{home_folder}/elsewhere.db"
    for name, value in [("DATABASE_URL", elsewhere), ("MEMORY_URL", elsewhere)]:
        monkeypatch.setenv(f"AGENT_SDK_{name}", value)
    monkeypatch.setenv("AGENT_SDK_DISABLE_PLUGINS", "all")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with Sandbox(config={"DATABASE_URL": elsewhere, "HOME": str(home_folder)}) as sandbox:
        sandbox.run(pay)
        sandbox.agent.memory.set("key", "value").unwrap()
    assert list(home_folder.iterdir()) == [config]
    assert not list(tmp_path.iterdir())


def test_sandboxes_share_nothing(make_sandbox):
    first, second = make_sandbox(), make_sandbox()
    first.agent.memory.set("key", "value", shared=True).unwrap()
    first.run(pay)
    assert second.agent.memory.get("key", shared=True).data is None
    assert (paid(second), second.operations) == (0, [])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda make: make().crash("after_sumbit"), "after_submit"),
        (lambda make: make().advance(hours=-1), "only moves forward"),
        (lambda make: make().run(), "has no agent"),
        (lambda make: make(paper="[prises]"), "prices"),
        (lambda make: make("nowhere"), "no agent at"),
    ],
)
def test_misuse_is_named(make_sandbox, misuse, message):
    with pytest.raises((ValueError, ConfigurationError), match=message):
        misuse(make_sandbox)
