"""The folder of encrypted keys: one file for each wallet, in the data folder."""

import os
import re
import tempfile
from pathlib import Path

from agent_sdk_core import ConfigurationError, Services, conceal, did_you_mean
from agent_sdk_wallet.keyfile import KeyFile, encrypt, parse_key_file
from agent_sdk_wallet.keys import Key, read_text

# Too short for a key, so that one given by mistake is never shown or stored as a name.
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,31}")


class Keystore:
    """Wallets by name, in any letter case. A file is written once and never replaced."""

    def __init__(self, services: Services) -> None:
        self._folder = Path(services.config["HOME"]) / "wallets"

    def names(self) -> list[str]:
        stems = (path.stem for path in self._folder.glob("*.json"))
        return sorted(stem for stem in stems if _NAME.fullmatch(stem))

    def path(self, name: str) -> Path:
        if not _NAME.fullmatch(folded := name.strip().lower()):
            if len(name) > 32:
                conceal(name)
            raise ConfigurationError(
                "A wallet's name is 1 to 32 letters, digits, dots, hyphens or underscores. A key "
                "never goes on the command line: use `agent-sdk wallet import`, or env:VARIABLE.",
                code="bad_wallet_name",
            )
        return self._folder / f"{folded}.json"

    def load(self, name: str) -> KeyFile:
        if not (path := self.path(name)).exists():
            raise ConfigurationError(
                f"There is no wallet named {path.stem!r}.{did_you_mean(path.stem, self.names())} "
                "`agent-sdk wallet new` makes one, and `agent-sdk wallet import` takes one in.",
                code="unknown_wallet",
            )
        return parse_key_file(read_text(path, str(path)))

    def ensure_free(self, name: str) -> None:
        if self.path(name).exists():
            raise _taken(name)

    def save(self, name: str, key: Key, password: str) -> Path:
        """Write the whole file durably, or none of it."""
        if not password:
            raise ConfigurationError(
                "An empty password would leave the key unprotected. Choose one.",
                code="missing_password",
            )
        path = self.path(name)
        text = encrypt(key.secret, password, family=key.family, address=key.signer.address)
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder) as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
                # Unlike a rename, a link fails if the name was taken meanwhile.
                path.hardlink_to(file.name)
            self._sync_folder()
        except FileExistsError:
            raise _taken(name) from None
        except OSError as error:
            raise ConfigurationError(
                f"{path} cannot be written: {error.strerror}.", code="unwritable_keystore"
            ) from None
        return path

    def _sync_folder(self) -> None:
        if os.name == "posix":
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def _taken(name: str) -> ConfigurationError:
    return ConfigurationError(
        f"A wallet named {name!r} exists, and is never overwritten. Choose another name.",
        code="wallet_exists",
    )
