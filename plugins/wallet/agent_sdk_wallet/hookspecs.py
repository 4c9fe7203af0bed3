"""The wallet plugin's own hooks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from agent_sdk_core import Asset, Services, hookspec


@dataclass(frozen=True, slots=True)
class Share:
    """A session's part of its wallet, in base units."""

    # What is left of its allocation. None stands for all that is not `others`.
    own: Mapping[Asset, int] | None = None
    # What is left of other sessions' allocations.
    others: Mapping[Asset, int] = field(default_factory=dict)
    # What open operations may still spend of its part, or may have delivered for another session.
    reserved: Mapping[Asset, int] = field(default_factory=dict)

    def part_of(self, asset: Asset, held: int) -> int:
        """How much of the `held` in the wallet is the session's."""
        if self.own is None:
            return max(held - self.others.get(asset, 0), 0)
        return max(min(held, self.own.get(asset, 0)), 0)

    def get_available(self, asset: Asset, held: int) -> int:
        """Return how much of the `held` in the wallet the session can spend now."""
        return max(self.part_of(asset, held) - self.reserved.get(asset, 0), 0)


@hookspec
def report_share(services: Services, assets: Sequence[Asset]) -> Share | None:
    """Say what part of the wallet is the session's. A failure fails the balance or positions.

    `Share.reserved` is needed only for `assets`.
    """


@hookspec
def report_prices(services: Services, assets: Sequence[Asset]) -> Mapping[Asset, Decimal] | None:
    """Price a venue's own assets, in USD for a whole token, and leave the others out.

    It is asked before any other source, on every look-up. A failure fails that look-up.
    """
