"""`agent-sdk` inside the test's process, which is much quicker than the `cli` fixture."""

import io
import json
import sys
from typing import NamedTuple

import pytest

from agent_sdk.cli.main import main


class Printed(NamedTuple):
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout.splitlines()[-1])


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs a command with no terminal, and checks its exit status unless `status` is None."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, input="", status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["agent-sdk", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(input.encode())))
        with pytest.raises(SystemExit) as exited:
            main()
        printed = Printed(*capsys.readouterr())
        assert status in (None, exited.value.code), printed
        return printed

    return run
