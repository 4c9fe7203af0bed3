"""Fresh environments outside the checkout, filled from the locked wheels with no network."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import ROOT

WHEELS = ROOT / ".venv-wheels"
GUARD = Path(__file__).with_name("guard")


def check(*command, **options):
    environment = os.environ | {"PYTHONPATH": str(GUARD)} | options.pop("env", {})
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=environment, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_wheel(project, folder):
    check(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=project)
    return next(folder.glob("*.whl"))


class Install:
    """An empty environment in `folder`."""

    def __init__(self, folder):
        if not WHEELS.is_dir():
            pytest.skip("needs the wheels that `python3 dev.py test` downloads")
        self.folder = folder
        self.python = folder / "bin" / "python"
        check(sys.executable, "-m", "venv", "--without-pip", folder)

    def pip(self, *arguments):
        """Plain pip, as a user has it."""
        offline = {
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(WHEELS),
            "PIP_CONFIG_FILE": os.devnull,
        }
        command = sys.executable, "-m", "pip", "--python", self.python
        return check(*command, *arguments, env=offline | {"PIP_NO_COMPILE": "0"})

    def add(self, *requirements):
        """uv, which takes a second where pip takes twenty."""
        offline = "--offline", "--no-config", "--no-index", "--find-links", WHEELS
        command = sys.executable, "-m", "uv", "pip", "install", "--python", self.python
        check(*command, *offline, *requirements)
        return self

    def agent_sdk(self, *arguments, **options):
        options.setdefault("cwd", self.folder)
        return check(self.folder / "bin" / "agent-sdk", *arguments, **options)
