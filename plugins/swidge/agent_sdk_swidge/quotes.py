"""An offer as the agent sees it, and the seal that shows it is unaltered."""

import hmac
import json
import secrets
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from agent_sdk_core import Services, Token, iso_time, printable, to_base_units
from agent_sdk_swidge.checks import native_fee
from agent_sdk_swidge.engine import Cost, Offer, Trade
from agent_sdk_swidge.models import (
    Fee,
    PriceImpact,
    Quote,
    QuoteAsset,
    QuoteRequest,
    QuoteStep,
    Terms,
)
from agent_sdk_swidge.valuation import impact_of

QUOTE_SECONDS = 30
# `execute` refuses more than this, unless the request set `priceImpact`.
DEFAULT_MAX_IMPACT = 10
HIGH_SLIPPAGE = 5


def amount_fields(token: Token, wallet: str, amount: int) -> dict[str, Any]:
    """The fields of an `Amount`."""
    return {
        "network": token.asset.network,
        "address": wallet,
        "token": token.asset.address,
        "name": token.name or token.symbol,
        "symbol": token.symbol,
        "decimals": token.decimals,
        "multiplier": f"{token.multiplier:f}",
        "amount": str(amount),
        "amountFormatted": token.format_amount(amount),
    }


def write_quote(
    services: Services,
    request: QuoteRequest,
    trade: Trade,
    engine: str,
    offer: Offer,
    warnings: Sequence[str],
) -> Quote:
    impact = impact_of(offer)
    quote = Quote(
        id=secrets.token_hex(12),
        engine=engine,
        assetSend=QuoteAsset(
            **amount_fields(trade.source, trade.sender, trade.amount),
            minimumAmount=str(trade.amount),
            amountUsd=_text(offer.send.usd),
        ),
        assetReceive=QuoteAsset(
            **amount_fields(trade.target, trade.recipient, offer.receive.amount),
            minimumAmount=str(offer.minimum),
            amountUsd=_text(offer.receive.usd),
        ),
        priceImpact=PriceImpact(
            percentage=_text(impact.percentage if impact else None),
            usd=_text(impact.usd if impact else None),
        ),
        fees=[
            Fee(
                name=printable(cost.name[:80]),
                symbol=printable(cost.token.symbol[:40]),
                amount=str(cost.amount),
                amountFormatted=_format_cost(cost, trade),
                amountUsd=_text(cost.usd),
                included=cost.kind == "included",
            )
            for cost in offer.costs
        ],
        steps=_steps(trade, offer, engine),
        warnings=[*warnings, *_warnings(request, offer)],
        estimatedSeconds=offer.seconds,
        expiresAt=iso_time(services.clock.now() + QUOTE_SECONDS),
        terms=Terms(
            slippage=f"{request.slippage:f}",
            priceImpact=None if request.priceImpact is None else f"{request.priceImpact:f}",
            allowUnknownImpact=request.allowUnknownImpact,
            engines=request.engines,
            transaction=offer.transaction,
            spender=offer.spender,
            nativeFee=str(native_fee(offer)),
            # A simulation shows only what reaches the sender's own wallet.
            isAtomic=offer.is_atomic and trade.recipient == trade.sender,
            reference=offer.reference,
            unscaledAmount=str(to_base_units(request.amountFormatted, trade.source.decimals))
            if request.amountFormatted
            else None,
        ),
    )
    return quote.model_copy(update={"seal": _seal(services, quote)})


def is_sealed(services: Services, quote: Quote) -> bool:
    return quote.seal == _seal(services, quote)


def seconds_left(services: Services, quote: Quote) -> float:
    return datetime.fromisoformat(quote.expiresAt).timestamp() - services.clock.now()


def request_of(quote: Quote) -> QuoteRequest:
    """The request that takes the same quote afresh."""
    send, receive, terms = quote.assetSend, quote.assetReceive, quote.terms
    return QuoteRequest.model_validate(
        terms.model_dump(include={"slippage", "priceImpact", "allowUnknownImpact", "engines"})
        | {
            "from": {"network": send.network, "address": send.address},
            "to": {"network": receive.network, "address": receive.address},
            "fromToken": send.token,
            "toToken": receive.token,
            "amount": send.amount,
        }
    )


def _seal(services: Services, quote: Quote) -> str:
    fields = quote.model_dump(exclude={"seal"}, warnings=False)
    text = json.dumps(fields, sort_keys=True, default=repr)
    return hmac.digest(services.session.uid.encode(), text.encode(), "sha256").hex()


def _format_cost(cost: Cost, trade: Trade) -> str:
    """An engine's token has no display multiplier, and may spell its address in another case."""
    traded = {str(token.asset).lower(): token for token in (trade.source, trade.target)}
    return traded.get(str(cost.token.asset).lower(), cost.token).format_amount(cost.amount)


def _text(number: Decimal | None) -> str | None:
    return None if number is None else f"{number:z.6f}".rstrip("0").rstrip(".")


def _steps(trade: Trade, offer: Offer, engine: str) -> list[QuoteStep]:
    source, target = trade.source.asset.network, trade.target.asset.network
    paid = f"{trade.source.format_amount(trade.amount)} {trade.source.symbol}"
    least = f"{trade.target.format_amount(offer.minimum)} {trade.target.symbol}"
    steps = [
        ("approve", source, offer.spender and f"Let {offer.spender} take exactly {paid}"),
        ("swap", source, f"Send {paid} through {engine}"),
        ("arrive", target, f"Receive at least {least}"),
    ]
    return [
        QuoteStep(name=name, network=network, description=description)
        for name, network, description in steps
        if description
    ]


def _warnings(request: QuoteRequest, offer: Offer) -> list[str]:
    warnings = []
    if (impact := impact_of(offer)) is None:
        warnings.append("The price impact is unknown: check the output yourself.")
    elif impact.percentage > DEFAULT_MAX_IMPACT:
        warnings.append(f"The price impact is {impact.percentage:.2f}%.")
    if request.slippage > HIGH_SLIPPAGE:
        warnings.append(f"The slippage is {request.slippage:f} percent, not basis points.")
    return warnings
