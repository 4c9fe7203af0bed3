"""The hooks. An implementation may leave out any argument that it does not need."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import pluggy

if TYPE_CHECKING:
    from agent_sdk_core.assets import Asset, Holding
    from agent_sdk_core.operations.model import FeeIncrease, Operation, Reservation
    from agent_sdk_core.services import Services
    from agent_sdk_core.session import Policy
    from agent_sdk_core.transport.diagnostics import Diagnostic

PROJECT = "agent_sdk"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@dataclass(frozen=True, slots=True)
class Provider:
    """A name, and a factory that is called with `Services` once for a job, on first use.

    The factory may be a "module:name" string, which is imported only then.
    """

    name: str
    factory: Callable[[Services], Any] | str


@dataclass(frozen=True, slots=True)
class Capability(Provider):
    """`agent.NAME` or `agent.platforms.NAME`: the factory's object, or one `member` of it."""

    member: str | None = None


@dataclass(frozen=True, slots=True)
class Command:
    """A command of `agent-sdk`: the "module:name" of a click command, and its line of help."""

    name: str
    target: str
    help: str


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened. `name` is a log level, or a job's or operation's new status.

    An operation also has the names "refusal", "stuck" and "corrected".
    """

    topic: Literal["log", "job", "operation"]
    name: str
    text: str
    facts: dict[str, Any] = field(default_factory=dict)


@hookspec
def register_capabilities() -> Sequence[Capability] | None:
    """Add `agent.NAME` or `agent.platforms.NAME`. A failure marks the plugin as broken."""


@hookspec
def register_operations() -> Sequence[Provider] | None:
    """Add kinds of operation, each built as an `OperationKind`, so that any job can resume one."""


@hookspec
def register_chains() -> Sequence[Provider] | None:
    """Add a `ChainFamily`, named by what stands before the colon in its networks' names."""


@hookspec
def register_signers() -> Sequence[Provider] | None:
    """Add a `SignerSource`, named by the scheme of a `--wallet` reference."""


@hookspec
def register_activity_sources() -> Sequence[Provider] | None:
    """Add an `ActivitySource`: a wallet's earlier activity where no account nonce counts it."""


@hookspec
def register_memory_backends() -> Sequence[Provider] | None:
    """Add a `MemoryBackend`, named by the scheme of `AGENT_SDK_MEMORY_URL`."""


@hookspec
def register_commands() -> Sequence[Command] | None:
    """Add commands to `agent-sdk`. Each gets a `Host` as click's `obj`."""


@hookspec
def register_hookspecs() -> Sequence[object] | None:
    """Add hooks of the plugin's own: modules or classes with `@hookspec` functions."""


@hookspec
def report_positions(
    services: Services, assets: Sequence[Asset] | None
) -> Sequence[Holding] | None:
    """Return the session's holdings at a venue. A failure fails the whole list of positions.

    Unless `assets` is None, only those are wanted: a venue that keeps none returns at once.
    """


@hookspec
def review_session(services: Services, policy: Policy | None) -> None:
    """Accept a policy when a session is made or updated, or raise to refuse it.

    `policy` is None when the session has ended, or failed to start.
    """


@hookspec
def review_operation(services: Services, operation: Operation) -> Sequence[Reservation] | None:
    """Review an operation's effects before each of its steps is signed.

    Raise `RefusedError` to refuse it; any other failure refuses too. Reservations are
    checked against their caps inside the commit that records the signature.
    """


@hookspec
def review_fee_increase(
    services: Services, operation: Operation, increase: FeeIncrease
) -> Sequence[Reservation] | None:
    """Review the additional fee of a bump or cancellation, which the running session pays.

    `operation` may be another session's that blocks this one. Reservations add to those that
    it has. Any failure discards the replacement, and the earlier attempt stays in the pool.
    """


@hookspec
def diagnose_endpoint(services: Services, network: str) -> Iterable[Diagnostic] | None:
    """Probe an endpoint of `network` for `doctor`, or return None for another plugin's network.

    Called for each configured URL, with a live session that has only that URL, and an address
    but no key. A failure is reported as a problem of the endpoint.
    """


@hookspec
def on_event(services: Services, event: Event) -> None:
    """Watch logs, jobs and operations. A failure is a warning, and stops nothing."""
