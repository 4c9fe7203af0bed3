"""Each committed contract is what its source compiles to."""

import shutil
import subprocess
import sysconfig

import pytest

from tests.support.paths import ROOT

pytestmark = pytest.mark.server

COMPILED = sorted(
    path for folder in ("examples", "plugins", "tests") for path in (ROOT / folder).rglob("*.hex")
)


@pytest.mark.parametrize("path", COMPILED, ids=lambda path: path.stem)
def test_the_bytecode_is_that_of_the_source(path):
    if not (vyper := shutil.which("vyper", path=sysconfig.get_path("scripts"))):
        pytest.skip("needs vyper 0.4.3")
    command = [vyper, "-f", "bytecode,bytecode_runtime", f"{path.stem}.vy"]
    forms = subprocess.check_output(command, cwd=path.parent, encoding="ascii").split()
    assert "0x" + path.read_text(encoding="ascii").strip().removeprefix("0x") in forms
