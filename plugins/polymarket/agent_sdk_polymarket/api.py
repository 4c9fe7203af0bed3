"""Polymarket's HTTP services."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from agent_sdk_core import Endpoints, RateLimit, RateLimitError, Reply, ServiceError, Services

type Name = Literal["CLOB", "GAMMA", "DATA", "RELAYER", "GEOBLOCK"]
type Query = Mapping[str, Any] | Sequence[tuple[str, Any]] | None
# Gives the headers that authenticate a method, a path and a body.
type Auth = Callable[[str, str, str], Mapping[str, str]]

DEFAULT_URLS = {
    "CLOB": "https://clob.polymarket.com",
    "GAMMA": "https://gamma-api.polymarket.com",
    "DATA": "https://data-api.polymarket.com",
    "RELAYER": "https://relayer-v2.polymarket.com",
    "GEOBLOCK": "https://polymarket.com/api/geoblock",
}
READ_RETRIES = 2
MOST_PAGES = 1000


class Service:
    """One of the services, at its default or configured address."""

    def __init__(self, services: Services, name: Name) -> None:
        setting = f"POLYMARKET_{name}_URL"
        [url, *_] = Endpoints(setting, services.config.get(setting) or DEFAULT_URLS[name]).urls
        self._http = services.http
        self._url = url.rstrip("/")
        self._title = f"Polymarket's {name.lower()} service"
        # Bytes that were signed for one server, such as a rehearsal's, never go to another.
        self.identity = hashlib.sha256(self._url.encode()).hexdigest()[:16]

    def send(
        self,
        method: str,
        path: str,
        *,
        query: Query = None,
        body: str = "",
        auth: Auth | None = None,
    ) -> Reply:
        headers = {"Content-Type": "application/json"} if body else {}
        try:
            return self._http.request(
                method,
                self._url + path,
                params=query,
                body=body.encode() or None,
                headers={**headers, **auth(method, path, body)} if auth else headers,
                retries=0 if method == "POST" else READ_RETRIES,
                # Each route has its own quota, and a cancellation must not wait for the orders'.
                rate_limit=RateLimit(f"{method} {path.lstrip('/').partition('/')[0]}"),
            )
        except RateLimitError as error:
            if method != "POST":
                raise
            # Nothing was sent. Senders read an exception as an unknown outcome, and 429 as this.
            return Reply(self._title, 429, {"Retry-After": str(error.facts["retry_after"])}, b"")

    def read[T](self, reply: Reply, parse: Callable[[Any], T]) -> T:
        """Parse a reply that must be a success."""
        if reply.status != 200:
            why = error_text(reply)[:200] or "no reason"
            remedy = "" if reply.is_permanent_failure else " Try again."
            raise ServiceError(
                f"{self._title} answered HTTP {reply.status} ({why}).{remedy}",
                retryable=not reply.is_permanent_failure,
            )
        with self.reading():
            return parse(reply.json())

    def get[T](self, path: str, parse: Callable[[Any], T], query: Query = None) -> T:
        return self.read(self.send("GET", path, query=query), parse)

    def find[T](self, path: str, parse: Callable[[Any], T], query: Query = None) -> T | None:
        """Like `get`, but None for what the service does not have."""
        reply = self.send("GET", path, query=query)
        return None if reply.status == 404 else self.read(reply, parse)

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ServiceError(
                f"{self._title} sent a reply that cannot be read ({type(error).__name__}). "
                "Try again. If it persists, its format has changed.",
                code="bad_reply",
            ) from None


def error_text(reply: Reply) -> str:
    """The reason in a refusal, which is empty if it gives none."""
    try:
        body = reply.json()
    except ServiceError:
        return ""
    return str(body.get("error") or body.get("errorMsg") or "") if isinstance(body, dict) else ""


def all_pages[T](page: Callable[[str | None], tuple[list[T], str | None]]) -> list[T]:
    """Follow cursors to the end. `page` returns its rows and the next cursor, if any."""
    rows: list[T] = []
    cursors: set[str | None] = set()
    cursor = None
    while cursor not in cursors and len(cursors) < MOST_PAGES:
        cursors.add(cursor)
        some, cursor = page(cursor)
        rows += some
        if cursor is None:
            return rows
    raise ServiceError("Polymarket's list of pages does not end. Try again.", code="bad_reply")
