"""What the Polymarket plugin registers. Each part is imported when it is first used."""

from collections.abc import Sequence
from decimal import Decimal

from agent_sdk_core import Asset, Capability, Command, Holding, Provider, Services, hookimpl
from agent_sdk_polymarket.assets import (
    ACCOUNT_KEY,
    PAPER_SHARES_KEY,
    PUSD,
    share_id,
    share_ids,
)

_KINDS = {
    "order": "orders:OrderKind",
    "deposit": "funding:DepositKind",
    "withdraw": "funding:WithdrawKind",
    "setup": "funding:SetupKind",
    "redeem": "redeem_kind:RedeemKind",
}


@hookimpl
def register_capabilities() -> list[Capability]:
    return [Capability("platforms.polymarket", "agent_sdk_polymarket.capability:Polymarket")]


@hookimpl
def register_operations() -> list[Provider]:
    return [Provider(f"polymarket.{n}", f"agent_sdk_polymarket.{f}") for n, f in _KINDS.items()]


@hookimpl
def register_activity_sources() -> list[Provider]:
    return [Provider("polymarket", "agent_sdk_polymarket.activity:PolymarketActivity")]


@hookimpl
def register_commands() -> list[Command]:
    target = "agent_sdk_polymarket.commands:polymarket"
    return [Command("polymarket", target, "Set up a wallet for Polymarket.")]


@hookimpl
def report_positions(services: Services, assets: Sequence[Asset] | None) -> list[Holding] | None:
    is_live = services.session.mode == "live"
    if assets is None:
        wants_shares = _deals_here(services) if is_live else _holds_paper_shares(services)
        wants_cash = is_live and wants_shares
    else:
        wants_shares, wants_cash = bool(share_ids(assets)), is_live and PUSD in assets
    if not (wants_shares or wants_cash):
        return None
    from agent_sdk_polymarket.positions import cash_holdings, share_holdings
    from agent_sdk_polymarket.venue import venue_of

    venue = venue_of(services)
    cash = cash_holdings(venue) if wants_cash else []
    return cash + (share_holdings(venue) if wants_shares else [])


@hookimpl(optionalhook=True)
def report_prices(assets: Sequence[Asset]) -> dict[Asset, Decimal] | None:
    return {PUSD: Decimal(1)} if PUSD in assets else None


def _holds_paper_shares(services: Services) -> bool:
    session = services.session
    stakes = (*(session.holdings or ()), *session.required_assets)
    if any(share_id(each.network, each.token, each.token_id) for each in stakes):
        return True
    return services.state.get(session.uid, PAPER_SHARES_KEY) is not None


def _deals_here(services: Services) -> bool:
    """Whether a live session has anything to do with Polymarket, judged without a request."""
    session = services.session
    if (address := session.addresses.get("ethereum")) is None:
        return False
    named = [*session.policy.allocate, *(each.token for each in session.required_assets)]
    if any(word in each.lower() for each in named for word in ("pusd", PUSD.address.lower())):
        return True
    if PUSD in (moved := services.operations.moved()) or share_ids(moved):
        return True
    has_account = "POLYMARKET_WALLET" in services.config or services.state.get(
        session.ledger, ACCOUNT_KEY.format(address=address)
    )
    return bool(has_account) and "all" in (each.strip().lower() for each in session.policy.allocate)
