"""Reading a key of any family, and keeping it out of every log."""

import base64
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from agent_sdk_core import (
    AgentError,
    ConfigurationError,
    InvalidRequestError,
    Services,
    Signer,
    conceal,
)

if TYPE_CHECKING:
    from agent_sdk_wallet.keyfile import KeyFile

MAX_KEY_CHARACTERS = 65_536


@dataclass(frozen=True, slots=True)
class Key:
    """A secret key, with its family's signer for it."""

    family: str
    secret: bytes = field(repr=False)
    signer: Signer = field(repr=False)


def adopt(services: Services, family: str, secret: bytes) -> Key:
    """Take a key into this process: from here on, no spelling of it can be logged."""
    chains = services.family(family)
    numbers = str(list(secret))[1:-1]
    for spelling in (
        chains.format_key(secret),
        secret.hex(),
        str(int.from_bytes(secret)),
        repr(secret)[2:-1],
        base64.b64encode(secret[:30]).decode(),
        numbers,
        numbers.replace(" ", ""),
    ):
        conceal(spelling)
    return Key(family, secret, chains.signer(secret))


def read_key(
    services: Services,
    text: str,
    families: Sequence[str],
    *,
    password: Callable[[], str],
    path: str | None = None,
    passphrase: str = "",
) -> Key:
    """Read a key, phrase or key file as a key of the first family that it fits."""
    if len(text) > MAX_KEY_CHARACTERS:
        raise ConfigurationError("It is over 64 KiB, which no key is.", code="bad_key")
    if not (text := text.strip().removeprefix("\ufeff")):
        raise ConfigurationError("It is empty. Give a key or a recovery phrase.", code="bad_key")
    if "{" in text:
        from agent_sdk_wallet.keyfile import parse_key_file

        if path or passphrase:
            raise ConfigurationError("A key file takes no path or passphrase.", code="bad_key")
        key_file = parse_key_file(text)
        ensure_family(key_file.family, families)
        return unlock(services, key_file, password())
    conceal(text)
    failures: list[AgentError] = []
    for family in families:
        chains = services.family(family)
        try:
            return adopt(services, family, chains.parse_key(text, path=path, passphrase=passphrase))
        except InvalidRequestError as error:
            failures.append(error)
    causes = " ".join(dict.fromkeys(error.message for error in failures))
    raise ConfigurationError(
        causes or "No chain family is installed. Install the extra [evm] or [solana].",
        code=failures[0].code if failures else "missing_plugin",
    )


def ensure_family(family: str, wanted: Sequence[str]) -> None:
    if family not in wanted:
        raise ConfigurationError(
            f"It holds a key for {family[:40]!r}, but one for {' or '.join(wanted) or 'no family'} "
            "is needed. Give one --wallet for each installed chain family.",
            code="wrong_family",
        )


def stated_address(services: Services, key_file: KeyFile) -> str | None:
    """The address that a key file names, which can be read without its password."""
    from agent_sdk_wallet.keyfile import damaged

    if not (address := key_file.address):
        return None
    if key_file.family == "ethereum":
        address = "0x" + address.lower().removeprefix("0x")
    chains = services.family(key_file.family)
    try:
        return chains.parse_address(address)
    except InvalidRequestError:
        raise damaged("Its address is no address.") from None


def unlock(services: Services, key_file: KeyFile, password: str) -> Key:
    from agent_sdk_wallet.keyfile import damaged

    key = adopt(services, key_file.family, key_file.decrypt(password))
    # The format's checksum leaves out the counter block, so damage there gives another key.
    if stated_address(services, key_file) not in (None, key.signer.address):
        raise damaged("Its key does not belong to its address.")
    return key


def read_text(path: Path, what: str) -> str:
    """A small file that holds a secret. Its name is not shown: it may be the secret itself."""
    try:
        with path.expanduser().open(encoding="utf-8-sig") as file:
            return file.read(MAX_KEY_CHARACTERS + 1)
    except OSError as error:
        cause = error.strerror
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text; save it as that"
    raise ConfigurationError(f"{what} cannot be read: {cause}.", code="unreadable_file")


def ask_password(services: Services, prompt: str, *, confirm: bool = False) -> str:
    """The configured password, else one typed at a terminal."""
    config = services.config
    if "PASSWORD" in config:
        password = config["PASSWORD"]
    elif file := config.get("PASSWORD_FILE"):
        password = read_text(Path(file), "The file in AGENT_SDK_PASSWORD_FILE").rstrip("\n")
    elif sys.stdin and sys.stdin.isatty():
        password = ask_secret(prompt, confirm=confirm)
    else:
        raise ConfigurationError(
            "The wallet needs its password, and there is no terminal to ask on. "
            "Set AGENT_SDK_PASSWORD, or AGENT_SDK_PASSWORD_FILE to a file that holds it.",
            code="missing_password",
        )
    conceal(password)
    return password


def ask_secret(prompt: str, *, confirm: bool = False) -> str:
    import click

    options = {"default": "", "show_default": False, "hide_input": True, "err": True}
    return str(click.prompt(prompt, confirmation_prompt=confirm, **options))  # type: ignore[call-overload]
