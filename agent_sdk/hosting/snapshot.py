"""Which of an agent's files are published, and the archive that holds them."""

import hashlib
import io
import tempfile
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from agent_sdk.manifest import FILE_NAMES
from agent_sdk.toml_files import read_text
from agent_sdk_core import ConfigurationError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

    from agent_sdk.project import Project

MAX_BYTES = 20 * 2**20
MAX_FILES = 2_000

LEFT_OUT = """
    .* *.env *.pem *.key *.p12 *.pfx *.keystore id_rsa* id_ecdsa* id_ed25519* utc--* keystore/
    __pycache__/ *.pyc *.egg-info/ node_modules/ site-packages/
""".split()  # noqa: SIM905


@dataclass(slots=True)
class Snapshot:
    entry: str
    # By path, with forward slashes.
    files: dict[str, bytes] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)

    @property
    def digest(self) -> str:
        hashes = [(name, hashlib.sha256(data).digest()) for name, data in self.files.items()]
        return hashlib.sha256(repr((self.entry, sorted(hashes))).encode()).hexdigest()

    def archive(self) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in self.files.items():
                archive.writestr(name, content)
        return buffer.getvalue()


def _patterns(lines: list[str], source: str) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(line.strip().removeprefix("./") for line in lines)
    except ValueError as error:
        raise ConfigurationError(f"{source} has a bad pattern: {error}.") from None


class _Choice:
    """`filesToExclude` outranks `filesToInclude`, which outranks what is left out by default."""

    def __init__(self, project: Project, home_folder: Path) -> None:
        self._folder, manifest = project.file.parent, project.manifest
        ignore_file = self._folder / ".gitignore"
        ignored = read_text(ignore_file).splitlines() if ignore_file.is_file() else []
        self._always = {project.file.name, "paper.toml", *FILE_NAMES}
        self._unsafe = _patterns(LEFT_OUT, "agent-sdk")
        self._ignored = _patterns(ignored, str(ignore_file))
        self._included = _patterns(manifest.filesToInclude, "filesToInclude")
        self._excluded = _patterns(manifest.filesToExclude, "filesToExclude")
        self._wanted = [line.strip().removeprefix("./") for line in manifest.filesToInclude]
        secrets = [str(s.default) for s in manifest.settings.values() if s.type == "secret"]
        self._never = {home_folder.resolve()} | {
            (self._folder / each.removeprefix("file:")).resolve() for each in secrets
        }

    def takes(self, path: Path) -> bool:
        name = self.name(path)
        if name in self._always:
            return True
        if path.resolve() in self._never or self._excluded.match_file(name):
            return False
        if path.is_dir():
            if (
                path.is_symlink()
                or (path / "pyvenv.cfg").exists()
                or (path / "conda-meta").exists()
            ):
                return False
            if any(line.lstrip("/").startswith(name) for line in self._wanted):
                return True
        elif not path.is_file():
            return False
        by_default = self._unsafe.match_file(name.lower()) or self._ignored.match_file(name)
        if path.is_symlink() and self._unsafe.match_file(path.resolve().name.lower()):
            by_default = True
        return not by_default or self._included.match_file(name)

    def name(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix() + "/" * path.is_dir()


def take_snapshot(project: Project, home_folder: Path) -> Snapshot:
    """Read the files to publish, refusing too many, too much, or a private key."""
    from agent_sdk.hosting.key_scan import ESCAPE, find_key

    if home_folder.resolve() == project.file.parent:
        raise ConfigurationError(
            "The agent is in the home folder, beside the store and wallets. Give it its own folder."
        )
    choice, snapshot, size = _Choice(project, home_folder), Snapshot(project.file.name), 0
    folders = [project.file.parent]
    try:
        for path in (path for folder in folders for path in sorted(folder.iterdir())):
            name = choice.name(path)
            if not choice.takes(path):
                snapshot.left_out.append(name)
            elif path.is_dir():
                folders.append(path)
            elif (size := size + path.stat().st_size) > MAX_BYTES or (
                len(snapshot.files) == MAX_FILES
            ):
                raise ConfigurationError(
                    f"With {name}, the snapshot is over the limit of 20 MiB or {MAX_FILES:,} "
                    "files. Name what the agent does not need in filesToExclude.",
                    code="snapshot_too_large",
                )
            else:
                snapshot.files[name] = path.read_bytes()
    except OSError as error:
        raise ConfigurationError(
            f"{error.filename} cannot be read: {error.strerror}. Name it in filesToExclude."
        ) from None
    for name, content in snapshot.files.items():
        if line := find_key(content):
            raise ConfigurationError(
                f"{name}, line {line}, seems to hold a private key or recovery phrase, so nothing "
                "was published. Move it to `agent-sdk wallet import`, or name the file in "
                f'filesToExclude. If it is something else, write "{ESCAPE}" on that line.',
                code="key_in_snapshot",
            )
    return snapshot


def unpack(archive: bytes, folder: Path) -> None:
    """Make `folder` hold the archive's files, read-only: all of them, or it does not exist."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        whole = Path(scratch, "files")
        with zipfile.ZipFile(io.BytesIO(archive)) as files:
            for name in files.namelist():
                Path(files.extract(name, whole)).chmod(0o400)
        # Another process may have been quicker.
        with suppress(OSError):
            whole.rename(folder)
