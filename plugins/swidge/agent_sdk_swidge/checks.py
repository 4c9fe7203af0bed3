"""Trust no quote: an offer must be the trade that was asked for, through a known contract."""

import re
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

from agent_sdk_core import (
    Asset,
    ConfigurationError,
    Effects,
    InvalidRequestError,
    Services,
    Token,
    family_name,
    parse_base_units,
)
from agent_sdk_swidge.engine import Engine, Offer, QuoteError, Side, Trade
from agent_sdk_swidge.models import Quote

CONTRACTS_SETTING = "AGENT_SDK_SWIDGE_CONTRACTS"
# Engines round the minimum in floating point, or in basis points.
ROUNDING = Fraction(1, 10_000)
MAX_DECIMALS = 77
DEPOSIT, WITHDRAW = "0xd0e30db0", "0x2e1a7d4d"

_CONTRACT = re.compile(r"ethereum:[0-9]+/0x[0-9a-f]{40}")


def unsafe(cause: str) -> QuoteError:
    return QuoteError(
        f"Its quote was refused, and nothing was signed: {cause}. Use another engine.",
        code="unsafe_quote",
    )


def too_small() -> QuoteError:
    return QuoteError(
        "Nothing would be left after the fees. Send a larger amount.", code="amount_too_small"
    )


def keeps_slippage(offer: Offer, slippage: Decimal) -> bool:
    kept = 1 - Fraction(slippage) / 100 - ROUNDING
    return offer.minimum + 1 >= kept * offer.receive.amount


def native_fee(offer: Offer) -> int:
    return sum(cost.amount for cost in offer.costs if cost.kind == "extra")


def is_wrapping(trade: Trade, transaction: Mapping[str, Any]) -> bool:
    """Whether it is the token's own call to wrap or unwrap the native token."""
    target, data = (str(transaction.get(name)).lower() for name in ("to_address", "data"))
    if trade.is_bridge or trade.sender != trade.recipient:
        return False
    if trade.source.standard == "native":
        return target == trade.target.asset.address.lower() and data.startswith(DEPOSIT)
    return (
        trade.target.standard == "native"
        and target == trade.source.asset.address.lower()
        and data.startswith(f"{WITHDRAW}{trade.amount:064x}")
    )


class Checks:
    """Refuses, with `QuoteError`, an offer that must not be signed."""

    def __init__(self, services: Services) -> None:
        self._services = services
        listed = services.config.get("SWIDGE_CONTRACTS", "").lower().replace(",", " ").split()
        if bad := next((each for each in listed if not _CONTRACT.fullmatch(each)), None):
            raise ConfigurationError(
                f"{CONTRACTS_SETTING} holds {bad[:80]!r}. Write each contract as NETWORK/ADDRESS, "
                "such as ethereum:8453/0x1231deb6f5749ef6ce6943a275a1d3e7486f4eae."
            )
        self._added = frozenset(listed)

    def check(self, trade: Trade, offer: Offer, engine: Engine) -> None:
        self._check_side(offer.send, trade.source, trade.sender, "sends")
        self._check_side(offer.receive, trade.target, trade.recipient, "delivers")
        if offer.send.amount != trade.amount:
            raise unsafe(f"it sends {offer.send.amount} base units, not {trade.amount}")
        self._check_output(trade, offer)
        chain = self._services.chain(trade.source.asset.network)
        for cost in offer.costs:
            if not 0 <= cost.token.decimals <= MAX_DECIMALS or cost.amount < 0:
                raise unsafe("one of its fees is no amount")
            if cost.kind == "extra" and cost.amount and not self._is(cost.token, chain.native):
                raise unsafe(f"it charges a fee on top in {_named(cost.token)}")
        try:
            chain.parse_call(offer.transaction)
        except (InvalidRequestError, ValueError) as error:
            cause = str(getattr(error, "message", error)).rstrip(".")
            raise unsafe(f"its transaction is malformed ({cause})") from None
        # Solana routes call exchanges directly, so there the simulation is the only bound.
        if family_name(chain.network) == "ethereum":
            self._check_evm_call(trade, offer, engine)

    def _is(self, stated: Token, token: Token) -> bool:
        chain = self._services.chain(token.asset.network)
        return (
            stated.asset.network == chain.network
            and _read(chain.asset, stated.asset.address) == token.asset
            and stated.decimals == token.decimals
        )

    def _check_side(self, side: Side, token: Token, wallet: str, verb: str) -> None:
        network = token.asset.network
        if not self._is(side.token, token):
            raise unsafe(f"it {verb} {_named(side.token)}, not {_named(token)}")
        if _read(self._services.family(network).parse_address, side.wallet) != wallet:
            raise unsafe(f"it {verb} with the wallet {side.wallet[:60]}, not {wallet}")

    def _check_output(self, trade: Trade, offer: Offer) -> None:
        if offer.receive.amount <= 0:
            raise too_small()
        if not 0 < offer.minimum <= offer.receive.amount:
            raise unsafe(f"its minimum output is {offer.minimum} of {offer.receive.amount}")
        if not keeps_slippage(offer, trade.slippage):
            raise unsafe(f"its minimum output allows more than {trade.slippage:f}% of slippage")

    def _check_evm_call(self, trade: Trade, offer: Offer, engine: Engine) -> None:
        network, call = trade.source.asset.network, offer.transaction
        is_native = trade.source.standard == "native"
        least = trade.amount if is_native else 0
        most = least + native_fee(offer)
        if not least <= (value := parse_base_units(call.get("value", 0))) <= most:
            raise unsafe(f"its transaction carries a value of {value}, but it accounts for {most}")
        chain = self._services.chain(network)
        wrapped = trade.target if is_native else trade.source
        is_built_in = any(
            token.asset == wrapped.asset and token.symbol == f"W{chain.native.symbol}"
            for token in chain.tokens
        )
        if not (is_built_in and is_wrapping(trade, call)):
            self._check_known(network, call["to_address"], engine.contracts(network), "calls")
        if offer.spender:
            if is_native:
                raise unsafe("it asks for an approval, which the native token never needs")
            self._check_known(network, offer.spender, engine.spenders(network), "would approve")

    def _check_known(self, network: str, address: str, known: Collection[str], verb: str) -> None:
        address = address.lower()
        if address in map(str.lower, known) or f"{network}/{address}" in self._added:
            return
        raise QuoteError(
            f"Its quote {verb} {address[:60]}, which is not known for that, and nothing was "
            f"signed. If the engine's own docs list it, add {network}/{address[:60]} to "
            f"{CONTRACTS_SETTING}.",
            code="unknown_contract",
        )


def check_simulation(quote: Quote, effects: Effects, native: Asset) -> None:
    """What the core's review cannot know: it bounds what leaves, and this what must come back."""
    receive, terms = quote.assetReceive, quote.terms
    if effects.unknown:
        # A known contract can be trusted where the node cannot simulate. Any program cannot.
        if "to_address" not in terms.transaction:
            raise unsafe(effects.unknown)
        return
    if not terms.isAtomic:
        return
    asset = Asset(receive.network, receive.token)
    arriving = sum(flow.amount for flow in effects.inflows if flow.asset == asset)
    # Solana shows a net change, of which a fee on top is part.
    netted = int(terms.nativeFee) if asset == native else 0
    if arriving + netted < int(receive.minimumAmount):
        raise unsafe(f"in simulation it brings in {arriving} base units, below its minimum")


def _named(token: Token) -> str:
    return f"{str(token.asset)[:100]} ({token.decimals} decimals)"


def _read[T](parse: Callable[[str], T], text: str) -> T | None:
    try:
        return parse(text)
    except InvalidRequestError:
        return None
