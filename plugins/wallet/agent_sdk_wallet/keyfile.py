"""Version 3 key files (Web3 Secret Storage), which geth, Foundry and MetaMask also open."""

import hashlib
import hmac
import json
import secrets
import unicodedata
import uuid
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BaseModel, Field, ValidationError

from agent_sdk_core import ConfigurationError, explain

# geth's standard cost: about a second and 256 MiB.
SCRYPT = {"n": 2**18, "r": 8, "p": 1, "dklen": 32}
# A file cannot ask for more than four times that.
MAX_SCRYPT_COST = 2**23
MAX_PBKDF2_ROUNDS = 10_000_000


def _hex(text: str) -> str:
    digits = text.lower().removeprefix("0x")
    try:
        bytes.fromhex(digits)
    except ValueError:
        raise ValueError("must be hex digits") from None
    return digits


Hex = Annotated[str, AfterValidator(_hex)]


class _Derivation(BaseModel):
    salt: Hex
    dklen: int = Field(ge=32, le=64)
    n: int = Field(0, ge=0)
    r: int = Field(0, ge=0)
    p: int = Field(0, ge=0)
    c: int = Field(0, ge=0, le=MAX_PBKDF2_ROUNDS)
    prf: Literal["hmac-sha256"] = "hmac-sha256"


class _CipherParameters(BaseModel):
    iv: Hex = Field(min_length=32, max_length=34)


class _Secret(BaseModel):
    cipher: Literal["aes-128-ctr"]
    cipherparams: _CipherParameters
    ciphertext: Hex
    kdf: Literal["scrypt", "pbkdf2"]
    kdfparams: _Derivation
    mac: Hex


class KeyFile(BaseModel):
    """An encrypted key. `family` is our one addition to the format."""

    version: Literal[3]
    crypto: _Secret = Field(validation_alias=AliasChoices("crypto", "Crypto"))
    address: str | None = None
    family: str = "ethereum"

    def decrypt(self, password: str) -> bytes:
        """Return the 32 secret bytes."""
        secret = self.crypto
        ciphertext = bytes.fromhex(secret.ciphertext)
        # Tools differ: geth takes a password as typed, and ethers normalises it.
        for spelling in dict.fromkeys([password, unicodedata.normalize("NFKC", password)]):
            derived = _derive(spelling, secret.kdf, secret.kdfparams)
            if hmac.compare_digest(_mac(derived, ciphertext), secret.mac):
                key = _aes(derived, bytes.fromhex(secret.cipherparams.iv), ciphertext)
                if len(key) > 32:
                    raise damaged(f"Its key has {len(key)} bytes, not 32.")
                # Early tools dropped a key's leading zeros.
                return key.rjust(32, b"\0")
        raise ConfigurationError(
            "The password is wrong, or the key file was altered. Check the password, which "
            "AGENT_SDK_PASSWORD or AGENT_SDK_PASSWORD_FILE may hold.",
            code="wrong_password",
        )


def parse_key_file(text: str) -> KeyFile:
    try:
        return KeyFile.model_validate_json(text)
    except ValidationError as error:
        raise damaged(explain(error, "file")) from None


def damaged(cause: str) -> ConfigurationError:
    return ConfigurationError(
        f"The key file is damaged, or not of version 3: {cause} Restore it from a copy.",
        code="damaged_keystore",
    )


def encrypt(key: bytes, password: str, *, family: str, address: str) -> str:
    """Write a key file."""
    parameters: dict[str, Any] = {**SCRYPT, "salt": secrets.token_hex(32)}
    derived = _derive(password, "scrypt", _Derivation(**parameters))
    iv = secrets.token_bytes(16)
    ciphertext = _aes(derived, iv, key)
    secret = {
        "cipher": "aes-128-ctr",
        "cipherparams": {"iv": iv.hex()},
        "ciphertext": ciphertext.hex(),
        "kdf": "scrypt",
        "kdfparams": parameters,
        "mac": _mac(derived, ciphertext),
    }
    if family == "ethereum":
        owner = {"address": address.removeprefix("0x").lower()}
    else:
        owner = {"address": address, "family": family}
    return json.dumps({"version": 3, "id": str(uuid.uuid4()), **owner, "crypto": secret})


def _derive(password: str, kdf: str, given: _Derivation) -> bytes:
    from Crypto.Protocol.KDF import scrypt

    secret, salt = password.encode(errors="surrogateescape"), bytes.fromhex(given.salt)
    if kdf == "pbkdf2" and given.c:
        return hashlib.pbkdf2_hmac("sha256", secret, salt, given.c, given.dklen)
    usable = kdf == "scrypt" and given.n > 1 and given.n.bit_count() == 1
    if not (usable and 0 < given.n * given.r * given.p <= MAX_SCRYPT_COST):
        raise damaged("Its kdfparams are incomplete, or ask for more than 1 GiB of work.")
    # hashlib's scrypt refuses the format's own example, whose n is large for its r.
    derived: Any = scrypt(secret, salt, given.dklen, given.n, given.r, given.p)  # type: ignore[arg-type]
    return bytes(derived)


def _mac(derived: bytes, ciphertext: bytes) -> str:
    from Crypto.Hash import keccak

    return keccak.new(data=derived[16:32] + ciphertext, digest_bits=256).hexdigest()


def _aes(derived: bytes, iv: bytes, data: bytes) -> bytes:
    """Encrypt or decrypt: in counter mode they are the same."""
    from Crypto.Cipher import AES

    return AES.new(derived[:16], AES.MODE_CTR, nonce=b"", initial_value=iv).encrypt(data)
