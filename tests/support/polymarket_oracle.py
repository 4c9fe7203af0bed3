"""Polymarket's official client, in an environment of its own: it cannot stand beside web3 8."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.paths import ROOT

SCRIPT = Path(__file__).with_name("polymarket_official.py")
PYTHON = ROOT / ".venv-polymarket" / "bin" / "python"


class Worker:
    """A process that answers each line of JSON with one. `ask(name, ...)` calls its function."""

    def __init__(self, *command, env=None):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, cwd=ROOT, env=env, encoding="utf-8", **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.__exit__(*error)

    def ask(self, name, *arguments):
        print(json.dumps([name, *arguments]), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, f"The worker failed in {name}"
        return json.loads(line)


def official_client(env=None):
    if not PYTHON.exists():
        pytest.skip("needs the official client, which `python3 dev.py test` installs")
    # -P keeps this folder's polymarket.py from standing in for the client's package.
    return Worker(PYTHON, "-P", SCRIPT, env=env)
