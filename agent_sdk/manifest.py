"""circuit.toml: what an agent is called, needs and lets its users set."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from agent_sdk.settings import Folded, Setting
from agent_sdk.toml_files import read_toml
from agent_sdk_core import BaseUnits, ConfigurationError, Request, Stake, did_you_mean, explain

FILE_NAMES = ("circuit.toml", ".circuit.toml")
# They mean something only on Circuit's own platform.
HOSTING_KEYS = (
    "slug",
    "shortDescription",
    "imageUrl",
    "category",
    "deploymentRegionOverride",
    "allowedWalletTypes",
    "devRunExecutionMode",
    "devRunAmount",
    "benchmarkCurrency",
)
MAX_WARNINGS = 20
REQUIRED_ASSET_HELP = (
    '[startingAsset] and [[requiredAssets]] take network (such as "ethereum:8453"), address (a '
    "token's address or built-in symbol) and minimumAmount (in base units: 1 USDC on that network "
    'is "1000000").'
)


def _check_zone(name: str) -> str:
    import zoneinfo

    zones = {zone.lower(): zone for zone in zoneinfo.available_timezones() | {"UTC"}}
    if name.strip().lower() not in zones:
        raise ValueError(f"is no time zone.{did_you_mean(name, zones.values())}")
    return zones[name.strip().lower()]


def _check_name(name: str) -> str:
    if not name.strip() or not name.isprintable() or "@" in name or name.startswith("/"):
        raise ValueError("must be printable text, without @ or a leading /")
    return name.strip()


_Minutes = Annotated[float, Field(gt=0, le=527_040)]


class RequiredAsset(Request):
    network: Annotated[str, Folded, Field(pattern=r"^[a-z][\w-]*(:[\w-]+)?$")]
    address: str
    minimumAmount: BaseUnits


class Manifest(Request):
    name: Annotated[str, Field(max_length=100), AfterValidator(_check_name)] | None = None
    version: Annotated[str, BeforeValidator(str)] | None = None
    tagline: str = ""
    description: str = ""
    walletType: Annotated[Literal["ethereum", "solana"], Folded] = "ethereum"
    allowedExecutionModes: Annotated[
        list[Annotated[Literal["auto", "manual"], Folded]], Field(min_length=1)
    ] = ["auto", "manual"]
    runtimeIntervalMinutes: _Minutes | None = None
    defaultSleepIntervalMinutes: _Minutes | None = None
    schedule: Annotated[Literal["rolling", "fixed"], Folded] = "rolling"
    cron: str | None = None
    timezone: Annotated[str, AfterValidator(_check_zone)] = "UTC"
    timeoutMinutes: _Minutes = 15
    filesToInclude: list[str] = []
    filesToExclude: list[str] = []
    requiredAssets: Annotated[list[RequiredAsset], Field(fail_fast=True)] = []
    startingAsset: RequiredAsset | None = None
    settings: dict[str, Setting] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len({self.runtimeIntervalMinutes, self.defaultSleepIntervalMinutes} - {None}) > 1:
            raise ValueError(
                "runtimeIntervalMinutes and defaultSleepIntervalMinutes differ. Keep one"
            )
        return self

    @property
    def interval_minutes(self) -> float | None:
        return self.runtimeIntervalMinutes or self.defaultSleepIntervalMinutes

    @property
    def stakes(self) -> tuple[Stake, ...]:
        required = [*self.requiredAssets, *filter(None, [self.startingAsset])]
        return tuple(Stake(each.network, each.address, each.minimumAmount) for each in required)


def read_manifest(folder: Path) -> tuple[Manifest, list[str]]:
    """The folder's manifest, or an empty one, and a warning for each key that means nothing."""
    found = [folder / name for name in FILE_NAMES if (folder / name).is_file()]
    if not found:
        return Manifest(), []
    if len(found) > 1:
        raise ConfigurationError(f"{folder} has both circuit.toml and .circuit.toml. Keep one.")
    document = read_toml(found[0])
    for key in HOSTING_KEYS:
        document.pop(key, None)
    unknown_keys = [
        (prefix, key, model)
        for prefix, table, model in _tables(document)
        for key in _drop_unknown_keys(table, model)
    ]
    warnings = [_format_unknown_key(*each) for each in unknown_keys[:MAX_WARNINGS]]
    if len(unknown_keys) > MAX_WARNINGS:
        warnings.append(f"{len(unknown_keys) - MAX_WARNINGS:,} more unknown keys are ignored.")
    warnings = [f"{found[0].name}: {warning}" for warning in dict.fromkeys(warnings)]
    try:
        return Manifest.model_validate(document), warnings
    except ValueError as error:
        raise ConfigurationError(" ".join([f"{found[0]}: {explain(error)}", *warnings])) from None


def _tables(document: dict[str, Any]) -> Iterator[tuple[str, Any, type[BaseModel]]]:
    yield "", document, Manifest
    yield "startingAsset.", document.get("startingAsset"), RequiredAsset
    if isinstance(assets := document.get("requiredAssets"), list):
        yield from (("requiredAssets.", table, RequiredAsset) for table in assets)
    if isinstance(settings := document.get("settings"), dict):
        yield from ((f"settings.{key}.", table, Setting) for key, table in settings.items())


def _drop_unknown_keys(table: Any, model: type[BaseModel]) -> Iterator[str]:
    known = {name.lower() for name in model.model_fields}
    for key in list(table) if isinstance(table, dict) else ():
        if key.replace("_", "").lower() not in known:
            del table[key]
            yield key


def _format_unknown_key(prefix: str, key: str, model: type[BaseModel]) -> str:
    # A key of this table that is renamed to the nearest one could keep an amount in other units.
    if model is RequiredAsset or (model is Manifest and key.lower() in ("asset", "assets")):
        hint = f" {REQUIRED_ASSET_HELP}"
    else:
        hint = did_you_mean(key, [*model.model_fields, *(() if prefix else HOSTING_KEYS)])
    return f"the key {prefix[:100] + key[:60]!r} is unknown, and is ignored.{hint}"
