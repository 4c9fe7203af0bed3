"""`agent.swidge`: quote, execute and follow swaps and bridges."""

from agent_sdk_core import (
    AgentError,
    Ask,
    IdempotencyKey,
    InvalidRequestError,
    Response,
    Services,
    Timeout,
    action,
    list_action,
)
from agent_sdk_swidge.models import Quote, QuoteRequest, Swap
from agent_sdk_swidge.quotes import is_sealed
from agent_sdk_swidge.quoting import Quoter
from agent_sdk_swidge.swap_kind import SwapKind, SwapState

KIND = "swap"


class Swidge:
    """Swaps on one network, and bridges between two."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._quoter = Quoter(services)

    @action
    def quote(self, request: QuoteRequest) -> Quote:
        """The best offer for a swap or bridge, net of fees and gas. It lasts 30 seconds."""
        return self._quoter.quote(request)

    @list_action(Response[Swap])
    def execute(
        self,
        quote: list[Quote],
        timeout: Timeout = 300,
        *,
        idempotency_key: IdempotencyKey | list[IdempotencyKey | None] | None = None,
    ) -> list[Swap | AgentError]:
        """Carry out a quote, or a list of them in parallel. Success means that the funds left."""
        answers: dict[int, Swap | AgentError] = {}
        asks: dict[int, Ask] = {}
        seen: set[str] = set()
        for row, (each, key) in enumerate(zip(quote, _keys(idempotency_key, quote), strict=True)):
            if not is_sealed(self._services, each):
                answers[row] = InvalidRequestError(
                    "The quote was altered, or belongs to another session. Nothing was signed. "
                    "Pass it as quote() returned it; for other terms, take a new one.",
                    code="quote_altered",
                )
            elif each.id in seen:
                answers[row] = InvalidRequestError(
                    "This quote stands earlier in the list, and a quote executes once. To swap "
                    "twice, take two quotes.",
                    code="quote_repeated",
                )
            else:
                seen.add(each.id)
                asks[row] = Ask(SwapState(quote=each), key=key, once=each.id)
        if asks:
            done = self._services.operations.run_all(KIND, list(asks.values()), timeout=timeout)
            answers.update(zip(asks, done, strict=True))
        return [answers[row] for row in range(len(quote))]

    @action
    def status(self, id: IdempotencyKey, timeout: Timeout = 0) -> Swap:
        """Look at a swap afresh, by its id or idempotency key, and wait up to `timeout` s."""
        road = self._services.operations
        if (found := road.find(id)).kind != KIND:
            raise InvalidRequestError(
                f"{id!r} is no swap ({found.summary}). Follow it with agent.operation().",
                code="unknown_operation",
            )
        operation = road.follow(id, timeout=timeout)
        kind: SwapKind = self._services.provide("register_operations", KIND, "kind of operation")
        if error := kind.error(operation, waited=True):
            raise error
        swap: Swap = road.result(operation)
        return swap


def _keys(given: str | list[str | None] | None, quotes: list[Quote]) -> list[str | None]:
    keys = [None] * len(quotes) if given is None else [given] if isinstance(given, str) else given
    if len(keys) != len(quotes):
        # Keys made from one key and a position would change hands when a list gets shorter.
        raise InvalidRequestError(
            f"idempotency_key needs a key for each of the {len(quotes)} quotes. Give a list."
        )
    return list(keys)
