"""The manual, templates and examples of release 0.1.0. They are archived so that no edit, rename
or formatter changes them. The archive is the output of:

git -c tar.tar.xz.command='xz -9' archive -o tests/compatibility/release-0.1.0.tar.xz 2719703 \
    README.md 'docs/*.md' agent_sdk/templates examples
"""

import re
import tarfile
import textwrap
from pathlib import Path

with tarfile.open(Path(__file__).with_name("release-0.1.0.tar.xz")) as archive:
    FILES = {
        member.name: archive.extractfile(member).read().decode()
        for member in archive
        if member.isfile()
    }
PAGES = {Path(name).name: FILES[name] for name in FILES if re.match(r"README|docs/", name)}


def list_code_blocks(page, language="python no-run"):
    fence = re.compile(rf"^( *)```{language}\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
    return [textwrap.dedent(match[2]) for match in fence.finditer(PAGES[page])]


def extract_files(output_directory):
    for name, text in FILES.items():
        (path := output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
