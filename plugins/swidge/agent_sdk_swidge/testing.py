"""For tests: `paper.toml` rules that make a bridge go wrong, and a contract suite for engines."""

import json
from decimal import Decimal
from typing import Any

from agent_sdk_swidge.engine import Deposit
from agent_sdk_swidge.quoting import engine_named


def slow_bridge(seconds: int, *, source: str | None = None, target: str | None = None) -> str:
    """A rule for `paper.toml`. The networks narrow it, and rules can be added together."""
    return _rule(source, target, seconds=seconds)


def refunded_bridge(
    *, seconds: int = 0, source: str | None = None, target: str | None = None
) -> str:
    """A rule that sends the funds back."""
    return _rule(source, target, outcome="refund", seconds=seconds)


def failed_bridge(
    *,
    delivers: str | None = None,
    seconds: int = 0,
    source: str | None = None,
    target: str | None = None,
) -> str:
    """A rule under which nothing arrives, or the token `delivers` does."""
    return _rule(source, target, outcome="failure", delivers=delivers, seconds=seconds)


def _rule(source: str | None, target: str | None, **fields: object) -> str:
    given = {"from": source, "to": target, **fields}
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in given.items() if value)
    return "\n[[swidge.bridges]]\n" + "".join(lines)


class EngineContract:
    """What every engine must do, as pytest tests.

    Subclass it as `TestSomething`, set `engine` to the registered name, and give three fixtures:
    `agent`, a funded live context whose engine and nodes are stand-ins; `bridge`, a request for
    `quote` that has a route; and `no_route`, one that has none.
    """

    engine: str

    def quote(self, agent: Any, request: dict[str, Any], **changes: object) -> Any:
        return agent.swidge.quote({**request, **changes, "engines": [self.engine]})

    def test_its_offer_passes_the_checks(self, agent: Any, bridge: dict[str, Any]) -> None:
        quote = self.quote(agent, bridge).unwrap()
        assert quote.engine == self.engine
        assert type(quote).model_validate_json(quote.model_dump_json()) == quote

    def test_it_passes_slippage_on(self, agent: Any, bridge: dict[str, Any]) -> None:
        for slippage in ("0.1", "3"):
            receive = self.quote(agent, bridge, slippage=slippage).unwrap().assetReceive
            allowed = 100 - 100 * Decimal(receive.minimumAmount) / Decimal(receive.amount)
            assert allowed <= Decimal(slippage) + Decimal("0.02"), allowed

    def test_no_route_is_a_quote_error(self, agent: Any, no_route: dict[str, Any]) -> None:
        response = self.quote(agent, no_route)
        assert response.error == "Quote failed", response
        assert response.error_details["code"] in ("no_route", "amount_too_small"), response
        assert not response.error_details["retryable"]

    def test_a_bridge_arrives_once(self, agent: Any, bridge: dict[str, Any]) -> None:
        quote = self.quote(agent, bridge).unwrap()
        receive = quote.assetReceive

        def held() -> int:
            return int(agent.balance(receive.network, receive.token).unwrap().amount)

        before = held()
        swap = agent.swidge.execute(quote).unwrap()
        assert swap.status == "success", swap
        assert swap.out.txs
        assert held() - before == int(swap.received.amount) >= int(receive.minimumAmount)
        again = agent.swidge.execute(quote).unwrap()
        assert (again.replayed, again.id) == (True, swap.id)

    def test_an_unknown_deposit_is_delayed(self, agent: Any, bridge: dict[str, Any]) -> None:
        quote = self.quote(agent, bridge).unwrap()
        deposit = Deposit(
            source=quote.assetSend.network,
            target=quote.assetReceive.network,
            tx_hash="0x" + "ab" * 32,
            reference=quote.terms.reference,
        )
        progress = engine_named(agent.swidge._services, self.engine).status(deposit)
        assert progress.status == "delayed", progress
