"""Nodes' words, revert data, requests and fee arithmetic. No node is needed."""

import eth_abi
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_sdk_core import ConfigurationError, InvalidRequestError, RpcError
from agent_sdk_evm.calldata import selector, text_in
from agent_sdk_evm.calls import parse_call
from agent_sdk_evm.dialects import call_error, revert_reason, verdict_of
from agent_sdk_evm.fees import FeePolicy, Fees, Market
from agent_sdk_evm.networks import GWEI, NETWORKS
from agent_sdk_evm.transactions import from_hex
from tests.support.evm_dialects import DIALECTS

TO = "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"
ETHEREUM = NETWORKS["ethereum:1"]


def test_each_dialect():
    assert {words: verdict_of(RpcError(-32000, words)) for words in DIALECTS} == DIALECTS


def revert(signature, *values):
    types = signature.partition("(")[2].rstrip(")")
    return from_hex(selector(signature)) + eth_abi.encode(types.split(",") if types else [], values)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (revert("Error(string)", "Too little received"), "Too little received"),
        (revert("Panic(uint256)", 0x11), "panic 0x11, arithmetic overflowed"),
        (revert("EnforcedPause()"), "custom error EnforcedPause"),
        (bytes.fromhex("deadbeef"), "custom error 0xdeadbeef"),
        (b"", "execution reverted"),
    ],
)
@pytest.mark.parametrize("wrap", [str, "Reverted {}".format, lambda text: {"data": text}])
def test_a_revert_is_decoded(data, reason, wrap):
    error = call_error(RpcError(3, "execution reverted", wrap("0x" + data.hex())))
    assert (error.code, error.facts["reason"]) == ("reverted", reason)


def test_a_reason_stays_text_and_short():
    reason = revert_reason(revert("Error(string)", "\x1b[2J" + "a" * 10_000))
    assert "\x1b" not in reason
    assert len(reason) < 600


@given(st.binary(max_size=200))
def test_any_bytes_give_a_bounded_text(data):
    assert len(text_in(data, 10)) <= 10
    assert len(revert_reason(from_hex(selector("Error(string)")) + data)) < 1000


def test_a_request_as_people_write_it():
    request = {"toAddress": TO.lower(), "data": " 0XAB ", "value": "0x10", "maxFeePerGas": "5"}
    assert parse_call(request) == {"to": TO, "data": "0xab", "value": "16", "max_fee": 5}
    assert parse_call({"to_address": TO, "data": b"\xab", "gas": None})["data"] == "0xab"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"value": 0.1}, "request.value"),
        ({"data": "0xabc"}, "request.data"),
        ({"data": "0x" + "00" * (128 * 1024 + 1)}, "128 KiB"),
        ({"gas_limit": 1}, "Did you mean 'gas'"),
        ({"gas": 2**64}, "2**63"),
        ({"to_address": TO.replace("fCD", "FCD")}, "checksum"),
        ({"max_fee_per_gas": 1, "max_priority_fee_per_gas": 2}, "cannot be more"),
    ],
)
def test_a_bad_request_names_its_field(fields, named):
    with pytest.raises(InvalidRequestError) as caught:
        parse_call({"to_address": TO} | fields)
    assert named in caught.value.message


wei = st.integers(0, 600 * GWEI)


@given(wei, wei, wei, wei, wei)
def test_a_bump_is_accepted_by_a_pool_and_keeps_to_its_limit(base, tip, fee, old_tip, limit):
    old = Fees(max(fee, old_tip), old_tip)
    new = FeePolicy({}, ETHEREUM).next_offer(Market(base, tip), old, limit)
    if new is None:
        assert limit <= old.max_fee * 9 // 8 + 1
    else:
        assert new.tip <= new.max_fee <= limit
        assert all(n > o and n * 10 >= o * 11 for n, o in zip(new, old, strict=True))


@pytest.mark.parametrize(
    ("code", "message", "is_retryable", "advises_retry"),
    [
        (-32000, "header not found", True, True),
        (-32601, "the method eth_estimateGas does not exist/is not available", False, False),
        (-32602, "Archive requests require a personal token", False, False),
        (-32000, "sender or to in black list", False, False),
        (-32000, "exceeds maximum per-transaction gas limit", False, False),
        (-32000, "unrecognized text", True, False),
    ],
)
def test_only_transient_errors_advise_a_retry(code, message, is_retryable, advises_retry):
    error = call_error(RpcError(code, message))
    assert message in error.message
    assert (error.retryable, "Try again" in error.message) == (is_retryable, advises_retry)


def test_the_ceiling_of_one_chain_outranks_that_of_all():
    config = {"MAX_FEE_GWEI": " 0.5 ", "MAX_FEE_GWEI_137": "700"}
    assert FeePolicy(config, ETHEREUM).ceiling == GWEI // 2
    assert FeePolicy(config, NETWORKS["ethereum:137"]).ceiling == 700 * GWEI
    with pytest.raises(ConfigurationError, match="AGENT_SDK_MAX_FEE_GWEI has a comma"):
        FeePolicy({"MAX_FEE_GWEI": "1,000"}, ETHEREUM)
