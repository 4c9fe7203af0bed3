"""The simulated market: repeatable quotes on paper, and arrivals on paper and in shadow mode."""

import hashlib
import math
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from agent_sdk_core import (
    AgentError,
    Change,
    ConfigurationError,
    Exact,
    Leg,
    Report,
    Request,
    Services,
    Token,
    explain,
)
from agent_sdk_swidge.arrivals import Arrivals, ended, quote_of, waiting
from agent_sdk_swidge.checks import too_small
from agent_sdk_swidge.engine import Cost, Offer, QuoteError, Side, Trade
from agent_sdk_swidge.models import Name, Percentage, Quote
from agent_sdk_swidge.trades import is_own, token_of, usd_price

BRIDGE_FEE = "Bridge fee"

_folded = BeforeValidator(lambda text: "".join(text.split()).lower() if type(text) is str else text)


class Bridge(Request):
    """One `[[swidge.bridges]]` rule. A network that is left out matches any."""

    from_: Annotated[Name, _folded] | None = None
    to: Annotated[Name, _folded] | None = None
    seconds: Exact = Decimal()
    outcome: Annotated[Literal["success", "refund", "failure"], _folded] = "success"
    # Another token that arrives in place of the one that was asked for.
    delivers: Name | None = None


class Rules(Request):
    """The `[swidge]` table of `paper.toml`."""

    fee_percent: Percentage = Decimal("0.25")
    bridge_fee_usd: Exact = Decimal("0.02")
    liquidity_usd: Annotated[Exact, Field(gt=0)] = Decimal(5_000_000)
    bridges: list[Bridge] = Field(default_factory=list)


def read_rules(services: Services, source: str, target: str) -> tuple[Rules, Bridge]:
    """The table, and the first rule for that route. No rule applies on one network."""
    try:
        rules = Rules.model_validate(services.paper("swidge"))
        for rule in rules.bridges:
            for network in (rule.from_, rule.to):
                if network is not None:
                    services.chain(network)
        matching = (
            r for r in rules.bridges if r.from_ in (None, source) and r.to in (None, target)
        )
        rule = (next(matching, None) if source != target else None) or Bridge()
        if rule.delivers:
            token_of(services, target, rule.delivers)
    except (ValueError, AgentError) as error:
        cause = error.message if isinstance(error, AgentError) else explain(error)
        raise ConfigurationError(
            f"paper.toml, [swidge]: {cause}", code="bad_paper_swidge"
        ) from None
    return rules, rule


def pool_address(services: Services, network: str) -> str:
    """Where simulated swaps pay in, and pay out from."""
    return services.family(network).signer(hashlib.sha256(b"paper pool").digest()).address


def paper_offer(services: Services, trade: Trade) -> Offer:
    """Fees come off the input. The rest trades against a constant-product pool."""
    source, target = trade.source, trade.target
    rules, rule = read_rules(services, source.asset.network, target.asset.network)
    price_in, price_out = _price(services, source), _price(services, target)
    unit_in, unit_out = _get_unit_price(source, price_in), _get_unit_price(target, price_out)
    fees = {"Swap fee": math.ceil(trade.amount * Fraction(rules.fee_percent) / 100)}
    if trade.is_bridge:
        fees[BRIDGE_FEE] = math.ceil(Fraction(rules.bridge_fee_usd) / unit_in)
    traded = max(trade.amount - sum(fees.values()), 0) * unit_in
    depth = Fraction(rules.liquidity_usd)
    output = int(traded * depth / (depth + traded) / unit_out)
    if not output:
        raise too_small()
    usd_in = source.to_whole_tokens(trade.amount) * price_in
    usd_out = target.to_whole_tokens(output) * price_out
    return Offer(
        send=Side(token=source, wallet=trade.sender, amount=trade.amount, usd=usd_in),
        receive=Side(token=target, wallet=trade.recipient, amount=output, usd=usd_out),
        minimum=math.ceil(output * (1 - Fraction(trade.slippage) / 100)),
        transaction={},
        costs=[
            Cost(
                name=name,
                kind="included",
                token=source,
                amount=amount,
                usd=source.to_whole_tokens(amount) * price_in,
            )
            for name, amount in fees.items()
        ],
        seconds=math.ceil(rule.seconds),
    )


def _get_unit_price(token: Token, price: Decimal) -> Fraction:
    """Return USD for one base unit, given the `price` of a whole token."""
    return Fraction(price) * Fraction(token.multiplier) / int(10**token.decimals)


def _price(services: Services, token: Token) -> Decimal:
    try:
        return usd_price(services, token.asset)
    except AgentError as error:
        if error.code != "unknown_price":
            raise
        raise QuoteError(error.message, code="no_route") from None


class PaperArrivals(Arrivals):
    """Pays out what the quote promised, or what a rule of `paper.toml` says instead."""

    def check(self, legs: Sequence[Leg]) -> Sequence[Report]:
        # Nothing here waits on a network, so threads would only cost time.
        return [self.report(leg) for leg in legs]

    def look(self, leg: Leg) -> Report:
        quote, now = quote_of(leg.operation), self.services.clock.now()
        send, receive = quote.assetSend, quote.assetReceive
        _, rule = read_rules(self.services, send.network, receive.network)
        sent_at = leg.operation.steps[-2].attempts[-1].signed_at
        if rule.seconds and now < sent_at + float(rule.seconds):
            return waiting(leg, f"paper.toml makes this bridge take {rule.seconds:f} s.", now)
        if rule.outcome == "refund":
            fees = sum(int(fee.amount) for fee in quote.fees if fee.name == BRIDGE_FEE)
            # In shadow mode the fees are an engine's, in any token.
            kept = fees if quote.engine == "paper" else 0
            source = token_of(self.services, send.network, send.token)
            paid = self._pay(leg, quote, source, send.address, int(send.amount) - kept)
            return ended("refund", "paper.toml refunds this bridge.", now, *paid)
        target = token_of(self.services, receive.network, receive.token)
        token = token_of(self.services, receive.network, rule.delivers) if rule.delivers else target
        if token != target:
            expected_price, delivered_price = (
                _get_unit_price(each, usd_price(self.services, each.asset))
                for each in (target, token)
            )
            amount = int(int(receive.amount) * expected_price / delivered_price)
            paid = self._pay(leg, quote, token, receive.address, amount)
            return ended("failure", "paper.toml delivers another token.", now, *paid)
        if rule.outcome == "failure":
            return ended("failure", "paper.toml fails this bridge.", now)
        paid = self._pay(leg, quote, target, receive.address, int(receive.amount))
        return ended("success", "", now, *paid)

    def _pay(
        self, leg: Leg, quote: Quote, token: Token, owner: str, amount: int
    ) -> tuple[list[Change], bool]:
        services, operation, network = self.services, leg.operation, token.asset.network
        services.chain(network).credit_paper(owner, token.asset, amount, once=operation.id)
        made_up = "0x" + hashlib.sha256(operation.id.encode()).hexdigest()
        change = Change(
            token=token,
            amount=amount,
            direction="in",
            sender=pool_address(services, network),
            recipient=owner,
            reference=made_up if quote.is_bridge else operation.reference or made_up,
            timestamp=services.clock.now(),
        )
        return [change], is_own(services, network, owner)
