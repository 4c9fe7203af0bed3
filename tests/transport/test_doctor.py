"""`doctor` reports each endpoint's limits, and what they mean."""

import pytest

from agent_sdk.checkup import check_everything
from agent_sdk.home import Home
from tests.support.evm import Anvil
from tests.support.providers import PROFILES, Provider
from tests.support.proxy import Error, Proxy, answer, page
from tests.support.solana_node import SolanaNode
from tests.support.toy_venue import SkippingClock

pytestmark = pytest.mark.server

NO_METHOD = Error("Method not found", -32601)


@pytest.fixture(scope="module")
def nodes():
    with Anvil(chain_id=8453) as anvil, SolanaNode() as solana:
        anvil.mine(1200)
        yield {"8453": anvil, "SOLANA": solana}


@pytest.fixture
def diagnose(nodes, monkeypatch):
    """Returns the texts of an endpoint's findings, by level."""

    def diagnose(network, profile=None, faults=()):
        clock = SkippingClock()
        with Proxy(nodes[network].url) as proxy:
            for method, fault in faults:
                proxy.inject(fault, on=method, times=None)
            if profile:
                proxy.inject(Provider(PROFILES[profile], clock.monotonic), times=None)
            monkeypatch.setenv(f"AGENT_SDK_RPC_{network}", proxy.url)
            texts = {"ok": [], "note": [], "problem": []}
            for finding in check_everything(Home(clock=clock), None):
                if finding.subject == f"AGENT_SDK_RPC_{network}":
                    texts[finding.verdict].append(finding.text)
        return texts

    return diagnose


@pytest.mark.parametrize(
    ("network", "profile", "expected_notes"),
    [
        ("8453", None, []),
        ("SOLANA", None, []),
        ("8453", "drpc", ["AGENT_SDK_MAX_BATCH_SIZE_8453=3."]),
        ("8453", "batch-http-500", ["batches of at most 5,"]),
        ("8453", "alchemy", ["logs 10 blocks at a time", "limits the rate"]),
        ("8453", "avalanche", ["receipts are polled"]),
        ("8453", "publicnode", ["debug_traceTransaction", "no state from", "Archive requests"]),
        (
            "8453",
            "proxyd",
            ["polled", "debug_traceTransaction", "500 blocks", "at most 10,", "limits the rate"],
        ),
        ("SOLANA", "drpc", ["AGENT_SDK_MAX_BATCH_SIZE_SOLANA=3."]),
        ("SOLANA", "alchemy", ["limits the rate"]),
    ],
)
def test_profile_is_described(diagnose, network, profile, expected_notes):
    texts = diagnose(network, profile)
    assert texts["problem"] == []
    assert len(texts["note"]) == len(expected_notes), texts["note"]
    for expected, note in zip(expected_notes, texts["note"], strict=True):
        assert expected in note


def test_rate_limit_is_not_reported_as_a_batch_size(diagnose):
    size_note, rate_note = diagnose("SOLANA", "token-bucket")["note"]
    assert "MAX_BATCH_SIZE" not in size_note
    assert "limits the rate" in rate_note


def test_endpoint_without_batches(diagnose):
    assert "takes no batches" in diagnose("SOLANA", "helius")["note"][0]


def test_endpoint_that_cannot_simulate(diagnose):
    faults = [(method, page(403)) for method in ("eth_simulateV1", "debug_traceCall")]
    [note] = diagnose("8453", faults=faults)["note"]
    assert "contract calls and swaps are refused" in note


@pytest.mark.parametrize(
    ("network", "method"),
    [
        ("8453", "eth_sendRawTransaction"),
        ("8453", "eth_estimateGas"),
        ("SOLANA", "sendTransaction"),
        ("SOLANA", "getSignaturesForAddress"),
        ("SOLANA", "simulateTransaction"),
    ],
)
def test_missing_payment_method_is_a_problem(diagnose, network, method):
    assert len(diagnose(network, faults=[(method, answer(method, NO_METHOD))])["problem"]) == 1


def test_solana_endpoint_without_history(diagnose):
    fault = answer("getTransaction", Error("Transaction history is not available", -32011))
    [note] = diagnose("SOLANA", faults=[("getTransaction", fault)])["note"]
    assert "Transfers work" in note
