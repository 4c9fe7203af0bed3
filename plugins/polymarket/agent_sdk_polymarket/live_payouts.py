"""Which markets the chain shows as resolved, and what redeeming them takes and pays."""

from collections.abc import Collection, Sequence

from agent_sdk_core import (
    AgentError,
    ServiceError,
)
from agent_sdk_evm.crypto import keccak
from agent_sdk_polymarket.amounts import ONE
from agent_sdk_polymarket.assets import (
    CTF,
    POSITION_MANAGER,
    USDCE,
    is_v2,
)
from agent_sdk_polymarket.books import Listing
from agent_sdk_polymarket.contracts import (
    WRAPPED_COLLATERAL,
    ZERO_WORD,
    WalletCall,
    call,
)
from agent_sdk_polymarket.exchange import Claim
from agent_sdk_polymarket.polygon import Polygon


def _denominator(condition: str) -> WalletCall:
    """Zero until the market has resolved."""
    return call(CTF, "payoutDenominator(bytes32)", condition)


class LivePayouts:
    """The `Payouts` of live mode."""

    def __init__(self, polygon: Polygon) -> None:
        self._polygon = polygon

    def resolved(self, listings: Collection[Listing]) -> set[str]:
        prices = self._v2_payouts([each.token_id for each in listings if is_v2(each.token_id)])
        older = [each for each in listings if not is_v2(each.token_id)]
        wholes = self._polygon.numbers(*(_denominator(each.condition) for each in older))
        return {token_id for token_id, price in prices.items() if price is not None} | {
            each.token_id for each, whole in zip(older, wholes, strict=True) if whole
        }

    def _v2_payouts(self, token_ids: Sequence[str]) -> dict[str, int | None]:
        """What a share of each pays. The call reverts until its market has resolved."""
        queries = (call(POSITION_MANAGER, "getPayout(uint256,uint256)", t, ONE) for t in token_ids)
        prices: dict[str, int | None] = {}
        for token_id, output in zip(token_ids, self._polygon.outputs(queries), strict=True):
            if isinstance(output, AgentError) and output.code != "reverted":
                raise output
            prices[token_id] = None if isinstance(output, AgentError) else int.from_bytes(output)
        return prices

    def claims(self, token_id: str, condition: str) -> tuple[list[Claim], bool]:
        if is_v2(token_id):
            price, held = self._v2_payouts([token_id])[token_id], self._polygon.balances([token_id])
            return [] if price is None else [Claim(token_id, held[token_id], price)], False
        collection = "getCollectionId(bytes32,bytes32,uint256)"
        whole, *numbers = self._polygon.numbers(
            _denominator(condition),
            *(call(CTF, collection, ZERO_WORD, condition, slots) for slots in (1, 2)),
        )
        if not whole:
            return [], False
        # The id itself proves the route: it derives from the condition and one collateral.
        for collateral in (USDCE.address, WRAPPED_COLLATERAL):
            digests = (keccak(bytes.fromhex(collateral[2:]) + n.to_bytes(32)) for n in numbers)
            if token_id in (ids := [str(int.from_bytes(digest)) for digest in digests]):
                break
        else:
            raise ServiceError(
                f"The token {token_id} does not belong to the condition that Polymarket lists for "
                "it, so no route is known to redeem it. Redeem it on Polymarket's website.",
                code="unknown_route",
                retryable=False,
            )
        held = self._polygon.balances(ids)
        parts = self._polygon.numbers(
            *(call(CTF, "payoutNumerators(bytes32,uint256)", condition, at) for at in (0, 1))
        )
        claims = [Claim(t, held[t], n * ONE // whole) for t, n in zip(ids, parts, strict=True)]
        return claims, collateral == WRAPPED_COLLATERAL
