"""Splits a long read, so that a timeout under a rate limit loses only the last part."""

from collections.abc import Iterator, Sequence

from agent_sdk_core.session import Clock

FIRST_CHUNK_SIZE = 50
MIN_CHUNK_SIZE = 10
CHUNK_SECONDS = 3.0


def iterate_timed_chunks[T](clock: Clock, items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Yield `items` in slices that take about `CHUNK_SECONDS` at the caller's pace so far."""
    started_at, offset, size = clock.monotonic(), 0, FIRST_CHUNK_SIZE
    while chunk := items[offset : offset + size]:
        yield chunk
        offset += len(chunk)
        elapsed = max(clock.monotonic() - started_at, 0.001)
        size = max(int(offset * CHUNK_SECONDS / elapsed), MIN_CHUNK_SIZE)
