"""One confirmed transfer on slower nodes, at 50 ms a request, beside web3.py."""

import time
from contextlib import ExitStack, contextmanager

from agent_sdk_core import at_once
from benchmarks.evm_transfer import DELAY, WEB3, start_peer
from benchmarks.harness import OURS, job, peer_python, race, run
from tests.support.evm import Anvil, new_address
from tests.support.proxy import Error, Proxy, answer, refuse_batches

ROUNDS = 6
BLOCK_SECONDS = 2
LACKS = {
    "sync send": answer("eth_sendRawTransactionSync", Error("Method not found", -32601)),
    "batches": refuse_batches,
}


@contextmanager
def contenders(*flags, fault=None):
    """Ours and web3.py's payment, each of which times itself, and runs ROUNDS + 1 times."""
    with ExitStack() as stack:
        node, to = stack.enter_context(Anvil(*flags, chain_id=8453)), new_address()
        proxy = stack.enter_context(Proxy(node.url, DELAY))
        if fault:
            proxy.inject(fault, times=None)
        agent = stack.enter_context(job(node.wallet()[0], **node.config(proxy.url)))

        def ours():
            started = time.perf_counter()
            agent.transfer({"network": node.network, "to": to, "amount": 1}).unwrap()
            return time.perf_counter() - started

        theirs = start_peer(stack, peer_python("web3", "web3"), "web3", node, proxy.url, to)
        yield {OURS: ours, WEB3: theirs}
        assert node.balance(to) == 2 * (ROUNDS + 1)


def side_by_side(payers):
    """Both start together, at points spread over the time between two blocks."""
    rounds = []
    for number in range(-1, ROUNDS):
        time.sleep(BLOCK_SECONDS * max(number, 0) / ROUNDS)
        rounds.append(at_once(lambda pay: pay(), list(payers.values())))
    return dict(zip(payers, map(list, zip(*rounds[1:], strict=True)), strict=True))


def main(report):
    for name, fault in LACKS.items():
        with contenders(fault=fault) as payers:
            times = race(payers, ROUNDS)
        report.faster(f"One transfer, on a node without {name}", times, than=WEB3, target=None)
    with contenders("--block-time", BLOCK_SECONDS) as payers:
        times = side_by_side(payers)
    work = f"One transfer, with a block every {BLOCK_SECONDS} s"
    report.faster(work, times, than=WEB3, target=None)


if __name__ == "__main__":
    run(main)
