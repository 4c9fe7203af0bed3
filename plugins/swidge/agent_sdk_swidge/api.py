"""What the LI.FI and Relay engines share: a client that keeps to rate limits, and reply parsing."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from agent_sdk_core import (
    Asset,
    BaseUnits,
    Endpoints,
    RateLimit,
    RateLimitError,
    Reply,
    Services,
    Token,
    conceal,
    explain,
)
from agent_sdk_swidge.checks import unsafe
from agent_sdk_swidge.engine import QuoteError, Trade

QUOTE_TIMEOUT = 20.0
STATUS_TIMEOUT = 5.0
MINUTE = 60
LONGEST_BLOCK = 7200
MAX_SERVICE_CHARACTERS = 300

# Where the services' contracts have the addresses that we know. On other chains they may not.
MAIN_NETWORKS = frozenset(f"ethereum:{n}" for n in (1, 10, 56, 137, 8453, 42161, 43114))

NO_ROUTE = "Try another amount, token or network."


class Body(BaseModel):
    """Part of a reply. Unknown fields are ignored."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True, str_max_length=2**18)


class Currency(Body):
    chain_id: int
    address: str
    decimals: int
    symbol: str = ""


class _Call(Body):
    chain_id: int
    to: str
    data: str
    value: BaseUnits = 0


def malformed(cause: str) -> QuoteError:
    return QuoteError(
        f"Its reply cannot be used, and nothing was signed: {cause} Use another engine.",
        code="bad_engine_reply",
    )


def parse[B: Body](model: type[B], data: object) -> B:
    try:
        return model.model_validate(data)
    except ValueError as error:
        raise malformed(explain(error, "reply")) from None


def sentence(text: object) -> str:
    """A service's own words, cut to a length that suits a message."""
    return str(text or "It gave no reason")[:MAX_SERVICE_CHARACTERS].rstrip(". ") + "."


def whole_seconds(duration: Decimal | None) -> int | None:
    return math.ceil(duration) if duration and 0 < duration < 10**7 else None


class Api:
    """One service. Its settings are `AGENT_SDK_<setting>_URL` and `_KEY`."""

    def __init__(
        self, services: Services, setting: str, url: str, key_header: str, solana_id: int
    ) -> None:
        self._services = services
        self._setting = setting
        self._endpoints = Endpoints(f"{setting}_URL", services.config.get(f"{setting}_URL") or url)
        self._solana_id = solana_id
        self.key = services.config.get(f"{setting}_KEY", "").strip()
        conceal(self.key)
        self._headers = {key_header: self.key} if self.key else {}
        # The limits belong to the service and the key, not to a session.
        self._scope = f"rate/{setting}/{'keyed' if self.key else 'keyless'}"

    def chain_id(self, network: str) -> int:
        family, _, number = network.partition(":")
        if family == "ethereum":
            return int(number)
        if network != "solana":
            raise QuoteError(f"It does not serve {network}.", code="no_route")
        return self._solana_id

    def network(self, chain_id: int) -> str:
        return "solana" if chain_id == self._solana_id else f"ethereum:{chain_id}"

    def token(self, currency: Currency) -> Token:
        """A token as the service describes it, which may not be how its chain spells it."""
        asset = Asset(self.network(currency.chain_id), currency.address)
        return Token(asset, currency.symbol, currency.decimals, standard="")

    def evm_transaction(self, request: Mapping[str, Any], trade: Trade) -> dict[str, Any]:
        """Keep what a transaction does. Its gas and fees are for our own estimate to set."""
        call = parse(_Call, request)
        if self.network(call.chain_id) != trade.source.asset.network:
            raise unsafe("its transaction is for another network")
        if str(request.get("from", trade.sender)).lower() != trade.sender.lower():
            raise unsafe("its transaction is from another wallet")
        return {"to_address": call.to, "data": call.data, "value": str(call.value)}

    def request(
        self, method: str, path: str, *, timeout: float, per_minute: int | None, **options: Any
    ) -> Reply:
        """Send a request, unless it would pass the limit that is given or that replies state."""
        services, rate_limit = (
            self._services,
            RateLimit(path, per_minute, MINUTE if per_minute else 1),
        )
        self._check_stored_block(path)
        try:
            reply = self._endpoints.attempt(
                lambda url: services.http.request(
                    method,
                    url.rstrip("/") + path,
                    headers=self._headers,
                    timeout=timeout,
                    rate_limit=rate_limit,
                    **options,
                )
            )
        except RateLimitError as error:
            raise self._limited(error.retry_after) from None
        if reply.status == 429 or reply.headers.get("ratelimit-remaining") == "0":
            seconds = MINUTE if reply.retry_after is None else reply.retry_after
            services.state.set(self._scope, path, str(services.clock.now() + seconds).encode())
            if reply.status == 429:
                raise self._limited(seconds)
        return reply

    def _check_stored_block(self, path: str) -> None:
        """A quota can take hours to reset, so its reset time is shared with later jobs."""
        blocked = self._services.state.get(self._scope, path)
        seconds = float(blocked.value) - self._services.clock.now() if blocked else 0
        # A longer block was stored before the system clock was set back.
        if 0 < seconds <= LONGEST_BLOCK:
            raise self._limited(seconds)

    def _limited(self, seconds: float) -> QuoteError:
        remedy = "" if self.key else f", or set AGENT_SDK_{self._setting}_KEY for a higher limit"
        return QuoteError(
            f"Its rate limit is used up. Try again in {math.ceil(seconds)} s{remedy}.",
            code="rate_limited",
            retryable=True,
            retry_after=math.ceil(seconds),
        )


def error_of(reply: Reply) -> dict[str, Any]:
    """An error reply's fields. A gateway's page, which is no JSON, raises `ServiceError`."""
    body = reply.json()
    return body if isinstance(body, dict) else {}
