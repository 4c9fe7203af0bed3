"""Runs every benchmark, or those named, each in a process of its own.

A full run also writes the results table into docs/benchmarks.md, and draws its chart.
"""

import json
import re
import subprocess
import sys
import tempfile
from html import escape
from pathlib import Path

from benchmarks.harness import ROOT, Row

PAGE, CHART = ROOT / "docs" / "benchmarks.md", ROOT / "docs" / "benchmarks.svg"
HEADER = "| Work | Measured | Target | |\n|---|---|---|---|"
MODULES = sorted(
    path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if path.stem != "harness"
)
LABEL_WIDTH, BAR_WIDTH, LINE_HEIGHT, LONGEST_BAR = 620, 300, 24, 10


def measure(name: str) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "rows.json")
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", result], cwd=ROOT, check=True)
        return [Row(**row) for row in json.loads(result.read_text(encoding="utf-8"))]


def chart(rows: list[Row]) -> str:
    """A bar for each ratio against a peer. The line marks equal speed."""
    bars = [row for row in rows if row.ratio and row.peer]
    unit, height = BAR_WIDTH / LONGEST_BAR, LINE_HEIGHT * (len(bars) + 2)
    shapes = [f'<text x="{LABEL_WIDTH}" y="18" font-weight="bold">Times as fast as the peer</text>']
    for line, row in enumerate(bars, 2):
        y, length = line * LINE_HEIGHT, min(row.ratio or 0, LONGEST_BAR) * unit
        colour, note = ("#c2410c", " (target missed)") if row.met is False else ("#2563eb", "")
        shapes += [
            f'<text x="{LABEL_WIDTH - 8}" y="{y}" text-anchor="end">'
            f"{escape(f'{row.work}, against {row.peer}')}</text>",
            f'<rect x="{LABEL_WIDTH}" y="{y - 13}" width="{length:.0f}" height="16" '
            f'fill="{colour}"/>',
            f'<text x="{LABEL_WIDTH + length + 6:.0f}" y="{y}">{row.ratio:.1f}{note}</text>',
        ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 980 {height}" '
            'font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            f'<path d="M{LABEL_WIDTH + unit} 28 V{height - 12}" stroke="black" '
            'stroke-dasharray="3"/>',
            "</svg>\n",
        ]
    )


def main(names: list[str]) -> None:
    if unknown := set(names) - set(MODULES):
        sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from: {', '.join(MODULES)}.")
    print(HEADER, flush=True)
    rows = [row for name in names or MODULES for row in measure(name)]
    if not names:
        table = "\n".join([HEADER, *map(str, rows)]) + "\n"
        text = PAGE.read_text(encoding="utf-8")
        PAGE.write_text(re.sub(r"\| Work \| Measured (?:.*\|\n)+", lambda _: table, text), "utf-8")
        CHART.write_text(chart(rows), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
