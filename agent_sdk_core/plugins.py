"""Loads plugins from entry points, one at a time, and keeps each failure with its plugin."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Any, Literal, Self

import pluggy

from agent_sdk_core import hookspecs
from agent_sdk_core.errors import ConfigurationError, did_you_mean
from agent_sdk_core.extras import install_hint, missing_libraries
from agent_sdk_core.redaction import redact

REGISTERS = tuple(
    name for name in vars(hookspecs) if name.startswith("register_") and "hookspecs" not in name
)

# With a plugin disabled, an unknown hook may be that plugin's, unless it is this close to a name.
MISSPELLING_SIMILARITY = 0.9


@dataclass(slots=True)
class PluginInfo:
    """One entry point, and what became of it. `detail` is a failure, or an install hint."""

    name: str
    source: str
    status: Literal["active", "disabled", "needs extra", "broken"] = "active"
    detail: str = ""
    entry_point: metadata.EntryPoint | None = None


class Plugins:
    """A set of plugins and the names that they claim. It holds nothing of any session."""

    def __init__(self, plugins: Mapping[str, object] | None = None) -> None:
        self.infos: list[PluginInfo] = []
        self._manager = pluggy.PluginManager(hookspecs.PROJECT)
        self._manager.add_hookspecs(hookspecs)
        self._claims: dict[str, dict[str, list[tuple[str, Any]]]] = {}
        self._are_hooks_validated = False
        for name, plugin in (plugins or {}).items():
            self.add(name, plugin)

    @classmethod
    def installed(cls, disabled: Collection[str] = ()) -> Self:
        """Load the `agent_sdk` entry points. `disabled` holds their names, or "all"."""
        plugins = cls()
        for entry in sorted(metadata.entry_points(group=hookspecs.PROJECT), key=lambda e: e.name):
            source = f"{entry.dist.name}, {entry.module}" if entry.dist else entry.module
            info = PluginInfo(entry.name, source, entry_point=entry)
            if entry.name.lower() in disabled or "all" in disabled:
                info.status = "disabled"
            elif entry.dist and (missing := missing_libraries(entry.dist, entry.extras)):
                info.status, info.detail = "needs extra", install_hint(entry.extras, missing)
            plugins._register(info)
        return plugins

    def add(self, name: str, plugin: object) -> None:
        """Register a module or object that no entry point names, as a test does."""
        self._register(PluginInfo(name, "given in code"), plugin)

    def _register(self, info: PluginInfo, plugin: object = None) -> None:
        twin = next((each for each in self.infos if each.name == info.name), None)
        self.infos.append(info)
        self._claims.clear()
        self._are_hooks_validated = False
        if info.status != "active":
            return
        if twin:
            info.status, info.detail = (
                "broken",
                f"Its name is taken by the plugin of {twin.source}.",
            )
            return
        try:
            plugin = info.entry_point.load() if info.entry_point else plugin
            self._manager.register(plugin, info.name)
            for namespace in getattr(plugin, "register_hookspecs", list)() or ():
                self._manager.add_hookspecs(namespace)
        except (Exception, SystemExit) as error:
            self._break(info.name, error)

    def _break(self, name: str, error: BaseException) -> None:
        info = next(each for each in self.infos if each.name == name)
        info.status, info.detail = "broken", redact(f"{type(error).__name__}: {error}")
        if self._manager.has_plugin(name):
            self._manager.unregister(name=name)

    def implementations(self, hook: str) -> list[pluggy.HookImpl]:
        """A hook's implementations, in pluggy's calling order."""
        caller = getattr(self._manager.hook, hook, None)
        return caller.get_hookimpls()[::-1] if caller else []

    def claims(self, hook: str) -> Mapping[str, list[tuple[str, Any]]]:
        """For a `register_` hook: by name, each plugin that claims it and what it gave."""
        if hook not in self._claims:
            claims: dict[str, list[tuple[str, Any]]] = {}
            for each in self.implementations(hook):
                try:
                    given: Any = each.function()
                    for name, item in [(item.name, item) for item in given or ()]:
                        claims.setdefault(name, []).append((each.plugin_name, item))
                except Exception as error:
                    self._break(each.plugin_name, error)
            self._claims[hook] = claims
        return self._claims[hook]

    def find(self, hook: str, name: str, what: str) -> tuple[str, Any]:
        """The plugin that claims `name` and what it gave, or an error that says what to do."""
        claims = self.claims(hook)
        if len(found := claims.get(name, [])) == 1:
            return found[0]
        if found:
            raise ConfigurationError(self._clash(name, found), code="duplicate_plugin")
        reason = next(self._reasons_for_absence(hook, name), None)
        broken = "".join(f" {fault}" for fault in self.faults())
        # A similar chain name is another chain, so `Runtime.family` suggests only exact aliases.
        hint = "" if hook == "register_chains" else did_you_mean(name, claims)
        raise ConfigurationError(
            f"No active plugin provides the {what} {name[:80]!r}."
            + (f" {reason}" if reason else hint + broken),
            code="missing_plugin",
        )

    def _reasons_for_absence(self, hook: str, name: str) -> Iterator[str]:
        for info in self.infos:
            if info.status == "disabled" and name.rpartition(".")[2] == info.name:
                yield f"The plugin {info.name!r} is named in AGENT_SDK_DISABLE_PLUGINS."
            elif info.status == "needs extra" and info.entry_point:
                # An entry module is light, so it can say what it offers without its libraries.
                try:
                    offered = [item.name for item in getattr(info.entry_point.load(), hook)()]
                except Exception:
                    offered = [info.name, f"platforms.{info.name}"]
                if name in offered:
                    yield info.detail

    def _clash(self, name: str, found: list[tuple[str, Any]]) -> str:
        sources = {info.name: info.source for info in self.infos}
        both = " and ".join(f"{plugin!r} ({sources[plugin]})" for plugin, _ in found)
        return (
            f"The plugins {both} each claim {name!r}. "
            "Uninstall one, or name it in AGENT_SDK_DISABLE_PLUGINS."
        )

    def _validate_hooks(self) -> None:
        """Mark as broken each plugin with a hook that would never run.

        It stays registered, so that its open operations can still be tracked and cancelled.
        """
        declared = {name for name, caller in vars(self._manager.hook).items() if caller.has_spec()}
        problems = [
            (info, problem)
            for info in self.infos
            if info.status == "active"
            for problem in self._find_hook_problems(self._manager.get_plugin(info.name), declared)
        ]
        for info, problem in problems:
            info.status, info.detail = "broken", f"{info.detail} {problem}".strip()
        self._are_hooks_validated = True

    def _find_hook_problems(self, plugin: object, declared: set[str]) -> Iterator[str]:
        implemented = {
            name: each
            for name, caller in vars(self._manager.hook).items()
            for each in caller.get_hookimpls()
            if each.plugin is plugin
        }
        for name, each in implemented.items():
            if each.wrapper or each.hookwrapper or inspect.iscoroutinefunction(each.function):
                yield f"Its hook {name!r} must be a plain function, not async or a wrapper."
            elif not (
                name in declared or each.optionalhook or self._may_be_inactive_hook(name, declared)
            ):
                yield (
                    f"No plugin declares its hook {name!r}.{did_you_mean(name, declared)} For a "
                    "hook of an optional plugin, use @hookimpl(optionalhook=True)."
                )
        # `register_hookspecs` is called directly, before the other hooks are known.
        for name in sorted(declared - implemented.keys() - {"register_hookspecs"}):
            member = inspect.getattr_static(plugin, name, None)
            if inspect.isroutine(member) and not hasattr(member, f"{hookspecs.PROJECT}_spec"):
                yield f"Its function {name!r} has the name of a hook, but no @hookimpl."

    def _may_be_inactive_hook(self, name: str, declared: set[str]) -> bool:
        """Whether an installed plugin that is not active may declare the hook `name`."""
        from difflib import get_close_matches

        for info in self.infos:
            if info.status == "needs extra" and info.entry_point:
                with suppress(Exception):
                    if any(hasattr(n, name) for n in info.entry_point.load().register_hookspecs()):
                        return True
        has_unloaded = any(info.status in ("disabled", "broken") for info in self.infos)
        return has_unloaded and not get_close_matches(name, declared, 1, MISSPELLING_SIMILARITY)

    def faults(self) -> list[str]:
        """Every broken plugin and contested name. While there is one, nothing live starts."""
        if not self._are_hooks_validated:
            self._validate_hooks()
        clashes = [
            self._clash(name, found)
            for hook in REGISTERS
            for name, found in self.claims(hook).items()
            if len(found) > 1
        ]
        return clashes + [
            f"The plugin {info.name!r} ({info.source}) is broken: {info.detail.rstrip('.')}. "
            "Mend it, or name it in AGENT_SDK_DISABLE_PLUGINS."
            for info in self.infos
            if info.status == "broken"
        ]
