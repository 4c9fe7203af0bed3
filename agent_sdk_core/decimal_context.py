"""The SDK's own `decimal` context, which an agent's precision, rounding and traps cannot change."""

import decimal
from collections.abc import Callable
from functools import wraps


def create_decimal_context(precision: int = 28) -> decimal.Context:
    """Return Python's default context. Each omitted field would come from `DefaultContext`."""
    return decimal.Context(
        prec=precision,
        rounding=decimal.ROUND_HALF_EVEN,
        Emin=-999_999,
        Emax=999_999,
        capitals=1,
        clamp=0,
        flags=[],
        traps=[decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow],
    )


_CONTEXT = create_decimal_context()


def isolate_decimal_context[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` in a copy of the SDK's context, then restore the caller's."""

    @wraps(function)
    def call_in_context(*args: P.args, **kwargs: P.kwargs) -> R:
        with decimal.localcontext(_CONTEXT):
            return function(*args, **kwargs)

    return call_in_context
