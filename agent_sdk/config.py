"""The `AGENT_SDK_` variables, from the environment and from config.toml in the home folder."""

import re
from collections.abc import Mapping
from pathlib import Path

from agent_sdk.toml_files import read_toml
from agent_sdk_core import ConfigurationError, conceal, conceal_url

PREFIX = "AGENT_SDK_"

_OUR_SECRETS = re.compile(r"PASSWORD|TOKEN|.*_(KEY|SECRET|PASSPHRASE)")
_OUR_URLS = re.compile(r"RPC_.*|.*_URLS?")
# Any variable that looks like a credential, so that logging os.environ gives none away.
_OTHER_SECRETS = re.compile(r"(?!.*PUB).*(KEY|SECRET|PASSWORD|MNEMONIC|PHRASE)(_?\d+)?")
SHORTEST_OTHER_SECRET = 16
MIN_NOTIFICATION_TOKEN_LENGTH = 12


def load_config(environment: Mapping[str, str]) -> dict[str, str]:
    """Names come without the prefix, and HOME is always set. Secrets go to the redactor."""
    given = {
        name.removeprefix(PREFIX): value
        for name, value in environment.items()
        if name.startswith(PREFIX) and (value or name == f"{PREFIX}PASSWORD")
    }
    home = Path(given.get("HOME", "").strip() or _default_home()).expanduser().absolute()
    config = _read_config_file(home / "config.toml") | given | {"HOME": str(home)}
    for name, value in config.items():
        if name != "PASSWORD":
            config[name] = value.strip()
        if _OUR_SECRETS.fullmatch(name):
            conceal(value)
        elif name == "NOTIFY_URLS":
            _conceal_notification_urls(value)
        elif _OUR_URLS.fullmatch(name):
            for url in value.split(","):
                conceal_url(url)
    for name, value in environment.items():
        if len(value) >= SHORTEST_OTHER_SECRET and _OTHER_SECRETS.fullmatch(name.upper()):
            conceal(value)
    return config


def _conceal_notification_urls(urls: str) -> None:
    """Apprise separates URLs by commas or whitespace, and takes a token in any URL component."""
    for url in re.split(r"[\s,]+", urls):
        conceal_url(url)
        _, separator, components = url.partition("://")
        if separator and components:
            conceal(url)
        for component in re.split(r"[:@/?&=#]", components):
            if len(component) >= MIN_NOTIFICATION_TOKEN_LENGTH:
                conceal(component)


def get_endpoint_network(setting: str) -> str:
    """The network that a setting such as RPC_8453 or RPC_SOLANA configures."""
    suffix = setting.removeprefix("RPC_").lower()
    return f"ethereum:{suffix}" if suffix.isdecimal() else suffix


def _default_home() -> Path:
    from platformdirs import user_data_path

    return user_data_path("agent-sdk", appauthor=False)


def _read_config_file(path: Path) -> dict[str, str]:
    config = {}
    for name, value in (read_toml(path) if path.is_file() else {}).items():
        if isinstance(value, dict):
            raise ConfigurationError(f'{path}: [{name}] is a table. Write lines like RPC_1 = "…".')
        values = value if isinstance(value, list) else [value]
        config[name.upper().removeprefix(PREFIX)] = ",".join(map(str, values))
    return config
