"""EIP-712 hashing. It refuses what other libraries drop, pad or coerce."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agent_sdk_core import InvalidRequestError
from agent_sdk_evm.abi import atom, parse_bytes, parse_text
from agent_sdk_evm.crypto import keccak

type Types = Mapping[str, Sequence[Mapping[str, str]]]
type _Encoder = Callable[[Any], bytes]

DOMAIN = "EIP712Domain"
DOMAIN_FIELDS = (
    ("name", "string"),
    ("version", "string"),
    ("chainId", "uint256"),
    ("verifyingContract", "address"),
    ("salt", "bytes32"),
)
MOST_TYPES = 100
MOST_FIELDS = 200

# Hyperliquid, for one, has colons in the names of its types.
_NAME = re.compile(r"[A-Za-z_$][A-Za-z0-9_$:]{0,99}")
_TYPE = re.compile(rf"({_NAME.pattern})(\[([1-9][0-9]{{0,5}})?\]){{0,16}}")


class _Misfit(ValueError):
    """A value that its type does not allow. `place` grows as the error rises."""

    place = ""

    @classmethod
    def within(cls, step: str, error: ValueError) -> _Misfit:
        misfit = error if isinstance(error, _Misfit) else cls(str(error))
        misfit.place = step + misfit.place
        return misfit


def _malformed(message: str) -> InvalidRequestError:
    return InvalidRequestError(message, code="bad_typed_data")


class Schema:
    """Checked types. Keep one to hash many messages: each type is worked out once."""

    def __init__(self, types: Types) -> None:
        if len(types) > MOST_TYPES:
            raise _malformed(f"types has over {MOST_TYPES} types.")
        self.fields = {name: _read_fields(name, fields, types) for name, fields in types.items()}
        self._structs: dict[str, tuple[bytes, dict[str, _Encoder]]] = {}

    def declaration(self, name: str) -> str:
        """One type alone, such as "Person(string name,address wallet)"."""
        return f"{name}({','.join(f'{kind} {field}' for field, kind in self.fields[name].items())})"

    def encode_type(self, name: str) -> str:
        """A type's declaration, followed by those of the types that it uses."""
        used = [name]
        for each in used:
            bases = {kind.partition("[")[0] for kind in self.fields[each].values()}
            used += (bases & self.fields.keys()).difference(used)
        return "".join(map(self.declaration, [name, *sorted(used[1:])]))

    def hash_struct(self, name: str, value: Any, place: str = "message") -> bytes:
        """Raises `InvalidRequestError`, naming the field at fault."""
        if name not in self.fields:
            raise _malformed(f"primaryType is {name[:100]!r}, which types does not declare.")
        try:
            return self._hash(name, value)
        except _Misfit as misfit:
            raise _malformed(f"{place}{misfit.place} {misfit}.") from None

    def _hash(self, name: str, value: Any) -> bytes:
        if name not in self._structs:
            encoders = {field: self._encoder(kind) for field, kind in self.fields[name].items()}
            self._structs[name] = keccak(self.encode_type(name).encode()), encoders
        type_hash, encoders = self._structs[name]
        if not isinstance(value, Mapping):
            raise _Misfit(f"must be a dict with the fields of {name}")
        if value.keys() != encoders.keys():
            if extra := [str(key)[:100] for key in value if key not in encoders]:
                raise _Misfit(f"has {extra[0]!r}, which {name} lacks, so it would not be signed")
            raise _Misfit(f"lacks {next(field for field in encoders if field not in value)!r}")
        words = [type_hash]
        for field, encode in encoders.items():
            try:
                words.append(encode(value[field]))
            except ValueError as error:
                raise _Misfit.within(f".{field}", error) from None
        return keccak(b"".join(words))

    def _encoder(self, kind: str) -> _Encoder:
        if kind.endswith("]"):
            item, _, length = kind[:-1].rpartition("[")
            return _array_encoder(self._encoder(item), int(length) if length else None)
        if found := atom(kind):
            return found.encode
        if kind in ("string", "bytes"):
            parse = parse_text if kind == "string" else parse_bytes
            return lambda value: keccak(parse(value))
        return lambda value: self._hash(kind, value)


def _array_encoder(encode_item: _Encoder, length: int | None) -> _Encoder:
    def encode(values: Any) -> bytes:
        if not isinstance(values, list | tuple) or length not in (None, len(values)):
            raise ValueError(f"must be a list of exactly {length}" if length else "must be a list")
        words = []
        for index, value in enumerate(values):
            try:
                words.append(encode_item(value))
            except ValueError as error:
                raise _Misfit.within(f"[{index}]", error) from None
        return keccak(b"".join(words))

    return encode


def _is_built_in(name: str) -> bool:
    return bool(atom(name)) or name in ("string", "bytes")


def _read_fields(name: str, fields: Sequence[Mapping[str, str]], types: Types) -> dict[str, str]:
    if not _NAME.fullmatch(name) or _is_built_in(name):
        raise _malformed(f"types has {name[:100]!r}, which cannot be a struct's name.")
    if len(fields) > MOST_FIELDS:
        raise _malformed(f"types.{name} has over {MOST_FIELDS} fields.")
    found: dict[str, str] = {}
    for index, field in enumerate(fields):
        place = f"types.{name}[{index}]"
        if field.keys() != {"name", "type"}:
            raise _malformed(f"{place} must have a name and a type, and nothing else.")
        if not _NAME.fullmatch(field["name"]) or field["name"] in found:
            raise _malformed(f"{place} has a name that is malformed, or used twice.")
        match = _TYPE.fullmatch(field["type"])
        if not match or not (match[1] in types or _is_built_in(match[1])):
            raise _malformed(
                f"{place} has the type {field['type'][:100]!r}, which is neither declared nor "
                "built in. Write sizes in full, as in uint256."
            )
        found[field["name"]] = field["type"]
    return found


def domain_separator(domain: Mapping[str, Any], types: Types | None = None) -> bytes:
    """The domain's hash. Without an `EIP712Domain` in `types`, its fields are the standard ones."""
    declared = (types or {}).get(DOMAIN)
    if declared is None:
        declared = [{"name": name, "type": kind} for name, kind in DOMAIN_FIELDS if name in domain]
    schema = Schema({DOMAIN: declared})
    if odd := [field for field in schema.fields[DOMAIN].items() if field not in DOMAIN_FIELDS]:
        raise _malformed(f"types.{DOMAIN} has `{odd[0][1]} {odd[0][0]}`, which EIP-712 lacks.")
    return schema.hash_struct(DOMAIN, domain, "domain")


def typed_digest(separator: bytes, struct_hash: bytes) -> bytes:
    """What is signed."""
    return keccak(b"\x19\x01" + separator + struct_hash)


def hash_typed_data(
    domain: Mapping[str, Any], types: Types, primary_type: str, message: Mapping[str, Any]
) -> bytes:
    """The digest of one message. For many, keep a `Schema` and the `domain_separator`."""
    struct_hash = Schema(types).hash_struct(primary_type, message)
    return typed_digest(domain_separator(domain, types), struct_hash)
