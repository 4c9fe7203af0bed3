"""Keccak and secp256k1: the only code that touches an EVM key."""

import hashlib
from collections.abc import Callable

from btclib_secp256k1 import keys, recovery


def _openssl_keccak(data: bytes) -> bytes:
    return hashlib.new("keccak-256", data).digest()


def _portable_keccak(data: bytes) -> bytes:
    from Crypto.Hash import keccak as hasher

    return hasher.new(data=data, digest_bits=256).digest()


def _choose_keccak() -> Callable[[bytes], bytes]:
    """OpenSSL has Keccak from 3.2 on, which spares a cold send pycryptodome's slow import."""
    try:
        _openssl_keccak(b"")
    except ValueError:
        return _portable_keccak
    return _openssl_keccak


keccak = _choose_keccak()


def checksum(address: str) -> str:
    """Write a well-formed address in the mixed case of EIP-55."""
    digits = address[2:].lower()
    marks = keccak(digits.encode()).hex()
    return "0x" + "".join(
        [digit.upper() if mark > "7" else digit for digit, mark in zip(digits, marks, strict=False)]
    )


def sign_digest(key: bytes, digest: bytes) -> bytes:
    """Sign 32 bytes. Returns r, s and a recovery byte of 0 or 1."""
    signature, recovery_id = recovery.sign(digest, key)
    return signature + bytes([recovery_id])


def recover_address(digest: bytes, signature: bytes) -> str:
    """The address that made a signature of `sign_digest`. Raises ValueError if none did."""
    return _address_of(recovery.recover(digest, signature[:64], signature[64], compressed=False))


def _address_of(public_key: bytes) -> str:
    return checksum("0x" + keccak(public_key[1:])[-20:].hex())


class KeySigner:
    """A `Signer` that holds its key. An EVM signer's payload is a 32-byte digest."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self.address = _address_of(keys.pubkey_from_prvkey(key, compressed=False))

    def sign(self, payload: bytes) -> bytes:
        return sign_digest(self._key, payload)
