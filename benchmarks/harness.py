"""Times contenders in turn, round after round, so that a ratio comes from one run.

A benchmark module has a `main(report)`, and ends with `run(main)` under its `__main__` guard:

    times = race({"agent-sdk": ours, "web3.py": theirs}, rounds=9)
    report.faster("One confirmed transfer", times, than="web3.py", target=3.5)
"""

import gc
import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from agent_sdk import AgentContext
from agent_sdk.home import Home
from agent_sdk.jobs import ActiveJob
from agent_sdk.project import Project
from agent_sdk.sessions import SessionOptions, open_session
from agent_sdk_core import Policy

OURS = "agent-sdk"
ROOT = Path(__file__).parents[1]

type Times = Mapping[str, list[float]]


def race(contenders: Mapping[str, Callable[[], object]], rounds: int, warm_up: int = 1) -> Times:
    """Seconds for each round. A contender that returns a float has timed itself."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    names = list(contenders)
    for number in range(-warm_up, rounds):
        # Each takes its turn at going first.
        shift = number % len(names)
        for name in names[shift:] + names[:shift]:
            gc.collect()
            started = time.perf_counter()
            own = contenders[name]()
            elapsed = own if isinstance(own, float) else time.perf_counter() - started
            if number >= 0:
                times[name].append(elapsed)
    return times


@dataclass
class Row:
    work: str
    measured: str
    target: str
    met: bool | None
    ratio: float | None = None
    peer: str | None = None

    def __str__(self) -> str:
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        return f"| {self.work} | {self.measured} | {self.target} | {verdict} |"


class Report:
    """Prints each result as it comes. A spread is the lowest and highest of the rounds."""

    def __init__(self) -> None:
        self.rows: list[Row] = []

    def faster(self, work: str, times: Times, *, than: str, target: float | None) -> None:
        """We should be `target` times as fast as a peer."""
        ratio, text = _ratio(times[than], times[OURS])
        measured = f"{text} times as fast as {than}: {_medians(times, than)}"
        wanted = f"{target:g} times" if target else ""
        self._add(Row(work, measured, wanted, ratio >= target if target else None, ratio, than))

    def within(self, work: str, times: Times, *, of: str, percent: float) -> None:
        """We should take at most `percent` longer than a floor."""
        ratio, text = _ratio(times[OURS], times[of])
        measured = f"{text} times the time of {of}: {_medians(times, of)}"
        self._add(Row(work, measured, f"within {percent:g}%", ratio <= 1 + percent / 100))

    def figure(
        self,
        work: str,
        value: float,
        unit: str,
        *,
        at_most: float | None = None,
        at_least: float | None = None,
    ) -> None:
        """A figure with no peer."""
        target, met = "", None
        if at_most is not None:
            target, met = f"at most {at_most:,g} {unit}", value <= at_most
        if at_least is not None:
            target, met = f"at least {at_least:,g} {unit}", value >= at_least
        self._add(Row(work, f"{_round(value)} {unit}", target, met))

    def note(self, work: str, measured: str) -> None:
        """Several figures with no peer and no target."""
        self._add(Row(work, measured, "", None))

    def _add(self, row: Row) -> None:
        self.rows.append(row)
        print(row, flush=True)


def _round(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _ratio(above: list[float], below: list[float]) -> tuple[float, str]:
    ratios = [a / b for a, b in zip(above, below, strict=True)]
    median = statistics.median(ratios)
    return median, f"{median:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def _medians(times: Times, other: str) -> str:
    ours, theirs = (_round(statistics.median(times[name]) * 1000) for name in (OURS, other))
    return f"{ours} ms against {theirs} ms"


def peer_python(name: str, *requirements: str) -> Path:
    """The Python of a peer's own environment, made on first use with its latest release."""
    folder = ROOT / f".venv-peer-{name}"
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        uv = [sys.executable, "-m", "uv", "--quiet", "--system-certs"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        install = ["pip", "install", "--compile-bytecode", "--python", python, *requirements]
        subprocess.run([*uv, *install], check=True, cwd=ROOT)
        ready.touch()
    return python


@contextmanager
def private_home() -> Iterator[Path]:
    """Point AGENT_SDK_HOME at a new folder on the checkout's disk, since /tmp may not be a disk."""
    saved = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix=".venv-home-", dir=ROOT) as folder:
        for name in [name for name in saved if name.startswith("AGENT_SDK_")]:
            del os.environ[name]
        os.environ.update(AGENT_SDK_HOME=folder, AGENT_SDK_PRICES_URL="off")
        # A cold start is timed as users have it, with compiled bytecode.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        try:
            yield Path(folder)
        finally:
            os.environ.clear()
            os.environ.update(saved)


@contextmanager
def job(
    *keys: str, paper: str = "", manifest: str = "", policy: Policy | None = None, **config: str
) -> Iterator[AgentContext]:
    """A job of a new session: live if it has keys, else on paper.

    `config` holds AGENT_SDK_ variables, without that prefix.
    """
    variables = {f"BENCHMARK_WALLET_{secrets.token_hex(4)}": key for key in keys}
    os.environ.update(variables)
    home = Home(os.environ | {f"AGENT_SDK_{name}": value for name, value in config.items()})
    folder = Path(tempfile.mkdtemp(dir=os.environ["AGENT_SDK_HOME"]))
    for name, text in [("main.py", ""), ("paper.toml", paper), ("circuit.toml", manifest)]:
        (folder / name).write_text(text, encoding="utf-8")
    options = SessionOptions(
        mode="live" if keys else "paper",
        wallets=[f"env:{name}" for name in variables],
        policy=policy or Policy(allocate=("all",) if keys else ()),
    )
    project = Project.at(folder)
    active = ActiveJob(home, open_session(home, project, options), "run", project=project)
    try:
        active.resume(end_suggestions=True)
        yield AgentContext.of(active.runtime)
    finally:
        active.finish("succeeded")


def run(main: Callable[[Report], None]) -> None:
    """Run one module's benchmarks. A path on the command line gets the rows as JSON."""
    report = Report()
    with private_home():
        main(report)
    if sys.argv[1:]:
        Path(sys.argv[1]).write_text(json.dumps(list(map(asdict, report.rows))), encoding="utf-8")
