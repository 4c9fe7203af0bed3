"""The one object that an agent gets. All but logging and operations comes from plugins."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from agent_sdk_core.actions import Action, ActionSpec, action, action_spec, attach_fork_guard
from agent_sdk_core.errors import ConfigurationError
from agent_sdk_core.operations.asking import IdempotencyKey
from agent_sdk_core.operations.views import OperationInfo, describe
from agent_sdk_core.redaction import printable, redact
from agent_sdk_core.runtime import Runtime
from agent_sdk_core.transport.deadline import Timeout

PLATFORM_PREFIX = "platforms."


def _capability(owner: Context | Platforms, name: str) -> Any:
    runtime = owner._runtime
    try:
        _, capability = runtime.plugins.find("register_capabilities", name, "capability")
    except ConfigurationError as error:
        # With no name, Python adds no guess of its own to ours.
        raise AttributeError(error.message, name="") from None
    found = runtime.capability(name)
    # The next use is then a plain attribute. A member may be a property, so it is read each time.
    if not capability.member:
        vars(owner)[name.removeprefix(PLATFORM_PREFIX)] = found
    return found


class Platforms:
    """`agent.platforms`: whichever venues are installed."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def __iter__(self) -> Iterator[str]:
        names = self._runtime.plugins.claims("register_capabilities")
        return (
            n.removeprefix(PLATFORM_PREFIX) for n in sorted(names) if n.startswith(PLATFORM_PREFIX)
        )

    def __dir__(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        return f"<platforms: {', '.join(self) or 'none installed'}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _capability(self, PLATFORM_PREFIX + name)

    def __getitem__[T](self, platform: type[T]) -> T:
        """The typed form: the installed platform of that class."""
        causes = []
        for name in self:
            try:
                if isinstance(found := getattr(self, name), platform):
                    return found
            except ConfigurationError as error:
                causes.append(error.message)
        message = f"No active plugin provides the platform {platform.__name__}."
        raise KeyError(" ".join([message, *causes]))


class Context:
    """A job's session data, its log, and every capability that plugins registered."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.sessionId = runtime.session.id
        self.jobId = runtime.job.id
        self.scheduledAt = runtime.job.scheduled_at
        self.mode = runtime.session.mode
        self.executionMode = runtime.session.execution_mode
        self.settings = runtime.settings
        self.log = runtime.log
        self.platforms = Platforms(runtime)
        attach_fork_guard(self, runtime.fork_guard)

    @property
    def sessionWalletAddress(self) -> str:
        """The address for the manifest's `walletType`; empty if no plugin serves that chain."""
        runtime, family = self._runtime, self._runtime.session.wallet_type
        if family in runtime.plugins.claims("register_chains"):
            return runtime.address(family)
        return runtime.session.addresses.get(family, "")

    @action
    def operations(self) -> list[OperationInfo]:
        """This session's open operations, such as a bridge in flight."""
        road = self._runtime.road
        return [describe(road, each) for each in road.open(refresh=True)]

    @action
    def operation(
        self, id_or_key: IdempotencyKey, wait: bool = False, timeout: Timeout = 120
    ) -> OperationInfo:
        """One operation, open or ended, by its id or idempotency key."""
        road = self._runtime.road
        return describe(road, road.follow(id_or_key, timeout=timeout if wait else 0))

    @action
    def list_idempotency_keys(self, prefix: str = "") -> list[str]:
        """The keys that start with `prefix` and that `operation` can look up, sorted."""
        return self._runtime.journal.list_keys(prefix)

    @action
    def clear_suggested_transactions(self, ids: list[str] | None = None) -> int:
        """Drop the undecided suggestions, or only those with these `ids`, and count them."""
        return self._runtime.road.drop_suggestions(ids=None if ids is None else set(ids))

    def __dir__(self) -> list[str]:
        names = self._runtime.plugins.claims("register_capabilities")
        return list({*super().__dir__(), *(name for name in names if "." not in name)})

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.mode} session {self.sessionId}, job {self.jobId}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        claims = self._runtime.plugins.claims("register_capabilities")
        funds = "REAL FUNDS" if self.mode == "live" else "simulated funds"
        lines = [
            f"{self.mode.upper()} session {self.sessionId}, {funds}, job {self.jobId}",
            f"wallet:       {self.sessionWalletAddress}",
            f"execution:    {self.executionMode}",
            f"settings:     {dict(self.settings)}",
            f"capabilities: {', '.join(sorted(claims))}",
        ]
        printer.text(printable(redact("\n".join(lines))))

    # Hidden from type checkers, so that a misspelt capability fails their check.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name.startswith("_"):
                raise AttributeError(name)
            return _capability(self, name)


def actions_of(context: Context) -> dict[str, tuple[Action[Any], ActionSpec]]:
    """Every installed action, by its path after `agent.`. This builds every capability."""
    runtime = context._runtime
    members = {
        name: getattr(context, name) for name in vars(Context) if action_spec(vars(Context)[name])
    }
    for name in sorted(runtime.plugins.claims("register_capabilities")):
        try:
            plugin, capability = runtime.plugins.find("register_capabilities", name, "capability")
            built = runtime.build(plugin, capability)
        except Exception as error:
            runtime.log(f"Warning: agent.{name} cannot be used: {error}", error=True, debug=True)
            continue
        # Looked up on the class, so that no property is read.
        for member in [capability.member] if capability.member else dir(type(built)):
            if action_spec(getattr(type(built), member, None)):
                members[name if capability.member else f"{name}.{member}"] = getattr(built, member)
    return {name: (call, spec) for name, call in members.items() if (spec := action_spec(call))}
