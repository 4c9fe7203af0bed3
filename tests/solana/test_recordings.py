"""Real replies from mainnet: what we read from them, and that the test node's look alike."""

import json

import pytest
from solders.address_lookup_table_account import AddressLookupTableAccount
from solders.rpc import responses

from agent_sdk_solana.addresses import SYSTEM
from agent_sdk_solana.failures import failure
from agent_sdk_solana.movements import account_keys, changes, movements
from tests.support.solana_builders import (
    LAMPORTS,
    key,
    open_account,
    partly_signed,
    pay,
    pay_tokens,
    v0,
)
from tests.support.solana_node import USDC, new_address, wire

SOL = SYSTEM[:6]
# By file and owner: (mint, net amount, other party), and the gas. Addresses are cut to six.
EXPECTED = [
    ("sol_transfer", "8wytzy", [(SOL, -69_000_000, "7nVDzZ")], [7_500]),
    ("sol_transfer", "7nVDzZ", [(SOL, 69_000_000, "8wytzy")], []),
    ("usdc_transfer_new_account", "37BenM", [("EPjFWd", -100_000, "3UJQqK")], [5_500, 2_039_280]),
    ("usdc_transfer_new_account", "3UJQqK", [("EPjFWd", 100_000, "37BenM")], []),
    ("usdc_transfer_other_fee_payer", "5QtyKP", [("EPjFWd", -24_737_625, "B1nzrk")], []),
    ("usdc_transfer_other_fee_payer", "Cc5M6m", [], [10_000]),
    (
        "swap_sol_to_token",
        "8wytzy",
        [(SOL, -10_000_000, "3msVd3"), ("Es9vMF", 1_678_930, "AxHocY")],
        [57_500],
    ),
    (
        "swap_token_to_sol",
        "G6ExCb",
        [("BKpSnS", -393_647_577_456, "EZmVxn"), (SOL, 140_927_839, "EZmVxn")],
        [707_891],
    ),
    (
        "swap_token_2022",
        "5fmLrs",
        [("2b1kV6", -1_000_000, "7imnGY"), ("Es9vMF", 999_932, "D94tFi")],
        [57_500],
    ),
    ("nft_transfer_parsed", "8wytzy", [("96rMF7", -1, "G7B17A")], [80_000, 2_039_280]),
    ("failed_parsed", "5yKF9m", [], [5_000]),
]


class NoMints:
    def find(self, addresses):
        return {}


@pytest.fixture
def recorded(shared):
    folder = shared / "data/sending/solana_transactions"
    return {file.stem: json.loads(file.read_bytes()) for file in folder.iterdir()}


@pytest.mark.parametrize(("name", "start", "moved", "gas"), EXPECTED)
def test_a_recorded_transaction_decodes(recorded, name, start, moved, gas):
    assert {row[0] for row in EXPECTED} == recorded.keys() - {"preflight_error"}
    landed = recorded[name]["result"]
    keys, meta = account_keys(landed), landed["meta"]
    owners = [*keys, *(entry["owner"] for entry in meta["postTokenBalances"])]
    owner = next(each for each in owners if each.startswith(start))
    found = changes(movements(keys, meta, owner), owner, NoMints(), "signature", 0)
    assert [
        (c.token.asset.address[:6], c.net, (c.sender if c.net > 0 else c.recipient)[:6])
        for c in found
        if not c.is_gas
    ] == moved
    assert [c.amount for c in found if c.is_gas] == gas


def test_recorded_failures_name_the_program(recorded):
    error = failure(recorded["preflight_error"]["error"]["data"])
    assert error.facts["program"].startswith("JUP6")
    assert "0x1771" in error.message
    assert "failed" in failure(recorded["failed_parsed"]["result"]["meta"]).message


def shape(value, path=""):
    """Each place in a JSON value, with its type. Null stands for anything."""
    if isinstance(value, dict):
        return {each for name, item in value.items() for each in shape(item, f"{path}.{name}")}
    if isinstance(value, list):
        return {each for item in value for each in shape(item, f"{path}[]")}
    return set() if value is None else {(path, type(value).__name__)}


def ask(node, method, *params):
    return node.reply({"id": 1, "method": method, "params": list(params)})


def test_the_test_nodes_transactions_have_the_recorded_shape(recorded, node, wallet):
    to, other = new_address(), key(new_address())
    table = AddressLookupTableAccount(key(node.add_lookup_table([other, USDC])), [other, key(USDC)])
    steps = [
        pay(wallet, other, LAMPORTS),
        open_account(wallet, to, USDC),
        pay_tokens(wallet, to, USDC, 5),
    ]
    signature = node.land(partly_signed(v0(wallet, steps, [table], node.latest()), wallet))
    assert ask(node, "getTransaction", signature, {})["error"]["code"] == -32015
    ours = ask(node, "getTransaction", signature, {"maxSupportedTransactionVersion": 0})
    real = recorded["swap_sol_to_token"]
    assert ours["result"]["meta"].keys() == real["result"]["meta"].keys()
    # The test node records no inner instructions.
    assert shape(ours) == {each for each in shape(real) if "innerInstructions" not in each[0]}


def test_the_test_nodes_refusal_has_the_recorded_shape(recorded, node, wallet):
    message = v0(wallet, [pay(wallet, new_address(), 99 * LAMPORTS)], blockhash=node.latest())
    sent = wire(partly_signed(message, wallet))
    ours = ask(node, "sendTransaction", sent, {"encoding": "base64"})["error"]
    real = recorded["preflight_error"]["error"]
    assert ours["code"] == real["code"]
    assert ours["data"].keys() >= real["data"].keys()
    assert shape(ours["data"]["err"]) == shape(real["data"]["err"])


def test_solanas_own_types_read_the_test_nodes_replies(node, wallet):
    base64, me = {"encoding": "base64"}, str(wallet.pubkey())
    transaction = partly_signed(v0(me, [pay_tokens(me, me, USDC, 5)], [], node.latest()), wallet)
    watched = base64 | {"accounts": base64 | {"addresses": [me]}}
    signature = str(transaction.signatures[0])
    for method, *params in [
        ("getGenesisHash",),
        ("getEpochInfo",),
        ("getLatestBlockhash",),
        ("getFirstAvailableBlock",),
        ("getBlock", node.slot(), {}),
        ("getMinimumBalanceForRentExemption", 0),
        ("getMultipleAccounts", [me, USDC, new_address()], base64),
        ("simulateTransaction", wire(transaction), watched),
        ("sendTransaction", wire(transaction), base64),
        ("getSignatureStatuses", [signature]),
        ("getTransaction", signature, {"maxSupportedTransactionVersion": 1}),
    ]:
        expected = getattr(responses, f"{method[0].upper()}{method[1:]}Resp")
        assert isinstance(expected.from_json(json.dumps(ask(node, method, *params))), expected)
    again = ask(node, "sendTransaction", wire(transaction), base64)["error"]
    assert (again["code"], again["data"]["err"]) == (-32002, "AlreadyProcessed")
