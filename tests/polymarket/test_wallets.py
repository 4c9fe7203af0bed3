"""Accounts, set-up, funding, redemption and allocations, against the stand-in."""

import json
from decimal import Decimal

import pytest

from agent_sdk_core import AgentError
from agent_sdk_polymarket import contracts, relayer_sender
from agent_sdk_polymarket.commands import set_up
from tests.support import polymarket_chain as chain
from tests.support.polymarket_trading import buy, cash, code, held, history, limit, sell

pytestmark = pytest.mark.server

SUBMIT = "POST /submit"


def run_setup(agent):
    return set_up(agent.job.runtime.services("polymarket"))


def available(agent, token="pUSD"):
    return Decimal(agent.balance("ethereum:137", token).unwrap().availableFormatted)


def test_the_setup_command_does_only_what_is_needed(stand_in, polygon, market, live, cli):
    trader = stand_in.trader(approvals=None)
    response = buy(live(trader), market.yes)
    assert code(response) == "missing_setup"
    assert "agent-sdk polymarket setup" in response.error_message
    assert not stand_in.seen("POST /order")

    command, env = ("polymarket", "setup", "--wallet", "env:KEY"), {"KEY": trader.key}
    done = cli(*command, "--json", env=env).json
    assert (done["address"], done["deployed"], done["approvals"]) == (trader.wallet, True, 11)
    assert all(polygon.is_approved(trader.wallet, *each) for each in chain.APPROVALS)
    assert "Nothing to approve" in cli(*command, env=env).output
    assert len(stand_in.seen(SUBMIT)) == 2

    agent = live(trader)
    assert "pUSD" in {each.symbol for each in agent.currentPositions}
    assert buy(agent, market.yes).success


def test_setup_adds_a_missing_approval_with_a_builder_key(stand_in, live):
    trader = stand_in.trader(approvals=chain.APPROVALS[1:])
    agent = live(trader, {"POLYMARKET_RELAYER_KEY": ""})
    assert run_setup(agent)["approvals"] == 1
    live(agent).platforms.polymarket.withdraw({"amount": 1}).unwrap()
    assert len(stand_in.builder_keys) == 1


@pytest.mark.parametrize("path", ["/auth/api-key", "/auth/builder-api-key"])
def test_rate_limited_key_creation_is_retried(stand_in, live, path):
    agent = live(stand_in.trader(), {"POLYMARKET_RELAYER_KEY": ""})
    stand_in.fail(f"POST {path}", 429, {}, headers={"Retry-After": 1}, times=2)
    agent.platforms.polymarket.withdraw({"amount": 1}).unwrap()
    assert len(stand_in.seen(f"POST {path}")) == 3


def test_setup_replaces_a_bounded_allowance(stand_in, polygon, trader, market, agent):
    bounded_approval = contracts.approve(chain.PUSD, chain.EXCHANGE, 2**256 - 2)
    assert polygon.execute(trader.wallet, [bounded_approval])[1]
    response = buy(agent, market.yes)
    assert code(response) == "missing_setup"
    assert "requires 2**256 - 1" in response.error_message
    assert run_setup(agent)["approvals"] == 1
    assert buy(agent, market.yes).success


def test_relayer_failure_carries_its_transaction_id(stand_in, agent):
    stand_in.relayed["failed-batch"] = {"state": "STATE_FAILED", "error_msg": "reverted"}
    stand_in.fail(SUBMIT, 200, {"transactionID": "failed-batch"})
    details = agent.platforms.polymarket.withdraw({"amount": 1}).error_details
    assert (details["code"], details["relayer_transaction_id"]) == (
        "relayer_failed",
        "failed-batch",
    )


def test_a_refused_relayer_key_is_named(stand_in, trader, live):
    agent = live(trader, {"POLYMARKET_RELAYER_KEY": "a-wrong-key"})
    assert code(agent.platforms.polymarket.withdraw({"amount": 1})) == "missing_relayer_key"


def test_a_deployed_legacy_wallet_is_preferred(stand_in, market, live):
    trader = stand_in.trader(kind="deposit_legacy")
    agent = live(trader)
    assert agent.platforms.polymarket.account().unwrap().address == trader.wallet
    assert buy(agent, market.yes).success


def test_a_wallet_of_another_key_is_refused(stand_in, trader, market, live):
    response = buy(live(trader, {"POLYMARKET_WALLET": "0x" + "12" * 20}), market.yes)
    assert code(response) == "foreign_wallet"
    assert trader.wallet in response.error_message


@pytest.mark.parametrize(("kind", "name"), [("safe", "Safe"), ("proxy", "proxy")])
def test_an_older_account_trades_and_is_refused_the_rest_by_name(
    stand_in, market, live, kind, name
):
    trader = stand_in.trader(0, kind, usdce=10, approvals=chain.APPROVALS[:-1])
    agent = live(trader, {"POLYMARKET_WALLET": trader.wallet.lower()})
    agent.platforms.polymarket.deposit({"amountFormatted": 10}).unwrap()
    buy(agent, market.yes).unwrap()
    stand_in.resolve(market)
    [row] = agent.platforms.polymarket.redeem_positions().unwrap()
    assert f"A {name} account can trade here, but cannot redeem" in row.error_message
    assert code(agent.platforms.polymarket.withdraw({"amount": 1})) == "unsupported_account"
    with pytest.raises(AgentError, match="cannot be set up"):
        run_setup(agent)


def test_a_plain_key_does_everything_itself(stand_in, polygon, market, live):
    trader = stand_in.trader(0, "eoa", usdce=50, approvals=None)
    stand_in.clob.allowed_keys.add(trader.address)
    agent = live(trader, {"POLYMARKET_WALLET": " EOA"})
    polymarket = agent.platforms.polymarket
    assert (run_setup(agent)["approvals"], run_setup(agent)["approvals"]) == (11, 0)
    polymarket.deposit({"amountFormatted": 50}).unwrap()
    buy(agent, market.yes).unwrap()
    now = agent.get_current_positions().unwrap().positions
    assert [each.currentQty for each in now if each.symbol != "POL"] == ["40197800", "19220000"]
    stand_in.resolve(market)
    assert [row.payoutUsd for row in polymarket.redeem_positions().unwrap()] == ["19.22"]
    polymarket.withdraw({"amountFormatted": "59.4178"}).unwrap()
    assert history(agent) == {"USDC.e": Decimal("9.4178")}
    assert polygon.balance(trader.address, chain.USDCE) == 59_417_800
    assert not stand_in.seen(SUBMIT)


def test_deposits_and_withdrawals_move_the_allocation(stand_in, polygon, market, live):
    trader = stand_in.trader(100, usdce=100)
    allocate = ["ethereum:137/pUSD=20", "ethereum:137/USDC.e=30", "ethereum:137/POL=1"]
    agent = live(trader, allocate=allocate)
    polymarket = agent.platforms.polymarket
    assert buy(agent, market.yes, 21).error == "Refused"
    assert polymarket.deposit({"amountFormatted": 31}).error == "Refused"
    polymarket.deposit({"amountFormatted": 25}).unwrap()
    assert (available(agent), available(agent, "USDC.e"), cash(agent)) == (45, 5, 125)
    assert polygon.balance(trader.wallet, chain.PUSD) == 125 * 10**6
    limit(agent, market.yes, "0.4", 25, postOnly=True).unwrap()
    assert polymarket.withdraw({"amountFormatted": 36}).error == "Refused"
    moved = polymarket.withdraw({"amountFormatted": 35}).unwrap()
    assert polygon.receipt(moved.tx_hash)["status"] == "0x1"
    polymarket.cancel_all().unwrap()
    assert (available(agent), available(agent, "USDC.e")) == (10, 40)
    assert history(agent) == {"pUSD": -10, "USDC.e": 10}


def test_more_pusd_than_the_wallet_holds_cannot_be_allocated(trader, live):
    live(trader, allocate=["ethereum:137/pUSD=600"])
    with pytest.raises(AgentError, match="pUSD"):
        live(trader, allocate=["ethereum:137/pUSD=600"], name="other")


def test_pusd_can_be_withdrawn_as_it_is(polygon, trader, agent):
    agent.platforms.polymarket.withdraw({"amountFormatted": 5, "token": "pusd"}).unwrap()
    assert polygon.balance(trader.address, chain.PUSD) == 5 * 10**6
    assert [each.direction for each in agent.transactions().unwrap()] == ["self"]
    assert cash(agent) == 1000


def test_a_deposit_needs_the_wallet_and_usdce(stand_in, polygon, trader, agent, live):
    assert code(agent.platforms.polymarket.deposit({"amount": 1})) == "insufficient_balance"
    assert polygon.count(trader.address) == 0
    fresh = live(stand_in.trader(usdce=5, approvals=None), name="other")
    assert code(fresh.platforms.polymarket.deposit({"amount": 1})) == "missing_setup"


@pytest.mark.parametrize("kind", ["ctf", "v2"])
def test_sales_and_redemptions_touch_only_the_sessions_shares(
    stand_in, polygon, trader, live, kind
):
    market = stand_in.market(kind)
    ours, theirs = (live(trader, allocate=["ethereum:137/pUSD=50"], name=n) for n in ("a", "b"))
    buy(ours, market.yes, 5).unwrap()
    buy(theirs, market.yes, 20).unwrap()
    assert (held(ours), held(theirs)) == ({market.yes: "10"}, {market.yes: "40"})
    assert sell(ours, market.yes, 11).error == "Refused"
    stand_in.resolve(market)
    [row] = ours.platforms.polymarket.redeem_positions().unwrap()
    left = polygon.shares(trader.wallet, market.ledger, [market.yes])
    if kind == "v2":
        assert (row.payoutUsd, left, available(ours)) == ("10", [40 * 10**6], 55)
    else:
        assert (row.error_code, left) == ("shared_position", [50 * 10**6])


def test_a_session_with_all_leaves_allocated_shares_alone(stand_in, trader, market, live):
    allocated, rest = live(trader, allocate=["ethereum:137/pUSD=50"]), live(trader, name="rest")
    buy(allocated, market.yes).unwrap()
    assert sell(rest, market.yes, 5).error == "Refused"
    stand_in.resolve(market)
    assert (held(rest), rest.platforms.polymarket.redeem_positions().unwrap()) == ({}, [])
    [row] = allocated.platforms.polymarket.redeem_positions().unwrap()
    assert (row.payoutUsd, available(rest)) == ("19.22", 950)


def test_a_confirmation_that_moved_nothing_is_a_failure(polygon, trader, agent, stand_in):
    idle, _ = polygon.execute(trader.wallet, [])
    stand_in.relayed["idle"] = {"state": "STATE_CONFIRMED", "transaction_hash": idle}
    stand_in.fail(SUBMIT, 200, {"transactionID": "idle"})
    assert code(agent.platforms.polymarket.withdraw({"amount": 1})) == "nothing_moved"


def test_usd_limits_hold_for_orders(trader, market, live):
    agent = live(trader, limits=["per-operation=10"])
    assert buy(agent, market.yes, 11).error == "Refused"
    for _ in range(2):
        buy(agent, market.yes, 10).unwrap()
    assert sell(agent, market.yes, 38).error == "Refused"
    assert sell(agent, market.yes, 15).success


def test_each_position_gets_its_own_result_and_dust_and_losers_go(stand_in, agent):
    both, blocked, open_ = stand_in.market(), stand_in.market("v2"), stand_in.market("neg_risk")
    for token in (both.yes, both.no, blocked.yes, open_.yes):
        buy(agent, token, 5).unwrap()
    sell(agent, both.no, held(agent)[both.no]).unwrap()
    stand_in.resolve(both, pays=0)
    stand_in.resolve(blocked)
    # The Data service calls it redeemable before the chain does.
    open_.pays = Decimal(1)
    stand_in.blocked_targets.add(chain.ROUTER)
    rows = agent.platforms.polymarket.redeem_positions().unwrap()
    assert [(row.position.tokenId, row.success, row.payoutUsd, row.error_code) for row in rows] == [
        (both.yes, True, "0", None),
        (both.no, True, "0.005384", None),
        (blocked.yes, False, "0", "relayer_refused"),
    ]
    assert set(held(agent)) == {blocked.yes, open_.yes}


def test_trap_9_a_redemption_that_takes_no_shares_is_a_failure(
    stand_in, market, agent, monkeypatch
):
    buy(agent, market.yes).unwrap()
    stand_in.resolve(market)
    redeem = contracts.redeem
    monkeypatch.setattr(contracts, "redeem", lambda *a: redeem(*a)._replace(target=chain.CTF))
    [row] = agent.platforms.polymarket.redeem_positions().unwrap()
    assert (row.success, row.error_code) == (False, "nothing_redeemed")
    monkeypatch.setattr(contracts, "redeem", redeem)
    [row] = agent.platforms.polymarket.redeem_positions().unwrap()
    assert row.payoutUsd == "19.22"


@pytest.mark.parametrize(
    ("fault", "posts"),
    [
        ({"after": True}, 1),
        ({"after": False}, 2),
        ({"status": 502, "after": True}, 1),
        ({"status": 400, "body": {"error": "wallet busy: an active action"}, "times": 2}, 3),
        ({"status": 429, "body": {}}, 2),
    ],
)
def test_a_batch_lands_once_whatever_befalls_its_reply(
    stand_in, polygon, trader, agent, fault, posts
):
    stand_in.fail(SUBMIT, **fault)
    agent.platforms.polymarket.withdraw({"amountFormatted": 5}).unwrap()
    sent = [each.text for each in stand_in.seen(SUBMIT)]
    assert (len(sent), len(set(sent))) == (posts, 1)
    assert polygon.balance(trader.address, chain.USDCE) == 5 * 10**6
    assert history(agent) == {"pUSD": -5, "USDC.e": 5}


def test_a_second_copy_that_fails_does_not_hide_the_first(stand_in, polygon, trader, agent):
    def land_the_first():
        stand_in._run_batch(trader.address, stand_in.seen(SUBMIT)[0].body)

    stand_in.relayed["second"] = {"state": "STATE_FAILED", "error_msg": "nonce is used"}
    stand_in.fail(SUBMIT)
    stand_in.fail(SUBMIT, 200, {"transactionID": "second"}, then=land_the_first)
    agent.platforms.polymarket.withdraw({"amountFormatted": 5}).unwrap()
    assert polygon.balance(trader.address, chain.USDCE) == 5 * 10**6
    assert history(agent) == {"pUSD": -5, "USDC.e": 5}


def test_a_batch_is_left_alone_under_another_wallet(stand_in, agent, live, monkeypatch):
    stand_in.fail(SUBMIT, after=True)
    unknown = agent.platforms.polymarket.withdraw({"amount": 1}, timeout=0)
    stand_in.requests.clear()
    monkeypatch.setenv("AGENT_SDK_POLYMARKET_WALLET", "deposit_legacy")
    assert [each.status for each in live(agent).operations().unwrap()] == ["unknown"]
    assert not stand_in.seen(SUBMIT)
    monkeypatch.delenv("AGENT_SDK_POLYMARKET_WALLET")
    ended = live(agent).operation(unknown.error_details["operation_id"]).unwrap()
    assert ended.status == "succeeded"


def test_a_stale_nonce_is_signed_afresh(stand_in, trader, agent):
    stand_in.nonces[trader.address] = 4
    stand_in.fail("GET /v1/account/transactions/params", 200, {"nonce": "3"}, times=9)
    agent.platforms.polymarket.withdraw({"amount": 1}).unwrap()
    assert [json.loads(each.text)["nonce"] for each in stand_in.seen(SUBMIT)] == ["3", "4"]


def test_a_batch_that_reverts_is_a_failure(stand_in, polygon, trader, agent):
    def drain():
        polygon.set_balance(trader.wallet, 0, chain.PUSD)

    stand_in.fail("GET /v1/account/transactions/params", 200, {"nonce": "0"}, then=drain)
    assert code(agent.platforms.polymarket.withdraw({"amount": 1})) == "relayer_failed"


def test_a_batch_that_never_arrived_lapses_by_the_chains_clock(
    stand_in, polygon, agent, clock, monkeypatch
):
    monkeypatch.setattr(relayer_sender, "BLOCKS_PER_SEARCH", 3)
    stand_in.fail(SUBMIT, times=10**6)
    unknown = agent.platforms.polymarket.withdraw({"amount": 1}, timeout=1)
    clock.ahead += 700
    assert [each.status for each in agent.operations().unwrap()] == ["unknown"]
    before = polygon.rpc("evm_snapshot")
    polygon.rpc("anvil_mine", hex(8), hex(100))
    try:
        ended = agent.operation(unknown.error_details["operation_id"], wait=True).unwrap()
    finally:
        polygon.rpc("evm_revert", before)
    assert ended.status == "expired"
