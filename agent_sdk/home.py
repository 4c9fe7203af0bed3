"""One user's installation: configuration, records and plugins. Every way in starts here."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from agent_sdk.config import load_config
from agent_sdk_core import (
    Clock,
    ConfigurationError,
    FrozenDict,
    Job,
    Plugins,
    Runtime,
    Session,
    iso_time,
)

if TYPE_CHECKING:
    from agent_sdk.project import Project
    from agent_sdk.records import Records
    from agent_sdk.records.overview import Overview
    from agent_sdk.records.portfolios import Portfolios
    from agent_sdk.records.schedules import Schedules
    from agent_sdk.records.sessions import SessionRecord
    from agent_sdk.records.versions import Versions

_ADDRESS_SHAPES = {"ethereum": r"0x[0-9a-fA-F]{40}", "solana": r"[1-9A-HJ-NP-Za-km-z]{32,44}"}


class Home:
    """Opens the store and loads the plugins when they are first needed."""

    def __init__(
        self,
        environment: Mapping[str, str] = os.environ,
        *,
        config: Mapping[str, str] | None = None,
        plugins: Plugins | None = None,
        clock: Clock | None = None,
    ) -> None:
        """`config`, if given, is all of it: neither the environment nor config.toml adds any."""
        self.config = load_config(environment) if config is None else dict(config)
        self.folder = Path(self.config["HOME"])
        self.clock = clock or Clock()
        self._unpacked: dict[int, Project] = {}
        self._address_parsers: dict[str, Callable[[str], str]] = {}
        if plugins:
            self.plugins = plugins

    def number(self, name: str, default: int) -> int:
        """A variable that holds a whole number above 0."""
        given = self.config.get(name, str(default))
        if not (given.isdecimal() and len(given) < 10 and int(given)):
            raise ConfigurationError(f"AGENT_SDK_{name} must be a whole number, such as {default}.")
        return int(given)

    @property
    def log_days(self) -> int:
        return self.number("LOG_DAYS", 30)

    @cached_property
    def plugins(self) -> Plugins:
        disabled = self.config.get("DISABLE_PLUGINS", "").lower().replace(",", " ")
        return Plugins.installed(disabled.replace("*", "all").split())

    @cached_property
    def records(self) -> Records:
        from agent_sdk.records import Records

        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigurationError(
                f"The home folder {self.folder} cannot be made: {error.strerror}. "
                "Set AGENT_SDK_HOME to a folder that you can write to."
            ) from None
        mode = self.folder.stat().st_mode
        # A shared folder such as /tmp is left as it is; our files in it are still private.
        if mode & 0o077 and not mode & stat.S_ISVTX:
            with suppress(OSError):
                self.folder.chmod(0o700)
        return Records(self.config)

    @cached_property
    def versions(self) -> Versions:
        from agent_sdk.records.versions import Versions

        return Versions(self.records.database)

    @cached_property
    def schedules(self) -> Schedules:
        from agent_sdk.records.schedules import Schedules

        return Schedules(self.records.database, self.clock)

    @cached_property
    def portfolios(self) -> Portfolios:
        from agent_sdk.records.portfolios import Portfolios

        return Portfolios(self.records.database)

    @cached_property
    def overview(self) -> Overview:
        from agent_sdk.records.overview import Overview

        return Overview(self.records.database)

    def unpacked(self, version_id: int) -> Project:
        """A published version, whose files are taken from the records if they are not here."""
        from agent_sdk.hosting.snapshot import unpack
        from agent_sdk.project import Project

        project = self._unpacked.get(version_id)
        if project is None or not project.file.exists():
            version = self.versions.get(version_id)
            folder = self.folder / "versions" / version.digest[:32]
            if not folder.exists():
                unpack(self.versions.archive(version_id), folder)
            project = self._unpacked[version_id] = Project.at(folder / version.entry)
        return project

    def project_of(self, record: SessionRecord) -> Project | None:
        """The code that a session runs; None for one that a context made by hand."""
        from agent_sdk.project import Project

        if record.version is not None:
            return self.unpacked(record.version)
        return Project.at(record.path) if record.path else None

    def runtime(
        self,
        session: Session,
        job: Job,
        project: Project | None = None,
        settings: FrozenDict | None = None,
    ) -> Runtime:
        """Wire up a job. The caller closes `runtime.cleanup`."""
        from agent_sdk.records.journal import SqlJournal
        from agent_sdk.records.state import PluginState

        records = self.records
        names = [info.name for info in self.plugins.infos]
        return Runtime(
            session=session,
            job=job,
            plugins=self.plugins,
            journal=SqlJournal(records.database, session, job),
            open_state=partial(PluginState, records.database, ledger=session.ledger),
            log_sink=records.logs.writer(session.id, job.id, self.log_days)
            if session.id
            else _no_log,
            config=self.config,
            settings=settings or FrozenDict(),
            paper=project.paper(names) if project and session.mode != "live" else {},
            clock=self.clock,
        )

    @contextmanager
    def view(self, record: SessionRecord, project: Project | None = None) -> Iterator[Runtime]:
        """Look at a session without its lease. A view can follow operations, but start none."""
        if project is None and record.session.mode != "live":
            # A paper session's history can still be read after its code has gone.
            with suppress(ConfigurationError):
                project = self.project_of(record)
        runtime = self.runtime(record.session, self._viewing(), project)
        with runtime.cleanup:
            yield runtime

    @contextmanager
    def detached(self) -> Iterator[Runtime]:
        """A runtime with no session, for what plugins know of addresses and keys."""
        session = Session(id=0, uid="detached", agent="", mode="paper", wallet_type="ethereum")
        runtime = self.runtime(session, self._viewing())
        with runtime.cleanup:
            yield runtime

    def _viewing(self) -> Job:
        return Job(id="view", command="view", scheduled_at=iso_time(self.clock.now()))

    def parse_address(self, text: str) -> str:
        """An address of any chain, spelled canonically if that chain's plugin is installed."""
        text = text.strip()
        family = address_family(text)
        if family in self.plugins.claims("register_chains"):
            if family not in self._address_parsers:
                with self.detached() as runtime:
                    self._address_parsers[family] = runtime.family(family).parse_address
            return self._address_parsers[family](text)
        if not re.fullmatch(_ADDRESS_SHAPES[family], text):
            raise ConfigurationError("That is neither an EVM nor a Solana address.")
        return text


def address_family(address: str) -> str:
    return "ethereum" if address.strip().lower().startswith("0x") else "solana"


def _no_log(text: str, error: bool) -> None:
    """With no session there is no user's log."""
