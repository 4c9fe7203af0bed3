"""What commands print, ours and plugins' alike. Values from outside stay text."""

from collections.abc import Iterable, Sequence

from pydantic_core import to_json, to_jsonable_python

from agent_sdk_core.redaction import printable, redact, redact_values


def print_json(value: object) -> None:
    """One JSON value on one line."""
    text = to_json(value, ensure_ascii=True).decode()
    # A match in the serialized text may be syntax, such as `true`, so only strings are redacted.
    if redact(text) != text:
        text = to_json(redact_values(to_jsonable_python(value)), ensure_ascii=True).decode()
    print(text, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    """Aligned columns, or the sentence `empty` if there is no row."""
    cells = [
        [" ".join(printable(redact("" if cell is None else str(cell))).split()) for cell in row]
        for row in rows
    ]
    if not cells:
        print(empty)
        return
    widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
    lines = (
        "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in (header, *cells)
    )
    print("\n".join(lines))
