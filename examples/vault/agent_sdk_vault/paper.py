"""The paper side: a small vault of our own, on the simulated chain."""

from importlib.resources import read_text

from agent_sdk_core import Services
from agent_sdk_evm.contracts import place_contract
from agent_sdk_vault import PAPER_VAULT


def creation_code(asset: str) -> bytes:
    """The output of `vyper vault.vy`, then its constructor's argument."""
    code = read_text("agent_sdk_vault", "vault.hex", encoding="ascii")
    return bytes.fromhex(code.removeprefix("0x")) + int(asset, 16).to_bytes(32)


def place_vault(services: Services, network: str) -> None:
    usdc = services.chain(network).asset("USDC")
    place_contract(services, network, PAPER_VAULT, creation_code(usdc.address), construct=True)
