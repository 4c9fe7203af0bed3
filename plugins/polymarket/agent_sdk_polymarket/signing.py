"""What Polymarket has a key sign: orders, log-ins and relayer batches; and its HMAC."""

import base64
import hmac
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from agent_sdk_core import Signer, conceal
from agent_sdk_evm.typed_data import Schema, domain_separator, typed_digest
from agent_sdk_polymarket.accounts import DEPOSIT_FACTORY, Account
from agent_sdk_polymarket.assets import CHAIN_ID
from agent_sdk_polymarket.contracts import EXCHANGE_V3, WalletCall, exchange_for
from agent_sdk_polymarket.pricing import Terms

ATTESTATION = "This message attests that I control the given wallet"
ZERO = "0x" + "00" * 32
STRUCTS = {
    "Order": "uint256 salt,address maker,address signer,uint256 tokenId,uint256 makerAmount,"
    "uint256 takerAmount,uint8 side,uint8 signatureType,uint256 timestamp,bytes32 metadata,"
    "bytes32 builder",
    "TypedDataSign": "Order contents,string name,string version,uint256 chainId,"
    "address verifyingContract,bytes32 salt",
    "Batch": "address wallet,uint256 nonce,uint256 deadline,Call[] calls",
    "Call": "address target,uint256 value,bytes data",
    "ClobAuth": "address address,string timestamp,uint256 nonce,string message",
}
SCHEMA = Schema(
    {
        struct: [{"type": kind, "name": name} for kind, name in map(str.split, fields.split(","))]
        for struct, fields in STRUCTS.items()
    }
)


def compact(body: Any) -> str:
    return json.dumps(body, separators=(",", ":"))


@cache
def _exchange_domain(exchange: str) -> bytes:
    version = "3" if exchange == EXCHANGE_V3 else "2"
    return domain_separator(_domain("Polymarket CTF Exchange", version, exchange))


def _domain(name: str, version: str, contract: str) -> dict[str, Any]:
    return {"name": name, "version": version, "chainId": CHAIN_ID, "verifyingContract": contract}


def _sign(signer: Signer, digest: bytes) -> bytes:
    signature = signer.sign(digest)
    return signature[:64] + bytes([signature[64] + 27])


def sign_order(
    signer: Signer, account: Account, terms: Terms, salt: int, milliseconds: int
) -> tuple[str, dict[str, Any]]:
    """The order's id, and the body to post, all but its `owner`."""
    domain = _exchange_domain(exchange_for(terms.token_id, terms.neg_risk))
    order = {
        "builder": ZERO,
        "maker": account.wallet,
        "makerAmount": str(terms.gives),
        "metadata": ZERO,
        "salt": salt,
        "side": int(terms.side == "SELL"),
        "signatureType": account.signature_type,
        "signer": account.wallet if account.kind == "deposit" else account.key,
        "takerAmount": str(terms.takes),
        "timestamp": str(milliseconds),
        "tokenId": terms.token_id,
    }
    struct = SCHEMA.hash_struct("Order", order)
    order_id = typed_digest(domain, struct)
    if account.kind == "deposit":
        # ERC-7739: the wallet rebuilds the digest from what follows the signature.
        wrapped = {"contents": order, "salt": ZERO, **_domain("DepositWallet", "1", account.wallet)}
        signature = _sign(
            signer, typed_digest(domain, SCHEMA.hash_struct("TypedDataSign", wrapped))
        )
        declaration = SCHEMA.declaration("Order").encode()
        signature += domain + struct + declaration + len(declaration).to_bytes(2)
    else:
        signature = _sign(signer, order_id)
    order |= {
        "expiration": str(terms.expiration),
        "side": terms.side,
        "signature": "0x" + signature.hex(),
    }
    body = {
        "deferExec": False,
        "order": dict(sorted(order.items())),
        "orderType": terms.order_type,
        "owner": None,
    }
    return "0x" + order_id.hex(), body | ({"postOnly": True} if terms.post_only else {})


def sign_batch(
    signer: Signer, account: Account, calls: Sequence[WalletCall], nonce: int, deadline: int
) -> tuple[str, dict[str, Any]]:
    """A deposit wallet's batch: its digest, and the body for the relayer."""
    batch = {
        "deadline": str(deadline),
        "calls": [{"target": target, "value": "0", "data": data} for target, data in calls],
    }
    digest = typed_digest(
        domain_separator(_domain("DepositWallet", "1", account.wallet)),
        SCHEMA.hash_struct("Batch", {"wallet": account.wallet, "nonce": nonce, **batch}),
    )
    return "0x" + digest.hex(), {
        "type": "WALLET",
        "from": account.key,
        "to": DEPOSIT_FACTORY,
        "nonce": str(nonce),
        "signature": "0x" + _sign(signer, digest).hex(),
        "metadata": "",
        "depositWalletParams": {"depositWallet": account.wallet, **batch},
    }


def login_headers(signer: Signer, now: int, nonce: int = 0) -> dict[str, str]:
    """Proof of the key, for which the CLOB hands out credentials."""
    domain = domain_separator({"name": "ClobAuthDomain", "version": "1", "chainId": CHAIN_ID})
    login = {"address": signer.address, "timestamp": str(now), "nonce": nonce}
    digest = typed_digest(domain, SCHEMA.hash_struct("ClobAuth", login | {"message": ATTESTATION}))
    return {
        "POLY_ADDRESS": signer.address,
        "POLY_NONCE": str(nonce),
        "POLY_SIGNATURE": "0x" + _sign(signer, digest).hex(),
        "POLY_TIMESTAMP": str(now),
    }


@dataclass(frozen=True, slots=True)
class Credentials:
    """An API key of the CLOB, or a builder key for the relayer."""

    key: str = field(repr=False)
    secret: str = field(repr=False)
    passphrase: str = field(repr=False)

    def __post_init__(self) -> None:
        for part in (self.key, self.secret, self.passphrase):
            conceal(part)

    def headers(self, prefix: str, now: int, method: str, path: str, body: str) -> dict[str, str]:
        message = f"{now}{method}{path}{body}".encode()
        digest = hmac.digest(base64.urlsafe_b64decode(self.secret + "=="), message, "sha256")
        return {
            f"{prefix}_API_KEY": self.key,
            f"{prefix}_PASSPHRASE": self.passphrase,
            f"{prefix}_SIGNATURE": base64.urlsafe_b64encode(digest).decode(),
            f"{prefix}_TIMESTAMP": str(now),
        }
