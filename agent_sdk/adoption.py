"""Finding and adopting a wallet's transactions that the store's journal lacks."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from agent_sdk.config import get_endpoint_network
from agent_sdk.home import Home, address_family
from agent_sdk.manifest import Manifest
from agent_sdk.records import HOME_STORE
from agent_sdk.records.live_databases import remember_database
from agent_sdk.sessions import SessionOptions
from agent_sdk.wallets import identify_wallets
from agent_sdk_core import (
    AdoptionReport,
    AgentError,
    ConfigurationError,
    Job,
    Runtime,
    Session,
    UnknownActivity,
    WalletHistory,
    at_once,
    family_name,
    iso_time,
    redact,
)

ADOPTION_WARNING = (
    "This store does not know those transactions' idempotency keys, so an agent that uses such a "
    "key pays it again."
)


@dataclass(frozen=True, slots=True)
class Findings:
    """By wallet address and scope, the activity that blocks new payments."""

    by_wallet: Mapping[str, Mapping[str, UnknownActivity]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return any(self.by_wallet.values())

    def format_lines(self) -> list[str]:
        return [
            f"The wallet {wallet} has activity that this store does not know: {each.description}."
            for wallet, by_scope in self.by_wallet.items()
            for each in by_scope.values()
        ]


def adopt_wallet(home: Home, wallet: str, networks: Sequence[str] = ()) -> AdoptionReport:
    """Adopt what `wallet`, a `--wallet` value or an address, has signed on `networks` or on all."""
    references, addresses = _resolve_wallet(home, wallet)
    [(family, address)] = addresses.items()
    with open_wallet_view(home, addresses, references) as runtime:
        selected = [runtime.chain(name).network for name in networks]
        if other := next((name for name in selected if family_name(name) != family), None):
            raise ConfigurationError(f"{address} is not an address on {other}.")
        errors = _check_networks(runtime, selected or _list_all_networks(runtime))
        findings = Findings({address: WalletHistory(runtime).list_unknown_activity(address)})
    adopt_findings(home, findings)
    return AdoptionReport(
        address=address,
        adopted=[each.description for each in findings.by_wallet[address].values()],
        errors=errors,
        warning=ADOPTION_WARNING if findings else None,
        previous_database=remember_database(
            home.folder / HOME_STORE, home.records.database, address, None
        ),
    )


def inspect_wallets(home: Home, manifest: Manifest, options: SessionOptions) -> Findings:
    """Check a live session's wallets before it starts, on the networks that it is likely to use.

    No key is unlocked, and a network that cannot be read is left to the first payment's check.
    """
    if options.mode != "live" or not options.wallets:
        return Findings()
    _, addresses = identify_wallets(home, options.wallets, manifest.walletType)
    with open_wallet_view(home, addresses) as runtime:
        _check_networks(runtime, list_likely_networks(runtime, options.policy.allocate))
    return get_findings(home, addresses)


def list_likely_networks(runtime: Runtime, allocate: Collection[str]) -> list[str]:
    """The networks in `allocate`. For "all", the configured ones, or else the built-in ones."""
    allocated = {"".join(each.split()).lower().partition("/")[0] for each in allocate}
    known = _list_all_networks(runtime)
    if "all" in allocated:
        allocated = set(_list_configured_networks(runtime)).intersection(known) or set(known)
    return [name for name in known if name in allocated]


def get_findings(home: Home, addresses: Mapping[str, str]) -> Findings:
    """What earlier checks recorded for the wallets in `addresses`. It makes no request."""
    with open_wallet_view(home, addresses) as runtime:
        history = WalletHistory(runtime)
        checked = [address for address in addresses.values() if not history.is_shared(address)]
        return Findings({address: history.list_unknown_activity(address) for address in checked})


def adopt_findings(home: Home, findings: Findings) -> None:
    with open_wallet_view(home, {}) as runtime:
        for wallet, by_scope in findings.by_wallet.items():
            for scope, activity in by_scope.items():
                WalletHistory(runtime).adopt_activity(wallet, scope, activity)


def _resolve_wallet(home: Home, wallet: str) -> tuple[dict[str, str], dict[str, str]]:
    """By family, the key's reference, if one is known, and the address."""
    try:
        address = home.parse_address(wallet)
    except AgentError:
        # No wallet name is this long, so the address's own error is the relevant one.
        if len(wallet.strip()) in range(41, 45) and ":" not in wallet:
            raise
        return identify_wallets(home, [wallet], None)
    family = address_family(address)
    for record in reversed(home.records.sessions.all()):
        session = record.session
        if session.mode == "live" and session.addresses.get(family) == address:
            return {family: session.wallets[family]}, {family: address}
    return {}, {family: address}


@contextmanager
def open_wallet_view(
    home: Home, addresses: Mapping[str, str], references: Mapping[str, str] | None = None
) -> Iterator[Runtime]:
    session = Session(
        id=0,
        uid="adoption",
        agent="",
        mode="live",
        wallet_type=next(iter(addresses), "ethereum"),
        wallets=references or {},
        addresses=addresses,
    )
    runtime = home.runtime(session, Job(id="view", command="view", scheduled_at=iso_time(0)))
    with runtime.cleanup:
        yield runtime


def _list_configured_networks(runtime: Runtime) -> list[str]:
    return [get_endpoint_network(name) for name in runtime.config if name.startswith("RPC_")]


def _list_all_networks(runtime: Runtime) -> list[str]:
    """The configured and built-in networks of the view's wallets."""
    families = runtime.session.addresses
    configured = [
        name for name in _list_configured_networks(runtime) if family_name(name) in families
    ]
    built_in = [name for family in families for name in runtime.family(family).networks]
    return list(dict.fromkeys(configured + built_in))


def _check_networks(runtime: Runtime, networks: Collection[str]) -> dict[str, str]:
    """Record unknown activity on `networks`. Returns the error of each that could not be read."""
    history = WalletHistory(runtime)

    def check_nonce(network: str) -> None:
        wallet = runtime.address(network)
        if position := runtime.chain(network).get_nonce(wallet):
            history.check_nonce(wallet, network, *position)

    def check_source(name: str) -> None:
        if history.get_source(name).network in networks:
            history.check_source(name)

    def get_error(check: Callable[[], None]) -> str | None:
        try:
            check()
        except AgentError as error:
            return redact(error.message)
        return None

    nonce_checks = [partial(check_nonce, network) for network in networks]
    errors = dict(zip(networks, at_once(get_error, nonce_checks), strict=True))
    # In this thread, since a source may prompt for the wallet's password.
    for name in runtime.plugins.claims("register_activity_sources"):
        errors[name] = get_error(partial(check_source, name)) or errors.get(name)
    return {name: error for name, error in errors.items() if error}
