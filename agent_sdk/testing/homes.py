"""A home that is made in a moment, and takes nothing from the user's."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, override

from agent_sdk.home import Home
from agent_sdk.project import Project
from agent_sdk.records import HOME_STORE, Records
from agent_sdk.testing.faults import Faults, Saboteur
from agent_sdk_core import Clock, FrozenDict, Job, Plugins, Runtime, Session


class StillClock(Clock):
    """Moves only when a job sleeps or a test says so, and then at once."""

    def __init__(self, start: float) -> None:
        self._now = start

    @override
    def now(self) -> float:
        return self._now

    @override
    def monotonic(self) -> float:
        return self._now

    @override
    def sleep(self, seconds: float) -> None:
        self._now += seconds


@cache
def _installed_plugins() -> Plugins:
    return Plugins.installed()


def _plugins_with(given: Mapping[str, object]) -> Plugins:
    installed = _installed_plugins()
    if not given:
        return installed
    active = {
        info.name: module
        for info in installed.infos
        if info.status == "active"
        and info.entry_point
        and (module := info.entry_point.load()) not in given.values()
    }
    return Plugins(active | dict(given))


@cache
def _empty_store() -> bytes:
    """Copying a migrated store is far quicker than migrating another."""
    with TemporaryDirectory() as folder:
        Records({"HOME": folder}).database.close()
        return Path(folder, HOME_STORE).read_bytes()


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Tables are merged, and other values replaced. What changed comes last, so that it wins."""
    result = {name: value for name, value in base.items() if name not in changes}
    for name, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
        result[name] = merged(base[name], value) if both else value
    return result


class SandboxHome(Home):
    """Its jobs meet `faults`, and see `paper` over their own paper.toml."""

    def __init__(
        self, folder: Path, clock: Clock, plugins: Mapping[str, object], config: Mapping[str, str]
    ) -> None:
        # The store and memory are always the folder's own.
        own = {name: value for name, value in config.items() if name not in _STORES}
        super().__init__(
            config=own | {"HOME": str(folder)}, plugins=_plugins_with(plugins), clock=clock
        )
        (folder / HOME_STORE).write_bytes(_empty_store())
        self.faults = Faults()
        self.paper: dict[str, Any] = {}
        # For a sandbox with no agent, and so no manifest to declare them.
        self.loose_settings: FrozenDict | None = None

    @override
    def runtime(
        self,
        session: Session,
        job: Job,
        project: Project | None = None,
        settings: FrozenDict | None = None,
    ) -> Runtime:
        runtime = super().runtime(session, job, project, self.loose_settings or settings)
        runtime.paper = merged(runtime.paper, self.paper)
        if job.command != "view":
            Saboteur(self.faults, runtime)
        return runtime


_STORES = ("DATABASE_URL", "MEMORY_URL")
