"""A holding as agents see it. It stands here because the host and plugins both make one."""

from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict

from agent_sdk_core.amounts import format_units, parse_base_units, parse_decimal
from agent_sdk_core.models import Request

_Digits = Annotated[str, BeforeValidator(lambda value: str(parse_base_units(value)))]
_Price = Annotated[str, BeforeValidator(lambda value: f"{parse_decimal(value):f}")]

METADATA_SUFFIX = "Metadata"


class CurrentPosition(Request):
    """`currentQty` is in base units. `avgUnitCost` is USD for a whole token, "0" if unknown.

    A venue adds a field named `NAMEMetadata`, which reads as None on every other position.
    """

    model_config = ConfigDict(extra="allow")

    network: str
    assetAddress: str
    tokenId: _Digits | None = None
    currentQty: _Digits
    avgUnitCost: _Price = "0"
    symbol: str | None = None
    decimals: int | None = None
    multiplier: _Price = "1"

    def format_quantity(self) -> str:
        """Write `currentQty` in whole tokens, with the display multiplier applied."""
        return format_units(int(self.currentQty), self.decimals or 0, Decimal(self.multiplier))

    @classmethod
    def _is_extra(cls, key: str) -> bool:
        return key.endswith(METADATA_SUFFIX)

    def __getattr__(self, name: str) -> Any:
        if name.endswith(METADATA_SUFFIX):
            return (self.model_extra or {}).get(name)
        return super().__getattr__(name)  # type: ignore[misc]
