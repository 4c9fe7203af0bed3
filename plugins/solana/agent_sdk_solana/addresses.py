"""Solana addresses: those that people write, and those that every cluster has."""

from solders.pubkey import Pubkey

from agent_sdk_core import InvalidRequestError

NETWORK = "solana"

# The System program's address also stands for SOL.
SYSTEM = "11111111111111111111111111111111"
TOKEN = "TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA"
TOKEN_2022 = "TokenzQdBNbLqP5VEhdkAS6EPFLC1PHnBqCXEpPxuEb"
TOKEN_PROGRAMS = (TOKEN, TOKEN_2022)
ASSOCIATED_TOKEN = "ATokenGPvbdGVxr1b2hvZbsiqW5xWH25efTNsLJA8knL"
COMPUTE_BUDGET = "ComputeBudget111111111111111111111111111111"
LOOKUP_TABLE = "AddressLookupTab1e1111111111111111111111111"
MEMO = "MemoSq4gqABAXKb96qnH8TysNcWxMyWCqXgDLGmfcHr"
METAPLEX = "metaqbxxUerdq28cj1RbAWkYQm3ybzjb6a8bt518x1s"
STAKE = "Stake11111111111111111111111111111111111111"
SYSVAR = "Sysvar1111111111111111111111111111111111111"
WRAPPED_SOL = "So11111111111111111111111111111111111111112"


def parse_address(text: object, name: str = "The address") -> str:
    """Return the address without surrounding spaces. A bad one is not quoted: it may be a key."""
    if not isinstance(text, str):
        found = "it is not a string"
    elif (text := text.strip())[:2].lower() == "0x":
        found = "it starts with 0x, like an EVM address"
    else:
        try:
            return str(Pubkey.from_string(text))
        except ValueError:
            found = f"its {len(text)} characters are not. Copy it again; letter case matters"
    raise InvalidRequestError(
        f"{name} must be a Solana address, which is 32 bytes in base58, but {found}.",
        code="bad_address",
    )
