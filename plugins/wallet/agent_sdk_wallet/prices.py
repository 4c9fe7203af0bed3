"""`agent.price`, and the prices that history and limits use. Unknown is never zero."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Protocol

from agent_sdk_core import (
    Asset,
    Change,
    Result,
    Services,
    UnavailableError,
    action,
    iso_time,
)

type Quoted = tuple[Decimal, float]


class Price(Result):
    """USD for one whole token, and when its source last saw that."""

    usd: str
    timestamp: str


class PriceSource(Protocol):
    # What to do about an asset that it has no price for.
    remedy: str

    def current(self, asset: Asset) -> Quoted | None:
        """A price and its Unix time. Raises if the source cannot be reached."""

    def past(self, history: Sequence[Change], wanted: Sequence[int]) -> dict[int, Decimal]:
        """By position, the prices that are known at the times of those changes."""


def plain(number: Decimal) -> str:
    """Write a number with no exponent and no trailing zeros."""
    return f"{number.normalize():f}"


def price_book(services: Services) -> Prices:
    """The job's one `Prices`, with its cache."""
    book: Prices = services.provide("register_capabilities", "price", "capability")
    return book


class Prices:
    """A venue's own prices, then `paper.toml`'s on paper, and DefiLlama's otherwise."""

    def __init__(self, services: Services) -> None:
        from agent_sdk_wallet.defillama import DefiLlama
        from agent_sdk_wallet.paper_prices import PaperPrices

        self._services = services
        self._paper = PaperPrices(services) if services.session.mode == "paper" else None
        self._source: PriceSource = self._paper or DefiLlama(services)

    @action
    def price(self, network: str, token: str | None = None, token_id: str | None = None) -> Price:
        """The price of one whole token in USD, by default the native one's."""
        asset = self._services.chain(network).asset(token)
        usd, seen = self.current(Asset(asset.network, asset.address, token_id))
        return Price(usd=plain(usd), timestamp=iso_time(seen))

    def current(self, asset: Asset) -> Quoted:
        """A fresh price and its Unix time, or `UnavailableError`."""
        for reported in self._services.call_hook("report_prices", assets=[asset]):
            if asset in reported:
                return reported[asset], self._services.clock.now()
        if asset.token_id is None and (found := self._source.current(asset)):
            return found
        raise UnavailableError(
            f"The price of {asset} is unknown. {self._source.remedy}", code="unknown_price"
        )

    def past(self, history: Sequence[Change], wanted: Sequence[int]) -> dict[int, Decimal]:
        """By position in the session's whole history, the known prices of the changes wanted."""
        fixed = {at: Decimal(usd) for at in wanted if (usd := history[at].usd_price) is not None}
        rest = [at for at in wanted if at not in fixed and history[at].token.asset.token_id is None]
        return fixed | (self._source.past(history, rest) if rest else {})

    def note_paper_prices(self) -> None:
        if self._paper:
            self._paper.note()
