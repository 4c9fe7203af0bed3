"""`agent.address`, `agent.token` and `agent.balance`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from agent_sdk_core import Asset, Holding, Result, Services, action, at_once
from agent_sdk_wallet.hookspecs import Share
from agent_sdk_wallet.prices import plain


class TokenInfo(Result):
    """A token. A native one has its family's null address.

    Whole tokens are base units / 10**`decimals` * `multiplier`.
    """

    network: str
    address: str
    symbol: str
    name: str
    decimals: int
    multiplier: str


class Balance(Result):
    """`amount` is the wallet's, and `available` what this session may still spend of it."""

    amount: str
    amountFormatted: str
    available: str
    availableFormatted: str
    symbol: str
    decimals: int


def session_share(services: Services, assets: Sequence[Asset] = ()) -> Share:
    """The session's part of its wallet: all of it, unless a plugin says otherwise.

    `Share.get_available` is valid only for `assets`.
    """
    return next(iter(services.call_hook("report_share", assets=assets)), Share())


def holdings_of(
    services: Services, assets: Iterable[Asset], *, with_venues: bool = False
) -> dict[Asset, Holding]:
    """What the wallet holds of `assets`, on chains and at venues, read at once.

    `with_venues` adds whatever else the venues hold for it.
    """
    wanted = list(dict.fromkeys(assets))
    networks = list(dict.fromkeys(asset.network for asset in wanted))

    def read(network: str | None) -> list[Holding]:
        if network is None:
            reports = services.call_hook("report_positions", assets=None if with_venues else wanted)
            return [holding for report in reports for holding in report]
        some = [asset for asset in wanted if asset.network == network]
        return services.chain(network).holdings(services.address(network), some)

    held: dict[Asset, Holding] = {}
    sources = [*networks, None]
    for holdings in at_once(read, sources) if with_venues else map(read, sources):
        for holding in holdings:
            asset = holding.token.asset
            # A venue's funds add to the chain's. Its shares may be the very ones on the chain.
            more = held[asset].amount if asset in held and asset.token_id is None else 0
            held[asset] = replace(holding, amount=holding.amount + more)
    return held


class Balances:
    """Reads the session's wallet on any network."""

    def __init__(self, services: Services) -> None:
        self._services = services

    def address(self, network: str | None = None) -> str:
        """The session's address on a network; by default, for the manifest's `walletType`."""
        return self._services.address(network or self._services.session.wallet_type)

    @action
    def token(self, network: str, token: str | None = None) -> TokenInfo:
        """Look up a token by its address or built-in symbol."""
        chain = self._services.chain(network)
        found = chain.token(chain.asset(token))
        return TokenInfo(
            network=chain.network,
            address=found.asset.address,
            symbol=found.symbol,
            name=found.name,
            decimals=found.decimals,
            multiplier=plain(found.multiplier),
        )

    @action
    def balance(self, network: str, token: str | None = None) -> Balance:
        """What the wallet holds of a token, by default the native one."""
        asset = self._services.chain(network).asset(token)
        held = holdings_of(self._services, [asset])[asset]
        available = session_share(self._services, [asset]).get_available(asset, held.amount)
        return Balance(
            amount=str(held.amount),
            amountFormatted=held.token.format_amount(held.amount),
            available=str(available),
            availableFormatted=held.token.format_amount(available),
            symbol=held.token.symbol,
            decimals=held.token.decimals,
        )
