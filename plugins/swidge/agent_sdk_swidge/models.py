"""What `agent.swidge` takes and returns."""

from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, StringConstraints, model_validator

from agent_sdk_core import (
    BaseUnits,
    Exact,
    Outcome,
    Request,
    Response,
    Result,
    format_units,
    parse_decimal,
)


def _parse_percentage(value: object) -> Decimal:
    number = parse_decimal(value.strip().removesuffix("%") if isinstance(value, str) else value)
    if number > 100:
        raise ValueError("is a percentage from 0 to 100, such as '0.5' for half of one percent")
    return number


Percentage = Annotated[
    Decimal, PlainValidator(_parse_percentage, json_schema_input_type=str | float)
]
Name = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)]


class Place(Request):
    """A wallet on a network. `address` defaults to the session's."""

    network: Name
    address: Name | None = None


class QuoteRequest(Request):
    """A token that is left out is the network's native one."""

    from_: Place
    to: Place
    amount: BaseUnits | None = None
    amountFormatted: Exact | None = None
    fromToken: Name | None = None
    toToken: Name | None = None
    slippage: Percentage = Decimal("0.5")
    priceImpact: Percentage | None = None
    allowUnknownImpact: bool = False
    engines: Annotated[list[Name], Field(min_length=1, max_length=32)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.amount is None) == (self.amountFormatted is None):
            raise ValueError("needs either amount (base units) or amountFormatted (whole tokens)")
        if not (self.amount or self.amountFormatted):
            raise ValueError("needs an amount above zero")
        if "" in (self.fromToken, self.toToken):
            raise ValueError(
                "has an empty token. Name one, or leave the key out for the native one"
            )
        if self.slippage == 100:
            raise ValueError("has a slippage of 100%, which would accept nothing in return")
        return self


class Amount(Result):
    """An amount of a token. `address` is the wallet's, and `token` the token's."""

    network: str
    address: str
    token: str
    name: str
    symbol: str
    decimals: int
    # The display multiplier in `amountFormatted`.
    multiplier: str = "1"
    amount: str
    amountFormatted: str


class QuoteAsset(Amount):
    minimumAmount: str
    amountUsd: str | None

    def format_minimum(self) -> str:
        """Write `minimumAmount` in whole tokens."""
        return format_units(int(self.minimumAmount), self.decimals, Decimal(self.multiplier))


class PriceImpact(Result):
    """The value lost to price and fees, gas apart. A loss is positive; None is unknown."""

    percentage: str | None
    usd: str | None


class Fee(Result):
    """A fee that is not `included` is paid on top of the amount."""

    name: str
    symbol: str
    amount: str
    amountFormatted: str
    amountUsd: str | None
    included: bool


class QuoteStep(Result):
    name: str
    network: str
    description: str


class Terms(Result):
    """What `execute` needs to carry a quote out, or to take it afresh."""

    slippage: str
    priceImpact: str | None
    allowUnknownImpact: bool
    engines: list[str] | None
    transaction: dict[str, Any]
    spender: str | None
    # Base units of the native token that are paid on top, gas apart.
    nativeFee: str
    isAtomic: bool
    reference: str
    # The request's amountFormatted * 10**decimals, if it had one.
    unscaledAmount: str | None = None


class Quote(Result):
    """An engine's offer, checked. `seal` ties it, unaltered, to the session that asked."""

    id: str
    engine: str
    assetSend: QuoteAsset
    assetReceive: QuoteAsset
    priceImpact: PriceImpact
    fees: list[Fee]
    steps: list[QuoteStep]
    warnings: list[str]
    estimatedSeconds: int | None
    expiresAt: str
    terms: Terms
    seal: str = ""

    @model_validator(mode="before")
    @classmethod
    def _name_common_slips(cls, given: Any) -> Any:
        if given is None:
            raise ValueError("is None, as when quote() has failed. Check its success first")
        if isinstance(given, Response):
            raise ValueError("is the whole response of quote(). Pass its .data")
        return given

    @property
    def is_bridge(self) -> bool:
        return self.assetSend.network != self.assetReceive.network


class Transactions(Result):
    network: str
    txs: list[str]


class Swap(Outcome):
    """A swap as it stands. `in_` is what the wallet sent, and `out` what was paid out."""

    id: str
    engine: str
    in_: Transactions
    out: Transactions
    received: Amount | None
    # Why it is delayed, or how it went wrong.
    message: str | None
    lastUpdated: str
