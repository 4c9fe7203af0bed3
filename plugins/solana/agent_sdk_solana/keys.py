"""Keys in the forms that Solana wallets export, and a signer that holds one."""

import hmac
import json
import re

from solders.keypair import Keypair

from agent_sdk_core import InvalidRequestError
from agent_sdk_wallet.phrases import HARDENED, is_phrase, parse_path, seed_from_phrase

# The first account of Phantom, Solflare and Backpack.
DEFAULT_PATH = "m/44'/501'/0'/0'"
# In place of a path: `solana-keygen` derives nothing, and takes the start of the seed.
KEYGEN_PATH = "solana-keygen"

_ADDRESS = re.compile(r"[1-9A-HJ-NP-Za-km-z]{32,44}")


class KeySigner:
    """Signs a serialised message with ed25519."""

    def __init__(self, key: bytes) -> None:
        self._keypair = Keypair.from_seed(key)
        self.address = str(self._keypair.pubkey())

    def sign(self, payload: bytes) -> bytes:
        return bytes(self._keypair.sign_message(payload))


def format_key(key: bytes) -> str:
    return str(Keypair.from_seed(key))


def parse_key(text: str, path: str | None, passphrase: str) -> bytes:
    """Read base58, a JSON key file or a phrase into the 32 secret bytes."""
    text = text.removeprefix("\ufeff").strip()
    if is_phrase(text):
        return derive(seed_from_phrase(text, passphrase), path or DEFAULT_PATH)
    if path or passphrase:
        raise _bad_key("is no phrase, so it takes no path or passphrase")
    return _keypair(text).secret()


def derive(seed: bytes, path: str) -> bytes:
    """Derive an ed25519 key by SLIP-10."""
    if path.strip().lower() == KEYGEN_PATH:
        return seed[:32]
    indexes = parse_path(path)
    if any(index < HARDENED for index in indexes):
        raise InvalidRequestError(
            f"Each level of a Solana path is hardened, as in {DEFAULT_PATH}. For a phrase from "
            f"solana-keygen, give the path {KEYGEN_PATH}.",
            code="bad_path",
        )
    node = hmac.digest(b"ed25519 seed", seed, "sha512")
    for index in indexes:
        node = hmac.digest(node[32:], b"\0" + node[:32] + index.to_bytes(4), "sha512")
    return node[:32]


def _keypair(text: str) -> Keypair:
    if _ADDRESS.fullmatch(text):
        raise _bad_key("is base58 of about 32 bytes, so probably an address")
    try:
        if text.startswith("["):
            return Keypair.from_bytes(bytes(json.loads(text)))
        return Keypair.from_base58_string("".join(text.split()).strip("\"'")[:100])
    except ValueError, TypeError, RecursionError:
        form = "plain JSON of 64 numbers from 0 to 255" if text.startswith("[") else "whole base58"
        raise _bad_key(f"is not {form}, or its two halves do not match") from None


def _bad_key(cause: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"The Solana key {cause}. Give base58 of 64 bytes, a JSON list of 64 numbers, or a phrase.",
        code="bad_key",
    )
