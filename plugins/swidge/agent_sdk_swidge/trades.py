"""From what an agent asks to a checked trade."""

from contextlib import suppress
from decimal import Decimal

from agent_sdk_core import (
    AgentError,
    Asset,
    ConfigurationError,
    InvalidRequestError,
    Services,
    Token,
)
from agent_sdk_swidge.engine import Trade
from agent_sdk_swidge.models import Place, QuoteRequest


def trade_of(services: Services, request: QuoteRequest) -> Trade:
    _require_a_chain(services)
    source_chain = services.chain(request.from_.network)
    read_token = source_chain.refresh_token if request.amountFormatted else source_chain.token
    source = read_token(source_chain.asset(request.fromToken))
    target = token_of(services, request.to.network, request.toToken)
    sender = _wallet(services, request.from_, "from")
    recipient = _wallet(services, request.to, "to")
    if sender != (own := services.address(source.asset.network)):
        raise InvalidRequestError(
            f"from.address is {sender}, but this session can only spend from {own}. Leave it out.",
            code="not_our_wallet",
        )
    if source.asset == target.asset:
        raise InvalidRequestError(
            f"Both ends are {source.symbol} on {source.asset.network}. Name another token or "
            "network, or use agent.transfer() to pay someone.",
            code="same_token",
        )
    if services.chain(target.asset.network).is_token_address(
        recipient, [source.asset, target.asset]
    ):
        raise InvalidRequestError(
            f"to.address is {recipient}, a token's address, where funds would be lost. Give the "
            "token as toToken, and a wallet as to.address.",
            code="recipient_is_token",
        )
    return Trade(
        source=source,
        target=target,
        amount=request.amount
        or source.to_base_units(request.amountFormatted or Decimal(), "amountFormatted"),
        sender=sender,
        recipient=recipient,
        slippage=request.slippage,
        max_impact=Decimal(100) if request.priceImpact is None else request.priceImpact,
    )


def token_of(services: Services, network: str, name: str | None) -> Token:
    chain = services.chain(network)
    return chain.token(chain.asset(name))


def is_own(services: Services, network: str, address: str) -> bool:
    # A live session may have no wallet of that family.
    with suppress(ConfigurationError):
        return services.address(network) == address
    return False


def usd_price(services: Services, asset: Asset) -> Decimal:
    """The price of a whole token, or the `AgentError` that says why it is unknown."""
    return Decimal(services.capability("price")(asset.network, asset.address).unwrap().usd)


def _wallet(services: Services, place: Place, side: str) -> str:
    if place.address is None:
        return services.address(place.network)
    try:
        return services.family(place.network).parse_address(place.address)
    except InvalidRequestError as error:
        raise InvalidRequestError(
            f"{side}.address is no address on {place.network}. {error.message} Leave it out for "
            f"the session's own, which is agent.address({place.network!r}).",
            code=error.code,
        ) from None


def _require_a_chain(services: Services) -> None:
    if services.registered("register_chains"):
        return
    hints = []
    for family in ("ethereum", "solana"):
        try:
            services.family(family)
        except AgentError as error:
            hints.append(error.message)
    raise ConfigurationError(
        "Swaps need a chain: the extra [evm], [solana], or both.\n" + "\n".join(hints),
        code="missing_plugin",
    )
