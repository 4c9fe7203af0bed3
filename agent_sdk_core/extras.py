"""Whether an entry point's `[extra]` is installed, and the command that installs it."""

import shlex
import sys
from collections.abc import Sequence
from functools import cache
from importlib import metadata

from packaging.requirements import Requirement


@cache
def _is_installed(requirement: Requirement) -> bool:
    try:
        version = metadata.version(requirement.name)
    except metadata.PackageNotFoundError:
        return False
    return requirement.specifier.contains(version, prereleases=True)


def missing_libraries(distribution: metadata.Distribution, extras: Sequence[str]) -> list[str]:
    """The requirements of those extras that are absent, or present in a wrong version."""
    missing = []
    for line in distribution.requires or ():
        if not any(extra in line.partition(";")[2] for extra in extras):
            continue
        needed = Requirement(line)
        marker, needed.marker = needed.marker, None
        applies = marker and any(marker.evaluate({"extra": extra}) for extra in extras)
        if applies and not _is_installed(needed):
            missing.append(str(needed))
    return missing


def install_hint(extras: Sequence[str], libraries: Sequence[str]) -> str:
    """Name the libraries themselves: our own name on PyPI belongs to someone else."""
    command = shlex.join([sys.executable, "-m", "pip", "install", *libraries])
    return f"It needs the extra [{','.join(extras)}]. Install that with: {command}"
