"""Real prices, from DefiLlama's free coins API."""

import json
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from itertools import batched
from typing import Any

from agent_sdk_core import Asset, Change, Endpoints, ServiceError, Services, at_once, hold_lock

DEFAULT_URL = "https://coins.llama.fi"
TIMEOUT_SECONDS = 5
CACHE_SECONDS = 60
# The service refreshes a price about this often, so changes this close share one.
SLOT_SECONDS = 300
STALE_SECONDS = 3_600
LEAST_CONFIDENCE = Decimal("0.5")
PER_REQUEST = 50

# Each network's name there, and the wrapped token by which its native one is priced.
CHAINS = {
    "ethereum:1": ("ethereum", "0xc02aaa39b223fe8d0a0e5c4f27ead9083c756cc2"),
    "ethereum:10": ("optimism", "0x4200000000000000000000000000000000000006"),
    "ethereum:56": ("bsc", "0xbb4cdb9cbd36b01bd1cbaebf2de08d9173bc095c"),
    "ethereum:137": ("polygon", "0x0d500b1d8e8ef31e21c99d1db9a6444d3adf1270"),
    "ethereum:8453": ("base", "0x4200000000000000000000000000000000000006"),
    "ethereum:42161": ("arbitrum", "0x82af49447d8a07e3bd95bd0d56f35241523fbab1"),
    "ethereum:43114": ("avax", "0xb31f66aa3c1e785363f0875a1b74e27b85fd66c7"),
    "solana": ("solana", "So11111111111111111111111111111111111111112"),
}

type Quoted = tuple[Decimal, float]
# A coin, and the start of a slot of time.
type Point = tuple[str, int]


class DefiLlama:
    """Current prices are kept for a minute, and past ones for good.

    The service's prices are taken to be for 10**decimals base units, as on an exchange pool, so
    each is divided by the token's display multiplier.
    """

    def __init__(self, services: Services) -> None:
        self._services = services
        self._urls = services.config.get("PRICES_URL") or DEFAULT_URL
        self._is_off = self._urls.strip().lower() == "off"
        self.remedy = (
            "AGENT_SDK_PRICES_URL is off."
            if self._is_off
            else "DefiLlama has no trusted price for it from the last hour."
        )
        self._lock = threading.Lock()
        self._cache: dict[str, tuple[float, Quoted | None]] = {}
        self._asked_at: dict[Point, float] = {}

    @cached_property
    def _endpoints(self) -> Endpoints:
        return Endpoints("PRICES_URL", self._urls)

    def _coin(self, asset: Asset) -> str | None:
        if self._is_off or asset.network not in CHAINS:
            return None
        slug, wrapped = CHAINS[asset.network]
        is_native = asset == self._services.chain(asset.network).native.asset
        address = wrapped if is_native else asset.address
        return f"{slug}:{address.lower() if address.startswith('0x') else address}"

    def current(self, asset: Asset) -> Quoted | None:
        if (coin := self._coin(asset)) is None:
            return None
        with hold_lock(self._lock):
            now = self._services.clock.now()
            if coin not in self._cache or abs(now - self._cache[coin][0]) >= CACHE_SECONDS:
                # The network's built-in tokens come along: gas is usually priced next.
                built_in = (self._coin(t.asset) for t in self._services.chain(asset.network).tokens)
                coins = sorted({coin, *filter(None, built_in)})
                found = self._get(f"/prices/current/{','.join(coins)}")
                for each in coins:
                    self._cache[each] = now, _usable(found.get(each), now)
            quoted = self._cache[coin][1]
        if quoted is None:
            return None
        return quoted[0] / self._services.chain(asset.network).token(asset).multiplier, quoted[1]

    def past(self, history: Sequence[Change], wanted: Sequence[int]) -> dict[int, Decimal]:
        coins = {asset: self._coin(asset) for asset in {history[at].token.asset for at in wanted}}
        points = {
            at: (coin, int(history[at].timestamp) // SLOT_SECONDS * SLOT_SECONDS)
            for at in wanted
            if (coin := coins[history[at].token.asset])
        }
        known: dict[Point, Decimal] = {}
        for coin in filter(None, set(coins.values())):
            for key, usd in self._services.state.items("prices", f"{coin}/").items():
                known[coin, int(key.rpartition("/")[2])] = Decimal(usd.decode())
        known |= self._fetch(set(points.values()) - known.keys())
        return {
            at: known[point] / history[at].token.multiplier
            for at, point in points.items()
            if point in known
        }

    def _fetch(self, points: set[Point]) -> dict[Point, Decimal]:
        """Ask for past prices and keep them. What is missing is asked for again after a minute."""
        now, state = self._services.clock.now(), self._services.state
        due = sorted(p for p in points if abs(now - self._asked_at.get(p, 0)) >= CACHE_SECONDS)
        self._asked_at.update(dict.fromkeys(due, now))
        found: dict[Point, Decimal] = {}
        with suppress(ServiceError):
            batches = list(batched(due, PER_REQUEST, strict=False))
            # The first goes alone, so that a service that is down costs one time-out.
            for some in (batches[:1], batches[1:]):
                for prices in at_once(self._fetch_batch, some):
                    found |= prices
        if found:
            with state.transaction():
                for (coin, moment), usd in found.items():
                    state.set("prices", f"{coin}/{moment}", str(usd).encode())
        return found

    def _fetch_batch(self, points: Sequence[Point]) -> dict[Point, Decimal]:
        moments: dict[str, list[int]] = {}
        for coin, moment in points:
            moments.setdefault(coin, []).append(moment)
        asked = {"coins": json.dumps(moments, separators=(",", ":"))}
        coins, found = self._get("/batchHistorical", asked), {}
        for coin, moment in points:
            rows = coins[coin].get("prices") if isinstance(coins.get(coin), dict) else None
            near = [_usable(row, moment) for row in rows] if isinstance(rows, list) else []
            if by_distance := sorted((abs(q[1] - moment), q[0]) for q in near if q):
                found[coin, moment] = by_distance[0][1]
        return found

    def _get(self, path: str, params: Mapping[str, Any] | None = None) -> dict[str, Any]:
        def ask(url: str) -> dict[str, Any]:
            reply = self._services.http.request(
                "GET", url.rstrip("/") + path, params=params, timeout=TIMEOUT_SECONDS, retries=1
            )
            body = reply.json() if reply.status == 200 else None
            if not isinstance(body, dict) or not isinstance(coins := body.get("coins"), dict):
                raise ServiceError(
                    f"{reply.host} answered HTTP {reply.status} with no prices.",
                    retryable=not reply.is_permanent_failure,
                )
            return coins

        return self._endpoints.attempt(ask)


def _usable(row: object, moment: float) -> Quoted | None:
    """A reply's price, unless it is zero, doubtful, malformed or too far from `moment`."""
    match row:
        case {"price": int() | Decimal() as usd, "timestamp": int() | Decimal() as seen}:
            confidence = row.get("confidence")  # type: ignore[attr-defined]
            doubtful = isinstance(confidence, int | Decimal) and confidence < LEAST_CONFIDENCE
            if usd > 0 and abs(float(seen) - moment) <= STALE_SECONDS and not doubtful:
                return Decimal(usd), float(seen)
    return None
