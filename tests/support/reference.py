"""Finds the Python examples in the reference, which is plain text with no fences."""

import re

_FUNCTION = re.compile(r"^def (?:run|stop)\(agent.*\n(?:(?: .*)?\n|(?: .*)\Z)+", re.MULTILINE)
_PROGRAM = re.compile(
    r"^from agent_sdk import .*?^ +(?:agent\.run\(\)|print\(.*?\))$", re.MULTILINE | re.DOTALL
)


def examples(shared):
    """Every whole program and every fragment, as written."""
    found = []
    for path in sorted((shared / "reference").glob("*.txt")):
        text = path.read_text(encoding="utf-8")
        found += _PROGRAM.findall(text) + _FUNCTION.findall(_PROGRAM.sub("", text))
    return found


def as_program(shared, example):
    """A fragment, inside the reference's own boilerplate, whose functions it replaces."""
    if example.startswith("from agent_sdk"):
        return example + "\n"
    [boilerplate] = [each for each in examples(shared) if "BOILERPLATE" in each]
    return boilerplate.replace("agent = Agent(", f"{example}\nagent = Agent(") + "\n"


def toml_after(shared, name, first_line):
    """The TOML that starts at `first_line`, to the first line of prose."""
    text = (shared / "reference" / name).read_text(encoding="utf-8")
    return re.match(r"(?:(?:\[.*|\w+ = .*|//.*)?\n)+", text[text.index(first_line) :])[0]
