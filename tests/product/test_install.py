"""The package as a new user gets it: outside the checkout, with plain pip."""

import json
import re
import shlex
import zipfile
from textwrap import dedent

import pytest

from tests.support.installs import Install, build_wheel, check
from tests.support.paths import ROOT

pytestmark = pytest.mark.server

SELF_SEND = """
def run(agent):
    request = {"to_address": agent.sessionWalletAddress or "0x" + "11" * 20, "value": "100"}
    sent = agent.sign_and_send({"network": "ethereum:1", "request": request})
    agent.log(sent.error_message or sent.status)
"""
WEATHER = {
    "pyproject.toml": """
        [project]
        name = "weather"
        version = "1"
        [project.entry-points.agent_sdk]
        weather = "weather"
    """,
    "weather.py": """
        from pydantic import BaseModel
        from agent_sdk_core import Capability, action, hookimpl

        class ForecastRequest(BaseModel):
            city: str

        class Forecast(BaseModel):
            sky: str

        class Weather:
            def __init__(self, services): ...

            @action
            def forecast(self, request: ForecastRequest) -> Forecast:
                return Forecast(sky=f"clear over {request.city}")

        @hookimpl
        def register_capabilities():
            return [Capability("platforms.weather", Weather)]
    """,
}


def test_the_wheel_is_typed_and_holds_every_package(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    packages = {name.partition("/")[0] for name in names if "dist-info" not in name}
    assert packages == {"agent_sdk", "agent_sdk_core"} | {
        p.name for p in ROOT.glob("plugins/*/agent_*")
    }
    assert all(f"{package}/py.typed" in names for package in packages)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_and_run_with_no_extras_then_the_hint_for_evm(tmp_path, wheel, source):
    install = Install(tmp_path / "env")
    address = wheel.as_uri() if source == "wheel" else f"git+{ROOT.as_uri()}"
    install.pip("install", f"agent-sdk @ {address}")
    install.agent_sdk("init", "first")
    assert "run 1" in install.agent_sdk("run", "first")

    (install.folder / "send.py").write_text(SELF_SEND)
    refusal = install.agent_sdk("run", "send.py")
    assert "[evm]" in refusal
    if source == "wheel":
        install.pip(*shlex.split(re.search(r" -m pip (install .*)", refusal)[1]))
    else:
        install.pip("install", f"agent-sdk[evm] @ {address}")
    assert install.agent_sdk("run", "send.py") == "succeeded\n"


def test_a_third_partys_platform_comes_and_goes(tmp_path, wheel):
    (project := tmp_path / "weather").mkdir()
    for name, text in WEATHER.items():
        (project / name).write_text(dedent(text))
    install = Install(tmp_path / "env").add(wheel, build_wheel(project, tmp_path / "dist"))
    (install.folder / "main.py").write_text(
        "def run(agent):\n"
        "    agent.log([agent.platforms.weather.forecast({'city': 'Oslo'}).data.sky]"
        " if 'weather' in agent.platforms else dir(agent.platforms))"
    )
    assert json.loads(install.agent_sdk("run")) == ["clear over Oslo"]
    install.pip("uninstall", "--yes", "weather")
    assert json.loads(install.agent_sdk("run")) == []


def test_nothing_makes_pip_look_up_our_name():
    bare_name = re.compile(
        r"""(?:pip install|uv add|uvx|pipx install)[^\n`]* ['"]?agent.sdk(?!\S* ?@)"""
    )
    listed = check("git", "ls-files", "*.md", "*.py", "*.toml", "*.ipynb", "*.html", cwd=ROOT)
    texts = {name: (ROOT / name).read_text("utf-8") for name in listed.splitlines()}
    assert bare_name.search("pip install " + "'agent-sdk[evm]'")
    assert [name for name, text in texts.items() if bare_name.search(text)] == []
    dependency = re.compile(r"""^dependencies = \[[^]]*['"]agent.sdk(?!\S* ?@)""", re.MULTILINE)
    assert [name for name, text in texts.items() if dependency.search(text)] == []
