"""Waiting on several services at once."""

from collections.abc import Callable, Sequence
from contextvars import copy_context

MAX_THREADS = 16


def at_once[T, R](call: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Map `call` over `items` on threads, in order. One item needs no thread."""
    if len(items) < 2:
        return [call(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    # The context holds the caller's deadline.
    context = copy_context()
    with ThreadPoolExecutor(min(len(items), MAX_THREADS)) as pool:
        return list(pool.map(lambda item: context.copy().run(call, item), items))
