"""Polymarket's tokens. The entry module uses these, so nothing heavy is imported here."""

from collections.abc import Iterable

from agent_sdk_core import Asset, Token

NETWORK = "ethereum:137"
CHAIN_ID = 137

CTF = "0x4D97DCd97eC945f40cF65F87097ACe5EA0476045"
POSITION_MANAGER = "0x006F54F7f9A22e0000CC2AB60031000000ae9fEF"
PUSD = Asset(NETWORK, "0xC011a7E12a19f7B1f670d46F03B03f3342E82DFB")
USDCE = Asset(NETWORK, "0x2791Bca1f2de4661ED88A30C99A7a9449Aa84174")
PUSD_TOKEN = Token(PUSD, "pUSD", 6, "ERC20", "Polymarket USD")
USDCE_TOKEN = Token(USDCE, "USDC.e", 6, "ERC20", "Bridged USDC")

# In the plugin's state: a simulated session's shares, and the live keys that have an account.
PAPER_SHARES_KEY = "paper/shares"
ACCOUNT_KEY = "account/{address}"

# Bits 40 to 103 are zero in the id of a V2 position.
V2_RESERVED_BITS = (2**64 - 1) << 40


def is_v2(token_id: str) -> bool:
    return not int(token_id) & V2_RESERVED_BITS


def share_asset(token_id: str) -> Asset:
    return Asset(NETWORK, POSITION_MANAGER if is_v2(token_id) else CTF, token_id)


def share_token(token_id: str) -> Token:
    return Token(share_asset(token_id), "POLYMARKET", 6, "ERC1155", "Polymarket share")


def share_id(network: str, address: str, token_id: str | None) -> str | None:
    """The token id, if these name a Polymarket share."""
    ledgers = (CTF.lower(), POSITION_MANAGER.lower())
    return token_id if network == NETWORK and address.lower() in ledgers else None


def share_ids(assets: Iterable[Asset]) -> list[str]:
    return [found for a in assets if (found := share_id(a.network, a.address, a.token_id))]
