"""What an allocation and limits add to a warm transfer, at 50 ms a request."""

from contextlib import ExitStack
from dataclasses import replace
from itertools import batched

from agent_sdk_core import Policy
from benchmarks.harness import OURS, job, race, run
from tests.support.evm import Anvil, new_address
from tests.support.limits import BASE, BOB, usdc
from tests.support.prices import PriceServer, coin
from tests.support.proxy import delaying

DELAY = 0.05
ROUNDS = 21
HISTORY = 100_000
MINUTES = 24 * 60
UNLIMITED = "a session without the limits plugin"
POLICY = Policy(
    allocate=(f"{BASE}/USDC=500", f"{BASE}/ETH=1"),
    limits=("per-operation=50", "per-day=1000000"),
    allow=(BOB, *(new_address() for _ in range(999))),
)


def fill_the_day(runtime, model):
    """Copy one ended transfer into the journal, and book the copies over the last 24 hours."""
    journal, minute = runtime.journal, int(runtime.clock.now() // 60)
    model = model.with_step(0, replace(model.step, final=True))
    [daily] = [each for each in model.reservations if each.window]
    for numbers in batched(range(HISTORY), 5_000, strict=True):
        copies = [replace(model, id=f"op_{n:020}", fingerprint=str(n)) for n in numbers]
        with journal.transaction(durable=False):
            journal.save(copies)
            journal.save_changes(copies)
            journal.mark_asked([each.id for each in copies], joinable=False)
    with journal.transaction():
        for ago in range(MINUTES):
            journal.book(daily.account, minute - ago, daily.kept * HISTORY // MINUTES)


def main(report):
    with ExitStack() as stack:
        node = stack.enter_context(Anvil(chain_id=8453))
        prices = stack.enter_context(PriceServer(delay=DELAY))
        prices.set(coin(BASE), 3000)
        prices.set(coin(BASE, node.spec.addresses["USDC"]), 1)
        config = node.config(stack.enter_context(delaying(node.url, DELAY)))
        first, second = (node.wallet(USDC=10**9)[0] for _ in range(2))
        free = stack.enter_context(job(first, DISABLE_PLUGINS="limits", **config))
        limited = stack.enter_context(job(second, policy=POLICY, PRICES_URL=prices.url, **config))
        runtime = limited._runtime
        contenders = {
            OURS: lambda: limited.transfer(usdc(1)).unwrap(),
            UNLIMITED: lambda: free.transfer(usdc(1)).unwrap(),
        }
        work = "A warm transfer under an allocation, two USD limits and 1,000 allowed addresses"
        report.within(work, race(contenders, ROUNDS), of=UNLIMITED, percent=5)
        fill_the_day(runtime, runtime.road.find(contenders[OURS]().operationId))
        work = f"The same, with {HISTORY:,} operations in the day's history"
        report.within(work, race(contenders, ROUNDS), of=UNLIMITED, percent=5)
        assert node.balance(BOB, "USDC") == (4 * (ROUNDS + 1) + 1) * 10**6
        assert limited.transfer(usdc(51)).error == "Refused"


if __name__ == "__main__":
    run(main)
