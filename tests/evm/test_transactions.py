"""Our signing and encoding against published vectors and eth_account."""

import json
from types import SimpleNamespace

import pytest
from eth_account import Account
from eth_utils import to_checksum_address
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_sdk_core import InvalidRequestError
from agent_sdk_evm import crypto
from agent_sdk_evm.addresses import parse_address
from agent_sdk_evm.networks import NETWORKS
from agent_sdk_evm.transactions import Transaction, from_hex

ADDRESS = "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"


def test_every_transaction_vector(shared):
    vectors = json.loads((shared / "data/sending/evm_transactions.json").read_bytes())
    assert len(vectors) == 150
    for vector in vectors:
        given, signer = vector["transaction"], crypto.KeySigner(from_hex(vector["privateKey"]))
        typed = given["type"] == 2
        transaction = Transaction(
            chain_id=given["chainId"],
            nonce=given["nonce"],
            to=given["to"],
            value=int(given["value"], 16),
            data=from_hex(given["data"]),
            gas=int(given["gas"], 16),
            max_fee=int(given["maxFeePerGas" if typed else "gasPrice"], 16),
            tip=int(given["maxPriorityFeePerGas"], 16) if typed else None,
            access_list=tuple(
                (each["address"], tuple(each["storageKeys"]))
                for each in given.get("accessList", ())
            ),
        )
        assert signer.address == vector["from"]
        assert transaction.unsigned() == from_hex(vector["unsigned"])
        assert transaction.sign(signer) == (vector["signed"], vector["hash"])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 2**255), st.binary(min_size=32, max_size=32))
def test_signatures_equal_those_of_eth_account(number, digest):
    key = number.to_bytes(32)
    theirs = Account.unsafe_sign_hash(digest, key)
    ours = crypto.sign_digest(key, digest)
    assert ours == theirs.signature[:64] + bytes([theirs.v - 27])
    assert crypto.recover_address(digest, ours) == Account.from_key(key).address


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.binary(max_size=300))
def test_both_keccaks_agree(data):
    assert crypto.keccak(data) == crypto._portable_keccak(data)


@pytest.mark.parametrize("text", [ADDRESS, ADDRESS.lower(), ADDRESS.upper(), f" {ADDRESS}\r\n"])
def test_an_address_as_people_paste_it(text):
    assert parse_address(text) == ADDRESS


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (ADDRESS.replace("fCD", "FCD"), "bad_checksum"),
        (ADDRESS[:-1], "bad_address"),
        (ADDRESS[2:], "bad_address"),
        ("0x" + "ab" * 32, "bad_address"),
        (None, "bad_address"),
    ],
)
def test_a_bad_address_is_refused(text, code):
    with pytest.raises(InvalidRequestError) as caught:
        parse_address(text)
    assert caught.value.code == code
    assert "abab" not in str(caught.value)


def test_a_signer_that_adds_27_is_refused():
    signer = SimpleNamespace(
        sign=lambda digest: crypto.sign_digest(b"k" * 32, digest)[:64] + b"\x1b"
    )
    with pytest.raises(InvalidRequestError, match="recovery byte of 0 or 1"):
        Transaction(chain_id=1, nonce=0, to=ADDRESS, gas=21_000, max_fee=1).sign(signer)


def test_built_in_addresses_are_checksummed():
    addresses = [token.asset.address for each in NETWORKS.values() for token in each.tokens]
    assert addresses == [to_checksum_address(address) for address in addresses]
