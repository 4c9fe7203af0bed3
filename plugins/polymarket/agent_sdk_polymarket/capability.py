"""`agent.platforms.polymarket`."""

from typing import Annotated

from pydantic import Field, StringConstraints

from agent_sdk_core import (
    Ask,
    IdempotencyKey,
    InvalidRequestError,
    Operation,
    OutcomeUnknownError,
    Services,
    Timeout,
    action,
)
from agent_sdk_polymarket import redemption
from agent_sdk_polymarket.amounts import text, units
from agent_sdk_polymarket.assets import PUSD
from agent_sdk_polymarket.errors import market_closed
from agent_sdk_polymarket.funding import Sum
from agent_sdk_polymarket.models import (
    AccountInfo,
    DepositRequest,
    LimitOrderRequest,
    Market,
    MarketOrderRequest,
    Movement,
    OrderBook,
    OrderResult,
    Position,
    RedeemRequest,
    Redemption,
    TokenId,
    WithdrawRequest,
)
from agent_sdk_polymarket.order_sender import order_key
from agent_sdk_polymarket.positions import positions
from agent_sdk_polymarket.pricing import Wish
from agent_sdk_polymarket.venue import Venue

ORDER = "polymarket.order"
CANCEL_SECONDS = 30

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]


class Polymarket:
    """Finds markets, trades their outcomes, and redeems them."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._operations = services.operations
        self._venue = Venue(services)

    @action
    def search(self, text: Text, limit: Annotated[int, Field(ge=1, le=500)] = 20) -> list[Market]:
        """The markets that match some words and can be traded now."""
        return self._venue.markets.search(text, limit)

    @action
    def market(self, slug_or_id: Text | int) -> Market:
        """One market, open or closed, by its slug, id or condition id."""
        if market := self._venue.markets.market(str(slug_or_id).lower()):
            return market
        raise InvalidRequestError(
            f"No market has the slug or id {str(slug_or_id)[:100]!r}. Find it with search().",
            code="unknown_market",
        )

    @action
    def book(self, token_id: TokenId) -> OrderBook:
        """An outcome's bids and asks, best first."""
        if book := self._venue.book(token_id):
            return book.view()
        self._venue.markets.rules(token_id)
        raise market_closed()

    @action
    def positions(self) -> list[Position]:
        """The shares that this session holds, dust included."""
        self._catch_up()
        return list(positions(self._venue, self._venue.custody.shares()).values())

    @action
    def account(self) -> AccountInfo:
        """The Polymarket wallet of the session's key."""
        custody = self._venue.custody
        cash, account = custody.balance(PUSD), custody.account
        return AccountInfo(address=account.wallet, kind=account.kind, balanceUsd=text(cash))

    @action
    def market_order(
        self,
        request: MarketOrderRequest,
        *,
        idempotency_key: IdempotencyKey | None = None,
        wait: bool = True,
        timeout: Timeout = 120,
    ) -> OrderResult:
        """Trade what the book offers now. Unless `wait` is false, return once it has settled."""
        wish = Wish(
            token_id=request.tokenId,
            side=request.side,
            size=units(request.size),
            price=request.worstPrice,
        )
        return self._order(wish, idempotency_key, wait, timeout)

    @action
    def limit_order(
        self,
        request: LimitOrderRequest,
        *,
        idempotency_key: IdempotencyKey | None = None,
        wait: bool = True,
        timeout: Timeout = 120,
    ) -> OrderResult:
        """Place an order at a price. What does not fill at once rests, and is followed."""
        wish = Wish(
            token_id=request.tokenId,
            side=request.side,
            size=units(request.shares),
            price=request.price,
            rests=True,
            expiration=max(int(request.expiration.timestamp()), 1) if request.expiration else 0,
            post_only=request.postOnly,
        )
        return self._order(wish, idempotency_key, wait, timeout)

    def _order(self, wish: Wish, key: str | None, wait: bool, timeout: float) -> OrderResult:
        if wish.side == "SELL":
            self._catch_up(bought=wish.token_id)
        done: OrderResult = self._operations.run(ORDER, Ask(wish, key), wait=wait, timeout=timeout)
        return done

    def _open_orders(self, *, refresh: bool = False) -> list[Operation]:
        return [each for each in self._operations.open(refresh=refresh) if each.kind == ORDER]

    def _catch_up(self, bought: str | None = None) -> None:
        """Book the fills of open orders, if there are any, or any that buy that token."""
        states = [(each.state["token_id"], each.state["side"]) for each in self._open_orders()]
        if (bought, "BUY") in states if bought else states:
            self._open_orders(refresh=True)

    @action
    def order(self, order_id: IdempotencyKey) -> OrderResult:
        """One of this session's orders, open or closed, by its order id, operation id or key."""
        return self._view(self._operations.follow(self._find(order_id).id))

    @action
    def orders(self) -> list[OrderResult]:
        """This session's open orders, oldest first."""
        return [self._view(each) for each in self._open_orders(refresh=True)]

    @action
    def cancel(self, order_id: IdempotencyKey) -> OrderResult:
        """Cancel what is left of one of this session's orders, and return how it ended."""
        return self._cancel([self._find(order_id).id])[0]

    @action
    def cancel_all(self) -> list[OrderResult]:
        """Cancel this session's open orders, and no others of the wallet."""
        return self._cancel([each.id for each in self._open_orders()])

    def _cancel(self, ids: list[str]) -> list[OrderResult]:
        operations, clock = self._operations, self._services.clock
        deadline = clock.monotonic() + CANCEL_SECONDS
        wanted = operations.want(ids, "cancel") if ids else []
        after = [
            each
            if each.ended
            else operations.follow(each.id, timeout=max(deadline - clock.monotonic(), 0))
            for each in wanted
        ]
        if still := [each for each in after if not each.ended]:
            raise OutcomeUnknownError(
                f"The exchange has not yet confirmed the end of {len(still)} of these orders, so "
                "they may still fill. Every later look, and every later job, cancels them again.",
                code="cancel_unconfirmed",
                operation_ids=[each.id for each in still],
                order_ids=[each.reference for each in still if each.reference],
            )
        return [self._view(each) for each in after]

    def _find(self, name: str) -> Operation:
        entry = self._services.state.get(self._services.session.uid, order_key(name.lower()))
        try:
            found = self._operations.find(entry.value.decode() if entry else name)
        except InvalidRequestError:
            found = None
        if found is None or found.kind != ORDER or found.session_id != self._services.session.id:
            raise InvalidRequestError(
                f"This session has no order {name[:100]!r}. orders() lists the open ones.",
                code="unknown_order",
            )
        return found

    def _view(self, operation: Operation) -> OrderResult:
        view: OrderResult = self._operations.result(operation)
        return view

    @action
    def deposit(
        self,
        request: DepositRequest,
        *,
        idempotency_key: IdempotencyKey | None = None,
        timeout: Timeout = 120,
    ) -> Movement:
        """Turn USDC.e at the session's address on Polygon into pUSD at Polymarket."""
        ask = Ask(Sum(amount=request.base_units), idempotency_key)
        done: Movement = self._operations.run("polymarket.deposit", ask, timeout=timeout)
        return done

    @action
    def withdraw(
        self,
        request: WithdrawRequest,
        *,
        idempotency_key: IdempotencyKey | None = None,
        timeout: Timeout = 120,
    ) -> Movement:
        """Bring pUSD back from Polymarket to the session's address, as USDC.e."""
        ask = Ask(Sum(amount=request.base_units, as_pusd=request.token == "PUSD"), idempotency_key)
        done: Movement = self._operations.run("polymarket.withdraw", ask, timeout=timeout)
        return done

    @action
    def redeem_positions(
        self,
        request: RedeemRequest | None = None,
        *,
        idempotency_key: IdempotencyKey | None = None,
        timeout: Timeout = 120,
    ) -> list[Redemption]:
        """Collect what resolved positions pay, and clear losers and dust: a result for each."""
        self._catch_up()
        token_ids = request.tokenIds if request else None
        return redemption.redeem(self._venue, token_ids, idempotency_key, timeout)
