"""The few ABI shapes that a plain send needs. The general coder is too slow to import for it."""

from agent_sdk_evm.crypto import checksum, keccak

WORD = 32


def topic(signature: str) -> str:
    return "0x" + keccak(signature.encode()).hex()


def selector(signature: str) -> str:
    return topic(signature)[:10]


TRANSFER = selector("transfer(address,uint256)")
APPROVE = selector("approve(address,uint256)")
ALLOWANCE = selector("allowance(address,address)")
BALANCE_OF = selector("balanceOf(address)")


def encode(function: str, *arguments: str | int) -> str:
    """Calldata for a selector whose arguments are addresses and unsigned integers."""
    numbers = (each if isinstance(each, int) else int(each, 16) for each in arguments)
    return function + "".join(f"{number:064x}" for number in numbers)


def party_and_amount(data: str, function: str) -> tuple[str, int] | None:
    """The arguments of `transfer` or `approve`, if `data` is exactly a call of that function."""
    if len(data) != 10 + 4 * WORD or not data.startswith(function + "0" * 24):
        return None
    return address_in(data[:74]), int(data[74:], 16)


def address_in(word: str) -> str:
    return checksum("0x" + word[-40:])


def word_at(data: bytes, offset: int) -> int:
    """Raises ValueError past the end."""
    if offset + WORD > len(data):
        raise ValueError("The data is too short.")
    return int.from_bytes(data[offset : offset + WORD])


def array_at(data: bytes, offset: int) -> list[int]:
    """The `uint256[]` that the word at `offset` points to. Raises ValueError."""
    start = word_at(data, offset)
    return [word_at(data, start + WORD * (1 + index)) for index in range(word_at(data, start))]


def text_in(data: bytes, limit: int) -> str:
    """A returned `string`, or the `bytes32` of older tokens. Empty if it is neither."""
    if len(data) != WORD:
        try:
            start = word_at(data, 0) + WORD
            data = data[start : start + word_at(data, start - WORD)]
        except ValueError:
            return ""
    return data.rstrip(b"\0")[: 4 * limit].decode(errors="replace")[:limit]
