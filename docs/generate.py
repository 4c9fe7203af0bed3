"""Writes reference.md from the actions' signatures, the commands, and the pages' own tables.

Run it with every extra installed: python docs/generate.py
"""

import inspect
import pkgutil
import re
import tempfile
from pathlib import Path

import click
from pydantic import BaseModel

from agent_sdk import AgentContext
from agent_sdk.cli.main import COMMANDS
from agent_sdk.home import Home
from agent_sdk_core import actions_of

DOCS = Path(__file__).parent


def models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in getattr(annotation, "__args__", ()):
        yield from models_in(inner)


def fields(annotation, *, mark_optional):
    model = next(models_in(annotation), None)
    return model and ", ".join(
        name + "?" * (mark_optional and not field.is_required())
        for name, field in model.model_fields.items()
    )


def argument(parameter):
    if found := fields(parameter.annotation, mark_optional=True):
        return f"{{{found}}}"
    if parameter.kind is parameter.VAR_POSITIONAL:
        return f"*{parameter.name}"
    has_default = parameter.default is not parameter.empty
    return parameter.name + f"={parameter.default!r}" * has_default


def actions(home):
    yield "## Actions\n\n`?` marks an optional key. Each action returns a [response](errors.md).\n"
    with home.detached() as runtime:
        for name, (_, spec) in actions_of(AgentContext.of(runtime)).items():
            arguments = ", ".join(map(argument, spec.signature.parameters.values()))
            yield f"### {name}\n\n`agent.{name}({arguments})`\n\n{inspect.getdoc(spec.method)}\n"
            if data := fields(spec.signature.return_annotation, mark_optional=False):
                yield f"Data: `{data}`.\n"


def command(name, found):
    layout = {"terminal_width": 96, "max_content_width": 96, "help_option_names": []}
    context = click.Context(found, info_name=f"agent-sdk {name}", **layout)
    yield f"### agent-sdk {name}\n\n```text\n{found.get_help(context)}\n```\n"
    for inner, subcommand in getattr(found, "commands", {}).items():
        yield from command(f"{name} {inner}", subcommand)


def commands(home):
    yield "## Commands\n"
    plugins = [found[0][1] for _, found in sorted(home.plugins.claims("register_commands").items())]
    for each in [*COMMANDS.values(), *plugins]:
        yield from command(each.name, pkgutil.resolve_name(each.target))


def variables():
    pages = {}
    for page in sorted(DOCS.glob("*.md")):
        text = page.read_text(encoding="utf-8") if page.name != "reference.md" else ""
        for name in re.findall(r"(?<!\w)AGENT_SDK_[A-Z_]*[A-Z](?:_<[a-z ]+>)?(?!\w)", text):
            pages.setdefault(name, {})[f"[{page.stem}]({page.name})"] = None
    yield "## Variables\n\n| Name | Described in |\n|---|---|"
    yield from (f"| `{name}` | {', '.join(pages[name])} |" for name in sorted(pages))


def reference():
    with tempfile.TemporaryDirectory() as folder:
        home = Home({"AGENT_SDK_HOME": folder})
        head = "# Reference\n\n`python docs/generate.py` writes this page.\n"
        return "\n".join([head, *actions(home), *commands(home), *variables()]) + "\n"


if __name__ == "__main__":
    (DOCS / "reference.md").write_text(reference(), encoding="utf-8")
