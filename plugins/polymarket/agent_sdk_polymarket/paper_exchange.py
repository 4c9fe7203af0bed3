"""A simulated exchange, whose orders are in the plugin's state."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from pydantic import BaseModel, ConfigDict

from agent_sdk_core import AgentError, Asset, Services
from agent_sdk_polymarket.amounts import CENT, ONE, Side, value
from agent_sdk_polymarket.assets import NETWORK, PUSD
from agent_sdk_polymarket.books import Book, Level, Markets
from agent_sdk_polymarket.errors import OrderFailedError, or_error, too_little
from agent_sdk_polymarket.exchange import (
    REPOST_SECONDS,
    Fill,
    Sighting,
    SignedOrder,
    paper_hash,
)
from agent_sdk_polymarket.paper_custody import PaperCustody
from agent_sdk_polymarket.pricing import Terms

OPEN, CLOSED = "paper/open/", "paper/closed/"
# The real exchange ends an order this long before its expiration.
EARLY_SECONDS = 60


class PaperOrder(BaseModel):
    model_config = ConfigDict(defer_build=True)

    id: str
    terms: Terms
    seen: Sighting

    @property
    def unfilled(self) -> int:
        return self.terms.shares - self.seen.matched_shares

    @property
    def still_gives(self) -> int:
        return value(self.unfilled, self.terms.price) if self.terms.side == "BUY" else self.unfilled


class PaperExchange:
    """The `Exchange` of paper and shadow mode.

    What a job takes from a book stays gone for that job. The next job finds the book whole.
    """

    identity = "paper"

    def __init__(self, services: Services, markets: Markets) -> None:
        self._services = services
        self._markets = markets
        self._scope = services.session.uid
        self.custody = PaperCustody(services, markets)
        self._lock = self.custody.lock
        self._taken: Counter[tuple[str, Side, int]] = Counter()

    def book(self, token_id: str) -> Book | None:
        if (book := self._markets.book(token_id)) is None:
            return None

        def left(side: Side) -> list[Level]:
            levels = (Level(p, n - self._taken[token_id, side, p]) for p, n in book.facing(side))
            return [level for level in levels if level.shares > 0]

        return replace(book, bids=left("SELL"), asks=left("BUY"))

    def restore(self, token_ids: Collection[str]) -> None:
        """Forget what this job has taken from those books."""
        with self._lock:
            self._taken = Counter({k: n for k, n in self._taken.items() if k[0] not in token_ids})

    def errands(self, given: Asset) -> list[Callable[[], object]]:
        return []

    def get_time(self) -> float:
        return self._services.clock.now()

    def free(self, asset: Asset) -> int:
        """A balance, less what resting orders hold of it."""
        stored = self._services.state.items(self._scope, OPEN).values()
        return self.custody.balance(asset) - sum(
            order.still_gives
            for order in map(PaperOrder.model_validate_json, stored)
            if order.terms.given == asset
        )

    def check_funds(self, terms: Terms) -> None:
        if (free := self.free(terms.given)) < terms.most_out:
            raise too_little(terms.given, max(free, 0), terms.most_out)

    def place(self, order: SignedOrder) -> Sighting | AgentError:
        terms = order.terms
        with self._lock:
            book = self.book(terms.token_id)
            try:
                self.check_funds(terms)
            except AgentError as error:
                return error
            placed = PaperOrder(id=order.id, terms=terms, seen=Sighting(state="open"))
            levels = book.within(terms.side, terms.price) if book else []
            if terms.post_only and levels:
                return OrderFailedError(
                    "The book moved to cross it. Ask again.", code="would_cross"
                )
            self._advance(placed, book, is_taker=True)
            return placed.seen

    def follow(self, orders: Sequence[SignedOrder]) -> list[Sighting | AgentError]:
        return [or_error(self._follow, order) for order in orders]

    def _follow(self, order: SignedOrder) -> Sighting:
        state, now = self._services.state, self._services.clock.now()
        with self._lock:
            entry = state.get(self._scope, OPEN + order.id) or state.get(
                self._scope, CLOSED + order.id
            )
            placed = PaperOrder.model_validate_json(entry.value) if entry else None
            if not order.may_post or (placed and placed.seen.state == "closed"):
                return placed.seen if placed else order.seen
            if placed is None:
                # Its job died between signing and placing.
                is_young = now - order.signed_at < REPOST_SECONDS[order.terms.order_type]
                answer = self.place(order) if is_young and not order.wants_cancel else None
                dead = Sighting(state="closed", reason="unmatched")
                return answer if isinstance(answer, Sighting) else dead
            expiration, book = order.terms.expiration, None
            if order.wants_cancel:
                placed.seen.reason = "cancelled"
            elif expiration and now >= expiration - EARLY_SECONDS:
                placed.seen.reason = "expired"
            elif not (book := self.book(order.terms.token_id)):
                placed.seen.reason = "market closed"
            elif not book.within(order.terms.side, order.terms.price):
                return placed.seen
            elif self.custody.balance(order.terms.given) < placed.still_gives:
                placed.seen.reason, book = "its funds are gone", None
            self._advance(placed, book, is_taker=False)
            return placed.seen

    def _advance(self, order: PaperOrder, book: Book | None, *, is_taker: bool) -> None:
        """Fill what the book offers, then store the order and its money together."""
        terms, seen, state = order.terms, order.seen, self._services.state
        fill = Fill(status="confirmed", time=self._services.clock.now())
        taken: Counter[tuple[str, Side, int]] = Counter()
        for at, offered in book.within(terms.side, terms.price) if book else ():
            # A resting order is the maker: it trades at its own price, and pays no fee.
            price = at if is_taker else terms.price
            wanted = order.unfilled - fill.shares
            if terms.spends_dollars:
                wanted = (terms.gives - fill.dollars) * ONE // price
            taken[terms.token_id, terms.side, at] = shares = min(offered, wanted)
            fill.shares += shares
            fill.dollars += value(shares, price)
            fill.fee += terms.fees.fee(shares, price) if is_taker else 0
            if shares == wanted:
                break
        seen.matched_shares += fill.shares
        if seen.reason or not book or terms.order_type == "FAK" or order.unfilled < CENT:
            seen.state = "closed"
            seen.reason = seen.reason or ("" if seen.matched_shares else "unmatched")
        if fill.shares:
            # Opening the chain writes to the store, so it must come before the transaction.
            self._services.chain(NETWORK)
        with state.transaction():
            if fill.shares:
                fill.tx_hash = paper_hash(f"{order.id}/{len(seen.fills)}")
                seen.fills[fill.tx_hash] = fill
                sign = 1 if terms.side == "BUY" else -1
                moves = {PUSD: -sign * fill.dollars - fill.fee, terms.traded: sign * fill.shares}
                self.custody.move(moves, fill.tx_hash)
            state.delete(self._scope, OPEN + order.id)
            folder = CLOSED if seen.state == "closed" else OPEN
            state.set(self._scope, folder + order.id, order.model_dump_json().encode())
        self._taken += taken
