"""Solana transfers at 50 ms a request, on a test node that finalises after 150 ms, and on paper."""

import json
import os
import statistics
import subprocess
import sys
from contextlib import contextmanager
from itertools import batched

import requests
from solders.hash import Hash
from solders.keypair import Keypair

from benchmarks.harness import OURS, ROOT, Report, job, peer_python, race, run
from tests.support.proxy import delaying
from tests.support.solana_builders import partly_signed, pay, paying, v0
from tests.support.solana_node import new_address, wire

DELAY, FINALITY = 0.05, 0.15
AMOUNT, MANY, ON_PAPER = 10**6, 200, 1_000
MANIFEST = 'walletType = "solana"'
PEER, BARE = "solana-py", "a bare script"
# Reads a list of recipients from each line, pays them all at once, and prints the seconds taken.
PEER_SCRIPT = f"""
import asyncio, json, os, sys, time
from solana.rpc.async_api import AsyncClient
from solders.keypair import Keypair
from solders.message import MessageV0
from solders.pubkey import Pubkey
from solders.system_program import transfer
from solders.transaction import VersionedTransaction

wallet = Keypair.from_base58_string(os.environ["BENCHMARK_KEY"])

async def pay(client, to, blockhash):
    payer, to = wallet.pubkey(), Pubkey.from_string(to)
    payment = transfer(dict(from_pubkey=payer, to_pubkey=to, lamports={AMOUNT}))
    message = MessageV0.try_compile(payer, [payment], [], blockhash)
    sent = await client.send_transaction(VersionedTransaction(message, [wallet]))
    assert (await client.confirm_transaction(sent.value)).value[0].err is None

async def main():
    async with AsyncClient(sys.argv[1]) as client:
        while line := sys.stdin.readline():
            started = time.perf_counter()
            blockhash = (await client.get_latest_blockhash()).value.blockhash
            await asyncio.gather(*(pay(client, to, blockhash) for to in json.loads(line)))
            print(time.perf_counter() - started, flush=True)

asyncio.run(main())
"""


@contextmanager
def piped(*command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, encoding="utf-8", **pipes) as process:
        yield process


def call(session, url, *calls):
    body = [
        {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        for number, (method, *params) in enumerate(calls)
    ]
    return [reply["result"] for reply in session.post(url, json=body, timeout=30).json()]


def bare_transfer(session, url, wallet, to):
    steps, base64 = [pay(wallet, to, AMOUNT)], {"encoding": "base64"}
    trial = wire(partly_signed(v0(wallet, steps))), base64 | {"replaceRecentBlockhash": True}
    latest, simulated = call(session, url, ["getLatestBlockhash"], ["simulateTransaction", *trial])
    assert simulated["value"]["err"] is None
    message = v0(wallet, steps, blockhash=Hash.from_string(latest["value"]["blockhash"]))
    signed = wire(partly_signed(message, wallet))
    [signature] = call(session, url, ["sendTransaction", signed, base64])
    while not call(session, url, ["getSignatureStatuses", [signature]])[0]["value"][0]:
        pass


def pay_all(agent, recipients):
    for response in agent.transfer([paying(to, AMOUNT) for to in recipients]):
        assert response.unwrap().status == "succeeded"


def on_the_node(report, node_url, url, wallet, peer):
    session, paid = requests.Session(), []
    session.trust_env = False
    call(session, node_url, ["requestAirdrop", str(wallet.pubkey()), 1000 * 10**9])

    def race_to_pay(count, rounds, contenders):
        unpaid = [new_address() for _ in range(count * (rounds + 1) * len(contenders))]
        paid.extend(unpaid)
        lists = batched(unpaid, count, strict=True)
        return race({n: lambda f=f: f(next(lists)) for n, f in contenders.items()}, rounds)

    def theirs(recipients):
        print(json.dumps(recipients), file=peer.stdin, flush=True)
        return float(peer.stdout.readline())

    with job(str(wallet), manifest=MANIFEST, RPC_SOLANA=url) as agent:
        both = {OURS: lambda recipients: pay_all(agent, recipients), PEER: theirs}
        bare = {BARE: lambda recipients: bare_transfer(session, url, wallet, *recipients)}
        one, many = race_to_pay(1, 7, both | bare), race_to_pay(MANY, 5, both)
    balances = call(session, node_url, *(["getBalance", to] for to in paid))
    assert {each["value"] for each in balances} == {AMOUNT}
    report.faster("One finalised Solana transfer", one, than=PEER, target=2)
    report.within("One finalised Solana transfer", one, of=BARE, percent=15)
    report.faster(f"{MANY} Solana transfers, the peer's gathered", many, than=PEER, target=1)


def on_paper(report):
    lists = [[new_address() for _ in range(ON_PAPER)] for _ in range(4)]
    with job(manifest=MANIFEST) as agent:
        seconds = race({OURS: lambda: pay_all(agent, lists.pop())}, rounds=3)[OURS]
        assert len(agent.transactions().unwrap()) == 4 * ON_PAPER
    rate = ON_PAPER / statistics.median(seconds)
    report.figure("Paper SOL transfers in a list", rate, "a second", at_least=1_000)


def main(report: Report) -> None:
    wallet, python = Keypair(), peer_python("solana", "solana")
    os.environ["BENCHMARK_KEY"] = str(wallet)
    with piped(sys.executable, "-m", "tests.support.solana_node", str(FINALITY)) as node:
        node_url = node.stdout.readline().strip()
        with delaying(node_url, DELAY) as url, piped(python, "-I", "-c", PEER_SCRIPT, url) as peer:
            on_the_node(report, node_url, url, wallet, peer)
    on_paper(report)


if __name__ == "__main__":
    run(main)
