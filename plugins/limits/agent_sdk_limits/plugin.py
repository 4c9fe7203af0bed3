"""Allocations, USD limits and allowed addresses, for every kind of operation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from agent_sdk_core import Asset, FeeIncrease, Operation, Policy, Reservation, Services, hookimpl

if TYPE_CHECKING:
    from agent_sdk_wallet.hookspecs import Share


@hookimpl
def review_session(services: Services, policy: Policy | None) -> None:
    from agent_sdk_limits.sessions import accept, release

    if policy is None:
        release(services)
    else:
        accept(services, policy)


@hookimpl
def review_operation(services: Services, operation: Operation) -> list[Reservation]:
    from agent_sdk_limits.review import review

    return review(services, operation)


@hookimpl
def review_fee_increase(
    services: Services, operation: Operation, increase: FeeIncrease
) -> list[Reservation]:
    from agent_sdk_limits.review import review

    return review(services, operation, increase)


@hookimpl(optionalhook=True)
def report_share(services: Services, assets: Sequence[Asset]) -> Share:
    from agent_sdk_limits.allocations import share

    return share(services, assets)
