"""Live sessions that share a wallet: races, kills, and when a reservation is freed."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_sdk import approvals
from agent_sdk.jobs import run_job
from agent_sdk_core import AgentError, iso_time
from agent_sdk_core.operations.road import Road
from agent_sdk_limits import sessions as limits_sessions
from tests.support.evm import new_address, wait_until
from tests.support.interleaving import just_before
from tests.support.limits import BASE, HUNDRED_USDC, available, refusal, usdc
from tests.support.proxy import Error, Proxy, answer, reset
from tests.support.toy_venue import SkippingClock

pytestmark = [pytest.mark.server, pytest.mark.usefixtures("each_database")]

SEND = "eth_sendRawTransaction"
SPENDER = """
from concurrent.futures import ThreadPoolExecutor

def run(agent):
    def spend(_):
        while (sent := agent.transfer({payment})).error != "Refused":
            sent.unwrap()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(spend, range(4)))
"""


def allocation(amount):
    return [f"{BASE}/USDC={amount}", f"{BASE}/ETH=1"]


@pytest.fixture
def spawn(child_environment):
    """Starts `agent-sdk` without waiting for it."""
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "agent_sdk", *map(str, arguments)]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        started.append(subprocess.Popen(command, env=child_environment(), **quiet))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def stop(agent, command):
    agent.job.finish("succeeded")
    command("stop", "--session", agent.sessionId, "--no-unwind")


def test_sessions_cannot_be_given_more_than_the_wallet_holds(live, command):
    first = live(allocate=allocation(600))
    with pytest.raises(AgentError, match=f"600 is allocated to session {first.sessionId}"):
        live(allocate=allocation(401))
    first.transfer(usdc(100)).unwrap()
    second = live(allocate=allocation(400))
    more = [f"--allocate={each}" for each in allocation(401)]
    command("update", "--session", second.sessionId, *more, status=2)
    stop(first, command)
    command("update", "--session", second.sessionId, *more)


def test_all_is_what_is_not_allocated_to_others(live, command):
    rest, owner = live(), live(allocate=allocation(900))
    assert available(rest) == "100"
    assert refusal(rest.transfer(usdc(101))) == "over_limit"
    rest.transfer(usdc(60)).unwrap()
    owner.transfer(usdc(500)).unwrap()
    assert refusal(rest.transfer(usdc(41))) == "over_limit"
    rest.transfer(usdc(40)).unwrap()
    assert "USDC" not in [p.symbol for p in rest.get_current_positions().unwrap().positions]
    stop(owner, command)
    rest.transfer(usdc(400)).unwrap()


def test_a_send_under_way_cannot_be_allocated(live, node):
    node.automine(False)
    rest = live()
    rest.transfer(usdc(600), wait=False).unwrap()
    assert available(rest) == "400"
    assert rest.get_current_positions().unwrap().hasPendingTxs
    with pytest.raises(AgentError, match="600 is being sent"):
        live(allocate=allocation(401))


def test_an_unknown_send_counts_until_its_bytes_cannot_land(live, node, wallet, command):
    key, me = wallet
    with Proxy(node.url) as proxy:
        agent = live(url=proxy.url, allocate=HUNDRED_USDC, limits=["per-day=150"], shared=True)
        proxy.inject(reset(), on=SEND, times=None)
        lost = agent.transfer(usdc(80), timeout=0.2)
        assert lost.error == "Outcome unknown"
        assert available(agent) == "20"
        assert refusal(agent.transfer(usdc(21))) == "over_limit"
        proxy.heal()
        node.send(key, me, nonce=0)
        node.mine(100)
        ended = agent.operation(lost.internal_transaction_id, wait=True).unwrap()
        assert ended.status == "failed"
        wait_until(lambda: agent.operation(ended.id).unwrap().final)
        agent.transfer(usdc(100)).unwrap()


def test_a_refused_send_counts_while_its_bytes_could_still_land(live, node):
    with Proxy(node.url) as proxy:
        agent = live(url=proxy.url, allocate=HUNDRED_USDC)
        proxy.inject(answer(SEND, Error("insufficient funds for gas * price + value")))
        assert agent.transfer(usdc(80)).error == "Transaction failed"
        assert refusal(agent.transfer(usdc(21))) == "over_limit"


def test_a_stopped_session_keeps_what_its_open_send_may_spend(live, node, command):
    agent = live(allocate=allocation(1000))
    node.automine(False)
    agent.transfer(usdc(700), wait=False).unwrap()
    stop(agent, command)
    with pytest.raises(AgentError, match="too much"):
        live(allocate=allocation(301))
    node.mine()
    live()
    live(allocate=allocation(300))


def test_rejecting_a_stopped_sessions_last_suggestion_frees_its_funds(live, make_project, command):
    agent = live(allocate=allocation(1000), execution_mode="manual")
    agent.job.finish("succeeded")
    make_project(f"def run(agent): pass\ndef stop(agent): agent.transfer({usdc(5)}).unwrap()")
    command("stop", "--session", agent.sessionId)
    with pytest.raises(AgentError, match="too much"):
        live(allocate=allocation(1000))
    command("approvals", "reject", command("approvals", "--json").json[0]["id"])
    live(allocate=allocation(1000))


@pytest.mark.parametrize("comer", ["a new session", "a job of another"])
def test_a_stopped_sessions_funds_are_free_once_its_last_suggestion_expires(
    live, make_agent, make_project, command, comer
):
    rest, clock = live(name="rest"), SkippingClock()
    agent = live(allocate=allocation(1000), execution_mode="manual")
    agent.job.finish("succeeded")
    payment = usdc(5, expiresAt=iso_time(clock.now() + 600))
    make_project(f"def run(agent): pass\ndef stop(agent): agent.transfer({payment}).unwrap()")
    command("stop", "--session", agent.sessionId)
    assert available(make_agent(session_id=rest.sessionId)) == "0"
    clock.sleep(601)
    if comer == "a new session":
        assert available(live(allocate=allocation(1000), clock=clock)) == "1000"
    else:
        assert available(make_agent(session_id=rest.sessionId, clock=clock)) == "1000"


def test_a_stop_that_dies_at_its_end_still_frees_the_funds(live, monkeypatch):
    agent = live(allocate=allocation(1000))
    agent.job.finish("succeeded")
    record = agent.home.records.sessions.get(agent.sessionId)
    with monkeypatch.context() as patch:
        patch.setattr(Road, "finish", lambda *_, **__: sys.exit(9))
        with pytest.raises(SystemExit):
            run_job(agent.home, record, "stop", unwind=False)
    assert available(live(allocate=allocation(1000))) == "1000"


def test_a_paused_session_can_still_cancel(live, node, command):
    agent, to = live(allocate=HUNDRED_USDC), new_address()
    node.automine(False)
    sent = agent.transfer(usdc(80, to), wait=False).unwrap()
    command("pause")
    command("operations", "cancel", sent.operationId)
    node.mine()
    assert agent.operation(sent.operationId, wait=True).unwrap().status == "cancelled"
    assert node.balance(to, "USDC") == 0


def test_threads_that_race_for_an_allocation_spend_just_it(live, node):
    agent, to = live(allocate=HUNDRED_USDC), new_address()
    node.automine(False)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: agent.transfer(usdc(7, to), wait=False), range(32)))
    node.mine()
    assert sum(map(bool, answers)) == 14
    assert node.balance(to, "USDC") == 98 * 10**6


def test_processes_that_race_and_are_killed_never_pass_an_allocation(
    live, node, wallet, make_project, spawn
):
    """One session has 300 of the 1,000, a second has 400 and idles, and two share the rest."""
    chance, own, shared = random.Random(7), new_address(), new_address()
    sessions = {}
    live(allocate=allocation(400))
    for name, to, allocate in [
        ("a", own, allocation(300)),
        ("b", shared, None),
        ("c", shared, None),
    ]:
        agent = live(allocate=allocate, name=name)
        agent.job.finish("succeeded")
        make_project(SPENDER.format(payment=usdc(10, to)), name=name)
        sessions[agent.sessionId] = to
    node.automine(False)

    def paid():
        node.mine()
        return node.balance(own, "USDC") + node.balance(shared, "USDC")

    def run_all():
        return [spawn("run", "--session", each) for each in sessions]

    for _ in range(2):
        running, enough = run_all(), paid() + chance.randrange(60, 150) * 10**6
        wait_until(lambda enough=enough: paid() >= enough, 240)
        for process in running:
            process.kill()
            process.wait()
    # A send that is under way while a balance is read counts twice, so a round may stop short.
    for _ in range(5):
        running = run_all()
        wait_until(
            lambda running=running: paid() and all(p.poll() is not None for p in running), 240
        )
        if paid() >= 600 * 10**6:
            break
    assert (node.balance(own, "USDC"), node.balance(shared, "USDC")) == (300 * 10**6,) * 2
    assert node.balance(wallet[1], "USDC") == 400 * 10**6


def suggestion(live, to, **options):
    agent = live(execution_mode="manual", **options)
    held = agent.transfer(usdc(25, to)).unwrap().suggestionId
    agent.job.finish("succeeded")
    return agent, held


def test_people_who_approve_at_once_pay_once(live, node, spawn):
    to = new_address()
    agent, held = suggestion(live, to)
    people = [spawn("approvals", "approve", held) for _ in range(2)]
    assert sorted(each.wait() for each in people) == [0, 2]
    assert node.balance(to, "USDC") == 25 * 10**6

    def decide(_):
        try:
            return len(approvals.decide(agent.home, record, held, approve=True))
        except AgentError:
            return 0

    agent, held = suggestion(live, to)
    record = approvals.session_of(agent.home, held)
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(decide, range(8))) == 1


@pytest.mark.parametrize("moment", ["before signing", "before sending", "after sending"])
def test_a_kill_during_an_approval_pays_once(live, node, wallet, spawn, command, moment):
    to = new_address()
    with Proxy(node.url) as proxy:
        agent, held = suggestion(live, to, url=proxy.url)
        on = "eth_estimateGas" if moment == "before signing" else SEND
        proxy.inject(reset(forward=moment == "after sending", hang=True), on=on)
        process = spawn("approvals", "approve", held)
        wait_until(lambda: not proxy.unspent, 240)
        wait_until(lambda: node.count(wallet[1]) == (moment == "after sending"))
        process.kill()
        process.wait()
        command("approvals", "approve", held, status=2)
        [done] = command("operations", "settle", held, "--session", agent.sessionId, "--json").json
    assert done["status"] == "succeeded"
    assert (node.balance(to, "USDC"), node.count(wallet[1])) == (25 * 10**6, 1)


def test_a_missing_key_leaves_the_suggestion_waiting(live, command, monkeypatch):
    agent, held = suggestion(live, new_address())
    [reference] = agent.job.runtime.session.wallets.values()
    monkeypatch.delenv(reference.removeprefix("env:"))
    assert "is not set" in command("approvals", "approve", held, status=2).stderr
    assert [each["id"] for each in command("approvals", "--json").json] == [held]


def test_an_allocation_made_after_a_review_binds_that_send(live, monkeypatch):
    rest = live()
    just_before(monkeypatch, rest.job.runtime, "signer", lambda: live(allocate=allocation(900)))
    assert rest.transfer(usdc(600, new_address())).error_details["code"] == "over_limit"
    assert rest.transfer(usdc(100, new_address()))


def test_a_send_made_while_an_allocation_is_checked_counts_against_it(live, monkeypatch):
    rest = live()

    def check_then_spend(*arguments):
        monkeypatch.setattr(limits_sessions, "_ensure_held", check)
        room = check(*arguments)
        rest.transfer(usdc(600, new_address())).unwrap()
        return room

    check = limits_sessions._ensure_held
    monkeypatch.setattr(limits_sessions, "_ensure_held", check_then_spend)
    with pytest.raises(AgentError, match="500 too much"):
        live(allocate=allocation(900))
