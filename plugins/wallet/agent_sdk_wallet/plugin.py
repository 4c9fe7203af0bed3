"""What the wallet plugin registers. Each part is imported when it is first used."""

from agent_sdk_core import Capability, Command, Event, Provider, Services, hookimpl
from agent_sdk_wallet import hookspecs

_MEMBERS = {
    "sending:Sending": ("sign_and_send", "transfer", "validate_transfer"),
    "balances:Balances": ("address", "token", "balance"),
    "prices:Prices": ("price",),
    "positions:Positions": ("currentPositions", "get_current_positions"),
    "history:History": ("transactions",),
}


@hookimpl
def register_capabilities() -> list[Capability]:
    return [
        Capability(name, f"agent_sdk_wallet.{factory}", member=name)
        for factory, names in _MEMBERS.items()
        for name in names
    ]


@hookimpl
def register_operations() -> list[Provider]:
    return [Provider("send", "agent_sdk_wallet.send_kind:SendKind")]


@hookimpl
def register_signers() -> list[Provider]:
    return [
        Provider("env", "agent_sdk_wallet.signers:EnvironmentKeys"),
        Provider("keystore", "agent_sdk_wallet.signers:StoredKeys"),
    ]


@hookimpl
def register_commands() -> list[Command]:
    return [
        Command("wallet", "agent_sdk_wallet.key_commands:wallet", "Make and keep encrypted keys."),
        Command("history", "agent_sdk_wallet.reports:history", "Show what a session has moved."),
        Command("positions", "agent_sdk_wallet.reports:positions", "Show what a session holds."),
    ]


@hookimpl
def register_hookspecs() -> list[object]:
    return [hookspecs]


@hookimpl
def on_event(services: Services, event: Event) -> None:
    if event.topic == "operation" and services.session.mode == "paper":
        from agent_sdk_wallet.prices import price_book

        price_book(services).note_paper_prices()
