"""The CLOB's private side: credentials and signed requests."""

import threading
from collections.abc import Callable
from typing import Any

from agent_sdk_core import AgentError, Reply, Services, hold_lock, retry_while
from agent_sdk_polymarket.api import Query, Service, all_pages
from agent_sdk_polymarket.assets import NETWORK
from agent_sdk_polymarket.clock import ExchangeClock
from agent_sdk_polymarket.errors import CLOCK_REMEDY, OrderFailedError
from agent_sdk_polymarket.signing import Credentials, compact, login_headers

LAST_CURSOR = "LTE="
NO_API_KEY_STATUSES = (400, 404)


class Clob:
    """Signs each request. Credentials are derived once for a job, and never stored."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.service = Service(services, "CLOB")
        self.clock = ExchangeClock(services, self.service)
        self._lock = threading.Lock()
        self._credentials: Credentials | None = None

    @property
    def is_logged_in(self) -> bool:
        return self._credentials is not None

    def credentials(self) -> Credentials:
        with hold_lock(self._lock):
            self._credentials = self._credentials or self._log_in()
            return self._credentials

    def has_api_key(self) -> bool:
        """Whether the exchange has credentials for the wallet. It creates none."""
        return self.is_logged_in or self._derive_api_key().status not in NO_API_KEY_STATUSES

    def _derive_api_key(self) -> Reply:
        return self._send_login("GET", "/auth/derive-api-key")

    def _send_login(self, method: str, path: str) -> Reply:
        signer = self._services.signer(NETWORK)

        def auth(*_: str) -> dict[str, str]:
            return login_headers(signer, int(self.clock.get_time()))

        return self.clock.send_timestamped(lambda: self.service.send(method, path, auth=auth))

    def _log_in(self) -> Credentials:
        reply = self._derive_api_key()
        if reply.status in NO_API_KEY_STATUSES:
            reply = retry_while(
                self._services.clock,
                lambda: self._send_login("POST", "/auth/api-key"),
                lambda response: response.is_rate_limited,
            )
        if reply.status == 401:
            raise OrderFailedError(
                f"Polymarket rejected the login with HTTP 401. {CLOCK_REMEDY}",
                code="bad_credentials",
            )
        return self.service.read(
            reply, lambda row: Credentials(row["apiKey"], row["secret"], row["passphrase"])
        )

    def send(self, method: str, path: str, *, query: Query = None, body: Any = None) -> Reply:
        """A body's `owner` is filled in. An HTTP 401 renews the clock offset and credentials."""
        reply = self._send(method, path, query, body)
        if reply.status == 401:
            self.clock.measure_offset()
            self._credentials = None
            try:
                self.credentials()
            except AgentError:
                return reply
            reply = self._send(method, path, query, body)
        return reply

    def _send(self, method: str, path: str, query: Query, body: Any) -> Reply:
        services, credentials = self._services, self.credentials()
        if isinstance(body, dict) and "owner" in body:
            body = body | {"owner": credentials.key}

        def auth(*request: str) -> dict[str, str]:
            signed = credentials.headers("POLY", int(self.clock.get_time()), *request)
            return {"POLY_ADDRESS": services.address(NETWORK), **signed}

        text = "" if body is None else compact(body)
        return self.service.send(method, path, query=query, body=text, auth=auth)

    def ask[T](self, method: str, path: str, parse: Callable[[Any], T], body: Any = None) -> T:
        return self.service.read(self.send(method, path, body=body), parse)

    def rows(self, path: str, **filters: Any) -> list[dict[str, Any]]:
        """Every page of a list of orders or trades."""

        def parse(page: dict[str, Any]) -> tuple[list[dict[str, Any]], str | None]:
            cursor = page.get("next_cursor")
            return list(page["data"] or ()), None if cursor in (LAST_CURSOR, "") else cursor

        return all_pages(
            lambda cursor: self.service.read(
                self.send("GET", path, query=filters | {"next_cursor": cursor}), parse
            )
        )
