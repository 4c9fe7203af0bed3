"""Asks engines at once. One that is slow or down does not hold up an offer from another."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue

from agent_sdk_core import AgentError, as_agent_error, get_io_timeout
from agent_sdk_swidge.engine import QuoteError

# How long the others may still take, once one engine has a usable offer.
GRACE_SECONDS = 2.0
PATIENCE_SECONDS = 45.0
RETRY_PAUSES = (0.2, 0.6)
LONGEST_RETRY_PAUSE = 3


def gather[T](asks: Mapping[str, Callable[[], T]]) -> tuple[dict[str, T], dict[str, AgentError]]:
    """By engine, in the order given: the answers, and why the other engines have none."""
    inbox: SimpleQueue[tuple[str, T | AgentError]] = SimpleQueue()
    settled = threading.Event()

    def ask(name: str) -> None:
        inbox.put((name, _persist(asks[name], settled)))

    for name in asks:
        # A daemon, so that an engine that hangs cannot keep the process alive.
        threading.Thread(target=ask, args=[name], daemon=True, context=copy_context()).start()
    late = QuoteError("It did not answer in time.", code="engine_unavailable", retryable=True)
    answers: dict[str, T | AgentError] = dict.fromkeys(asks, late)
    deadline = time.monotonic() + get_io_timeout(PATIENCE_SECONDS)
    with suppress(Empty):
        for _ in asks:
            name, answers[name] = inbox.get(timeout=max(deadline - time.monotonic(), 0))
            if not isinstance(answers[name], AgentError):
                settled.set()
                deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
    settled.set()
    return (
        {name: each for name, each in answers.items() if not isinstance(each, AgentError)},
        {name: each for name, each in answers.items() if isinstance(each, AgentError)},
    )


def _persist[T](ask: Callable[[], T], settled: threading.Event) -> T | AgentError:
    """Ask again after a passing fault, for as long as no other engine has an offer."""
    pauses = iter(RETRY_PAUSES)
    while True:
        try:
            return ask()
        except Exception as raised:
            error = as_agent_error(raised)
        pause = next(pauses, None)
        if pause is None or not error.retryable:
            return error
        pause = error.facts.get("retry_after", pause)
        if pause > LONGEST_RETRY_PAUSE or settled.wait(pause):
            return error


def in_background[T](call: Callable[[], T]) -> Callable[[], T | None]:
    """Start a look-up that a quote can do without. Returns a call that waits briefly for it."""
    found: list[T] = []

    def look() -> None:
        with suppress(AgentError):
            found.append(call())

    thread = threading.Thread(target=look, daemon=True, context=copy_context())
    thread.start()

    def result() -> T | None:
        thread.join(get_io_timeout(GRACE_SECONDS / 4))
        return found[0] if found else None

    return result


def no_quote(errors: Mapping[str, AgentError]) -> QuoteError:
    """One error for all engines. Its code is that of the first one that will not pass."""
    lasting = [error for error in errors.values() if not error.retryable]
    chief = (lasting or list(errors.values()))[0]
    return QuoteError(
        " ".join(f"{name}: {error.message}" for name, error in errors.items()),
        code=_code(chief),
        retryable=len(lasting) < len(errors),
        engines={name: _code(error) for name, error in errors.items()},
        **{name: value for name, value in chief.facts.items() if name == "retry_after"},
    )


def _code(error: AgentError) -> str:
    return "engine_unavailable" if error.code == "service_unavailable" else error.code
