"""What all EVM networks share: addresses and keys."""

from agent_sdk_core import Chain, ChainFamily, Services, Signer
from agent_sdk_evm.addresses import parse_address
from agent_sdk_evm.crypto import KeySigner
from agent_sdk_evm.networks import NETWORKS, find_network, find_network_by_alias


class EvmFamily(ChainFamily):
    networks = tuple(NETWORKS)

    def __init__(self, services: Services) -> None:
        self._services = services

    def open(self, network: str) -> Chain:
        from agent_sdk_evm.chain import EvmChain

        return EvmChain(self._services, find_network(network))

    def suggest_network(self, alias: str) -> str | None:
        network = find_network_by_alias(alias)
        return network.name if network else None

    def parse_address(self, text: str) -> str:
        return parse_address(text)

    def parse_key(self, text: str, *, path: str | None = None, passphrase: str = "") -> bytes:
        from agent_sdk_evm.keys import parse_key

        return parse_key(text, path=path, passphrase=passphrase)

    def format_key(self, key: bytes) -> str:
        return "0x" + key.hex()

    def signer(self, key: bytes) -> Signer:
        return KeySigner(key)
