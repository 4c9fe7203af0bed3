"""An agent on disk: its file, its manifest and its paper.toml."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from agent_sdk.manifest import Manifest, read_manifest
from agent_sdk.toml_files import read_toml
from agent_sdk_core import ConfigurationError, did_you_mean


@dataclass(frozen=True, slots=True)
class Project:
    file: Path
    manifest: Manifest
    warnings: list[str]
    # The author's file, with its symbolic links unresolved, so that a link such as `current`
    # identifies every release. None for a snapshot that was published without one.
    source: Path | None = None

    @classmethod
    def at(cls, path: Path | str) -> Self:
        """`path` is a file, or a folder with a main.py."""
        source = _get_logical_path(Path(path).expanduser().absolute())
        file = source.resolve()
        if file.is_dir():
            source, file = source / "main.py", file / "main.py"
        if not file.is_file():
            raise ConfigurationError(
                f"There is no agent at {file}. Name its file, or make one with `agent-sdk init`."
            )
        return cls(file, *read_manifest(file.parent), source)

    @property
    def name(self) -> str:
        """An agent with no name is known by its absolute path."""
        return self.manifest.name or str(self.file)

    def format_path(self) -> str:
        """The PATH argument that names it in a shell command."""
        return shlex.quote(str(self.source or self.file))

    def paper(self, plugin_names: list[str]) -> dict[str, Any]:
        """paper.toml. Each plugin checks its own table."""
        path = self.file.with_name("paper.toml")
        document = read_toml(path) if path.is_file() else {}
        tables = ["balances", "prices", *plugin_names]
        for name, table in document.items():
            if name not in tables or not isinstance(table, dict):
                raise ConfigurationError(
                    f"{path}: {name[:60]!r} is not one of its tables.{did_you_mean(name, tables)}"
                )
        balances = document.get("balances", {})
        for network, table in list(balances.items()):
            if not isinstance(table, dict):
                raise ConfigurationError(
                    f'{path}: put {network[:60]} under a network, such as [balances."ethereum:1"].'
                )
            balances["".join(network.split()).lower()] = balances.pop(network)
        return document


def _get_logical_path(path: Path) -> Path:
    """Restore the symbolic links through which the shell entered the working directory."""
    logical_directory = Path(os.environ.get("PWD", ""))
    real_directory = logical_directory.resolve() if logical_directory.is_absolute() else None
    if real_directory and path.is_relative_to(real_directory) and ".." not in path.parts:
        return logical_directory / path.relative_to(real_directory)
    return path
