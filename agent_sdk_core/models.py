"""Base classes for what an action takes and returns, and the limits on both."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from agent_sdk_core.awaitables import CompletedAwaitable
from agent_sdk_core.errors import did_you_mean
from agent_sdk_core.redaction import printable, redact

MAX_DEPTH = 32
MAX_ITEMS = 200_000
MAX_CHARACTERS = 16 * 2**20


def _fold(key: str) -> str:
    return key.replace("_", "").lower()


@cache
def _fields_by_folded_name(model: type[BaseModel]) -> dict[str, str]:
    return {_fold(name): name for name in model.model_fields}


class Request(BaseModel):
    """An action's input. Keys may be camelCase or snake_case; unknown ones are refused."""

    model_config = ConfigDict(defer_build=True, frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        fields = _fields_by_folded_name(cls)
        matched = {}
        for key, value in given.items():
            name = key if cls._is_extra(str(key)) else fields.get(_fold(str(key)))
            if name is None:
                hint = did_you_mean(str(key), fields.values())
                raise ValueError(f"has the unknown key {str(key)[:60]!r}.{hint}")
            if name in matched:
                raise ValueError(f"gives {name!r} twice, in two spellings")
            matched[name] = value
        return matched

    @classmethod
    def _is_extra(cls, key: str) -> bool:
        return False


class Shown(BaseModel):
    """A model that a notebook shows as indented JSON: plain text, with secrets masked."""

    model_config = ConfigDict(defer_build=True)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        text = self.model_dump_json(indent=2, exclude_none=True, fallback=str)
        printer.text(printable(redact(f"{type(self).__name__} {text}")))


class Result(CompletedAwaitable, Shown):
    """An action's data. It goes to JSON and back."""

    model_config = ConfigDict(frozen=True)


def check_size(value: object) -> None:
    """Raise ValueError for a value past the limits, before any library recurses into it."""
    level, items, characters = [value], 0, 0
    for _ in range(MAX_DEPTH + 1):
        below: list[object] = []
        for node in level:
            if isinstance(node, str | bytes):
                characters += len(node)
            elif isinstance(node, Mapping):
                below += node.values()
            elif isinstance(node, list | tuple | set | frozenset):
                below += node
            if items + len(below) > MAX_ITEMS or characters > MAX_CHARACTERS:
                raise ValueError(f"is over the limit of {MAX_ITEMS:,} items or 16 MiB of text")
        if not below:
            return
        level, items = below, items + len(below)
    raise ValueError(f"is nested deeper than the limit of {MAX_DEPTH} levels")


def explain(error: ValueError, subject: str = "") -> str:
    """Say which fields are wrong and why. Values are left out: they may be secret."""
    if not isinstance(error, ValidationError):
        return f"{subject} {error}".strip().rstrip(".") + "."
    sentences = []
    for problem in error.errors(include_url=False, include_input=False)[:5]:
        place = subject + "".join(
            f"[{part}]" if isinstance(part, int) else f".{part[:100]}" for part in problem["loc"]
        )
        reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        reason = "is required" if problem["type"] == "missing" else reason[0].lower() + reason[1:]
        sentence = f"{place.lstrip('.')} {reason}".strip()
        sentences.append(sentence if sentence.endswith((".", "?")) else f"{sentence}.")
    return " ".join(sentences)


def _parse_moment(value: object) -> datetime:
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value.strip().upper())
        except ValueError:
            value = None
    if not isinstance(value, datetime):
        raise ValueError("must be an ISO 8601 time, such as '2027-01-31T12:00:00Z'")
    if value.tzinfo is None:
        raise ValueError("needs a time zone: end it with Z for UTC")
    return value


def iso_time(seconds: float) -> str:
    """Write a Unix time in ISO 8601, UTC."""
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


Moment = Annotated[datetime, BeforeValidator(_parse_moment)]
