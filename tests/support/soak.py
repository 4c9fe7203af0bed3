"""Payments from two processes of four threads, under faults and kills, checked against the chain.

Each process talks to a randomly drawn provider's profile.
A chain's test describes itself as a `Target`, and asserts that `soak(...)` returns no problem.
AGENT_SDK_HOME must name a fresh folder. SOAK_PAYMENTS and SOAK_SEED override the size and seed.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from agent_sdk.home import Home
from agent_sdk.jobs import settling
from agent_sdk.project import Project
from agent_sdk.sessions import SessionOptions, open_session
from agent_sdk_core import Policy, at_once
from tests.support.providers import PROFILES, Provider, list_profile_names
from tests.support.proxy import Hangup, Proxy, page, reset, reshape_batch

PROCESSES = 2
FAULT_RATE = 0.06
LIFE_SECONDS = 600
# The processes run on real time, so the providers' rates are raised to keep the soak short.
RATE_MULTIPLIER = 8
FAULTS = (
    *(reset(forward=forward) for forward in (False, True)),
    *(page(status, forward=forward) for status in (200, 429, 502) for forward in (False, True)),
    page(200, b"", forward=True),
    reshape_batch(lambda replies: replies[::-1]),
    reshape_batch(lambda replies: replies[1:]),
)


@dataclass(kw_only=True)
class Target:
    """A node with a funded wallet, which nothing else uses."""

    network: str
    url: str
    # The variable for its URL, without AGENT_SDK_.
    setting: str
    key: str
    # How the names of the methods that carry signed bytes start.
    send_method: str
    amounts: range
    new_address: Callable[[], str]
    # An address's native balance, and whether the transaction with a hash landed and succeeded.
    balance: Callable[[str], int]
    landed: Callable[[str], bool]
    # More faults of `tests.support.proxy`, each for the requests that its `on` matches.
    faults: Sequence[Callable] = ()


class _Worker:
    """Runs one session until it has paid its rows, and starts it again after each kill."""

    def __init__(self, target, session, environment, seed, sends_per_life, profile_names):
        self._target, self._session, self._environment = target, session, environment
        self._random = random.Random(seed)
        self._sends_per_life, self._profile_names = sends_per_life, profile_names
        self._lock = threading.Lock()
        self.counts = Counter()

    def run(self):
        with Proxy(self._target.url) as proxy:
            proxy.inject(self._fault, times=None)
            proxy.inject(lambda request: self._provider(request), times=None)
            environment = self._environment | {f"AGENT_SDK_{self._target.setting}": proxy.url}
            command = [sys.executable, "-m", "agent_sdk", "run", "--session", str(self._session)]
            while True:
                self._provider = self._draw_provider()
                self._sends_left = self._random.randint(1, 2 * self._sends_per_life)
                self._process = subprocess.Popen(
                    command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
                )
                try:
                    _, errors = self._process.communicate(timeout=LIFE_SECONDS)
                finally:
                    self._process.kill()
                if self._process.returncode >= 0:
                    assert self._process.returncode == 0, errors.decode()[-3000:]
                    return self.counts
                self.counts["kills"] += 1

    def _draw_provider(self):
        name = self._random.choice(self._profile_names)
        self.counts[f"provider {name}"] += 1
        profile = PROFILES[name]
        rate, capacity = (
            limit and limit * RATE_MULTIPLIER
            for limit in (profile.calls_per_second, profile.bucket_capacity)
        )
        return Provider(replace(profile, calls_per_second=rate, bucket_capacity=capacity))

    def _fault(self, request):
        fitting = [
            f for f in (*FAULTS, *self._target.faults) if request.matches(getattr(f, "on", ""))
        ]
        with self._lock:
            is_send = request.matches(self._target.send_method)
            self._sends_left -= is_send
            is_last, chance = is_send and self._sends_left == 0, self._random.random()
            fault, process = self._random.choice(fitting), self._process
        if is_last:
            if chance < 0.7:
                request.forward()
            process.kill()
            raise Hangup
        if chance < FAULT_RATE:
            self.counts["faults"] += 1
            return fault(request)
        return None


def soak(target, folder, environment, *, payments, seed=1, kills=6, broadcast_first=False):
    """Return the problems found, and counts of the kills and faults.

    `environment` is for the processes. About `kills` are made, or more in a long soak.
    `broadcast_first` breaks the SDK, so that bytes leave before the journal has them.
    """
    if not broadcast_first:
        payments = int(os.environ.get("SOAK_PAYMENTS", payments))
    seed = int(os.environ.get("SOAK_SEED", seed))
    rows = _plan(target, payments, random.Random(seed))
    folder = Path(folder)
    shutil.copy(Path(__file__).with_name("soak_agent.py"), folder / "main.py")
    secrets = {"SOAK_KEY": target.key, f"AGENT_SDK_{target.setting}": target.url}
    saved = dict(os.environ)
    os.environ.update(secrets)
    try:
        home = Home()
        options = SessionOptions(mode="live", wallets=("env:SOAK_KEY",), policy=Policy(("all",)))
        family = target.network.partition(":")[0]
        (folder / "circuit.toml").write_text(f'name = "soak"\nwalletType = "{family}"', "utf-8")
        sessions = [
            open_session(home, Project.at(folder), options, new=True) for _ in range(PROCESSES)
        ]
        wallet = sessions[0].session.addresses[family]
        profile_names = list_profile_names(family)
        if broadcast_first:
            # The control needs many short lives, so it keeps to a profile without a rate limit.
            profile_names = ["batch-error-object"]
            # Otherwise `journal_behind` stops the run before it pays twice.
            secrets["AGENT_SDK_SHARED_WALLETS"] = wallet
        workers = []
        for number, session in enumerate(sessions):
            own = [row for row in rows if number in row["askers"]]
            plan = {"network": target.network, "rows": own, "broadcast_first": broadcast_first}
            (folder / f"plan-{session.id}.json").write_text(json.dumps(plan), "utf-8")
            sends_per_life = min(max(payments // kills, 2), 40)
            workers.append(
                _Worker(
                    target,
                    session.id,
                    environment | secrets,
                    f"{seed}/{number}",
                    sends_per_life,
                    profile_names,
                )
            )
        before = target.balance(wallet)
        counts = sum(at_once(_Worker.run, workers), Counter())
        changes, problems = _settle(home, sessions)
    finally:
        os.environ.clear()
        os.environ.update(saved)
    answers = [
        json.loads(line)
        for log in folder.glob("answers-*.jsonl")
        for line in log.read_bytes().splitlines()
    ]
    problems += _compare(target, rows, changes, answers)
    if (spent := before - target.balance(wallet)) != (booked := -sum(c.net for c in changes)):
        problems.append(f"misreported: the wallet spent {spent}, and the journal has {booked}")
    return problems, counts


def _plan(target, payments, chooser):
    """A third have no key, and rely on joining. A tenth are asked for by both processes."""
    rows = []
    for number in range(payments):
        chance = chooser.random()
        rows.append(
            {
                "to": target.new_address(),
                "amount": chooser.choice(target.amounts),
                "key": f"payment-{number}" if chance < 2 / 3 else None,
                "askers": list(range(PROCESSES)) if chance < 0.1 else [number % PROCESSES],
            }
        )
    return rows


def _settle(home, sessions):
    """The journal's changes, once each session has had a look on a healthy node."""
    changes, problems = [], []
    for session in sessions:
        with settling(home, session) as runtime:
            looked = [runtime.road.follow(each.id, timeout=10) for each in runtime.road.open()]
            problems += [f"lost: {o.id} is still {o.status}" for o in looked if not o.ended]
            changes += [change for _, change in runtime.road.history()]
    return changes, problems


def _compare(target, rows, changes, answers):
    problems, booked, told = [], {}, {}
    for change in changes:
        if not change.is_gas:
            booked.setdefault(change.recipient, []).append(change)
    for answer in answers:
        told.setdefault(answer["to"], set()).add(answer["tx_hash"])
    for row in rows:
        to, amount = row["to"], row["amount"]
        if (paid := target.balance(to)) != amount:
            problems.append(
                f"{'doubled' if paid > amount else 'lost'}: {to} has {paid} of {amount}"
            )
        elif [change.amount for change in booked.get(to, ())] != [amount]:
            problems.append(f"misreported: the journal has {booked.get(to)} for {to}")
        elif told.get(to) != {booked[to][0].reference} or not target.landed(*told[to]):
            problems.append(f"misreported: the agent was told {told.get(to)} for {to}")
    return problems
