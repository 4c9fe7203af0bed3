"""Polymarket's errors, and what each of the exchange's refusals means."""

from collections.abc import Callable

from agent_sdk_core import (
    AgentError,
    Asset,
    ConfigurationError,
    InvalidRequestError,
    TransactionFailedError,
    UnavailableError,
    as_agent_error,
    format_units,
)
from agent_sdk_polymarket.assets import PUSD

SETUP_COMMAND = "`agent-sdk polymarket setup --wallet WALLET`"
CLOCK_REMEDY = "Each request signs a timestamp: check that this machine's clock is synchronized."


class OrderFailedError(AgentError):
    """The order was not placed, or nothing of it filled."""

    phrase = "Order failed"
    code = "order_failed"


def or_error[T, R](call: Callable[[T], R], item: T) -> R | AgentError:
    """Keeps the failure of one item of a list from the others."""
    try:
        return call(item)
    except Exception as error:
        return as_agent_error(error)


def sent_elsewhere(variables: str) -> AgentError:
    return UnavailableError(
        f"It was signed under another {variables}, and is left alone until that is set again.",
        code="other_server",
    )


def unknown_token(token_id: str, hint: str = "") -> AgentError:
    return InvalidRequestError(
        f"Polymarket has no outcome with the token id {token_id}. "
        f"Take the id from the outcomes of search() or market().{hint}",
        code="unknown_token",
    )


def market_closed() -> AgentError:
    return OrderFailedError(
        "The market is closed and takes no orders. Once it has resolved, redeem_positions() "
        "collects what its shares pay.",
        code="market_closed",
    )


def missing_setup(cause: str) -> AgentError:
    return ConfigurationError(f"{cause}. Run {SETUP_COMMAND}.", code="missing_setup")


def too_little(asset: Asset, free: int, needed: int) -> AgentError:
    has, needs = format_units(free, 6), format_units(needed, 6)
    if asset.token_id:
        return TransactionFailedError(
            f"This needs {needs} shares, and {has} are free. Sell at most the size in positions(), "
            "less resting sales. Shares count once their purchase has settled.",
            code="insufficient_shares",
        )
    cause = (
        f"This needs {needs} pUSD, and {has} is free at Polymarket. Ask for less, cancel resting "
        "orders, or add funds with deposit()."
        if asset == PUSD
        else f"This needs {needs} USDC.e on Polygon, and the wallet has {has}. Polymarket takes "
        "no other token, not even native USDC: swap to USDC.e first."
    )
    return TransactionFailedError(cause, code="insufficient_balance")


def refusal(status: int, text: str, *, is_canceled: bool = False) -> AgentError | None:
    """The error for a reply that plainly turns an order down. None leaves its fate unknown.

    `is_canceled` is whether the response has the placement status "canceled".
    """
    text = text or ("canceled at placement" if is_canceled else "")
    lowered = text.lower()

    def says(*phrases: str) -> bool:
        return any(phrase in lowered for phrase in phrases)

    def refused(remedy: str, *, code: str, retryable: bool = False) -> AgentError:
        message = f"The exchange refused the order: {text[:300] or f'HTTP {status}'}. {remedy}"
        return OrderFailedError(message, code=code, retryable=retryable)

    if says("post-only mode", "cancel-only", "disabled") and status in (200, 400, 503):
        return refused("Trading is paused. Try later.", code="trading_paused", retryable=True)
    if says("duplicated", "timed out") or status >= 500 or status == 408 or 200 < status < 400:
        return None
    if status in (425, 429):
        return refused("It is busy. Try again shortly.", code="exchange_busy", retryable=True)
    if says("not enough balance"):
        return refused(
            "Resting orders hold funds and shares: cancel some, or deposit. If an approval is "
            f"missing, run {SETUP_COMMAND}, which approves only contracts that it knows.",
            code="balance_or_allowance",
        )
    if says("minimum tick size", "invalid amounts"):
        remedy = "The tick may have changed. Each order reads it afresh, so ask again."
        return refused(remedy, code="tick_changed", retryable=True)
    if says("lower than the minimum", "min size"):
        return refused("Make it larger.", code="under_minimum")
    if says("no orders found to match", "fully filled or killed"):
        remedy = "The book moved, and nothing filled. Ask again."
        return refused(remedy, code="no_fill", retryable=True)
    if says("crosses book"):
        return refused("Choose a price that rests, or drop postOnly.", code="would_cross")
    if says("invalid expiration"):
        return refused("Set it at least 3 minutes ahead.", code="bad_expiration")
    if says("orderbook") and says("does not exist"):
        return market_closed()
    if says("not yet ready"):
        return refused("Try again shortly.", code="market_not_ready", retryable=True)
    if says("maker address not allowed", "of the api key"):
        return refused(
            "Polymarket lets few plain keys trade. Unset AGENT_SDK_POLYMARKET_WALLET to use the "
            f"deposit wallet, and run {SETUP_COMMAND}.",
            code="wrong_account",
        )
    if says("address banned", "closed only mode"):
        return refused("The account is limited: ask Polymarket.", code="account_limited")
    if status == 401:
        return refused(CLOCK_REMEDY, code="bad_credentials")
    if status == 403:
        return refused("Polymarket does not serve this location.", code="geoblocked")
    if is_canceled:
        return refused(
            "Nothing filled. The exchange cancels an order that would match one of the same "
            "wallet: check orders().",
            code="canceled_at_placement",
        )
    return refused("Nothing was placed.", code="order_refused")
