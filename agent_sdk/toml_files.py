"""Reads the TOML files that people write: the manifest, paper.toml and config.toml."""

import io
import re
import tomllib
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

from agent_sdk_core import ConfigurationError, check_size

MAX_DEPTH = 32
MAX_KEY_DOTS = 100_000

# Closing quotes are optional, so that an unclosed string is scanned only once.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]|\\.?|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    r'|"(?:[^"\\\n]|\\.)*+"?'
    r"|'[^'\n]*+'?"
    r"|#[^\n]*+",
    re.DOTALL,
)
_DEEP_DOTTED_KEY = re.compile(rf"\.(?:[^.\n=,]*+\.){{{MAX_DEPTH - 1}}}")


def read_text(path: Path, max_mebibytes: int = 1) -> str:
    """A small text file, with or without a byte-order mark, with any line ends."""
    max_bytes = max_mebibytes * 2**20
    try:
        # A pipe or device has no size, so the read itself is bounded.
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise ConfigurationError(f"{path} is over the limit of {max_mebibytes} MiB.")
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise ConfigurationError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigurationError(f"{path} cannot be read: {error.strerror}.") from None


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a file, with fractions as Decimal. An error names the line."""
    text = read_text(path)
    _check_structure(path, text)
    try:
        document = tomllib.loads(text, parse_float=Decimal)
        check_size(document)
    except tomllib.TOMLDecodeError as error:
        at_comment = text[error.pos : error.pos + 2] == "//"
        hint = " A comment starts with #, not //." if at_comment else ""
        raise ConfigurationError(f"{path}, line {error.lineno}: {error.msg}.{hint}") from None
    except InvalidOperation:
        raise ConfigurationError(f"{path} has a number whose exponent is too large.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"{path} {error}.") from None
    return document


def _check_structure(path: Path, text: str) -> None:
    """Refuse a document that would be costly to parse.

    tomllib recurses into brackets, and libraries that we load raise the recursion limit past what
    is safe. A dotted key costs it memory quadratic in the key's length, and 1 KiB for each table.
    """
    structure = _STRING_OR_COMMENT.sub("", text)
    if _deepest_bracket(structure) > MAX_DEPTH or _DEEP_DOTTED_KEY.search(structure):
        raise ConfigurationError(f"{path} is nested deeper than the limit of {MAX_DEPTH} levels.")
    if structure.count(".") > MAX_KEY_DOTS:
        raise ConfigurationError(
            f"{path} is over the limit of {MAX_KEY_DOTS:,} dots in keys and numbers."
        )


def _deepest_bracket(text: str) -> int:
    depth = deepest = 0
    for bracket in re.findall(r"[][{}]", text):
        depth = depth + 1 if bracket in "[{" else max(depth - 1, 0)
        deepest = max(deepest, depth)
    return deepest
