"""Lists of USDC transfers through imitations of rate-limited providers, at 50 ms a request."""

import time
from contextlib import contextmanager
from dataclasses import replace

from benchmarks.evm_transfer import DELAY
from benchmarks.harness import job, run
from tests.support import evm, solana_node
from tests.support.providers import PROFILES, Provider
from tests.support.proxy import Proxy

FAST_BUCKET = replace(PROFILES["token-bucket"], calls_per_second=200, bucket_capacity=200)


@contextmanager
def start_base():
    with (
        evm.Anvil("--block-time", 1, chain_id=8453) as node,
        Proxy(node.url, DELAY) as proxy,
        job(node.wallet(USDC=10**9)[0], **node.config(proxy.url)) as agent,
    ):
        yield agent, proxy, node.network, evm.new_address, lambda to: node.balance(to, "USDC")


@contextmanager
def start_solana():
    with solana_node.SolanaNode(finality=0.15) as node, Proxy(node.url, DELAY) as proxy:
        manifest, usdc = 'walletType = "solana"', solana_node.USDC
        with job(str(node.new_wallet()), manifest=manifest, RPC_SOLANA=proxy.url) as agent:
            yield agent, proxy, "solana", solana_node.new_address, lambda to: node.balance(to, usdc)


CASES = [
    ("proxyd", start_base, PROFILES["proxyd"], 50),
    ("Alchemy", start_base, PROFILES["alchemy"], 120),
    ("a token bucket with Retry-After", start_base, FAST_BUCKET, 1000),
    ("Helius", start_solana, PROFILES["helius"], 50),
]


def main(report):
    for name, start_chain, profile, row_count in CASES:
        with start_chain() as (agent, proxy, network, create_address, get_balance):
            proxy.inject(provider := Provider(profile), times=None)
            recipients = [create_address() for _ in range(row_count)]
            rows = [
                {"network": network, "to": to, "token": "USDC", "amount": 1} for to in recipients
            ]
            started_at = time.perf_counter()
            responses = agent.transfer(rows)
            elapsed = time.perf_counter() - started_at
            assert all(responses)
            assert {get_balance(to) for to in recipients} == {1}
        rate, call_count = profile.calls_per_second, provider.accepted_count
        # The first second's quota is there at the start, so it does not count.
        percent = 100 * (call_count - rate) / elapsed / rate
        work = f"{row_count:,} transfers through {name}, limited to {rate} calls a second"
        report.figure(work, percent, "% of the limit", at_least=80)
        report.note(
            f"{work}: cost",
            f"{elapsed:.1f} s; for each row, {call_count / row_count:.1f} calls accepted and "
            f"{provider.throttled_count / row_count:.1f} rejected",
        )


if __name__ == "__main__":
    run(main)
