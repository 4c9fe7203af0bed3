"""`agent.transactions`, and what the history says that holdings cost."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from agent_sdk_core import Asset, Change, Result, Services, action, iso_time
from agent_sdk_wallet.prices import plain, price_book


class AssetChange(Result):
    """`amount` is in whole tokens, so `amount * tokenUsdPrice` is dollars."""

    network: str
    transactionHash: str
    from_: str
    to: str
    amount: str
    amountRaw: str
    decimals: int
    symbol: str
    token: str | None
    tokenId: str | None
    tokenType: str
    tokenUsdPrice: str | None
    timestamp: str
    # "in", "out", or "self" between the session's own addresses.
    direction: str
    operationId: str


class History:
    """What the session's operations moved."""

    def __init__(self, services: Services) -> None:
        self._services = services

    @action
    def transactions(self) -> list[AssetChange]:
        """Every confirmed asset change of this session, oldest first. Gas is not listed."""
        self._services.operations.open(refresh=True)
        return asset_changes(self._services)


def asset_changes(services: Services, *, with_gas: bool = False) -> list[AssetChange]:
    history = services.operations.history()
    wanted = [at for at, (_, change) in enumerate(history) if with_gas or not change.is_gas]
    prices = price_book(services).past([change for _, change in history], wanted)
    return [_entry(*history[at], prices.get(at)) for at in wanted]


def _entry(operation_id: str, change: Change, usd: Decimal | None) -> AssetChange:
    token = change.token
    return AssetChange(
        network=token.asset.network,
        transactionHash=change.reference,
        from_=change.sender,
        to=change.recipient,
        amount=token.format_amount(change.amount),
        amountRaw=str(change.amount),
        decimals=token.decimals,
        symbol=token.symbol,
        token=None if token.standard == "native" else token.asset.address,
        tokenId=token.asset.token_id,
        tokenType="gas" if change.is_gas else token.standard,
        tokenUsdPrice=None if usd is None else plain(usd),
        timestamp=iso_time(int(change.timestamp)),
        direction=change.direction,
        operationId=operation_id,
    )


@dataclass(slots=True)
class Lot:
    """Base units that the session acquired, and their mean USD cost for 10**decimals of them."""

    amount: int = 0
    unit_cost: Decimal | None = None

    def add(self, amount: int, unit_cost: Decimal | None) -> None:
        if self.amount and (self.unit_cost is None or unit_cost is None):
            unit_cost = None
        elif self.amount and self.unit_cost is not None and unit_cost is not None:
            unit_cost = (self.unit_cost * self.amount + unit_cost * amount) / (self.amount + amount)
        self.amount, self.unit_cost = self.amount + amount, unit_cost


def unit_costs(
    services: Services,
    history: Sequence[tuple[str, Change]],
    assets: Collection[Asset],
    opening: Mapping[Asset, Lot],
    *,
    without: Collection[tuple[str, Change]] = (),
) -> dict[Asset, Decimal]:
    """The moving average cost of each asset, where every unit still held has a known one.

    A cost is for 10**decimals base units, so a change of the display multiplier leaves it valid.
    """
    changes = [change for _, change in history]
    counted = [at for at, entry in enumerate(history) if entry not in without and entry[1].net]
    buying = {history[at][0] for at in counted if _acquires(changes[at], assets)}
    trades: dict[str, list[int]] = {operation_id: [] for operation_id in buying}
    for at in counted:
        if history[at][0] in buying and not changes[at].is_gas:
            trades[history[at][0]].append(at)
    prices = price_book(services).past(changes, [at for some in trades.values() for at in some])
    lots = dict(opening)
    for at in counted:
        change = changes[at]
        lot = lots.setdefault(change.token.asset, Lot())
        if _acquires(change, assets):
            trade = [(changes[each], prices.get(each)) for each in trades[history[at][0]]]
            price = _paid_for(change, trade) or prices.get(at)
            lot.add(change.amount, None if price is None else price * change.token.multiplier)
        elif change.net < 0:
            lot.amount = max(lot.amount + change.net, 0)
    return {
        asset: lot.unit_cost
        for asset, lot in lots.items()
        if lot.amount and lot.unit_cost is not None
    }


def _acquires(change: Change, assets: Collection[Asset]) -> bool:
    return change.net > 0 and not change.is_gas and change.token.asset in assets


def _paid_for(bought: Change, trade: Sequence[tuple[Change, Decimal | None]]) -> Decimal | None:
    """What left for each whole token that came, if the operation bought this asset alone."""
    arrived = [change for change, _ in trade if change.net > 0]
    left = [(change, usd) for change, usd in trade if change.net < 0]
    if {change.token.asset for change in arrived} != {bought.token.asset}:
        return None
    if any(usd is None or change.token.asset == bought.token.asset for change, usd in left):
        return None
    return sum(_whole(change) * (usd or 0) for change, usd in left) / sum(
        map(_whole, arrived), Decimal()
    )


def _whole(change: Change) -> Decimal:
    return change.token.to_whole_tokens(change.amount)
