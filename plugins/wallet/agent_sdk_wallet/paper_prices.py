"""Prices on paper: made-up round defaults, and the `[prices]` table of `paper.toml`."""

import json
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

from agent_sdk_core import (
    AgentError,
    Asset,
    Change,
    ConfigurationError,
    Services,
    Token,
    parse_decimal,
)

DEFAULTS = {"ETH": "3000", "SOL": "150", "BNB": "600", "AVAX": "30", "POL": "0.5"}
DOLLARS = frozenset({"USDC", "USDC.E", "USDBC", "USDT", "USDT0", "PUSD"})


class _Table:
    """One `[prices]` table. The most exact key wins, and a price of 0 stands for unknown."""

    def __init__(self, services: Services, given: Mapping[str, Any]) -> None:
        self._services = services
        self._prices: dict[Asset | str, Decimal] = {}
        for name, value in given.items():
            try:
                if isinstance(value, Mapping):
                    raise ValueError('has a dot, so it needs quotes, as in "USDC.e" = 1')
                self._prices[self._key(name)] = parse_decimal(value)
            except (ValueError, AgentError) as error:
                cause = getattr(error, "message", f"{error}.")
                raise ConfigurationError(
                    f"paper.toml, [prices], {name}: {cause}", code="bad_paper_price"
                ) from None

    def _key(self, name: str) -> Asset | str:
        network, slash, token = name.partition("/")
        if slash:
            return self._services.chain(network).asset(token.strip())
        if ":" in name or len(name) > 30:
            raise ValueError('must be a symbol, or NETWORK/TOKEN such as "ethereum:8453/0x..."')
        return name.strip().upper()

    def price(self, token: Token) -> Decimal | None:
        chain = self._services.chain(token.asset.network)
        symbol, native = token.symbol.upper(), chain.native.symbol.upper()
        is_built_in = any(each.asset == token.asset for each in chain.tokens)
        keys: list[Asset | str] = [token.asset, symbol]
        if is_built_in and symbol == f"W{native}":
            keys += [chain.native.asset, symbol := native]
        for key in keys:
            if key in self._prices:
                return self._prices[key] or None
        default = "1" if symbol in DOLLARS else DEFAULTS.get(symbol)
        return Decimal(default) if default and is_built_in else None


class PaperPrices:
    """Authors edit prices between runs, so each table is kept with the history that it priced."""

    remedy = 'Add it to [prices] in paper.toml, as "NETWORK/TOKEN" = 1.5.'

    def __init__(self, services: Services) -> None:
        self._services = services
        self._is_noted = False

    @cached_property
    def _table(self) -> _Table:
        return _Table(self._services, self._services.paper("prices"))

    def current(self, asset: Asset) -> tuple[Decimal, float] | None:
        usd = self._table.price(self._services.chain(asset.network).token(asset))
        return None if usd is None else (usd, self._services.clock.now())

    def past(self, history: Sequence[Change], wanted: Sequence[int]) -> dict[int, Decimal]:
        latest, earlier = self._record()
        tables: dict[str, _Table] = {}
        for given, references in earlier:
            tables |= dict.fromkeys(references, _Table(self._services, given))
        newest = _Table(self._services, latest)
        found = {
            at: tables.get(history[at].reference, newest).price(history[at].token) for at in wanted
        }
        return {at: usd for at, usd in found.items() if usd is not None}

    def note(self) -> None:
        """Before this job's first change, record its table if that differs from the last."""
        if self._is_noted:
            return
        self._is_noted = True
        services, (latest, earlier) = self._services, self._record()
        given = {name: str(value) for name, value in services.paper("prices").items()}
        # Building the table first keeps a faulty one out of the record.
        if given != latest and self._table:
            priced = {change.reference for _, change in services.operations.history()}
            priced.difference_update(*(references for _, references in earlier))
            record = json.dumps([given, [*earlier, (latest, sorted(priced))]])
            services.state.set(services.session.uid, "paper_prices", record.encode())

    def _record(self) -> tuple[dict[str, str], list[tuple[dict[str, str], list[str]]]]:
        """The latest table, and each earlier one with the transactions made under it."""
        entry = self._services.state.get(self._services.session.uid, "paper_prices")
        latest, earlier = json.loads(entry.value) if entry else ({}, [])
        return latest, earlier
