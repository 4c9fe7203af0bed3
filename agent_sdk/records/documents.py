"""Dataclasses as the JSON in a row's `document` column."""

from functools import cache
from typing import Any, cast

from pydantic import TypeAdapter


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def dump(value: object) -> str:
    return _adapter(cast("type", type(value))).dump_json(value, exclude_defaults=True).decode()


def load[T](kind: type[T], document: str) -> T:
    return cast("T", _adapter(cast("type", kind)).validate_json(document))


def validate_document(value: object) -> None:
    """Raise `ValueError` if `value` cannot be dumped and loaded. `dump` does not check types."""
    adapter = _adapter(cast("type", type(value)))
    adapter.validate_json(adapter.dump_json(value, exclude_defaults=True, warnings=False))


def prefix_range(prefix: str) -> tuple[bytes, bytes]:
    """Bounds for the UTF-8 names that start with `prefix`. No UTF-8 text holds the byte FF."""
    return prefix.encode(), prefix.encode() + b"\xff"
