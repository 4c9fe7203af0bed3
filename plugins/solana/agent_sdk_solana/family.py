"""The family's one network, its addresses and its keys."""

import re

from agent_sdk_core import Chain, ChainFamily, InvalidRequestError, Services, Signer
from agent_sdk_solana import keys
from agent_sdk_solana.addresses import NETWORK, parse_address


class SolanaFamily(ChainFamily):
    networks = (NETWORK,)

    def __init__(self, services: Services) -> None:
        self._services = services

    def open(self, network: str) -> Chain:
        if network != NETWORK:
            raise InvalidRequestError(
                f"There is no network {network[:60]!r}. The only Solana network is 'solana', "
                "which is mainnet and has no chain id.",
                code="unknown_network",
            )
        if self._services.session.mode != "live":
            from agent_sdk_solana.paper.chain import PaperChain

            return PaperChain(self._services)
        from agent_sdk_solana.chain import SolanaChain
        from agent_sdk_solana.rpc import connect

        return SolanaChain(self._services, connect(self._services))

    def suggest_network(self, alias: str) -> str | None:
        return NETWORK if re.fullmatch("sol(ana)?(mainnet(beta)?)?", alias) else None

    def parse_address(self, text: str) -> str:
        return parse_address(text)

    def parse_key(self, text: str, *, path: str | None = None, passphrase: str = "") -> bytes:
        return keys.parse_key(text, path, passphrase)

    def format_key(self, key: bytes) -> str:
        return keys.format_key(key)

    def signer(self, key: bytes) -> Signer:
        return keys.KeySigner(key)
