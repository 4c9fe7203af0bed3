"""Damages good inputs at random, and fails unless each ends in a value or a clear refusal.

python -m tests.support.fuzz [ROUNDS] [SEED] [TARGET ...]

The process is capped in memory, and each input in CPU time.
"""

import io
import os
import random
import resource
import signal
import sys
import tempfile
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from decimal import Decimal
from functools import cache
from pathlib import Path

from solders.hash import Hash
from solders.message import Message, MessageV1, TransactionConfig

from agent_sdk import AgentContext, AgentError
from agent_sdk.manifest import read_manifest
from agent_sdk_core import MAX_UNITS, format_units, parse_decimal, to_base_units
from agent_sdk_evm.calldata import topic
from agent_sdk_evm.logs import grants_in, moves_in
from agent_sdk_evm.networks import NETWORKS
from agent_sdk_evm.replies import Receipt
from agent_sdk_solana.tokens import USDC
from tests.support import solana_builders as solana

MEMORY_BYTES = 2**31
SECONDS_AN_INPUT = 10

NETWORK = "ethereum:8453"
FRIEND = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
SOLANA_FRIEND = "9WzDXwBbmkg8ZTbNMqUxvQRAyrZzDsGYdLVL9zYtAWWM"
FRAGMENTS = [
    *"\0\ud800\ufeff\r\n\t \"'\\[]{}=.,-+_#:%eEx٣²",
    *("0x", "[]", "e999", "e-999", "nan", "inf", "true", "1979-05-27", "9" * 80, "9" * 5000),
    *("1e9999999999999999999", "0x" + "f" * 5000, "[" * 40, "a." * 2000, "\\ud800", "\\u0000"),
]
ODD_VALUES = [
    *(None, True, -1, 0, 2**64, MAX_UNITS, MAX_UNITS + 1, 10**5000, 0.1, 1e308),
    *(float("nan"), float("inf"), Decimal("sNaN"), Decimal("1e999999"), Decimal("1e-999999")),
    *("", "-0x1", "0x", b"\xff", [], {}, [[]], {"": {}}, {1: 2}, set(), object(), *FRAGMENTS),
]


def damaged(value, rng):
    """A copy with one part changed, dropped or repeated."""
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        copy = value.copy()
        place = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        if (roll := rng.random()) < 0.85:
            copy[place] = damaged(copy[place], rng)
        elif roll < 0.92:
            del copy[place]
        elif isinstance(copy, list):
            copy.append(copy[place])
        else:
            copy[spliced(str(place), rng)] = copy.pop(place)
        return copy
    if isinstance(value, str) and rng.random() < 0.7:
        return spliced(value, rng)
    return rng.choice(ODD_VALUES)


def spliced(text, rng):
    start, other = rng.randint(0, len(text)), rng.randint(0, len(text))
    if isinstance(text, bytes):
        new = rng.choice([rng.randbytes(1), bytes([rng.choice([0, 1, 2, 127, 128, 255])])])
        return text[:start] + new + text[start + rng.choice([1, 1, 1, 1, 0, 2]) :]
    new = rng.choice([rng.choice(FRAGMENTS), text[other : other + rng.randint(0, 12)]])
    return text[:start] + new + text[start + rng.randint(0, 4) :]


def repeatedly(damage, value, rng):
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        value = damage(value, rng)
    return value


@cache
def agent():
    return AgentContext()


def amounts(rng):
    given = repeatedly(damaged, rng.choice(["12.5", "0.000001", "1e3", "0x10"]), rng)
    key = rng.choice(["amount", "amountFormatted"])
    yield key, given
    request = {"network": NETWORK, "to": FRIEND, "token": "USDC", key: given}
    agent().transfer(request).unwrap()
    if key == "amountFormatted":
        exact = parse_decimal(given)
        assert Decimal(format_units(to_base_units(exact, 6), 6)) == exact


MANIFEST = """
name = "buyer"
version = 1.2
runtimeIntervalMinutes = 15
timezone = "UTC"
filesToInclude = ["a", "b"]
requiredAssets = [{ network = "solana", address = "USDC", minimumAmount = "100" }]
settings.budget = { type = "number", default = 25.5, min = 1, max = 100 }
settings.count = { type = "integer", default = 3 }
settings.share = { type = "percentage", default = "5%" }
settings.pairs = { type = "multi_select", options = ["a", "b"], default = ["a"] }
"""


def manifests(rng):
    text = repeatedly(spliced, MANIFEST, rng)
    yield text
    folder = Path(os.environ["AGENT_SDK_HOME"])
    (folder / "circuit.toml").write_bytes(text.encode(errors="surrogatepass"))
    read_manifest(folder)


def typed_data(rng):
    def fields(**kinds):
        return [{"name": name, "type": kind} for name, kind in kinds.items()]

    me, usdc = agent().address(NETWORK), NETWORKS[NETWORK].addresses["USDC"]
    number, account = "uint256", "address"
    permit = fields(owner=account, spender=account, value=number, nonce=number, deadline=number)
    types, message = rng.choice(
        [
            (
                {"Permit": permit},
                {"owner": me, "spender": FRIEND, "value": 5, "nonce": 0, "deadline": 2**40},
            ),
            (
                {
                    "Mail": fields(to="Person[]", note="string", marks="int8[2]", tag="bytes4"),
                    "Person": fields(wallet=account, is_new="bool", blob="bytes"),
                },
                {
                    "to": [{"wallet": FRIEND, "is_new": True, "blob": "0x01"}],
                    "note": "hello",
                    "marks": [-1, "2"],
                    "tag": "0x01020304",
                },
            ),
        ]
    )
    domain = {"name": "USD Coin", "version": "2", "chainId": 8453, "verifyingContract": usdc}
    data = {"domain": domain, "types": types, "primaryType": next(iter(types)), "message": message}
    request = {"messageType": "eip712", "chainId": 8453, "data": repeatedly(damaged, data, rng)}
    yield request
    agent().sign_message(request).unwrap()


def receipts(rng):
    def log(event, indexed, *numbers):
        topics = [topic(event), *["0x" + FRIEND[2:].zfill(64)] * indexed]
        data = "0x" + "".join(f"{number:064x}" for number in numbers)
        return {"address": FRIEND, "topics": topics, "data": data, "blockTimestamp": "0x64"}

    batch = "TransferBatch(address,address,address,uint256[],uint256[])"
    logs = [
        log("Transfer(address,address,uint256)", 2, 5),
        log("Transfer(address,address,uint256)", 3),
        log("Approval(address,address,uint256)", 2, 5),
        log(batch, 3, 64, 128, 1, 7, 1, 9),
    ]
    numbers = dict.fromkeys(["blockNumber", "status", "gasUsed", "effectiveGasPrice"], "0x1")
    good = {"transactionHash": "0xab", "blockHash": "0xcd", "l1Fee": "0x2", "logs": logs} | numbers
    reply = repeatedly(damaged, good, rng)
    yield reply
    if receipt := Receipt.if_mined(reply, "0xab"):
        counts = receipt.block, receipt.gas_used, receipt.gas_price or 0, receipt.timestamp or 0
        flows = moves_in(receipt.logs, NETWORKS[NETWORK], FRIEND)
        flows += grants_in(receipt.logs, NETWORK, FRIEND, FRIEND)
        assert all(0 <= n <= MAX_UNITS for n in [*counts, *(each.amount for each in flows)])
        assert receipt.surcharge >= 0


def solana_transactions(rng):
    me, usdc = agent().address("solana"), USDC.asset.address
    steps = [solana.pay(me, SOLANA_FRIEND, 10**6), solana.approve(me, usdc, SOLANA_FRIEND, 5)]
    config = TransactionConfig(compute_unit_limit=50_000, loaded_accounts_data_size_limit=10**6)
    message = rng.choice(
        [
            Message(steps, solana.key(me)),
            solana.v0(me, steps),
            MessageV1.try_compile(solana.key(me), steps, Hash.default(), config),
        ]
    )
    raw = repeatedly(spliced, bytes(solana.partly_signed(message)), rng)
    yield raw.hex()
    request = {"network": "solana", "request": {"hex_transaction": raw.hex()}}
    agent().sign_and_send(request, timeout=1).unwrap()


TARGETS = {f.__name__: f for f in (amounts, manifests, typed_data, receipts, solana_transactions)}


def outcome(target, rng):
    """A target yields its input, and then parses it."""
    run = target(rng)
    given = next(run)
    signal.setitimer(signal.ITIMER_PROF, SECONDS_AN_INPUT)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            next(run, None)
    except AgentError as error:
        if error.code not in ("internal_error", "outcome_unknown", "store_unavailable"):
            return "refused"
        problem = error
    except Exception as error:
        problem = error
    else:
        return "accepted"
    sys.set_int_max_str_digits(0)
    print(f"{target.__name__}: {problem!a:.300}\n    {given!a:.900}")
    sys.set_int_max_str_digits(sys.int_info.default_max_str_digits)
    return "FAILED"


def main(rounds=300, seed=0, *names):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    is_sound = True
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AGENT_SDK_HOME"] = folder
        with agent():
            for name in names or TARGETS:
                rng = random.Random(f"{name}/{seed}")
                counts = Counter(outcome(TARGETS[name], rng) for _ in range(int(rounds)))
                print(name, dict(counts))
                is_sound &= counts["accepted"] > 0 and not counts["FAILED"]
    return is_sound


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
