"""What a plugin gets: ours and third parties' alike."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agent_sdk_core.contracts import Chain, ChainFamily, Signer
    from agent_sdk_core.runtime import Runtime


class Services:
    """One plugin's view of one job. A `network` argument may also be a family's name."""

    def __init__(self, runtime: Runtime, plugin: str) -> None:
        self._runtime = runtime
        self.session = runtime.session
        self.job = runtime.job
        # The `AGENT_SDK_` variables, without that prefix.
        self.config = runtime.config
        self.state = runtime.open_state(plugin)
        self.operations = runtime.road
        self.log = runtime.log
        self.http = runtime.http
        self.clock = runtime.clock

    def paper(self, table: str) -> Mapping[str, Any]:
        """A table of `paper.toml`, with fractions as Decimal. A plugin's own has its name."""
        found: Mapping[str, Any] = self._runtime.paper.get(table, {})
        return found

    def chain(self, network: str) -> Chain:
        return self._runtime.chain(network)

    def family(self, network: str) -> ChainFamily:
        return self._runtime.family(network)

    def address(self, network: str) -> str:
        """The session's address on that network."""
        return self._runtime.address(network)

    def signer(self, network: str) -> Signer:
        """The session's signer. Outside live mode it holds a throwaway key."""
        return self._runtime.signer(network)

    def capability(self, name: str) -> Any:
        """What the agent reaches as `agent.NAME`."""
        return self._runtime.capability(name)

    def registered(self, hook: str) -> list[str]:
        """The names that plugins gave to a `register_` hook."""
        return sorted(self._runtime.plugins.claims(hook))

    def provide(self, hook: str, name: str, what: str) -> Any:
        """Build, once, the `Provider` of that name. `what` names its sort in errors."""
        return self._runtime.provide(hook, name, what)

    def call_hook(self, hook: str, **arguments: Any) -> list[Any]:
        """Call a hook's implementations one at a time. The first failure is raised."""
        return self._runtime.call_hook(hook, **arguments)

    def on_close(self, callback: Callable[[], object]) -> None:
        """Call this when the job ends."""
        self._runtime.cleanup.callback(callback)
