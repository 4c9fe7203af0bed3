"""The real exchange: what an order needs first, and its first posting."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from agent_sdk_core import AgentError, Asset, Services, sleep_before_retry
from agent_sdk_polymarket.api import error_text
from agent_sdk_polymarket.assets import PUSD, is_v2
from agent_sdk_polymarket.clob import Clob
from agent_sdk_polymarket.contracts import Grant, exchange_for, grants_to_trade
from agent_sdk_polymarket.errors import missing_setup, refusal, too_little
from agent_sdk_polymarket.exchange import Sighting, SignedOrder
from agent_sdk_polymarket.geoblock import Geoblock
from agent_sdk_polymarket.polygon import Polygon
from agent_sdk_polymarket.pricing import Terms
from agent_sdk_polymarket.tracking import Tracker, is_canceled

BUSY_SECONDS = 10


class LiveExchange:
    """The `Exchange` of live mode."""

    def __init__(self, services: Services, polygon: Polygon) -> None:
        self._clock = services.clock
        self._polygon = polygon
        self.clob = Clob(services)
        self.geoblock = Geoblock(services)
        self.identity = self.clob.service.identity
        self._tracker = Tracker(services, self.clob, polygon)
        self._surveys: dict[Asset, tuple[int, dict[Grant, int]]] = {}

    def errands(self, given: Asset) -> list[Callable[[], object]]:
        def survey() -> None:
            self._surveys[given] = self._polygon.survey(given)

        is_ready = self.clob.is_logged_in and not (given == PUSD and self.geoblock.is_due)
        return [survey] if is_ready else [lambda: self._authorize_order(given), survey]

    def _authorize_order(self, given: Asset) -> None:
        # The geoblock also reports close-only regions as blocked, so the exchange decides a sale.
        if given == PUSD:
            self.geoblock.check()
        self.clob.credentials()

    def get_time(self) -> float:
        return self.clob.clock.get_time()

    def check_funds(self, terms: Terms) -> None:
        self._authorize_order(terms.given)
        self._polygon.ensure_deployed()
        asset = terms.given
        surveyed = self._surveys.pop(asset, None)
        held, short = surveyed or self._polygon.survey(asset)
        for grant in grants_to_trade(asset, exchange_for(terms.token_id, terms.neg_risk)):
            if grant in short:
                wallet = self._polygon.account.wallet
                raise missing_setup(
                    f"The wallet {wallet} has a pUSD allowance of {short[grant]} base units for "
                    f"{grant.spender}, and Polymarket requires 2**256 - 1"
                    if short[grant]
                    else f"The wallet {wallet} has not approved {grant.spender}"
                )
        if held < terms.most_out:
            raise too_little(asset, held, terms.most_out)

    def refresh_balance(self, token_id: str | None = None) -> None:
        """Have the exchange read the chain again. Failing to only leaves its cache as it was."""
        ledger = "CONDITIONAL-V2" if token_id and is_v2(token_id) else "CONDITIONAL"
        query = {
            "asset_type": ledger if token_id else "COLLATERAL",
            "token_id": token_id,
            "signature_type": self._polygon.account.signature_type,
        }
        with suppress(AgentError):
            self.clob.send("GET", "/balance-allowance/update", query=query)

    def place(self, order: SignedOrder) -> Sighting | AgentError:
        deadline, refreshed = self._clock.monotonic() + BUSY_SECONDS, False
        while reply := self._tracker.post(order):
            text, canceled = error_text(reply), reply.status == 200 and is_canceled(reply.json())
            is_rejected = text or canceled or reply.status != 200
            error = refusal(reply.status, text, is_canceled=canceled) if is_rejected else None
            if error is None:
                break
            if error.code == "exchange_busy":
                delay = max(reply.retry_after or 0, 1)
                is_in_time = self._clock.monotonic() + delay < deadline
                if not (is_in_time and sleep_before_retry(self._clock, delay)):
                    return error
            elif error.code == "balance_or_allowance" and not refreshed:
                # The chain showed enough, so the exchange's cache may be stale.
                self.refresh_balance(order.terms.given.token_id)
                refreshed = True
            else:
                return error
        return order.seen

    def follow(self, orders: Sequence[SignedOrder]) -> list[Sighting | AgentError]:
        return self._tracker.follow(orders)
