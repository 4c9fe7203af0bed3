"""`init`, and the tests that its default template brings."""

import tomllib

import pytest
from click.testing import CliRunner

from agent_sdk.cli.init import init


def test_the_default_templates_tests_pass_and_leave_the_home_alone(cli, tmp_path, home_folder):
    cli("init", "first")
    done = cli("-q", "-W", "error::pytest.PytestWarning", "first", program=("-m", "pytest"))
    assert "2 passed" in done.stdout
    assert not list(home_folder.iterdir())


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("Tip Jar", "tip_jar"),
        ("agent-sdk-aave", "aave"),
        ("1inch", "venue_1inch"),
        ("yield", "venue_yield"),
        ("金庫", "venue"),
    ],
)
def test_a_plugin_is_named_after_its_folder(tmp_path, folder, name):
    made = tmp_path / folder
    assert CliRunner().invoke(init, [str(made), "--template", "plugin"]).exit_code == 0
    project = tomllib.loads((made / "pyproject.toml").read_text("utf-8"))["project"]
    assert project["entry-points"] == {"agent_sdk": {name: f"agent_sdk_{name}"}}
    assert "dependencies" not in project
    assert f'"platforms.{name}"' in (made / f"agent_sdk_{name}" / "__init__.py").read_text("utf-8")
    for file in made.rglob("*.py"):
        compile(file.read_text("utf-8"), file, "exec")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("init --template pay", "payouts"), ("wal", "wallet"), ("wallet im", "import")],
)
def test_the_shell_completes_our_commands_and_a_plugins(cli, typed, offered):
    words = {"COMP_WORDS": f"agent-sdk {typed}", "COMP_CWORD": len(typed.split())}
    assert cli(env=words | {"_AGENT_SDK_COMPLETE": "bash_complete"}).stdout == f"plain,{offered}\n"


def test_a_plugin_may_not_take_an_installed_packages_name(cli, tmp_path):
    assert (
        "agent_sdk_core is installed" in cli("init", "core", "--template=plugin", status=2).output
    )
    assert not (tmp_path / "core").exists()
