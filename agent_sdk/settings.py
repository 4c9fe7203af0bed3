"""A manifest's `[settings.KEY]` tables, and the values that sessions give them."""

import json
import os
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from agent_sdk.toml_files import read_text
from agent_sdk_core import (
    AgentError,
    ConfigurationError,
    FrozenDict,
    Request,
    conceal,
    conceal_url,
    did_you_mean,
    parse_decimal,
)

MAX_TEXT_CHARACTERS = 65_536

type AddressParser = Callable[[str], str]

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)

Folded = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Setting(Request):
    """One setting's definition."""

    type: Annotated[
        Literal[
            "text",
            "boolean",
            "single_select",
            "multi_select",
            "integer",
            "number",
            "percentage",
            "address",
            "secret",
            "file",
        ],
        Folded,
    ]
    description: str = ""
    default: Any = None
    options: list[str] = []
    required: bool = False
    min: Decimal | None = None
    max: Decimal | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.type.endswith("_select") and not self.options:
            raise ValueError('needs options, such as options = ["low", "high"]')
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("has a min above its max")
        if self.default is not None:
            try:
                self.parse(self.default, str)
            except ValueError as error:
                raise ValueError(f"has a default that {error}") from None
        return self

    def parse(self, value: object, parse_address: AddressParser) -> Any:
        """Read a typed or TOML value into JSON. A secret stays a reference. Raises ValueError."""
        match self.type:
            case "boolean":
                if (found := _BOOLEANS.get(str(value).strip().lower())) is None:
                    raise ValueError("must be true or false")
                return found
            case "single_select":
                return self._option(value)
            case "multi_select":
                return list(dict.fromkeys(map(self._option, self._choices(value))))
            case "integer" | "number" | "percentage":
                return self._number(value)
            case "address":
                return parse_address(_text(value))
            case "secret":
                if not re.fullmatch(r"env:[A-Za-z_]\w{0,59}|file:.+", reference := _text(value)):
                    conceal(reference)
                    raise ValueError("must be env:VARIABLE or file:PATH, never the secret itself")
                return reference
            case "text" | "file":
                return _text(value)

    def _option(self, value: object) -> str:
        text = _text(value)
        alike = [option for option in self.options if option.casefold() == text.casefold()]
        if text not in self.options and len(alike) != 1:
            raise ValueError(f"must be one of {', '.join(self.options)}")
        return text if text in self.options else alike[0]

    def _choices(self, value: object) -> list[object]:
        if isinstance(value, list | tuple):
            return list(value)
        text = _text(value)
        if text in self.options:
            return [text]
        if re.fullmatch(r"\[[^][{}]*\]", text):
            try:
                return list(json.loads(text))
            except ValueError:
                text = text[1:-1]
        return [part for part in text.split(",") if part.strip()]

    def _number(self, value: object) -> int | float:
        text = _text(value)
        if self.type == "percentage":
            text = text.removesuffix("%")
        number = parse_decimal(text.removeprefix("-"))
        number = number.copy_negate() if text.startswith("-") else number
        if self.type == "percentage" and not 0 <= number <= 100:
            raise ValueError("must be from 0 to 100")
        if self.min is not None and number < self.min:
            raise ValueError(f"must be at least {self.min}")
        if self.max is not None and number > self.max:
            raise ValueError(f"must be at most {self.max}")
        if number.adjusted() > 100:
            raise ValueError("is too large")
        if self.type != "integer":
            return float(number)
        if number != number.to_integral_value():
            raise ValueError("must be a whole number")
        return int(number)


def _text(value: object) -> str:
    if not isinstance(value, str | int | float | Decimal):
        raise ValueError("must be a single value, not a list or table")
    if len(text := str(value).strip()) > MAX_TEXT_CHARACTERS:
        raise ValueError(f"is over the limit of {MAX_TEXT_CHARACTERS:,} characters")
    return text


def _parse(name: str, setting: Setting, value: object, parse_address: AddressParser) -> Any:
    try:
        return setting.parse(value, parse_address)
    except ValueError as error:
        raise ConfigurationError(f"The setting {name!r} {error}.", setting=name) from None
    except AgentError as error:
        raise ConfigurationError(f"The setting {name!r}: {error.message}", setting=name) from None


def parse_overrides(
    definitions: Mapping[str, Setting], given: Mapping[str, object], parse_address: AddressParser
) -> dict[str, Any]:
    """Check a person's values, and return them as a session stores them."""
    overrides = {}
    for typed, value in given.items():
        alike = [name for name in definitions if name.casefold() == typed.strip().casefold()]
        name = alike[0] if len(alike) == 1 else typed
        if name not in definitions:
            hint = did_you_mean(name, definitions) or " The manifest defines none."
            raise ConfigurationError(f"There is no setting {name[:60]!r}.{hint}", setting=name)
        parsed = _parse(name, definitions[name], value, parse_address)
        if definitions[name].type == "secret" and parsed.startswith("file:"):
            parsed = f"file:{Path(parsed.removeprefix('file:')).expanduser().absolute()}"
        overrides[name] = parsed
    return overrides


def chosen_values(
    definitions: Mapping[str, Setting], overrides: Mapping[str, Any], parse_address: AddressParser
) -> dict[str, Any]:
    """Each setting's override, else its default. Secrets are still references."""
    values = {}
    for name, setting in definitions.items():
        value = overrides.get(name, setting.default)
        if value is not None:
            values[name] = _parse(name, setting, value, parse_address)
        if setting.required and values.get(name) in (None, "", []):
            raise ConfigurationError(
                f"The setting {name!r} is required. Give it with --setting {name}=VALUE.",
                setting=name,
            )
    return values


def resolve_settings(
    definitions: Mapping[str, Setting],
    overrides: Mapping[str, Any],
    parse_address: AddressParser,
    folder: Path,
) -> FrozenDict:
    """What `agent.settings` holds. A secret's file is relative to `folder`."""
    return FrozenDict(
        (name, read_secret(name, value, folder) if definitions[name].type == "secret" else value)
        for name, value in chosen_values(definitions, overrides, parse_address).items()
    )


def read_secret(name: str, reference: str, folder: Path) -> str:
    scheme, _, place = reference.partition(":")
    if scheme == "env":
        secret = os.environ.get(place, "").strip()
    else:
        secret = read_text(folder / Path(place).expanduser()).strip()
    if not secret:
        raise ConfigurationError(
            f"The setting {name!r} is read from {reference}, which is unset or empty.", setting=name
        )
    conceal(secret)
    if "://" in secret:
        conceal_url(secret)
    return secret
