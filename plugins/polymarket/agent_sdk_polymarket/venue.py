"""One job's wiring: which markets, exchange and custody its mode gives it."""

from typing import TYPE_CHECKING

from agent_sdk_core import Leg, Services
from agent_sdk_polymarket.books import Book, Markets
from agent_sdk_polymarket.exchange import Custody, Exchange, Payouts
from agent_sdk_polymarket.live_markets import LiveMarkets

if TYPE_CHECKING:
    from agent_sdk_polymarket.live_exchange import LiveExchange
    from agent_sdk_polymarket.paper_exchange import PaperExchange
    from agent_sdk_polymarket.polygon import Polygon


class Venue:
    """Live mode has `live` and `polygon`; paper and shadow have `paper`. It does no I/O itself."""

    markets: Markets
    exchange: Exchange
    custody: Custody
    payouts: Payouts
    live: LiveExchange
    polygon: Polygon
    paper: PaperExchange

    def __init__(self, services: Services) -> None:
        self.services = services
        self.is_live = services.session.mode == "live"
        if self.is_live:
            from agent_sdk_polymarket.live_exchange import LiveExchange
            from agent_sdk_polymarket.live_payouts import LivePayouts
            from agent_sdk_polymarket.polygon import Polygon

            self.markets = markets = LiveMarkets(services)
            self.custody = self.polygon = Polygon(services, markets)
            self.payouts = LivePayouts(self.polygon)
            self.exchange = self.live = LiveExchange(services, self.polygon)
        else:
            from agent_sdk_polymarket.paper_exchange import PaperExchange
            from agent_sdk_polymarket.paper_markets import PaperMarkets

            is_paper = services.session.mode == "paper"
            self.markets = PaperMarkets(services) if is_paper else LiveMarkets(services)
            self.exchange = self.paper = PaperExchange(services, self.markets)
            self.custody = self.payouts = self.paper.custody

    def book(self, token_id: str) -> Book | None:
        """The book that an order would meet now."""
        return self.markets.book(token_id) if self.is_live else self.paper.book(token_id)


def venue_of(services: Services) -> Venue:
    """The one that the job's capability, kinds of operation and hooks share."""
    venue: Venue = services.capability("platforms.polymarket")._venue
    return venue


def may_send_again(services: Services, leg: Leg) -> bool:
    """Only the session's own job resends: the lease keeps it from racing the first sending."""
    return leg.operation.session_id == services.session.id and services.job.command != "view"
