"""What one job is given of the host's secrets: its own session's, and no others."""

import os
import re
import threading
from contextlib import suppress
from typing import Any

from agent_sdk.config import PREFIX
from agent_sdk.home import Home
from agent_sdk.hosting.environment import shared_variables
from agent_sdk.manifest import Manifest
from agent_sdk.project import Project
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.settings import read_secret
from agent_sdk_core import AgentError, ConfigurationError, SignerSource

HOST_ONLY = re.compile(r"TOKEN|PASSWORD|PASSWORD_FILE|UNLOCKED_.*|TEMPORAL_.*")
_NEVER_A_SESSIONS = re.compile(r"HOME|RPC_.*|.*_(URLS?|SECONDS|DAYS|MB)")


class JobSecrets:
    """Unlocks each wallet once, and keeps its key in the host's memory."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._keys: dict[tuple[str, str], str | None] = {}
        self._unlocking = threading.Lock()

    def config(self) -> dict[str, str]:
        """The `AGENT_SDK_` variables, less the host's own and any that a session names."""
        is_referenced = self._home.schedules.is_referenced
        return {
            name: value
            for name, value in self._home.config.items()
            if not HOST_ONLY.fullmatch(name)
            and (_NEVER_A_SESSIONS.fullmatch(name) or not is_referenced(f"env:{PREFIX}{name}"))
        }

    def variables(self, record: SessionRecord, manifest: Manifest) -> dict[str, str]:
        """What the job's environment gains: the shared variables, and its secret settings."""
        variables = shared_variables(self._home.config)
        for key, setting in manifest.settings.items():
            reference: Any = record.overrides.get(key, setting.default)
            if setting.type != "secret" or not str(reference).startswith("env:"):
                continue
            name = reference.removeprefix("env:")
            if name.startswith(PREFIX) and HOST_ONLY.fullmatch(name.removeprefix(PREFIX)):
                raise ConfigurationError(
                    f"The setting {key!r} names {name}, which no job may read."
                )
            if name not in os.environ:
                raise ConfigurationError(
                    f"The setting {key!r} is read from {name}, which the host was started without."
                )
            variables[name] = os.environ[name]
        return variables

    def conceal_settings(self, record: SessionRecord, project: Project) -> None:
        """Register the session's secret settings with the host, which relays the job's output."""
        for key, setting in project.manifest.settings.items():
            reference = record.overrides.get(key, setting.default)
            if setting.type == "secret" and reference:
                # The job reports a secret that cannot be read.
                with suppress(ConfigurationError):
                    read_secret(key, str(reference), project.file.parent)

    def keys(self, record: SessionRecord) -> dict[str, str]:
        """The session's unlocked keys, by the names under which its job's signers look for them."""
        wallets = record.session.wallets if record.session.mode == "live" else {}
        keys = {family: self._key(record, family) for family in wallets}
        return {f"UNLOCKED_{family.upper()}_KEY": key for family, key in keys.items() if key}

    def _key(self, record: SessionRecord, family: str) -> str | None:
        reference = record.session.wallets[family]
        wallet = reference, record.session.addresses[family]
        if wallet in self._keys:
            return self._keys[wallet]
        # One at a time: unlocking a keystore takes hundreds of megabytes.
        with self._unlocking, self._home.detached() as runtime:
            if wallet not in self._keys:
                try:
                    source: SignerSource = runtime.provide(
                        "register_signers", reference.partition(":")[0], "wallet scheme"
                    )
                    self._keys[wallet] = source.export_key(reference, family)
                except AgentError as error:
                    raise ConfigurationError(
                        f"The host cannot unlock session {record.id}'s wallet. {error.message} "
                        "Then restart the host.",
                        code="wallet_locked",
                    ) from None
        return self._keys[wallet]
