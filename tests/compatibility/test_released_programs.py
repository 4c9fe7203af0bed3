"""The examples, templates and tutorial plugin of release 0.1.0 run unchanged."""

import os
import re
import sys
import sysconfig
import textwrap
import tomllib
from pathlib import Path
from types import ModuleType

import pytest

from agent_sdk.testing import Sandbox
from agent_sdk_memory.in_process import InProcessMemory
from tests.compatibility.release import FILES, PAGES, extract_files, list_code_blocks
from tests.support.kms import Kms

BASE = "ethereum:8453"
TEMPLATES = "agent_sdk/templates"
TEST_COUNTS = {
    f"{TEMPLATES}/default": 2,
    f"{TEMPLATES}/payouts": 11,
    f"{TEMPLATES}/plugin": 11,
    f"{TEMPLATES}/polymarket": 6,
    f"{TEMPLATES}/rebalancer": 7,
    f"{TEMPLATES}/recurring": 6,
    # The 24 released tests, and VAULT_AGENT_TEST.
    "examples/vault": 25,
    "testing-page": 2,
}
PYTHON_BLOCKS = {
    f"{page}-{index}": code
    for page in PAGES
    for index, code in enumerate(list_code_blocks(page, "python"))
}
VAULT_AGENT_TEST = """
pytest_plugins = ["agent_sdk.testing"]

def test_agent_deposits(sandbox):
    sandbox.run()
    assert "succeeded, for 100000000" in sandbox.logs[-1]
"""


def load_module(code, **global_names):
    module = ModuleType("example")
    vars(module).update(global_names)
    exec(code, vars(module))
    return module


def assert_job_succeeds(path):
    with Sandbox(path) as sandbox:
        assert (sandbox.run().status, sandbox.errors) == ("succeeded", [])
        return sandbox.logs


@pytest.fixture
def release_directory(tmp_path):
    extract_files(tmp_path)
    return tmp_path


@pytest.fixture(autouse=True)
def isolate_agent_modules(monkeypatch):
    """Loading an agent adds its directory to `sys.path`."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize("code", PYTHON_BLOCKS.values(), ids=list(PYTHON_BLOCKS))
def test_python_block_runs_on_paper(make_project, code):
    if not re.search(r"^(async )?def run\(", code, re.MULTILINE):
        code = "def run(agent):\n" + textwrap.indent(code, "    ")
    assert_job_succeeds(make_project(code))


@pytest.mark.parametrize(
    "page", ["paper.md", "polymarket.md", "prices.md", "solana.md", "swidge.md"]
)
def test_paper_toml_blocks_are_accepted(make_project, page):
    paper = "\n".join(list_code_blocks(page, "toml"))
    assert paper
    # Each plugin validates its table on first use.
    agent_code = f"""
        def run(agent):
            agent.get_current_positions().unwrap()
            agent.price("{BASE}").unwrap()
            agent.balance("solana").unwrap()
            agent.platforms.polymarket.search("ferry").unwrap()
            route = {{"from": {{"network": "{BASE}"}}, "to": {{"network": "ethereum:137"}}}}
            agent.swidge.quote(route | {{"toToken": "USDC", "amountFormatted": "0.1"}}).unwrap()
    """
    assert_job_succeeds(make_project(agent_code, paper=paper))


def test_manifest_block_is_accepted(make_project):
    [manifest] = list_code_blocks("manifest.md", "toml")
    project = make_project("def run(agent): agent.log(agent.settings['budget'] == 25)", manifest)
    assert assert_job_succeeds(project)[-1].lower() == "true"


def test_interactive_context_block_logs_a_balance(capsys):
    [code] = list_code_blocks("getting-started.md")
    load_module(code).agent.close()
    assert '"amountFormatted": "10"' in capsys.readouterr().out


def test_capability_block_adds_a_platform():
    [code] = list_code_blocks("plugins.md")
    with Sandbox(plugins={"weather": load_module(code)}) as sandbox:
        forecast = sandbox.agent.platforms.weather.forecast({"city": "Oslo"})
    assert forecast.unwrap().sky == "clear over Oslo"


def test_signer_block_supplies_a_wallet(make_agent):
    [code] = list_code_blocks("wallets.md")
    plugin = load_module(code.replace("my_plugin.kms:KmsKeys", "tests.support.kms:Kms"))
    agent = make_agent("live", wallets=["kms:treasury"], plugins={"kms": plugin})
    assert agent.sessionWalletAddress == Kms(None).open("kms:treasury", "ethereum").address


def test_swap_engine_blocks_load():
    """Running the contract suite needs mock services: see tests/examples."""
    registration, suite = map(load_module, list_code_blocks("swap-engines.md"))
    assert [provider.name for provider in registration.register_swap_engines()] == ["acme"]
    assert any(name.startswith("test_") for name in dir(suite.TestAcme))


[MEMORY_BLOCK] = list_code_blocks("memory.md")
TestMemoryBackendBlock = load_module(
    MEMORY_BLOCK, VaultMemory=lambda url: InProcessMemory()
).TestVault


@pytest.mark.server
def test_mcp_client_block_swaps(cli):
    [code] = list_code_blocks("mcp.md")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    assert cli(program=("-c", code), env={"PATH": path}).stdout == "success\n"


@pytest.mark.parametrize("name", [n for n in FILES if re.fullmatch(r"examples/[^/]+\.py", n)])
def test_example_runs_and_stops(release_directory, name):
    with Sandbox(release_directory / name) as sandbox:
        sandbox.run()
        sandbox.stop()
        assert sandbox.logs
        assert sandbox.errors == []


def write_testing_page_project(project_directory):
    """The tests of testing.md, beside the agent of payments.md that they are written for."""
    project_directory.mkdir()
    [agent] = [code for code in list_code_blocks("payments.md", "python") if "LANDLORD" in code]
    (project_directory / "main.py").write_text(agent, encoding="utf-8")
    for index, code in enumerate(list_code_blocks("testing.md")):
        (project_directory / f"test_{index}.py").write_text(code, encoding="utf-8")


def write_distribution_metadata(project_directory):
    """Make the project's entry points discoverable once its directory is on `sys.path`."""
    project = tomllib.loads((project_directory / "pyproject.toml").read_text("utf-8"))["project"]
    (metadata_directory := project_directory / "plugin-0.dist-info").mkdir()
    (metadata_directory / "METADATA").write_text(f"Name: {project['name']}\n", "utf-8")
    lines = [f"{name} = {target}" for name, target in project["entry-points"]["agent_sdk"].items()]
    (metadata_directory / "entry_points.txt").write_text(
        "\n".join(["[agent_sdk]", *lines]), "utf-8"
    )


def test_templates_and_tutorial_plugin_pass_their_released_tests(release_directory, cli):
    write_testing_page_project(release_directory / "testing-page")
    write_distribution_metadata(vault_directory := release_directory / "examples/vault")
    (vault_directory / "tests/test_agent.py").write_text(VAULT_AGENT_TEST, encoding="utf-8")
    runner = Path(__file__).with_name("run_projects.py")
    directories = [release_directory / name for name in TEST_COUNTS]
    cli(*directories, program=["-P", runner], env={"PYTHONPATH": str(vault_directory)})
    failed_logs = [
        log
        for directory, count in zip(directories, TEST_COUNTS.values(), strict=True)
        if not re.search(
            rf"^{count} passed\b",
            log := (directory / "pytest.log").read_text("utf-8"),
            re.MULTILINE,
        )
    ]
    assert not failed_logs, "\n".join(failed_logs)
