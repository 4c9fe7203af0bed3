"""One job's wiring: what the host supplies, and what plugins build from it on first use."""

import hashlib
import pkgutil
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from agent_sdk_core.actions import attach_fork_guard
from agent_sdk_core.decimal_context import isolate_decimal_context
from agent_sdk_core.errors import AgentError, ConfigurationError, InvalidRequestError
from agent_sdk_core.forking import ForkGuard
from agent_sdk_core.hookspecs import Capability, Event, Provider
from agent_sdk_core.log import Log, LogSink
from agent_sdk_core.operations.road import Road
from agent_sdk_core.plugins import Plugins
from agent_sdk_core.services import Services
from agent_sdk_core.session import Clock, FrozenDict, Job, Session
from agent_sdk_core.transport.http import Http

if TYPE_CHECKING:
    from pluggy import HookImpl

    from agent_sdk_core.contracts import Chain, ChainFamily, Journal, Signer, State
    from agent_sdk_core.operations.kind import OperationKind


@dataclass(kw_only=True, eq=False, repr=False)
class Runtime:
    """The host builds one for each job. Plugins see it only through `Services`."""

    session: Session
    job: Job
    plugins: Plugins
    journal: Journal
    open_state: Callable[[str], State]
    log_sink: LogSink
    # The `AGENT_SDK_` variables, without that prefix.
    config: Mapping[str, str]
    settings: FrozenDict = field(default_factory=FrozenDict)
    # The whole of `paper.toml`, with fractions as Decimal.
    paper: Mapping[str, Any] = field(default_factory=dict)
    clock: Clock = field(default_factory=Clock)

    def __post_init__(self) -> None:
        self.fork_guard = ForkGuard()
        self.log = Log(self._keep_log_line)
        self.http = Http(offline=self.session.mode == "paper", clock=self.clock, config=self.config)
        self.cleanup = ExitStack()
        self.cleanup.callback(self.http.close)
        self._built: dict[object, Any] = {}
        self._building: dict[object, threading.RLock] = {}
        self._emitting = threading.local()
        # The activity sources that this job has compared with the journal.
        self.checked_activity_sources: set[str] = set()
        self.road = Road(self)

    def _once[T](self, key: object, build: Callable[[], T]) -> T:
        if key not in self._built:
            with self._building.setdefault(key, threading.RLock()):
                if key not in self._built:
                    self._built[key] = isolate_decimal_context(build)()
        return cast("T", self._built[key])

    def services(self, plugin: str) -> Services:
        return self._once(("services", plugin), lambda: Services(self, plugin))

    def provide(self, hook: str, name: str, what: str) -> Any:
        """Build, once, what a plugin registered under `name`."""
        return self.build(*self.plugins.find(hook, name, what))

    def build(self, plugin: str, provider: Provider) -> Any:
        def build() -> Any:
            factory = provider.factory
            try:
                call = pkgutil.resolve_name(factory) if isinstance(factory, str) else factory
                built = call(self.services(plugin))
            except AgentError:
                raise
            except (Exception, SystemExit) as error:
                raise ConfigurationError(
                    f"The plugin {plugin!r} could not build {provider.name!r}: "
                    f"{type(error).__name__}: {error}",
                    code="broken_plugin",
                ) from error
            if isinstance(provider, Capability):
                attach_fork_guard(built, self.fork_guard)
            return built

        return self._once((plugin, provider.factory), build)

    @isolate_decimal_context
    def capability(self, name: str) -> Any:
        plugin, capability = self.plugins.find("register_capabilities", name, "capability")
        built = self.build(plugin, capability)
        return getattr(built, capability.member) if capability.member else built

    def kind(self, name: str) -> OperationKind[Any, Any]:
        kind: OperationKind[Any, Any] = self._once(
            ("kind", name), lambda: self.provide("register_operations", name, "kind of operation")
        )
        return kind

    def family(self, network: str) -> ChainFamily:
        try:
            found: ChainFamily = self.provide("register_chains", family_name(network), "network")
        except ConfigurationError as error:
            if "pip install" in error.message or error.code != "missing_plugin":
                raise
            message = f"{error.message} {self._format_network_hint(network)}"
            raise InvalidRequestError(message, code="unknown_network") from None
        return found

    def _format_network_hint(self, network: str) -> str:
        alias = "".join(filter(str.isalnum, network[:100].lower()))
        families = sorted(self.plugins.claims("register_chains"))
        for family in families:
            # A family that cannot be loaded must not replace the error about `network`.
            with suppress(Exception):
                if suggestion := self.family(family).suggest_network(alias):
                    return f"Did you mean {suggestion!r}?"
        return (
            "A network is written FAMILY or FAMILY:CHAIN_ID. "
            f"Active families: {', '.join(families) or 'none'}."
        )

    def chain(self, network: str) -> Chain:
        network = "".join(network.split()).lower()
        return self._once(("chain", network), lambda: self.family(network).open(network))

    def address(self, network: str) -> str:
        family = family_name(network)
        if given := self.session.addresses.get(family):
            return given
        return self.signer(family).address

    def signer(self, network: str) -> Signer:
        family = family_name(network)
        return self._once(("signer", family), lambda: self._open_signer(family))

    def _open_signer(self, family: str) -> Signer:
        session, chains = self.session, self.family(family)
        if session.mode != "live":
            return chains.signer(hashlib.sha256(f"{session.uid}/{family}".encode()).digest())
        if (reference := session.wallets.get(family)) is None:
            raise ConfigurationError(
                f"This session has no {family} wallet. Start one with another --wallet.",
                code="missing_wallet",
            )
        source = self.provide("register_signers", reference.partition(":")[0], "wallet scheme")
        signer: Signer = source.open(reference, family)
        if signer.address != session.addresses[family]:
            raise ConfigurationError(
                f"The wallet {reference} now holds the key of {signer.address}, but this session "
                f"belongs to {session.addresses[family]}. Put that key back, or use --new.",
                code="wrong_wallet",
            )
        return signer

    @cached_property
    def plugin_faults(self) -> list[str]:
        return self.plugins.faults()

    def _calls(self, hook: str, arguments: dict[str, Any]) -> Iterator[tuple[HookImpl, list[Any]]]:
        for each in self.plugins.implementations(hook):
            offered = {**arguments, "services": self.services(each.plugin_name)}
            yield each, [offered.get(name) for name in each.argnames]

    @isolate_decimal_context
    def call_hook(self, hook: str, **arguments: Any) -> list[Any]:
        """Call each implementation with its own plugin's services. None results are left out."""
        results = [each.function(*values) for each, values in self._calls(hook, arguments)]
        return [result for result in results if result is not None]

    @isolate_decimal_context
    def emit(self, event: Event) -> None:
        # A watcher that logs must not be told of its own line.
        if getattr(self._emitting, "active", False):
            return
        self._emitting.active = True
        try:
            for each, values in self._calls("on_event", {"event": event}):
                try:
                    each.function(*values)
                except Exception as error:
                    warning = (
                        f"Warning: on_event of the plugin {each.plugin_name!r} failed: {error!r}"
                    )
                    self.log(warning, error=True, debug=True)
        finally:
            self._emitting.active = False

    def _keep_log_line(self, text: str, error: bool) -> None:
        self.log_sink(text, error)
        self.emit(Event("log", "error" if error else "info", text))


def family_name(network: str) -> str:
    return network.partition(":")[0].strip().lower()
