"""What the product's source code contains, for tests of names that are not Python attributes."""

import ast
from functools import cache

from tests.support.paths import ROOT


@cache
def parse_sources(package="agent_sdk*"):
    """The syntax tree of each module of the packages that match `package`, templates excluded."""
    return [
        ast.parse(path.read_bytes())
        for pattern in (f"{package}/**/*.py", f"plugins/*/{package}/**/*.py")
        for path in ROOT.glob(pattern)
        if "templates" not in path.relative_to(ROOT).parts
    ]


@cache
def collect_string_literals(package="agent_sdk*"):
    """The string literals of those packages. An f-string contributes each constant part."""
    return {
        node.value
        for tree in parse_sources(package)
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }


@cache
def collect_field_names(package="agent_sdk*"):
    """The names that the classes of those packages declare with an annotation."""
    return {
        statement.target.id
        for tree in parse_sources(package)
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
        for statement in node.body
        if isinstance(statement, ast.AnnAssign)
    }
