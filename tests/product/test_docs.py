"""The manual's examples run, and it leaves nothing out."""

import ast
import re
import runpy
import textwrap

import pytest

from agent_sdk.home import Home
from agent_sdk.jobs import run_job
from agent_sdk.manifest import Manifest
from agent_sdk.project import Project
from agent_sdk.sessions import SessionOptions, open_session
from agent_sdk_core import hookspecs
from tests.support.paths import ROOT

PAGES = {
    page: page.read_text(encoding="utf-8")
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}
WRITTEN = "\n".join(text for page, text in PAGES.items() if page.name != "reference.md")
SOURCES = [
    path.read_text(encoding="utf-8")
    for pattern in ("agent_sdk*/**/*.py", "plugins/**/*.py")
    for path in ROOT.glob(pattern)
    if "templates" not in path.parts and "testing" not in str(path.relative_to(ROOT))
]


def blocks(language):
    fence = re.compile(rf"^( *)```{language}\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
    return [
        pytest.param(textwrap.dedent(found[2]), id=f"{page.name}-{number}")
        for page, text in PAGES.items()
        for number, found in enumerate(fence.finditer(text), 1)
    ]


def run_on_paper(folder):
    home = Home()
    job = run_job(home, open_session(home, Project.at(folder), SessionOptions()))
    errors = [line.text for line in home.records.logs.read(1, limit=999) if line.is_error]
    assert (job.status, errors) == ("succeeded", [])


@pytest.mark.parametrize("code", blocks("python"))
def test_a_python_example_runs_on_paper(make_project, code):
    if not re.search(r"^(async )?def run\(", code, re.MULTILINE):
        code = "def run(agent):\n" + textwrap.indent(code, "    ")
    run_on_paper(make_project(code))


@pytest.mark.parametrize("code", blocks("python no-run"))
def test_an_example_that_cannot_run_alone_at_least_imports(code):
    imports = [node for node in ast.parse(code).body if isinstance(node, ast.ImportFrom)]
    ours = [node for node in imports if node.module.startswith("agent_sdk")]
    exec(compile(ast.Module(ours, []), "example", "exec"), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(
        r"\]\((?!https?:|#)([^)#]+)", re.sub(r"```.*?```", "", PAGES[page], flags=re.DOTALL)
    )
    assert [link for link in links if not (page.parent / link).exists()] == []


def undocumented(names):
    assert names
    return sorted({name for name in names if not re.search(rf"\b{name}\b", WRITTEN)})


def found_in_source(pattern):
    return {name for source in SOURCES for name in re.findall(pattern, source)}


def test_every_error_code_is_documented():
    codes = found_in_source(r'\bcode ?= ?"([a-z_]+)"')
    assert sorted(code for code in codes if f"`{code}`" not in WRITTEN) == []
    assert "outcome_unknown" in codes


def test_every_variable_is_documented():
    names = found_in_source(r'(?:config\.get\(|config\[|Endpoints\()"([A-Z_]+)"')
    assert undocumented({f"AGENT_SDK_{name}" for name in names}) == []


def test_every_hook_and_manifest_key_is_documented():
    hooks = found_in_source(r"@hookspec\s+def (\w+)")
    assert hookspecs.on_event.__name__ in hooks
    assert undocumented(hooks | set(Manifest.model_fields)) == []


def test_the_reference_is_up_to_date():
    generated = runpy.run_path(str(ROOT / "docs" / "generate.py"))["reference"]()
    assert PAGES[ROOT / "docs" / "reference.md"] == generated, "Run python docs/generate.py"
