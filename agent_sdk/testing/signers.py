"""The contract suite for a `SignerSource`."""

import hashlib
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

import pytest

from agent_sdk.testing.sandboxes import Sandbox
from agent_sdk_core import AgentError, Runtime, Signer, SignerSource, at_once

# Enough that a signer which is right half of the time, as with a high s, does not pass.
SIGNATURES = 40


def _verify_ethereum(address: str, digest: bytes, signature: bytes) -> None:
    from eth_keys.constants import SECPK1_N
    from eth_keys.datatypes import Signature

    assert len(signature) == 65, "A signature is r, s and a recovery byte."
    assert signature[64] in (0, 1), "The recovery byte is 0 or 1, not 27 or 28."
    assert int.from_bytes(signature[32:64]) <= SECPK1_N // 2, "Nodes refuse a high s."
    key = Signature(signature).recover_public_key_from_msg_hash(digest)
    assert key.to_checksum_address() == address, "The digest is signed as it is, with that key."


def _verify_solana(address: str, message: bytes, signature: bytes) -> None:
    from solders.pubkey import Pubkey
    from solders.signature import Signature

    assert len(signature) == 64
    assert Signature(signature).verify(Pubkey.from_string(address), message)


class SignerContract:
    """Subclass it under a name that starts with `Test`, and give it two fixtures.

    `reference` is a `--wallet` value for a test key, and `missing_reference` one that names none.
    """

    family = "ethereum"
    # Arguments for the `Sandbox`, such as `plugins` or `config`.
    options: Mapping[str, Any] = MappingProxyType({})

    def verify(self, address: str, payload: bytes, signature: bytes) -> None:
        """Assert that the signature is the address's. Override it for a family of your own."""
        {"ethereum": _verify_ethereum, "solana": _verify_solana}[self.family](
            address, payload, signature
        )

    @pytest.fixture
    def wiring(self) -> Iterator[Runtime]:
        with Sandbox(**self.options) as sandbox, sandbox.home.detached() as runtime:
            yield runtime

    @pytest.fixture
    def source(self, wiring: Runtime, reference: str) -> SignerSource:
        scheme = reference.partition(":")[0]
        source: SignerSource = wiring.provide("register_signers", scheme, "wallet scheme")
        return source

    @pytest.fixture
    def signer(self, source: SignerSource, reference: str) -> Signer:
        return source.open(reference, self.family)

    def test_it_names_the_address_that_it_opens(
        self, wiring: Runtime, source: SignerSource, reference: str, signer: Signer
    ) -> None:
        canonical = wiring.family(self.family).parse_address(signer.address)
        others = sorted(set(wiring.plugins.claims("register_chains")) - {self.family})
        assert source.identify(reference, [self.family, *others]) == (self.family, canonical)
        assert signer.address == canonical

    def test_its_signatures_verify_from_many_threads(self, signer: Signer) -> None:
        payloads = [hashlib.sha256(bytes([number])).digest() for number in range(SIGNATURES)]
        if self.family == "solana":
            payloads.append(bytes(1_000))
        for payload, signature in zip(payloads, at_once(signer.sign, payloads), strict=True):
            assert type(signature) is bytes
            self.verify(signer.address, payload, signature)

    def test_a_missing_key_is_an_agent_error(
        self, source: SignerSource, missing_reference: str
    ) -> None:
        with pytest.raises(AgentError):
            source.identify(missing_reference, [self.family])
        with pytest.raises(AgentError):
            source.open(missing_reference, self.family)

    def test_an_exported_key_is_the_same_key(
        self, wiring: Runtime, source: SignerSource, reference: str, signer: Signer
    ) -> None:
        family, text = wiring.family(self.family), source.export_key(reference, self.family)
        assert text is None or family.signer(family.parse_key(text)).address == signer.address
