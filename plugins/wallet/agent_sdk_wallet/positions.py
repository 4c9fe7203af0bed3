"""`agent.currentPositions` and `agent.get_current_positions`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cached_property

from agent_sdk_core import (
    Asset,
    Change,
    CurrentPosition,
    Holding,
    InvalidRequestError,
    Operation,
    Result,
    Services,
    Stake,
    Token,
    UnavailableError,
    action,
    as_agent_error,
    create_decimal_context,
    family_name,
)
from agent_sdk_wallet.balances import holdings_of, session_share
from agent_sdk_wallet.history import Lot, unit_costs
from agent_sdk_wallet.prices import plain

COST_PRECISION = create_decimal_context(18)
READINGS = 5

type Entries = Sequence[tuple[str, Change]]


class InFlight(Result):
    """The least that a bridge will deliver, in base units."""

    operationId: str
    network: str
    assetAddress: str
    amount: str


class CurrentPositions(Result):
    """The session's holdings now, and what is still on its way."""

    positions: list[CurrentPosition]
    hasPendingTxs: bool
    inFlight: list[InFlight]


class Positions:
    """The session's share of what its wallet holds, on chains and at venues."""

    def __init__(self, services: Services) -> None:
        self._services = services

    @cached_property
    def currentPositions(self) -> list[CurrentPosition]:
        """The holdings at the job's start: those of now, less this job's own changes."""
        try:
            return self._at_start()
        except Exception as raised:
            # An AttributeError from a plugin would pass for a missing capability.
            raise as_agent_error(raised) from raised.__cause__

    @action
    def get_current_positions(self) -> CurrentPositions:
        """The session's holdings as of now."""
        operations = self._services.operations
        under_way = [each for each in operations.open(refresh=True) if not each.hold]
        history = operations.history()
        return CurrentPositions(
            positions=self._positions(self._holdings(history), history, undone=()),
            hasPendingTxs=any(each.status in ("pending", "unknown") for each in under_way),
            inFlight=[flight for each in under_way for flight in _in_flight(each)],
        )

    def _at_start(self) -> list[CurrentPosition]:
        operations = self._services.operations
        operations.open(refresh=True)
        for _ in range(READINGS):
            own = operations.history(this_job=True)
            history = operations.history()
            held = self._holdings(history)
            # A send that landed meanwhile may or may not be in those balances.
            operations.open(refresh=True)
            if operations.history(this_job=True) == own:
                return self._positions(held, history, undone=own)
        raise UnavailableError(
            "This job's sends kept landing while currentPositions was read. Read it before "
            "sending from other threads, or call get_current_positions().",
            code="positions_unsettled",
        )

    def _holdings(self, history: Entries) -> dict[Asset, Holding]:
        """The session's share of each asset, zeros too."""
        services = self._services
        share = session_share(services)
        held = self._read(*self._assets(history, share.own or ()))
        if services.session.mode != "live":
            held = self._simulated_items(history) | held
        return {
            asset: replace(holding, amount=share.part_of(asset, holding.amount))
            for asset, holding in held.items()
        }

    def _read(self, named: list[Asset], moved: list[Asset]) -> dict[Asset, Holding]:
        """Any contract can log a transfer, and a mint can close: what moved may be no token."""
        while True:
            try:
                return holdings_of(self._services, [*named, *moved], with_venues=True)
            except InvalidRequestError as error:
                tokens = [asset for asset in moved if str(asset) != error.facts.get("asset")]
                if tokens == moved:
                    raise
                moved = tokens

    def _simulated_items(self, history: Entries) -> dict[Asset, Holding]:
        """NFTs and shares by the books: in a simulation, only the session moves them."""
        amounts = Counter({asset: stake.amount for asset, stake in self._given().items()})
        amounts.update(self._services.operations.moved())
        tokens = {change.token.asset: change.token for _, change in history}
        return {
            asset: Holding(tokens.get(asset) or Token(asset, "", 0, "ERC1155"), amount)
            for asset, amount in amounts.items()
            if asset.token_id is not None
        }

    def _given(self) -> dict[Asset, Stake]:
        return {self._asset_of(stake): stake for stake in self._services.session.holdings or ()}

    def _asset_of(self, stake: Stake) -> Asset:
        asset = self._services.chain(stake.network).asset(stake.token)
        return replace(asset, token_id=stake.token_id)

    def _assets(
        self, history: Entries, allocated: Iterable[Asset]
    ) -> tuple[list[Asset], list[Asset]]:
        """What to ask the chains about: what is named or built in, and what the wallet moved."""
        services, session = self._services, self._services.session
        stakes = [*session.required_assets, *(session.holdings or ())]
        named = [self._asset_of(stake) for stake in stakes]
        # A stored allocation can name the native token by its alias.
        named += [
            replace(services.chain(each.network).asset(each.address), token_id=each.token_id)
            for each in allocated
        ]
        networks = [*session.forks, *_configured_networks(services.config)]
        if session.mode != "live":
            for network, balances in services.paper("balances").items():
                named += [services.chain(network).asset(name) for name in balances]
            if not (named or networks) and session.holdings is None:
                networks = self._built_in_networks()
        # What the wallet's own address did not move is at a venue, which reports it.
        moved = [
            asset
            for asset, party in dict.fromkeys((c.token.asset, _own_side(c)) for _, c in history)
            if self._has_wallet(asset.network) and party == services.address(asset.network)
        ]
        networks = [*filter(self._has_wallet, networks), *(a.network for a in named + moved)]
        if session.mode != "live":
            named, moved = ([a for a in some if a.token_id is None] for some in (named, moved))
        chains = [services.chain(network) for network in dict.fromkeys(networks)]
        return [token.asset for chain in chains for token in chain.tokens] + named, moved

    def _built_in_networks(self) -> list[str]:
        family = self._services.session.wallet_type
        return list(self._services.family(family).networks) if self._has_wallet(family) else []

    def _has_wallet(self, network: str) -> bool:
        family, session = family_name(network), self._services.session
        if session.mode == "live":
            return family in session.wallets
        return family in self._services.registered("register_chains")

    def _positions(
        self, held: Mapping[Asset, Holding], history: Entries, *, undone: Entries
    ) -> list[CurrentPosition]:
        amounts = Counter({asset: holding.amount for asset, holding in held.items()})
        for _, change in undone:
            amounts[change.token.asset] -= change.net
        amounts = +amounts
        # A venue no longer reports what this job sold out of.
        known = {c.token.asset: Holding(c.token, 0) for _, c in undone} | dict(held)
        multipliers = {asset: holding.token.multiplier for asset, holding in known.items()}
        opening = {
            asset: Lot(stake.amount, Decimal(stake.unit_cost) * multipliers.get(asset, 1) or None)
            for asset, stake in self._given().items()
        }
        costs = unit_costs(self._services, history, amounts, opening, without=set(undone))
        return [
            CurrentPosition(
                network=asset.network,
                assetAddress=asset.address,
                tokenId=asset.token_id,
                currentQty=str(amount),
                avgUnitCost=plain(COST_PRECISION.divide(costs.get(asset, 0), multipliers[asset])),
                symbol=known[asset].token.symbol,
                decimals=known[asset].token.decimals,
                multiplier=plain(multipliers[asset]),
                **known[asset].metadata,
            )
            for asset, amount in amounts.items()
        ]


def _configured_networks(config: Mapping[str, str]) -> list[str]:
    """The networks that have an `AGENT_SDK_RPC_` variable."""
    names = [name.removeprefix("RPC_") for name in config if name.startswith("RPC_")]
    return [f"ethereum:{name}" if name.isdecimal() else name.lower() for name in names]


def _own_side(change: Change) -> str:
    return change.recipient if change.direction == "in" else change.sender


def _in_flight(operation: Operation) -> list[InFlight]:
    """What an operation is to bring in, once it only waits for that."""
    if not operation.took_effect or operation.step.signs:
        return []
    return [
        InFlight(
            operationId=operation.id,
            network=flow.asset.network,
            assetAddress=flow.asset.address,
            amount=str(flow.amount),
        )
        for flow in operation.effects.inflows
    ]
