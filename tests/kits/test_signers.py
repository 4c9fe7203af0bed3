"""The signer suite passes sound signers and fails faulty ones, and a stranger's signer sends."""

from functools import partial

import pytest
from eth_keys.constants import SECPK1_N
from solders.keypair import Keypair

from agent_sdk.testing.signers import SignerContract
from agent_sdk_evm.crypto import keccak
from tests.support import kms
from tests.support.evm import ETHER, Anvil, new_address


class TestAThirdPartys(SignerContract):
    options = {"plugins": {"kms": kms}}

    @pytest.fixture
    def reference(self):
        return "kms:treasury"

    @pytest.fixture
    def missing_reference(self):
        return "kms:nothing"


class TestEnvironmentKeys(SignerContract):
    key = "0x" + "5a" * 32

    @pytest.fixture
    def reference(self, monkeypatch):
        monkeypatch.setenv("CONTRACT_WALLET", self.key)
        return "env:CONTRACT_WALLET"

    @pytest.fixture
    def missing_reference(self):
        return "env:UNSET_CONTRACT_WALLET"


class TestEnvironmentKeysOnSolana(TestEnvironmentKeys):
    family = "solana"
    key = str(Keypair.from_seed(b"Z" * 32))


def high_s(sign, digest):
    signature = sign(digest)
    s = SECPK1_N - int.from_bytes(signature[32:64])
    return signature[:32] + s.to_bytes(32) + bytes([signature[64] ^ 1])


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (high_s, "high s"),
        (lambda sign, digest: sign(digest)[:64] + bytes([sign(digest)[64] + 27]), "not 27"),
        (lambda sign, digest: sign(digest)[:64] + b"\0", "with that key"),
        (lambda sign, digest: sign(keccak(digest)), "as it is"),
    ],
    ids=["high s", "v of 27", "a guessed v", "hashed again"],
)
def test_a_faulty_signer_fails_the_suite(fault, complaint):
    signer = kms.Kms(None).open("kms:treasury", "ethereum")
    signer.sign = partial(fault, signer.sign)
    with pytest.raises(AssertionError, match=complaint):
        SignerContract().test_its_signatures_verify_from_many_threads(signer)


@pytest.mark.server
def test_a_third_partys_signer_stands_in_for_the_keystore(make_agent):
    _, address = kms.Kms(None).identify("kms:treasury", ["ethereum"])
    with Anvil(chain_id=8453) as node:
        node.set_balance(address, ETHER)
        plugins, to = {"kms": kms}, new_address()
        agent = make_agent("live", wallets=["kms:treasury"], config=node.config(), plugins=plugins)
        sent = agent.transfer({"network": node.network, "to": to, "amount": 7}).unwrap()
        assert node.receipt(sent.tx_hash)["from"] == address.lower()
        assert node.balance(to) == 7
