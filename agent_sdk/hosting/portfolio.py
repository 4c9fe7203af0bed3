"""A session's positions, value and history, as the capabilities report them."""

from decimal import Decimal
from typing import Any

from agent_sdk.home import Home
from agent_sdk.records.sessions import SessionRecord
from agent_sdk_core import (
    AgentError,
    CurrentPosition,
    Result,
    Runtime,
    as_agent_error,
    at_once,
    redact,
)

HISTORY_ENTRIES = 200


class Position(Result):
    network: str
    assetAddress: str
    tokenId: str | None
    symbol: str
    # In whole tokens.
    amount: str
    avgUnitCost: str
    priceUsd: Decimal | None
    valueUsd: Decimal | None


class Portfolio(Result):
    """`valueUsd` counts the positions whose price is known. `history` is newest first."""

    positions: list[Position] = []
    valueUsd: Decimal | None = None
    history: list[dict[str, Any]] = []
    errors: list[str] = []


def look(home: Home, record: SessionRecord) -> None:
    """Ask the chains and venues, and store what they say."""
    errors: list[str] = []
    positions, history = [], []
    with home.view(record) as runtime:
        try:
            held = runtime.capability("get_current_positions")().unwrap()
            positions = at_once(lambda each: _valued(runtime, each, errors), held.positions)
        except Exception as error:
            errors.append(as_agent_error(error).message)
        values = [each.valueUsd for each in positions if each.valueUsd is not None]
        is_known = not errors and (values or not positions)
        total = sum(values, Decimal()) if is_known else None
        # Funds on a bridge are in no position, and would show as a loss.
        point = total if is_known and not held.inFlight else None
        try:
            history = _history(runtime)
        except Exception as error:
            errors.append(as_agent_error(error).message)
    positions.sort(key=lambda each: -(each.valueUsd or 0))
    problems = list(dict.fromkeys(map(redact, errors)))
    portfolio = Portfolio(positions=positions, valueUsd=total, history=history, errors=problems)
    home.portfolios.save(record.id, portfolio.model_dump_json(), point)


def _valued(runtime: Runtime, held: CurrentPosition, errors: list[str]) -> Position:
    amount, price = held.format_quantity(), None
    try:
        quoted = runtime.capability("price")(held.network, held.assetAddress, held.tokenId)
        price = Decimal(quoted.unwrap().usd)
    except AgentError as error:
        if error.code != "unknown_price":
            errors.append(error.message)
    return Position(
        network=held.network,
        assetAddress=held.assetAddress,
        tokenId=held.tokenId,
        symbol=held.symbol or "",
        amount=amount,
        avgUnitCost=held.avgUnitCost,
        priceUsd=price,
        valueUsd=None if price is None else price * Decimal(amount),
    )


def _history(runtime: Runtime) -> list[dict[str, Any]]:
    entries = []
    for change in runtime.capability("transactions")().unwrap()[: -HISTORY_ENTRIES - 1 : -1]:
        is_live = runtime.session.mode == "live"
        url = is_live and runtime.chain(change.network).transaction_url(change.transactionHash)
        is_link = url and url.startswith("https://")
        entries.append(change.model_dump() | {"transactionUrl": url if is_link else None})
    return entries
