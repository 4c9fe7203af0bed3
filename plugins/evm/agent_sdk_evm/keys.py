"""EVM keys as people paste them: 64 hex digits, or a recovery phrase. No error quotes either."""

import hmac
import re

from agent_sdk_core import InvalidRequestError
from agent_sdk_wallet.phrases import HARDENED, is_phrase, parse_path, seed_from_phrase

DEFAULT_PATH = "m/44'/60'/0'/0/0"
CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141


def parse_key(text: str, *, path: str | None = None, passphrase: str = "") -> bytes:
    """Return the 32 secret bytes. `path` and `passphrase` apply to a phrase."""
    if is_phrase(text):
        return derive(seed_from_phrase(text, passphrase), path or DEFAULT_PATH)
    if path or passphrase:
        raise _bad_key("is no recovery phrase, so it takes no path or passphrase. Leave them out")
    digits = "".join(text.split()).strip("\ufeff\"'").lower().removeprefix("0x")
    if not re.fullmatch("[0-9a-f]+", digits):
        raise _bad_key("must be 64 hex digits, with or without 0x, or a recovery phrase")
    if len(digits) != 64:
        hint = "That is the length of an address" if len(digits) == 40 else "Copy it again"
        raise _bad_key(f"has {len(digits)} hex digits, not 64. {hint}")
    if not 0 < int(digits, 16) < CURVE_ORDER:
        raise _bad_key("is outside the range of secp256k1. Copy it again")
    return bytes.fromhex(digits)


def derive(seed: bytes, path: str) -> bytes:
    """The private key at a BIP-32 path."""
    from btclib_secp256k1.keys import prvkey_tweak_add, pubkey_from_prvkey

    digest = hmac.digest(b"Bitcoin seed", seed, "sha512")
    key = digest[:32]
    for index in parse_path(path):
        parent = b"\0" + key if index >= HARDENED else pubkey_from_prvkey(key)
        digest = hmac.digest(digest[32:], parent + index.to_bytes(4), "sha512")
        key = bytes(prvkey_tweak_add(key, digest[:32]))
    return key


def _bad_key(cause: str) -> InvalidRequestError:
    return InvalidRequestError(f"The EVM key {cause}.", code="bad_key")
