"""Paper's ERC-20 contracts, as code and storage that can be put on any simulated node."""

from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Literal, NamedTuple

from agent_sdk_evm.crypto import keccak

if TYPE_CHECKING:
    from agent_sdk_evm.networks import Network

type Style = Literal["plain", "tether", "wrapped"]

# As `contracts/ledger.vy` lays them out.
BALANCES_SLOT = 0
SUPPLY_SLOT = 2
DECIMALS_SLOT = 3
SYMBOL_SLOT = 4
NAME_SLOT = 6
LONGEST_SYMBOL = 32
LONGEST_NAME = 64


class Contract(NamedTuple):
    """Runtime code, and the storage that a constructor would have left."""

    code: bytes
    storage: dict[int, int]


@cache
def bytecode(name: str) -> bytes:
    """The compiled form of `contracts/NAME.vy`."""
    text = files("agent_sdk_evm.paper").joinpath(f"contracts/{name}.hex").read_text("ascii")
    return bytes.fromhex(text.removeprefix("0x"))


def is_ours(code: bytes) -> bool:
    return code in map(bytecode, ("plain", "tether", "wrapped"))


def token_contract(symbol: str, decimals: int, name: str = "", style: Style = "plain") -> Contract:
    """A token with no holders. "tether" has the quirks of Ethereum's USDT."""
    storage = {
        DECIMALS_SLOT: decimals,
        **_string(SYMBOL_SLOT, symbol, LONGEST_SYMBOL),
        **_string(NAME_SLOT, name or symbol, LONGEST_NAME),
    }
    return Contract(bytecode(style), storage)


def built_in_contracts(network: Network) -> dict[str, Contract]:
    """The network's built-in tokens, by address."""
    styles: dict[str | None, Style] = {network.wrapper: "wrapped"}
    if network.chain_id == 1:
        styles[network.addresses["USDT"]] = "tether"
    return {
        token.asset.address: token_contract(
            token.symbol, token.decimals, token.name, styles.get(token.asset.address, "plain")
        )
        for token in network.tokens[1:]
    }


def balance_slot(owner: str) -> int:
    """Where each of these tokens keeps a holder's balance."""
    return int.from_bytes(keccak(BALANCES_SLOT.to_bytes(32) + int(owner, 16).to_bytes(32)))


def _string(slot: int, text: str, longest: int) -> dict[int, int]:
    data = text.encode()[:longest].decode(errors="ignore").encode()
    words = [data[start : start + 32].ljust(32, b"\0") for start in range(0, len(data), 32)]
    return dict(enumerate([len(data), *map(int.from_bytes, words)], slot))
