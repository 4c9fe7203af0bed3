"""Templates, in which every value is escaped, and the few things that they work out."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from agent_sdk_core import printable, redact

CHART_WIDTH, CHART_HEIGHT, CHART_MARGIN = 600, 160, 8


class Chart(NamedTuple):
    points: str
    low: Decimal
    high: Decimal
    change: Decimal


def chart(values: Sequence[Mapping[str, str]]) -> Chart:
    """A line through two or more values, in the SVG's own units."""
    times = [datetime.fromisoformat(each["time"]).timestamp() for each in values]
    usd = [Decimal(each["usd"]) for each in values]
    low, high, span = min(usd), max(usd), times[-1] - times[0] or 1
    heights = [float((each - low) / (high - low)) if high > low else 0.5 for each in usd]
    points = " ".join(
        f"{(time - times[0]) / span * CHART_WIDTH:.1f},"
        f"{CHART_MARGIN + (1 - height) * (CHART_HEIGHT - 2 * CHART_MARGIN):.1f}"
        for time, height in zip(times, heights, strict=True)
    )
    return Chart(points, low, high, usd[-1] - usd[0])


def dollars(value: Decimal | str | None) -> str:
    if value is None:
        return "unknown"
    number = Decimal(value)
    places = 4 if 0 < abs(number) < 1 else 2
    return f"{'-' if number < 0 else ''}${abs(number):,.{places}f}"


def quantity(value: str) -> str:
    """Whole tokens, with six places unless the amount is smaller than that shows."""
    number = Decimal(value)
    return f"{number:,.6f}".rstrip("0").rstrip(".") if number >= Decimal("0.001") else value


def abridged(text: str) -> str:
    return text if len(text) <= 20 else f"{text[:8]}…{text[-6:]}"


def _as_text(value: object) -> object:
    """Every value passes here before it is escaped. Our own markup is of a subclass of str."""
    return printable(redact(value)) if type(value) is str else "" if value is None else value


def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {each.__name__: each for each in (chart, dollars, quantity, abridged)}
    for name in environment.list_templates():
        environment.get_template(name)
    return environment


def render(request: Request, name: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(request.app.state.templates.get_template(name).render(values), status)
