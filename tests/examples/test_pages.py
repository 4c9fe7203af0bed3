"""Blocks of the manual that are no agent, and so need more than a paper job to run."""

import os
import re
import runpy
import sysconfig
import textwrap

import pytest

from agent_sdk.testing import Sandbox
from tests.support.paths import ROOT


def blocks(page, language="python no-run"):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert found
    return found


def test_the_testing_pages_tests_pass(cli, make_project):
    [rent] = [each for each in blocks("payments.md", "python") if "LANDLORD" in each]
    folder = make_project(rent)
    for number, code in enumerate(blocks("testing.md")):
        (folder / f"test_{number}.py").write_text(code, encoding="utf-8")
    assert "2 passed" in cli("-q", program=("-m", "pytest"), cwd=folder).stdout


@pytest.mark.server
def test_the_mcp_pages_client_swaps(cli):
    [code] = blocks("mcp.md")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    assert cli(program=("-c", code), env={"PATH": path}).stdout == "success\n"


def test_the_context_made_by_hand_has_a_paper_balance(cli):
    [code] = blocks("getting-started.md")
    assert '"amountFormatted": "10"' in cli(program=("-c", code)).stdout


def test_the_plugin_pages_capability_answers(tmp_path):
    [code] = blocks("plugins.md")
    (tmp_path / "weather.py").write_text(code, encoding="utf-8")
    hook = runpy.run_path(str(tmp_path / "weather.py"))["register_capabilities"]
    plugin = type("Plugin", (), {"register_capabilities": staticmethod(hook)})()
    with Sandbox(plugins={"weather": plugin}) as sandbox:
        forecast = sandbox.agent.platforms.weather.forecast({"city": "Oslo"})
    assert forecast.unwrap().sky == "clear over Oslo"


def test_the_tutorials_blocks_are_the_vaults_own_code():
    source = "".join(each.read_text("utf-8") for each in (ROOT / "examples/vault").rglob("*.py"))
    for code in blocks("vault-tutorial.md"):
        assert "".join(code.split()) in "".join(source.split()), textwrap.shorten(code, 80)


def test_the_payout_pages_file_is_paid(tmp_path):
    [text] = blocks("templates.md", "csv")
    (file := tmp_path / "list.csv").write_text(text, encoding="utf-8")
    with Sandbox(ROOT / "agent_sdk/templates/payouts", settings={"file": str(file)}) as sandbox:
        sandbox.run()
        assert sandbox.logs[-1] == "2 paid now"
