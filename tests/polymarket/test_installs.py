"""What `agent.platforms` holds under each install."""

import json

import pytest

from tests.support.installs import Install, build_wheel
from tests.support.paths import ROOT

pytestmark = pytest.mark.server

LOOK = """
def run(agent):
    try:
        found = len(agent.platforms.polymarket.search("rain").unwrap())
    except AttributeError as error:
        found = str(error)
    agent.log([dir(agent.platforms), "polymarket" in agent.platforms, found])
"""


def test_polymarket_is_there_once_its_libraries_are(tmp_path):
    wheel = build_wheel(ROOT, tmp_path / "dist")

    def look(name, extras):
        install = Install(tmp_path / name).add(f"agent-sdk{extras} @ {wheel.as_uri()}")
        (install.folder / "main.py").write_text(LOOK)
        return json.loads(install.agent_sdk("run"))

    names, is_there, hint = look("plain", "")
    assert (names, is_there) == ([], False)
    assert "[polymarket]" in hint
    assert "-m pip install" in hint
    # The extra adds no library to those of [evm], so that one brings the platform too.
    assert look("evm", "[evm]") == look("both", "[polymarket]") == [["polymarket"], True, 1]
