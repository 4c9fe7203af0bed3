"""Real payments on anvil, through kills and restores."""

import json

import pytest

from agent_sdk.approvals import suggestions
from tests.support.evm import new_address, wait_until
from tests.support.host import SOON, TOKEN, Host, is_gone

pytestmark = pytest.mark.server

PAYS = """
    import os, time
    def run(agent):
        agent.log(f"pid {{os.getpid()}}")
        request = {{"network": "ethereum:8453", "to": "{to}", "amount": 1000}}
        {then}
"""
PASSWORD = "correct horse battery"


def live_host(folder, node, **variables):
    return Host(folder, AGENT_SDK_RPC_8453=node.url, **variables)


def wallet(node, monkeypatch, variable):
    key, _ = node.wallet()
    monkeypatch.setenv(variable, key)
    return {"mode": "live", "wallets": [f"env:{variable}"]}


def test_killing_the_host_doubles_no_job_and_no_payment(tmp_path, node, monkeypatch):
    live = wallet(node, monkeypatch, "PAYER")
    # Each pays, and is killed before it can note that. One holds the interpreter's lock meanwhile.
    unnoted = """if not agent.memory.get("paid"):
            if not agent.transfer(request).unwrap().replayed:
                agent.log("sent"); {}
            agent.memory.set("paid", "yes")"""
    waits = ["time.sleep(600)", "__import__('re').match('(a+)+$', 'a' * 99 + 'b')"]
    payees = [new_address() for _ in range(3)]
    with live_host(tmp_path, node) as host:
        numbers = [
            host.start(PAYS.format(to=to, then=unnoted.format(wait)), SOON, **live)
            for to, wait in zip(payees, waits, strict=False)
        ]
        once = "agent.transfer(request).unwrap(); agent.log('sent'); time.sleep(600)"
        hourly = host.start(
            PAYS.format(to=payees[2], then=once), "runtimeIntervalMinutes=60", **live
        )
        host.serve()
        for number in [*numbers, hourly]:
            host.wait_for_line(number, "sent")
        family = host.processes()[1:]
        assert len(family) >= 4
        host.kill()
        wait_until(lambda: all(is_gone(each.pid) for each in family))

        host.serve()
        for number in numbers:
            jobs = host.wait_for_runs(number, 3)
            assert [job.status for job in jobs[:3]] == ["interrupted", "succeeded", "succeeded"]
        assert [job.status for job in host.runs(hourly)] == ["interrupted"]
        assert sum("pid" in line for line in host.log(hourly)) == 1
    assert [node.balance(to) for to in payees] == [1000] * 3


def test_open_operations_are_settled_between_runs(tmp_path, node, as_base, monkeypatch):
    live, to = wallet(node, monkeypatch, "PAYER"), new_address()
    code = PAYS.format(to=to, then="agent.transfer(request, wait=False).unwrap()")
    with Host(tmp_path, AGENT_SDK_RPC_8453=as_base) as host:
        number = host.start(code, **live)
        node.automine(False)
        try:
            host.serve().wait_for_runs(number)
            [pending] = host.api("GET", f"/sessions/{number}/operations")
            assert pending["status"] == "pending"
        finally:
            node.automine(True)
            node.mine()
        wait_until(lambda: not host.api("GET", f"/sessions/{number}/operations"))
        [sent] = wait_until(lambda: host.api("GET", f"/sessions/{number}/portfolio")["history"])
        assert sent["transactionUrl"] == f"https://basescan.org/tx/{pending['tx_hash']}"
        assert len(host.runs(number)) == 1


def test_a_restored_store_pays_nothing_again(tmp_path, node, monkeypatch, command):
    live, payees = wallet(node, monkeypatch, "PAYER"), [new_address(), new_address()]
    pay, hourly = "agent.transfer(request).unwrap()", "runtimeIntervalMinutes = 60"
    monkeypatch.setenv("AGENT_SDK_HOME", str(tmp_path / "home"))
    with live_host(tmp_path, node) as host:
        manual = host.start(PAYS.format(to=payees[0], then=pay), execution_mode="manual", **live)
        monkeypatch.setenv("AGENT_SDK_RPC_8453", node.url)
        command("run", "--session", manual)
        host.home.schedules.move(manual, None)
        auto = host.start(PAYS.format(to=payees[1], then=pay), hourly, **live)
        command("backup", "copy.db")

        host.serve()
        [held] = host.api("GET", f"/sessions/{manual}/approvals")
        host.api("POST", f"/sessions/{manual}/approvals/{held['id']}/approve")
        wait_until(lambda: [node.balance(to) for to in payees] == [1000, 1000])
        assert "agent-sdk serve" in command("restore", "copy.db", status=2).stderr
        host.process.terminate()
        host.process.wait(60)

        restored = command("restore", "copy.db", "--json").json
        assert (restored["paused"], restored["merged"]) == ([manual, auto], 2)
        assert host.runs(auto) == []
        assert suggestions(host.home, host.home.records.sessions.get(manual)) == []
        host.serve()
        assert host.status(auto) == "paused"
        for number in (manual, auto):
            host.api("POST", f"/sessions/{number}/resume")
        host.api("POST", f"/sessions/{manual}/approvals/{held['id']}/approve", status=409)
        host.wait_for_runs(host.start("def run(agent): pass", SOON), 2)
        assert host.runs(auto) == []
    assert [node.balance(to) for to in payees] == [1000, 1000]


# It writes to a file, since the log would redact what it finds.
SHOWS_ALL = """
    import json, os, pathlib, psutil
    def run(agent):
        agent.transfer({{"network": "ethereum:8453", "to": "{to}", "amount": 1}}).unwrap()
        me = psutil.Process()
        seen = [dict(os.environ), me.environ(), me.parent().environ(), dict(agent._runtime.config)]
        pathlib.Path({file!r}).write_text(json.dumps(seen))
"""


def test_a_job_gets_its_own_key_and_no_other_secret(tmp_path, node, monkeypatch, command):
    (own_key, _), to, seen = node.wallet(), new_address(), tmp_path / "seen.json"
    others = {"AGENT_SDK_OTHER_KEY": node.wallet()[0], "OTHER": node.wallet()[0]}
    for name, value in {"AGENT_SDK_HOME": str(tmp_path / "home"), **others}.items():
        monkeypatch.setenv(name, value)
    with monkeypatch.context() as importing:
        importing.setenv("AGENT_SDK_PASSWORD", PASSWORD)
        command("wallet", "import", "main", input=own_key)
    shared = {"AGENT_SDK_JOB_VARIABLES": "REGION", "REGION": "north", "UNLISTED": "unlisted-value"}
    with live_host(tmp_path, node, **others, **shared) as host:
        for name in others:
            host.start("def run(agent): pass", mode="live", wallets=[f"env:{name}"])
        code = SHOWS_ALL.format(to=to, file=str(seen))
        number = host.start(code, mode="live", wallets=["main"])

        host.serve()
        assert f"cannot unlock session {number}'s wallet" in host.stderr
        [locked] = host.wait_for_runs(number)
        assert "AGENT_SDK_PASSWORD" in locked.error
        host.kill()

        host.environment["AGENT_SDK_PASSWORD"] = PASSWORD
        host.serve().api("POST", f"/sessions/{number}/jobs/{locked.id}/retry")
        assert host.wait_for_runs(number, 2)[1].status == "succeeded", host.log(number)
    assert node.balance(to) == 1
    environment, *_, config = json.loads(text := seen.read_text(encoding="utf-8"))
    for secret in [TOKEN, PASSWORD, "unlisted-value", *(key[2:] for key in others.values())]:
        assert secret not in text
    assert environment["REGION"] == "north"
    assert text.count(own_key[2:]) == str(config).count(own_key[2:]) == 1
