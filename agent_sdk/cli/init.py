"""`init`."""

import json
import keyword
import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import click

from agent_sdk_core import ConfigurationError

TEMPLATES = Path(__file__).parents[1] / "templates"
NAME_MARK = '"my-agent"'
PLUGIN_MARK = "myvenue"


def _template_names() -> list[str]:
    return sorted(each.name for each in TEMPLATES.iterdir() if not each.name.startswith("_"))


def _plugin_name(folder: Path) -> str:
    """The folder's name, as it can follow `agent.platforms.` and `agent_sdk_`."""
    name = "_".join(re.findall("[a-z0-9]+", folder.resolve().name.lower()))
    name = name.removeprefix("agent_sdk_")
    if not name.isidentifier() or keyword.iskeyword(name):
        name = f"venue_{name}".rstrip("_")
    if find_spec(f"agent_sdk_{name}"):
        raise ConfigurationError(
            f"The package agent_sdk_{name} is installed already. A plugin is named after its "
            "folder, so choose another."
        )
    return name


@click.command()
@click.argument("folder", default=".", metavar="[DIR]", type=click.Path(path_type=Path))
@click.option("--template", default="default", type=click.Choice(_template_names(), False))
def init(folder: Path, template: str) -> None:
    """Make an agent or plugin in DIR that runs on paper, with a test. No file is overwritten."""
    source = TEMPLATES / template
    plugin = _plugin_name(folder) if template == "plugin" else PLUGIN_MARK
    files = {
        folder / str(path.relative_to(source)).replace(PLUGIN_MARK, plugin): path
        for path in sorted(source.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    if taken := [str(target) for target in files if target.exists()]:
        raise ConfigurationError(f"{', '.join(taken)} would be overwritten. Choose another folder.")
    name = json.dumps(folder.resolve().name.replace("@", "-") or "agent", ensure_ascii=False)
    try:
        for target, path in files.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            text = path.read_text(encoding="utf-8").replace(NAME_MARK, name)
            target.write_text(text.replace(PLUGIN_MARK, plugin), encoding="utf-8")
            click.echo(f"Wrote {target}")
    except OSError as error:
        raise ConfigurationError(f"{error.filename} cannot be written: {error.strerror}.") from None
    command = "pytest" if template == "plugin" else "agent-sdk run"
    click.echo(f"Try it: {command} {shlex.quote(str(folder))}")
