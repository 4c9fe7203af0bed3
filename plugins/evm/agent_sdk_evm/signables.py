"""Reads a request of `sign_message` into its digest, and what a signature of that allows."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, PlainValidator

from agent_sdk_core import (
    Effects,
    InvalidRequestError,
    Moment,
    RefusedError,
    Request,
    explain,
    family_name,
    printable,
    redact,
)
from agent_sdk_evm.abi import parse_bytes, parse_integer, parse_text
from agent_sdk_evm.crypto import keccak
from agent_sdk_evm.networks import FAMILY, find_network
from agent_sdk_evm.permits import effects_of, is_one_payment
from agent_sdk_evm.typed_data import DOMAIN, Schema, domain_separator, typed_digest

SHOWN_CHARACTERS = 1_000

type _ChainId = Annotated[int, PlainValidator(parse_integer, json_schema_input_type=int | str)]


class PlainData(Request):
    """An EIP-191 message: text, or bytes."""

    message: Any
    encoding: Literal["text", "hex"] | None = None
    allow_hash: bool = False


class TypedData(Request):
    """An EIP-712 message."""

    domain: dict[str, Any]
    types: dict[str, list[dict[str, str]]]
    primary_type: str
    message: dict[str, Any]


class SignRequest(Request):
    """Give `request`, or its three fields in its place."""

    network: str | None = None
    request: SignRequest | None = None
    message_type: Literal["eip191", "eip712"] | None = None
    chain_id: _ChainId | None = None
    data: dict[str, Any] | None = None
    # A note for the history, and for the person who approves.
    message: str | None = None
    expires_at: Moment | None = None


class Signable(BaseModel):
    """A checked message, reduced to its digest and what that digest allows."""

    network: str
    digest: str
    summary: str
    effects: Effects = Effects()
    # Set where signing again under a new nonce would pay again.
    payment: str | None = None


def read_request(given: SignRequest) -> Signable:
    inner, place = (given.request, "request.request") if given.request else (given, "request")
    if given.request and (
        given.model_fields_set & {"message_type", "chain_id", "data"}
        or inner.model_fields_set - {"message_type", "chain_id", "data"}
    ):
        raise InvalidRequestError(
            "messageType, chainId and data go inside request, and every other key beside it."
        )
    if inner.message_type is None or inner.data is None:
        raise InvalidRequestError(f"{place} needs messageType ('eip191' or 'eip712') and data.")
    try:
        if inner.message_type == "eip191":
            network = _network(given.network, inner.chain_id, None) or f"{FAMILY}:1"
            return _plain(network, PlainData.model_validate(inner.data))
        typed = TypedData.model_validate(inner.data)
    except ValueError as error:
        raise InvalidRequestError(explain(error, f"{place}.data")) from None
    return _typed(given.network, inner.chain_id, typed)


def _network(named: str | None, chain_id: int | None, domain_chain_id: Any) -> str | None:
    """The one network that the request names, in any of its three places."""
    if named is not None and family_name(named) != FAMILY:
        raise InvalidRequestError(
            f"Only EVM networks sign messages, and {named[:60]!r} is none.", code="unknown_network"
        )
    places = {"network": named and "".join(named.split()).lower()} | {
        place: f"{FAMILY}:{parse_integer(number)}"
        for place, number in (("chainId", chain_id), ("domain.chainId", domain_chain_id))
        if number is not None
    }
    names = {place: find_network(name).name for place, name in places.items() if name}
    if len(set(names.values())) > 1:
        listed = ", ".join(f"{place} is {name}" for place, name in names.items())
        raise InvalidRequestError(f"The chains differ: {listed}.", code="wrong_chain")
    return next(iter(names.values()), None)


def _plain(network: str, data: PlainData) -> Signable:
    payload = _payload(data)
    text = payload.decode(errors="replace")
    is_text = "\ufffd" not in text and "".join(text.split()).isprintable()
    is_text |= isinstance(data.message, str) and data.encoding != "hex" and len(payload) != 32
    if not is_text and len(payload) == 32 and not data.allow_hash:
        raise RefusedError(
            "The message is a bare hash, which can stand for any order or transaction. Sign its "
            "typed data, or set allowHash in data.",
            code="bare_hash",
        )
    digest = keccak(b"\x19Ethereum Signed Message:\n%d%b" % (len(payload), payload))
    return Signable(
        network=network,
        digest="0x" + digest.hex(),
        summary=_shown(f"Sign the message {text!r}" if is_text else f"Sign 0x{payload.hex()}"),
        effects=Effects(unknown=None if is_text else "it signs bytes that are not text"),
    )


def _payload(data: PlainData) -> bytes:
    message = data.message
    try:
        if data.encoding == "hex" or isinstance(message, bytes):
            return parse_bytes(message)
        payload = parse_text(message)
    except ValueError as error:
        raise InvalidRequestError(f"data.message {error}.") from None
    digits = message[2:].lower()
    if (
        message[:2] == "0x"
        and digits
        and not digits.strip("0123456789abcdef")
        and not data.encoding
    ):
        raise InvalidRequestError(
            "data.message could be text or the hex of bytes, which sign differently. Set "
            "data.encoding to 'text' or 'hex'.",
            code="ambiguous_message",
        )
    return payload


def _typed(named: str | None, chain_id: int | None, data: TypedData) -> Signable:
    domain, primary, message = data.domain, data.primary_type, data.message
    if primary == DOMAIN:
        raise InvalidRequestError(f"primaryType cannot be {DOMAIN}.", code="bad_typed_data")
    schema, separator = Schema(data.types), domain_separator(domain, data.types)
    digest = typed_digest(separator, schema.hash_struct(primary, message))
    if (network := _network(named, chain_id, domain.get("chainId"))) is None:
        raise InvalidRequestError("The request needs a chainId, since its domain has none.")
    effects = effects_of(network, domain, schema, primary, message)
    content = json.dumps([domain, message], default=_as_json, ensure_ascii=False)[1:-1]
    return Signable(
        network=network,
        digest="0x" + digest.hex(),
        summary=_shown(f"Sign {primary}: {content}"),
        effects=effects,
        payment=separator.hex() if effects.outflows and is_one_payment(schema, primary) else None,
    )


def _as_json(value: Any) -> Any:
    return "0x" + bytes(value).hex() if isinstance(value, bytes | bytearray) else dict(value)


def _shown(text: str) -> str:
    text = redact(text)
    return printable(text[:SHOWN_CHARACTERS]) + ("…" if len(text) > SHOWN_CHARACTERS else "")
