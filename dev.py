"""Sets up a checkout and runs a task in it. It needs only Python and, for tests, Node.js.

    python3 dev.py example       trade across two chains, on paper
    python3 dev.py test [ARGS]   run the tests; ARGS go to pytest
    python3 dev.py lint          run ruff, mypy and import-linter
    python3 dev.py bench [NAME]  run the benchmarks beside their peers
    python3 dev.py lock          write requirements/ again from pyproject.toml

Environments go in .venv folders here, on the Python that .python-version names. uv finds that
Python, or downloads it. Set DEV_PYTHON to use another.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PINNED_PYTHON = (ROOT / ".python-version").read_text(encoding="utf-8").strip()
PYTHON = os.environ.get("DEV_PYTHON", PINNED_PYTHON)
SCRIPTS = "Scripts" if os.name == "nt" else "bin"
# By lock file, what it holds besides the plain install.
LOCKS = {
    "example": ["--extra", "evm", "--extra", "solana"],
    "dev": ["--extra", "all", "--group", "dev"],
}


def call(*command, **options):
    if status := subprocess.call([str(part) for part in command], cwd=ROOT, **options):
        sys.exit(status)


def once(stamp, inputs, build):
    """Call `build` unless it has succeeded with these very input files."""
    digest = hashlib.sha256(b"".join((ROOT / name).read_bytes() for name in inputs)).hexdigest()
    if not stamp.is_file() or stamp.read_text(encoding="utf-8") != digest:
        build()
        stamp.write_text(digest, encoding="utf-8")


def uv(*arguments):
    folder, lock = ROOT / ".venv-uv", "requirements/uv.txt"

    def install():
        venv.create(folder, clear=True, with_pip=True)
        call(
            folder / SCRIPTS / "python",
            "-m",
            "pip",
            "-q",
            "install",
            "--require-hashes",
            "-r",
            lock,
        )

    once(folder / "ready", [lock], install)
    call(folder / SCRIPTS / "uv", "--quiet", "--system-certs", *arguments)


def fill(folder, python, lock):
    uv("venv", "--clear", "--python", python, folder)
    uv("pip", "install", "--python", folder, "--compile-bytecode", "--require-hashes", "-r", lock)


def environment(name):
    """The scripts folder of an environment that holds this checkout and a lock file's packages."""
    suffix = ("" if name == "dev" else f"-{name}") + (
        "" if PYTHON == PINNED_PYTHON else f"-{PYTHON}"
    )
    folder, lock = ROOT / f".venv{suffix}", f"requirements/{name}.txt"

    def install():
        print(f"Setting up {folder.name} on Python {PYTHON}", file=sys.stderr)
        fill(folder, PYTHON, lock)
        uv("pip", "install", "--python", folder, "--no-deps", "--no-build-isolation", "-e", ".")

    once(folder / "ready", [lock, "pyproject.toml"], install)
    return folder / SCRIPTS


def node_tools():
    if (npm := shutil.which("npm")) is None:
        sys.exit("The tests run a local chain from npm. Install Node.js 26, and try again.")
    once(ROOT / "node_modules" / ".ready", ["package-lock.json"], lambda: call(npm, "ci"))


def wheelhouse():
    """The locked wheels, from which tests install the package with no network."""
    folder, lock = ROOT / ".venv-wheels", "requirements/dev.txt"
    pip = ROOT / ".venv-uv" / SCRIPTS / "python", "-m", "pip", "-q", "download", "--no-deps"
    wanted = "--python-version", PINNED_PYTHON, "--only-binary", ":all:", "--require-hashes"
    once(folder / "ready", [lock], lambda: call(*pip, *wanted, "-r", lock, "-d", folder))


def polymarket_client():
    """The official client, against which ours is tested. It cannot stand beside web3 8."""
    folder, lock = ROOT / ".venv-polymarket", "requirements/polymarket-client.txt"
    once(folder / "ready", [lock], lambda: fill(folder, PINNED_PYTHON, lock))


def example(*arguments):
    home = {"AGENT_SDK_HOME": str(ROOT / ".venv-example" / "home")}
    command = environment("example") / "agent-sdk", "run", "examples/cross_chain.py"
    call(*command, *arguments, env=home | os.environ)


def test(*arguments):
    node_tools()
    python = environment("dev") / "python"
    wheelhouse()
    polymarket_client()
    call(python, "-m", "pytest", "-n", "3", *arguments)


def lint():
    scripts = environment("dev")
    call(scripts / "ruff", "check", ".")
    call(scripts / "ruff", "format", "--check", ".")
    call(scripts / "mypy", "--strict")
    call(scripts / "lint-imports", "--no-cache")


def bench(*names):
    node_tools()
    polymarket_client()
    call(environment("dev") / "python", "-m", "benchmarks", *names)


def lock():
    options = ["--generate-hashes", "--universal", "--no-header", "--no-annotate", "--upgrade"]
    compile_lock = ["pip", "compile", "--python", PYTHON, *options]
    for name, choice in LOCKS.items():
        uv(
            *compile_lock,
            "pyproject.toml",
            "--group",
            "build",
            *choice,
            "-o",
            f"requirements/{name}.txt",
        )
    for group in ("uv", "vyper", "polymarket-client"):
        uv(*compile_lock, "--group", group, "-o", f"requirements/{group}.txt")


TASKS = {task.__name__: task for task in (example, test, lint, bench, lock)}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    TASKS[sys.argv[1]](*sys.argv[2:])
