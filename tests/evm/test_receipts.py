"""Receipts recorded on real chains, and logs that no honest contract would emit."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_sdk_core import Attempt, Leg, Operation, Results, RpcError, Step
from agent_sdk_evm.calldata import encode, topic
from agent_sdk_evm.calls import make_call
from agent_sdk_evm.crypto import checksum
from agent_sdk_evm.logs import grants_in, moves_in
from agent_sdk_evm.networks import NATIVE, NETWORKS
from agent_sdk_evm.outcomes import Landing
from agent_sdk_evm.replies import Receipt

ENS_NAME = 78312089388574796712357673212383836573632856632295981350303734331484536429721
YES = 1729404552326411381868576583205906536216915063208913852624739899244675460946
NO = 90695285167345161877954016599727540134758664118196308927535589670372109359207
# For each file, the wallet's changes as (direction, standard, start of the token, id, amount),
# read from the raw logs by a model.
CHANGES = {
    "native_legacy": [("out", "native", "0x0000", None, 0x260614888C17C000)],
    "native_polygon": [("out", "native", "0x0000", None, 9563000000000000)],
    "erc20_approve": [],
    "erc20_arbitrum": [("out", "ERC20", "0xfd08", None, 4801292)],
    "erc721": [("out", "ERC721", "0x47a0", "9143", 1)],
    "erc1155_single": [("out", "ERC1155", "0xd441", str(ENS_NAME), 1)],
    "erc1155_batch_polygon": [
        ("out", "ERC1155", "0x4d97", str(YES), 154016066),
        ("out", "ERC1155", "0x4d97", str(NO), 154016066),
        ("in", "ERC20", "0x2791", None, 154016066),
    ],
    "reverted_base_goerli": [],
    "reverted_polygon": [],
    "swap_eth_to_token": [
        ("out", "native", "0x0000", None, 18 * 10**15),
        ("in", "ERC20", "0xcf0c", None, 512854887193301),
    ],
    "swap_pol_to_usdt_polygon": [
        ("out", "native", "0x0000", None, 372 * 10**18),
        ("in", "ERC20", "0xc213", None, 78290151),
    ],
    "swap_token_to_eth": [
        ("out", "ERC20", "0x292f", None, 1652636000000000051380224),
        ("in", "native", "0x0000", None, 303674046142808544),
    ],
    "swap_token_to_eth_base": [("out", "ERC20", "0x532f", None, 1352497738700000000000)],
    "swap_usdc_to_eth_no_log": [("out", "ERC20", "0x078d", None, 2132953)],
    "swap_usdc_to_paxg": [
        ("out", "ERC20", "0xa0b8", None, 150000),
        ("in", "ERC20", "0x4580", None, 9017156750431593),
        ("out", "ERC20", "0xa0b8", None, 29850000),
    ],
    "vault_deposit": [
        ("out", "ERC20", "0xdac1", None, 1466009),
        ("in", "ERC20", "0xb9a7", None, 1368052),
    ],
}
# Where the file names no sender, or a relayer sent it.
OWNERS = {
    "native_polygon": "0x67ce2ecbf88c58592968a0314934d1b0412a79ab",
    "reverted_polygon": "0xdcbc90de0e271ae34f95b53411ab4ea8c1b40401",
    "erc1155_batch_polygon": "0xa48ee028dee3e4c691381a9bae7f16e710cd7154",
}
# They paid out ETH with no log, and the file has no trace that shows it.
UNTRACED = ("swap_token_to_eth_base", "swap_usdc_to_eth_no_log")
SIGNED_PRICE = 7
OWNER, OTHER = checksum("0x" + "a1" * 20), checksum("0x" + "b2" * 20)
ETHEREUM = NETWORKS["ethereum:1"]
TRANSFER = topic("Transfer(address,address,uint256)")


class Recorded:
    """A node that has one transaction's block, and the balances in the file's trace."""

    def __init__(self, sample, owner):
        self._receipt = sample["receipt"]
        self._diff = sample.get("trace", {}).get("stateDiff", {}).get(owner.lower())

    def batch(self, calls, **_):
        return Results(self._answer(*call) for call in calls)

    def _answer(self, method, params):
        number = self._receipt["blockNumber"]
        field = {"eth_getBalance": "balance", "eth_getTransactionCount": "nonce"}.get(method)
        if field and self._diff:
            return self._diff[field]["*"]["to" if params[1] == number else "from"]
        if method == "eth_blockNumber":
            return number
        if method == "eth_getBlockByNumber":
            block = {"number": number, "hash": self._receipt["blockHash"], "timestamp": "0x64"}
            return block | {"transactions": []}
        return "0x" if method == "eth_call" else RpcError(-32000, "missing trie node")


def test_every_sample_has_its_changes_listed(shared):
    assert {path.stem for path in (shared / "data/sending/evm_receipts").iterdir()} == set(CHANGES)


@pytest.mark.parametrize("name", CHANGES)
def test_a_recorded_receipt(name, shared, make_agent, capsys):
    sample = json.loads((shared / f"data/sending/evm_receipts/{name}.json").read_bytes())
    raw, sent = sample["receipt"], sample["transaction"] or {}
    owner, network = checksum(OWNERS.get(name) or raw["from"]), f"ethereum:{sample['chainId']}"
    config = {f"RPC_{sample['chainId']}": "http://127.0.0.1:9"}
    chain = make_agent("live", keys=["11" * 32], config=config).job.runtime.chain(network)
    chain.node.rpc = Recorded(sample, owner)
    call = make_call(
        checksum(raw.get("to", OTHER)), sent.get("input", "0x"), int(sent.get("value", "0"), 16)
    )
    notes = {"gas": 10**6, "max_fee": SIGNED_PRICE, "tip": None, "anchor": ""}
    attempt = Attempt(reference=raw["transactionHash"], payload="", signed_at=0, notes=notes)
    ids = dict.fromkeys(("id", "kind", "job_id", "fingerprint", "batch"), "")
    operation = Operation(
        **ids | {"version": 1, "state": {}, "session_id": 1, "created_at": 0},
        network=network,
        wallet=owner,
        steps=(Step("send", network, call),),
    )
    receipt = Receipt.if_mined(raw, attempt.reference)

    [report] = chain.outcomes.reports([Landing(Leg(operation, 0), attempt, receipt)])

    *changes, fee = report.changes
    assert [
        (
            c.direction,
            c.token.standard,
            c.token.asset.address[:6].lower(),
            c.token.asset.token_id,
            c.amount,
        )
        for c in changes
    ] == CHANGES[name]
    assert report.status == ("failed" if name.startswith("reverted") else "succeeded")
    price = int(raw.get("effectiveGasPrice", hex(SIGNED_PRICE)), 16)
    assert fee.is_gas
    assert fee.amount == int(raw["gasUsed"], 16) * price + int(raw.get("l1Fee", "0"), 16)
    if name in UNTRACED:
        assert "may be incomplete" in capsys.readouterr().err


def log(address, *topics, data=()):
    words = [topics[0], *(encode("0x", each) for each in topics[1:])]
    return {"address": address, "topics": words, "data": encode("0x", *data)}


def test_an_eip_7708_log_is_the_native_token():
    [move] = moves_in(
        [log("0x" + "f" * 39 + "e", TRANSFER, OTHER, OWNER, data=[5])], ETHEREUM, OWNER
    )
    assert (move.asset.address, move.standard, move.amount) == (NATIVE, "native", 5)


def test_only_the_chains_wrapper_wraps_and_each_wrap_counts_once():
    def wrap(address):
        return log(address, topic("Deposit(address,uint256)"), OWNER, data=[5])

    mint = log(ETHEREUM.wrapper, TRANSFER, NATIVE, OWNER, data=[5])
    assert moves_in([wrap(OTHER)], ETHEREUM, OWNER) == []
    [move] = moves_in([wrap(ETHEREUM.wrapper)], ETHEREUM, OWNER)
    assert moves_in([mint, wrap(ETHEREUM.wrapper)], ETHEREUM, OWNER) == [move]


def test_a_log_from_the_zero_address_is_not_the_native_token():
    assert moves_in([log(NATIVE, TRANSFER, OTHER, OWNER, data=[5])], ETHEREUM, OWNER) == []


def test_the_operator_fee_before_and_after_jovian():
    raw = {"transactionHash": "0x1", "blockHash": "0x2", "blockNumber": "0x3", "status": "0x1"}
    raw |= {"logs": [], "gasUsed": hex(50_000), "l1Fee": "0x9", "operatorFeeConstant": "0x1"}
    raw |= {"operatorFeeScalar": hex(2_000)}
    assert Receipt.if_mined(raw, "0x1").surcharge == 9 + 1 + 100
    assert Receipt.if_mined(raw | {"daFootprintGasScalar": "0x0"}, "0x1").surcharge == 10 + 10**10


EVENTS = [
    TRANSFER,
    topic("TransferBatch(address,address,address,uint256[],uint256[])"),
    topic("TransferSingle(address,address,address,uint256,uint256)"),
    topic("Approval(address,address,uint256)"),
    topic("Withdrawal(address,uint256)"),
]
junk = st.none() | st.integers() | st.text(max_size=5) | st.lists(st.none(), max_size=2)
odd_logs = st.builds(
    lambda address, event, parties, data: log(address, event, *parties, data=data),
    st.sampled_from([OTHER, ETHEREUM.wrapper]),
    st.sampled_from(EVENTS),
    st.lists(st.just(OWNER), max_size=4),
    st.lists(st.sampled_from([0, 1, 32, 64, 2**255]), max_size=6),
)
broken_logs = junk | st.fixed_dictionaries({"address": junk, "topics": junk, "data": junk})


@given(st.lists(odd_logs | broken_logs, max_size=4))
def test_malformed_logs_are_skipped_and_hide_no_good_one(logs):
    good = log(OTHER, TRANSFER, OWNER, NATIVE, data=[123])
    assert 123 in [move.amount for move in moves_in([*logs, good], ETHEREUM, OWNER)]
    assert grants_in(logs, ETHEREUM.name, OWNER, OTHER) == []


@pytest.mark.parametrize("gas", ["-0x1", -1, hex(2**256)])
def test_a_receipt_with_an_impossible_quantity_decides_nothing(gas):
    reply = {"transactionHash": "0xab", "blockHash": "0xcd", "blockNumber": "0x1", "status": "0x1"}
    assert Receipt.if_mined(reply | {"logs": [], "gasUsed": "0x5"}, "0xab").gas_used == 5
    assert Receipt.if_mined(reply | {"logs": [], "gasUsed": gas}, "0xab") is None
