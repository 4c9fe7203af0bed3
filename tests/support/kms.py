"""A third party's signer, `--wallet kms:NAME`. It signs with eth-keys, and none of our code."""

import hashlib

from eth_keys import keys

from agent_sdk_core import ConfigurationError, Provider, SignerSource, hookimpl


class RemoteSigner:
    def __init__(self, key):
        self._key = key
        self.address = key.public_key.to_checksum_address()

    def sign(self, payload):
        return self._key.sign_msg_hash(payload).to_bytes()


class Kms(SignerSource):
    def __init__(self, services):
        self._services = services

    def identify(self, reference, families):
        return "ethereum", self.open(reference, "ethereum").address

    def open(self, reference, family):
        if reference != "kms:treasury":
            raise ConfigurationError(f"There is no key {reference}.")
        return RemoteSigner(keys.PrivateKey(hashlib.sha256(reference.encode()).digest()))


@hookimpl
def register_signers():
    return [Provider("kms", Kms)]
