"""What a long journal adds to a send, at 50 ms a request, and to a job's start."""

import os
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import batched
from pathlib import Path

from agent_sdk.home import Home
from agent_sdk.jobs import ActiveJob
from benchmarks.harness import OURS, job, race, run
from tests.support.evm import Anvil, new_address
from tests.support.proxy import delaying

DELAY = 0.05
HISTORY = 100_000
SENDS, STARTS = 11, 51
EMPTY = "an empty journal"


def fill_journal(journal, model):
    """Store HISTORY final copies of one ended transfer, each with its own key and changes."""
    model = model.with_step(0, replace(model.step, final=True))
    for numbers in batched(range(HISTORY), 5_000, strict=True):
        copies = [replace(model, id=f"op_{n:020}", key=str(n), fingerprint=str(n)) for n in numbers]
        with journal.transaction(durable=False):
            journal.save(copies)
            journal.save_changes(copies)
            journal.mark_asked([each.id for each in copies], joinable=False)


def starter(config, session_id):
    """Times a job of that session from its lease until the agent's code could run."""
    home = Home(os.environ | {f"AGENT_SDK_{name}": value for name, value in config.items()})
    record = home.records.sessions.get(session_id)
    project = home.project_of(record)

    def start():
        started = time.perf_counter()
        active = ActiveJob(home, record, "run", project=project)
        active.resume(end_suggestions=True)
        elapsed = time.perf_counter() - started
        active.finish("succeeded", ran_to_end=True)
        return elapsed

    return start


def main(report):
    work = f"with {HISTORY:,} ended operations in the journal"
    with Anvil(chain_id=8453) as node, delaying(node.url, DELAY) as url:
        request = {"network": node.network, "to": new_address(), "amount": 1}
        configs = {
            name: node.config(url) | {"HOME": str(Path(os.environ["AGENT_SDK_HOME"], str(number)))}
            for number, name in enumerate((OURS, EMPTY))
        }
        with ExitStack() as stack:
            agents = {
                name: stack.enter_context(job(node.wallet()[0], **config))
                for name, config in configs.items()
            }
            senders = {
                name: lambda agent=agent: agent.transfer(request).unwrap()
                for name, agent in agents.items()
            }
            runtime = agents[OURS]._runtime
            fill_journal(runtime.journal, runtime.road.find(senders[OURS]().operationId))
            report.within(f"A send, {work}", race(senders, SENDS), of=EMPTY, percent=10)
        assert node.balance(request["to"]) == 2 * (SENDS + 1) + 1
        # The first start finds those sends final, and the timed ones then need no node.
        node.mine(100)
        starters = {name: starter(configs[name], each.sessionId) for name, each in agents.items()}
        report.within(f"A job's start, {work}", race(starters, STARTS), of=EMPTY, percent=10)


if __name__ == "__main__":
    run(main)
