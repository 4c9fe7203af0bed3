"""Polymarket's relayer, which deploys a deposit wallet and carries its batches without gas."""

import json
from collections.abc import Callable
from dataclasses import astuple
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote

from agent_sdk_core import (
    AgentError,
    ConfigurationError,
    Reply,
    Services,
    conceal,
    retry_while,
)
from agent_sdk_polymarket.api import Query, Service
from agent_sdk_polymarket.assets import NETWORK
from agent_sdk_polymarket.clob import Clob
from agent_sdk_polymarket.signing import Credentials


def no_key(cause: str = "The relayer refused our key") -> AgentError:
    return ConfigurationError(
        f"{cause}. Make a relayer key for this address on polymarket.com, under Settings, API "
        "Keys, and put it in AGENT_SDK_POLYMARKET_RELAYER_KEY.",
        code="missing_relayer_key",
    )


class Relayer:
    """Its requests carry the user's relayer key, or else a builder key that the CLOB makes."""

    def __init__(self, services: Services, clob: Clob) -> None:
        self._services = services
        self._clob = clob
        self._user_key = services.config.get("POLYMARKET_RELAYER_KEY", "").strip()
        self.service = Service(services, "RELAYER")

    @cached_property
    def _builder_key(self) -> Credentials:
        """Made once and kept, since each request makes another. It cannot move funds."""
        state, name = self._services.state, f"builder/{self._clob.service.identity}"
        scope = self._services.address(NETWORK)
        if entry := state.get(scope, name):
            return Credentials(*json.loads(entry.value))
        reply = retry_while(
            self._services.clock,
            lambda: self._clob.send("POST", "/auth/builder-api-key"),
            lambda response: response.is_rate_limited,
        )
        if 400 <= reply.status < 500 and not reply.is_transient:
            raise no_key("Polymarket made no builder key for this address")
        made = self._clob.service.read(
            reply, lambda row: Credentials(row["key"], row["secret"], row["passphrase"])
        )
        state.set(scope, name, json.dumps(astuple(made)).encode())
        return made

    def _auth(self, *request: str) -> dict[str, str]:
        if key := self._user_key:
            conceal(key)
            address = self._services.address(NETWORK)
            return {"RELAYER_API_KEY": key, "RELAYER_API_KEY_ADDRESS": address}
        return self._builder_key.headers("POLY_BUILDER", int(self._clob.clock.get_time()), *request)

    def ensure_key(self) -> None:
        self._auth("POST", "/submit", "")

    def _send_request(self, method: str, path: str, query: Query = None, body: str = "") -> Reply:
        send = partial(self.service.send, method, path, query=query, body=body, auth=self._auth)
        # Only a builder key signs a timestamp.
        return send() if self._user_key else self._clob.clock.send_timestamped(send)

    def _get[T](self, path: str, parse: Callable[[Any], T], query: Query = None) -> T:
        reply = self._send_request("GET", path, query)
        if reply.status == 401:
            raise no_key()
        return self.service.read(reply, parse)

    def nonce(self) -> int:
        query = {"address": self._services.address(NETWORK), "type": "WALLET"}
        return self._get("/v1/account/transactions/params", lambda row: int(row["nonce"]), query)

    def transaction(self, id_: str) -> dict[str, Any]:
        return self._get(f"/v1/account/transactions/{quote(id_)}", dict)

    def submit(self, body: str) -> Reply:
        return self._send_request("POST", "/submit", body=body)
