"""The two built-in `--wallet` schemes: `env:VARIABLE` and `keystore:NAME`."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from agent_sdk_core import ConfigurationError, Services, Signer, SignerSource
from agent_sdk_wallet.keys import Key, ask_password, ensure_family, read_key, stated_address, unlock


@contextmanager
def _naming(reference: str) -> Iterator[None]:
    try:
        yield
    except ConfigurationError as error:
        message = f"The wallet {reference} cannot be used. {error.message}"
        raise ConfigurationError(message, code=error.code) from None


class _LocalKeys(SignerSource):
    """Keys that this machine holds. A server unlocks each once, and hands it to its own jobs."""

    def __init__(self, services: Services) -> None:
        self._services = services

    @abstractmethod
    def _unlock(self, reference: str, family: str) -> Key: ...

    def open(self, reference: str, family: str) -> Signer:
        if handed := self._services.config.get(f"UNLOCKED_{family.upper()}_KEY"):
            return read_key(self._services, handed, [family], password=str).signer
        return self._unlock(reference, family).signer

    def export_key(self, reference: str, family: str) -> str:
        return self._services.family(family).format_key(self._unlock(reference, family).secret)


class EnvironmentKeys(_LocalKeys):
    """A variable that holds a key, a phrase or a key file of any installed family."""

    def identify(self, reference: str, families: Sequence[str]) -> tuple[str, str]:
        key = self._read(reference, families)
        return key.family, key.signer.address

    def _unlock(self, reference: str, family: str) -> Key:
        return self._read(reference, [family])

    def _read(self, reference: str, families: Sequence[str]) -> Key:
        variable = reference.partition(":")[2].strip()
        with _naming(reference):
            if variable not in os.environ:
                raise ConfigurationError(
                    f"{variable} is not set. Export it, holding the key.", code="missing_key"
                )
            return read_key(
                self._services,
                os.environ[variable],
                families,
                password=lambda: ask_password(self._services, f"Password for {reference}"),
            )


class StoredKeys(_LocalKeys):
    """The encrypted keys of `agent-sdk wallet`."""

    def __init__(self, services: Services) -> None:
        from agent_sdk_wallet.keystore import Keystore

        super().__init__(services)
        self._keystore = Keystore(services)

    def identify(self, reference: str, families: Sequence[str]) -> tuple[str, str]:
        name = self._name(reference)
        with _naming(repr(name)):
            key_file = self._keystore.load(name)
            ensure_family(key_file.family, families)
            address = stated_address(self._services, key_file)
        return key_file.family, address or self._unlock(reference, key_file.family).signer.address

    def _unlock(self, reference: str, family: str) -> Key:
        name = self._name(reference)
        with _naming(repr(name)):
            key_file = self._keystore.load(name)
            ensure_family(key_file.family, [family])
            password = ask_password(self._services, f"Password for the wallet {name!r}")
            return unlock(self._services, key_file, password)

    def _name(self, reference: str) -> str:
        return self._keystore.path(reference.partition(":")[2]).stem
