"""What `agent.platforms.polymarket` takes and returns."""

from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, StrictBool, model_validator

from agent_sdk_core import (
    BaseUnits,
    Exact,
    Moment,
    Outcome,
    Request,
    Result,
    parse_base_units,
    to_base_units,
)
from agent_sdk_polymarket.amounts import DECIMALS


def _parse_token_id(given: object) -> str:
    if isinstance(given, float):
        raise ValueError("is a float, which has lost most of the id's digits. Give it as a string")
    try:
        return str(parse_base_units(given))
    except ValueError:
        raise ValueError("must be an outcome's token id: a string of up to 78 digits") from None


def folded(given: object) -> object:
    return given.strip().upper() if isinstance(given, str) else given


TokenId = Annotated[str, PlainValidator(_parse_token_id, json_schema_input_type=str)]
AnyCaseSide = Annotated[Literal["BUY", "SELL"], BeforeValidator(folded)]
Size = Annotated[Exact, Field(gt=0, le=10**12)]
Price = Annotated[Exact, Field(gt=0, lt=1)]


class MarketOrderRequest(Request):
    """A BUY's `size` is the most USD that leaves, fees included. A SELL's is shares."""

    tokenId: TokenId
    size: Size
    side: AnyCaseSide
    worstPrice: Price | None = None


class LimitOrderRequest(Request):
    """An order that rests on the book until it fills, expires or is cancelled."""

    tokenId: TokenId
    side: AnyCaseSide
    shares: Size
    price: Price
    expiration: Moment | None = None
    postOnly: StrictBool = False


class DepositRequest(Request):
    """Give `amount` in base units, or `amountFormatted` in dollars."""

    amount: BaseUnits | None = None
    amountFormatted: Exact | None = None

    @model_validator(mode="after")
    def _has_one_amount(self) -> Self:
        if (self.amount is None) == (self.amountFormatted is None):
            raise ValueError("needs either amount (base units) or amountFormatted (dollars)")
        if not (self.amount or self.amountFormatted):
            raise ValueError("needs an amount above zero")
        return self

    @property
    def base_units(self) -> int:
        dollars = self.amountFormatted or Decimal(0)
        return self.amount or to_base_units(dollars, DECIMALS, "amountFormatted")


class WithdrawRequest(DepositRequest):
    """`token` is what reaches the session's address: USDC.e, or pUSD itself."""

    token: Annotated[Literal["USDC.E", "PUSD"], BeforeValidator(folded)] = "USDC.E"


class RedeemRequest(Request):
    """Without `tokenIds`, every position whose market has resolved."""

    tokenIds: list[TokenId] | None = None


class TradeInfo(Result):
    """One match of an order. `status` is "pending", "confirmed" or "failed"."""

    tradeId: str
    status: str
    size: str
    priceUsd: str
    txHash: str | None


class OrderInfo(Result):
    """`size` is the shares filled, and `totalPriceUsd` what left or arrived after the fee."""

    orderId: str
    tokenId: str
    side: str
    size: str
    priceUsd: str
    totalPriceUsd: str
    feeUsd: str
    status: str
    txHashes: list[str]
    limitPriceUsd: str
    remainingSize: str
    trades: list[TradeInfo]
    closeReason: str | None


class OrderResult(Outcome):
    """An order as it stands. `success` is false once it has ended with nothing filled."""

    success: bool
    orderInfo: OrderInfo


class MarketOutcome(Result):
    """One side of a market. Trade it by its `tokenId`."""

    name: str
    tokenId: str
    priceUsd: str | None


class Market(Result):
    """A question and its outcomes."""

    id: str
    slug: str
    question: str
    description: str
    conditionId: str
    outcomes: list[MarketOutcome]
    isTradable: bool
    isClosed: bool
    isNegativeRisk: bool
    tickSize: str | None
    minOrderSize: str | None
    endDate: str | None


class BookLevel(Result):
    """`size` shares at `price` USD each."""

    price: str
    size: str


class OrderBook(Result):
    """Both sides of an outcome's book, best first."""

    tokenId: str
    bids: list[BookLevel]
    asks: list[BookLevel]
    tickSize: str
    minOrderSize: str
    isNegativeRisk: bool
    lastTradePrice: str | None


class Position(Result):
    """The session's shares of one outcome. The average price and the profit count fees."""

    tokenId: str
    conditionId: str
    slug: str
    question: str
    outcome: str
    size: str
    priceUsd: str
    averagePriceUsd: str
    valueUsd: str
    pnlUsd: str
    pnlPercent: str
    isRedeemable: bool
    isNegativeRisk: bool


class Redemption(Outcome):
    """What became of one position. `position` is None for a token that is not held."""

    success: bool
    position: Position | None
    transactionHash: str | None = None
    payoutUsd: str = "0"
    error_message: str | None = None
    error_code: str | None = None


class Movement(Outcome):
    """A deposit or withdrawal."""

    amount: str
    amountFormatted: str
    tx_hash: str | None


class AccountInfo(Result):
    """Where the session's funds sit at Polymarket, and all the pUSD that is there."""

    address: str
    kind: str
    balanceUsd: str
