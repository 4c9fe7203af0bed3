"""The contract ABI: strict about what it encodes, bounded in what it decodes, quick to import."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from agent_sdk_core import InvalidRequestError
from agent_sdk_evm.addresses import checksum, parse_address
from agent_sdk_evm.crypto import keccak

WORD = 32
LONGEST_SIGNATURE = 4_096
DEEPEST_TYPE = 16

_INTEGER = re.compile(r"-?([0-9]{1,78}|0[xX][0-9a-fA-F]{1,64})")
_SIZED = re.compile(r"(u?int|bytes)([1-9][0-9]{0,2})")
_NAME = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")
_TOKEN = re.compile(r"[A-Za-z0-9_$]+|\[[0-9]*\]|\S")
_ALIASES = {"uint": "uint256", "int": "int256"}
_MODIFIERS = frozenset({"external", "public", "view", "pure", "payable", "returns"})

_checksummed = lru_cache(maxsize=1024)(parse_address)


def parse_integer(value: object) -> int:
    """Read an int, or a string of decimal or 0x digits. Raises ValueError."""
    if isinstance(value, str) and _INTEGER.fullmatch(text := value.strip()):
        return int(text, 16 if "x" in text.lower() else 10)
    if not isinstance(value, int) or isinstance(value, bool):
        raise ValueError("must be an int or a string of digits, never a float or a fraction")
    return value


def parse_bytes(value: object) -> bytes:
    """Read bytes, or their hex digits after 0x. Raises ValueError."""
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, str) and (text := value.strip())[:2].lower() == "0x":
        try:
            return bytes.fromhex(text[2:])
        except ValueError:
            pass
    raise ValueError("must be bytes, or 0x and an even number of hex digits")


def parse_text(value: object) -> bytes:
    """A string in UTF-8. Raises ValueError."""
    if not isinstance(value, str):
        raise ValueError("must be a string")
    try:
        return value.encode()
    except UnicodeEncodeError:
        raise ValueError("has half of a surrogate pair, which UTF-8 cannot hold") from None


class Atom(NamedTuple):
    """A type that fills one word. Both functions raise ValueError."""

    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]


def _encode_address(value: object) -> bytes:
    try:
        address = _checksummed(value, "is no address: it") if isinstance(value, str) else None
    except InvalidRequestError as error:
        raise ValueError(error.message.rstrip(".")) from None
    if address is None:
        raise ValueError("must be an address, as a string")
    return bytes.fromhex(address[2:]).rjust(WORD, b"\0")


def _encode_bool(value: object) -> bytes:
    if not isinstance(value, bool):
        raise ValueError("must be True or False")
    return value.to_bytes(WORD)


def _integer_atom(bits: int, *, signed: bool) -> Atom:
    lowest, limit = (-(1 << bits - 1), 1 << bits - 1) if signed else (0, 1 << bits)

    def fitting(number: int) -> int:
        if not lowest <= number < limit:
            raise ValueError(f"does not fit {'int' if signed else 'uint'}{bits}")
        return number

    return Atom(
        lambda value: fitting(parse_integer(value)).to_bytes(WORD, signed=signed),
        lambda word: fitting(int.from_bytes(word, signed=signed)),
    )


def _bytes_atom(size: int) -> Atom:
    def encode(value: object) -> bytes:
        if len(data := parse_bytes(value)) != size:
            raise ValueError(f"must be exactly {size} bytes, not {len(data)}")
        return data.ljust(WORD, b"\0")

    return Atom(encode, lambda word: word[:size])


@lru_cache(maxsize=128)
def atom(name: str) -> Atom | None:
    """The one-word type of that canonical name, if there is one."""
    if name == "address":
        narrow = _integer_atom(160, signed=False).decode
        return Atom(_encode_address, lambda word: checksum(f"0x{narrow(word):040x}"))
    if name == "bool":
        bit = _integer_atom(1, signed=False).decode
        return Atom(_encode_bool, lambda word: bool(bit(word)))
    if not (match := _SIZED.fullmatch(name)):
        return None
    kind, size = match[1], int(match[2])
    if kind == "bytes":
        return _bytes_atom(size) if size <= WORD else None
    return _integer_atom(size, signed=kind == "int") if size % 8 == 0 and size <= 256 else None


@dataclass(frozen=True, slots=True)
class _Type:
    """An atom, `bytes` or `string`; a tuple of `parts`; or an array of `item`."""

    name: str
    # What it takes up in place, or None if it is reached through an offset.
    size: int | None
    parts: tuple[_Type, ...] = ()
    item: _Type | None = None
    length: int | None = None


def _tuple_of(parts: Sequence[_Type]) -> _Type:
    sizes = [part.size for part in parts]
    size = None if None in sizes else sum(filter(None, sizes))
    return _Type(f"({','.join(part.name for part in parts)})", size, tuple(parts))


def _parse_type(tokens: list[str], depth: int) -> _Type:
    """Take one type, and any name after it, from the end of `tokens`."""
    if tokens[-1] == "(":
        found = _parse_tuple(tokens, depth + 1)
        if not found.parts:
            raise ValueError("it has an empty tuple")
    else:
        name = _ALIASES.get(tokens[-1], tokens[-1])
        if not atom(name) and name not in ("bytes", "string"):
            raise ValueError(f"{name!r} is not an ABI type")
        tokens.pop()
        found = _Type(name, WORD if atom(name) else None)
    while tokens[-1].startswith("["):
        suffix, depth = tokens.pop(), depth + 1
        length = None if suffix == "[]" else int(suffix[1:-1] or 0)
        if length == 0 or depth > DEEPEST_TYPE:
            raise ValueError(f"an array is empty, or nested over {DEEPEST_TYPE} deep")
        name = f"{found.name}[{length or ''}]"
        found = _Type(name, length and found.size and length * found.size, (), found, length)
    while _NAME.fullmatch(tokens[-1]):
        if atom(_ALIASES.get(word := tokens.pop(), word)) or word in ("bytes", "string"):
            raise ValueError(f"a comma is missing before {word!r}")
    return found


def _parse_tuple(tokens: list[str], depth: int) -> _Type:
    if depth > DEEPEST_TYPE:
        raise ValueError(f"it is nested over {DEEPEST_TYPE} deep")
    if tokens.pop() != "(":
        raise ValueError("a parenthesis is missing")
    parts: list[_Type] = []
    while tokens[-1] != ")":
        if parts and tokens.pop() != ",":
            raise ValueError("a comma or parenthesis is missing")
        parts.append(_parse_type(tokens, depth))
    tokens.pop()
    return _tuple_of(parts)


@lru_cache(maxsize=512)
def _parse_signature(text: str) -> tuple[str, bytes, _Type, _Type | None]:
    if len(text) > LONGEST_SIGNATURE:
        raise ValueError(f"it is over {LONGEST_SIGNATURE:,} characters")
    tokens = ["", *reversed(_TOKEN.findall(text.strip().removeprefix("function ").rstrip(";")))]
    if not _NAME.fullmatch(name := tokens.pop()):
        raise ValueError("it has no name")
    inputs = _parse_tuple(tokens, 0)
    while tokens[-1] in _MODIFIERS:
        tokens.pop()
    outputs = _parse_tuple(tokens, 0) if tokens[-1] else None
    if tokens[-1]:
        raise ValueError("it goes on after its return types")
    return name + inputs.name, keccak(f"{name}{inputs.name}".encode())[:4], inputs, outputs


def _encode(kind: _Type, value: Any, place: str) -> bytes:
    if kind.parts or kind.item:
        return _encode_list(kind, value, place)
    try:
        if found := atom(kind.name):
            return found.encode(value)
        data = parse_text(value) if kind.name == "string" else parse_bytes(value)
    except ValueError as error:
        raise InvalidRequestError(f"{place} {error}.", code="bad_argument") from None
    return len(data).to_bytes(WORD) + data + bytes(-len(data) % WORD)


def _encode_list(kind: _Type, values: Any, place: str) -> bytes:
    length = kind.length if kind.item else len(kind.parts)
    if not isinstance(values, list | tuple) or length not in (None, len(values)):
        count = "" if length is None else f" of {length}"
        raise InvalidRequestError(
            f"{place} must be a list{count}, for {kind.name}.", code="bad_argument"
        )
    parts = [kind.item] * len(values) if kind.item else kind.parts
    heads = [len(values).to_bytes(WORD)] if length is None else []
    tails, offset = [], sum(part.size or WORD for part in parts)
    for index, (part, value) in enumerate(zip(parts, values, strict=True)):
        encoded = _encode(part, value, f"{place}[{index}]")
        heads.append(encoded if part.size else offset.to_bytes(WORD))
        if not part.size:
            tails.append(encoded)
            offset += len(encoded)
    return b"".join(heads + tails)


class _Reader:
    """Reads no more than the data holds, so offsets that overlap cannot blow a reply up."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._unread = len(data)

    def _take(self, start: int, size: int) -> bytes:
        self._unread -= size
        if start + size > len(self._data) or self._unread < 0:
            raise ValueError("is too short")
        return self._data[start : start + size]

    def _number(self, start: int) -> int:
        return int.from_bytes(self._take(start, WORD))

    def read(self, kind: _Type, start: int) -> Any:
        if found := atom(kind.name):
            return found.decode(self._take(start, WORD))
        if kind.name in ("bytes", "string"):
            data = self._take(start + WORD, self._number(start))
            return data.decode(errors="replace") if kind.name == "string" else data
        length = kind.length if kind.item else len(kind.parts)
        if length is None:
            length, start = self._number(start), start + WORD
        values, head = [], start
        for index in range(length):
            part = kind.item or kind.parts[index]
            values.append(self.read(part, head if part.size else start + self._number(head)))
            head += part.size or WORD
        return values if kind.item else tuple(values)


class Function:
    """A signature such as "balanceOf(address)(uint256)". Solidity's own spelling works too."""

    def __init__(self, signature: str) -> None:
        try:
            self.signature, self.selector, self._inputs, self._outputs = _parse_signature(signature)
        except (ValueError, IndexError) as error:
            cause = error if isinstance(error, ValueError) else "it ends too soon"
            raise InvalidRequestError(
                f"The signature {signature[:100]!r} cannot be read: {cause}. "
                "Write it like 'balanceOf(address)(uint256)'.",
                code="bad_signature",
            ) from None

    @property
    def returns(self) -> str | None:
        """The return types, in parentheses, if the signature gives them."""
        return self._outputs.name if self._outputs else None

    def encode(self, arguments: Sequence[Any]) -> bytes:
        """The calldata. Raises `InvalidRequestError`, naming the argument at fault."""
        return self.selector + _encode_list(self._inputs, arguments, "args")

    def decode_arguments(self, calldata: bytes) -> tuple[Any, ...]:
        """The reverse of `encode`. Raises ValueError."""
        if calldata[:4] != self.selector:
            raise ValueError(f"is not a call of {self.signature}")
        return tuple(_Reader(calldata[4:]).read(self._inputs, 0))

    def decode(self, output: bytes) -> Any:
        """One value, a tuple of several, or with no return types the bytes. Raises ValueError."""
        if self._outputs is None:
            return output
        values = _Reader(output).read(self._outputs, 0)
        return values[0] if len(values) == 1 else values
