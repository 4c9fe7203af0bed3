"""What an operation may do to the wallet, as review and a person see it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from agent_sdk_core.assets import Asset


@dataclass(frozen=True, slots=True)
class Flow:
    """The most of an asset that may leave, or the least that must arrive.

    An "approval" lets `party` take the amount later. An "authority" lets it take any amount.
    A "fee" is what the network charges, rent included.
    """

    asset: Asset
    amount: int
    party: str | None = None
    how: Literal["transfer", "approval", "authority", "fee"] = "transfer"
    # The party is a venue's known contract, so an allow list need not name it.
    trusted: bool = False
    # Set by a simulation: the contract that the step calls, if that contract chose `party`.
    via: Annotated[str | None, Field(exclude=True)] = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Effects:
    """`unknown` says why the list of outflows may be incomplete."""

    outflows: tuple[Flow, ...] = ()
    inflows: tuple[Flow, ...] = ()
    unknown: str | None = None
    # The most that any outcome can bring in, such as a refund or a better price than `inflows`.
    # Other sessions of the wallet cannot spend it while the operation is open.
    max_inflows: tuple[Flow, ...] = ()

    @property
    def fees(self) -> tuple[Flow, ...]:
        return tuple(flow for flow in self.outflows if flow.how == "fee")

    def excess_over(self, bound: Effects) -> str | None:
        """Say what these effects let out that `bound` does not. Network fees are not compared."""
        allowed = amounts(flow for flow in bound.outflows if flow.how != "fee")
        for how in ("transfer", "approval"):
            for asset, amount in amounts(f for f in self.outflows if f.how == how).items():
                if amount > allowed[asset]:
                    return f"{amount} base units of {asset} may leave, not {allowed[asset]}"
        parties = {(flow.party, flow.how == "authority") for flow in bound.outflows}
        for flow in self.outflows:
            grants = flow.how == "authority" or (flow.how == "approval" and flow.amount > 0)
            if grants and (flow.party, flow.how == "authority") not in parties:
                return f"{flow.party} would be allowed to take {flow.asset}"
        return None

    def find_misdirected_transfer(self, declared: Effects) -> str | None:
        """Say whom these effects pay more than `declared` does.

        A declared flow covers its party, and whomever that party pays when the step calls it.
        One without a party covers anyone. A trusted one is bound only by its asset's total.
        """
        bounds = [flow for flow in declared.outflows if flow.how in ("transfer", "approval")]
        trusted = {(flow.asset, flow.party) for flow in bounds if flow.trusted}
        remaining: Counter[tuple[Asset, str | None]] = Counter()
        for flow in bounds:
            remaining[flow.asset, flow.party] += flow.amount
        for flow in self.outflows:
            keys = [(flow.asset, party) for party in (flow.party, flow.via, None)]
            if flow.how != "transfer" or not trusted.isdisjoint(keys):
                continue
            excess = flow.amount
            for key in keys:
                covered = min(remaining[key], excess)
                remaining[key] -= covered
                excess -= covered
            if excess:
                party = flow.party or "an unknown party"
                return f"{party} would be paid {excess} undeclared base units of {flow.asset}"
        return None

    def stranger_to(self, bound: Effects) -> str | None:
        """Say whom these effects pay that `bound` does not. A venue's known contracts may vary."""
        known = {flow.party for flow in bound.outflows}
        for flow in self.outflows:
            if flow.how == "transfer" and not flow.trusted and flow.party not in known:
                return f"{flow.party} would be paid"
        return None

    def shortfall_from(self, bound: Effects) -> str | None:
        """Say what `bound` brings in that these effects do not."""
        arriving = amounts(self.inflows)
        for asset, amount in amounts(bound.inflows).items():
            if arriving[asset] < amount:
                return f"only {arriving[asset]} base units of {asset} may arrive, not {amount}"
        return None


def amounts(flows: Iterable[Flow]) -> Counter[Asset]:
    """The flows' total for each asset."""
    totals: Counter[Asset] = Counter()
    for flow in flows:
        totals[flow.asset] += flow.amount
    return totals
