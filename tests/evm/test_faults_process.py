"""Real processes that are killed, paused or raced, and a journal that cannot be written."""

import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from agent_sdk.records import sqlite
from tests.support.evm import wait_until
from tests.support.evm_rig import AMOUNT, RECEIPT, SEND, code_of
from tests.support.proxy import Hangup, reset

pytestmark = pytest.mark.server

PAYER = """
import os, signal

def run(agent):
    request = {{"network": {network!r}, "to": {to!r}, "amount": {amount}}}
    result = agent.transfer(request, idempotency_key={key!r}).unwrap()
    if os.environ.get("DIE"):
        os.kill(os.getpid(), signal.SIGKILL)
    print(result.tx_hash, result.replayed)
"""


@pytest.fixture
def start(rig, make_project, child_environment):
    """Starts the payer in a process, as a job of a session that this process has let go of."""
    processes = []

    def start(agent, key=None, **environment):
        agent.job.finish("succeeded")
        make_project(PAYER.format(network=rig.network, to=rig.to, amount=AMOUNT, key=key))
        command = [sys.executable, "-m", "agent_sdk", "run", "--session", str(agent.sessionId)]
        process = subprocess.Popen(
            command, env=child_environment(environment), stdout=subprocess.PIPE, encoding="utf-8"
        )
        processes.append(process)
        return process

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.mark.parametrize("key", [None, "rent"])
@pytest.mark.parametrize("moment", ["uncommitted", "committed", "broadcast", "answered"])
def test_a_kill(rig, start, moment, key):
    started = threading.Event()

    def kill(request):
        if moment == "broadcast":
            request.forward()
        started.wait()
        process.kill()
        raise Hangup

    if moment != "answered":
        rig.proxy.inject(kill, on="eth_estimateGas" if moment == "uncommitted" else SEND)
    process = start(rig.agent, key, DIE="yes")
    started.set()
    assert process.wait(120) == -signal.SIGKILL
    assert rig.node.balance(rig.to) == (moment in ("broadcast", "answered")) * AMOUNT
    rig.next_job()
    assert rig.pay(key=key).unwrap().replayed == (moment != "uncommitted")
    rig.assert_sound(1)


def test_the_next_job_sends_what_a_killed_one_recorded_without_being_asked(rig, start):
    rig.proxy.inject(reset(hang=True), on=SEND, times=None)
    process = start(rig.agent)
    wait_until(lambda: rig.proxy.calls(SEND))
    process.kill()
    process.wait()
    rig.proxy.heal()
    rig.next_job()
    wait_until(lambda: rig.node.balance(rig.to))
    rig.assert_sound(1)


def test_two_processes_with_one_key(rig, start):
    both_are_ready = threading.Barrier(2, timeout=120)

    def meet(_):
        both_are_ready.wait()

    rig.proxy.inject(meet, on="eth_estimateGas", times=2)
    other = rig.new_session()
    processes = [start(rig.agent, "rent"), start(other, "rent")]
    answers = sorted(each.communicate(timeout=120)[0].split()[-2:] for each in processes)
    assert answers == [[answers[0][0], "False"], [answers[0][0], "True"]]
    assert rig.node.balance(rig.to) == AMOUNT
    assert rig.node.count(rig.address) == 1


def test_a_process_that_is_paused_after_its_commit(rig, start):
    rig.proxy.inject(reset(hang=True), on=SEND)
    other = rig.new_session()
    process = start(rig.agent, "rent")
    wait_until(lambda: rig.proxy.calls(SEND))
    os.kill(process.pid, signal.SIGSTOP)
    rig.agent = other
    paid = rig.pay(key="rent").unwrap()
    os.kill(process.pid, signal.SIGCONT)
    assert process.communicate(timeout=120)[0].split()[-2] == paid.tx_hash
    assert rig.node.balance(rig.to) == AMOUNT


def test_a_locked_journal_lets_nothing_leave(make_rig, home_folder, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.1)
    rig = make_rig()
    with closing(sqlite3.connect(home_folder / "records.db", isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        assert code_of(rig.pay()) == "store_unavailable"
    assert not rig.proxy.calls(SEND)
    assert rig.pay().success
    rig.assert_sound(1)


def test_a_journal_that_is_locked_after_the_broadcast(make_rig, home_folder, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.1)
    rig = make_rig()
    options = {"isolation_level": None, "check_same_thread": False}
    with closing(sqlite3.connect(home_folder / "records.db", **options)) as holder:
        rig.proxy.inject(lambda _: holder.execute("BEGIN IMMEDIATE") and None, on=SEND)
        assert code_of(rig.pay()) == "outcome_unknown"
    assert rig.pay().unwrap().replayed
    assert rig.proxy.calls(RECEIPT)
    rig.assert_sound(1)


def test_a_full_journal_lets_nothing_leave(rig):
    store = rig.agent.home.records.database
    [(pages,)] = store.query("PRAGMA page_count")
    store.query(f"PRAGMA max_page_count = {pages}")
    full = rig.send(rig.to, "0x" + "ab" * 20_000, value=AMOUNT)
    assert code_of(full) == "store_unavailable"
    assert "full" in full.error_message
    assert not rig.proxy.calls(SEND)
    store.query(f"PRAGMA max_page_count = {2**30}")
    rig.assert_sound(0)
