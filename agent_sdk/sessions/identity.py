"""Which recorded agent a project is, after it was named, renamed, moved or copied.

Idempotency keys and shared memory belong to `Session.agent_id`, which a rename leaves unchanged.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from agent_sdk.home import Home
from agent_sdk.project import Project
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.sessions.policies import starting_lock
from agent_sdk_core import ConfigurationError, UnavailableError


def follow_rename(home: Home, project: Project, *, is_live: bool = False) -> None:
    """Link `project` to the agent that ran its file with no name, or in another letter case.

    Only a name with no session is looked up, or with `is_live`, one with no live session.
    """
    modes = home.records.sessions.list_modes(project.name)
    if "live" in modes or (modes and not is_live):
        return
    for record in reversed(home.records.sessions.all()):
        name = record.session.agent
        is_equivalent = _is_nameless(record) or name.casefold() == project.name.casefold()
        if name != project.name and is_equivalent and _is_same_file(_get_source(record), project):
            link_project(home, project, name, _get_wallets(record))
            return


def ensure_identity(
    home: Home, project: Project, addresses: Mapping[str, str], *, new: bool
) -> None:
    """Refuse a live session of `project` on `addresses` if it may be another agent's.

    With `new`, a project under an unused name is taken for a new agent.
    """

    def select_live(records: Sequence[SessionRecord]) -> list[SessionRecord]:
        return [
            record
            for record in reversed(records)
            if record.session.mode == "live"
            and (not addresses or not _get_wallets(record).isdisjoint(addresses.values()))
        ]

    if own_records := select_live(home.records.sessions.all(project.name)):
        _ensure_single_project(project, own_records)
        return
    for record in [] if new else select_live(home.records.sessions.all()):
        if _may_precede(record, project) and home.records.sessions.has_payment_state(
            record.session
        ):
            raise ConfigurationError(
                f"{project.name!r} may be the agent {record.session.agent!r} of live session "
                f"{record.id}, renamed or moved. As a new agent it would lack those idempotency "
                f"keys and memory. If it is the same agent, run `agent-sdk identity "
                f"link {project.format_path()} --session {record.id}`. Otherwise add --new once.",
                code="ambiguous_agent",
            )


def find_published_name(home: Home, project: Project) -> str:
    """The name of the project's versions, in any letter case. Refuses another project's."""
    folded_name = project.name.casefold()
    versions = home.versions.all(project.name) or [
        version for version in home.versions.all() if version.agent.casefold() == folded_name
    ]
    source = versions[-1].source_path if versions else None
    if source and _is_other_project(source, project):
        raise _build_name_conflict(project, source, "was published from", "")
    return versions[-1].agent if versions else project.name


def link_project(
    home: Home, project: Project, old_name: str, wallets: Collection[str] = ()
) -> list[SessionRecord]:
    """Give the agent `old_name` the name of `project`, merged with any agent of that name.

    Its versions, and its sessions on `wallets`, now come from `project`. Returns all its sessions.
    """
    sessions, names = home.records.sessions, dict.fromkeys([old_name, project.name])
    with starting_lock(home):
        records = [record for name in names for record in sessions.all(name)]
        agent_ids = list(dict.fromkeys(record.session.agent_id for record in records))
        running_ids = home.records.jobs.running() if len(agent_ids) > 1 else []
        with home.records.database.transaction():
            agent_id = sessions.merge_agent_ids(agent_ids or [old_name])
            linked = []
            for record in sorted(records, key=lambda each: each.id):
                if record.id in running_ids and record.session.agent_id != agent_id:
                    raise UnavailableError(
                        f"Session {record.id} is running a job. Try again when it has ended.",
                        code="session_busy",
                    )
                session = replace(record.session, agent=project.name, agent_id=agent_id)
                updated = replace(record, session=session)
                if record.version is not None or not _get_wallets(record).isdisjoint(wallets):
                    updated = relocate_record(updated, project)
                if updated != record:
                    sessions.save(updated)
                linked.append(updated)
            home.versions.rename_agent(old_name, project.name)
            home.versions.set_source_path(project.name, str(project.source))
    return linked


def relocate_record(record: SessionRecord, project: Project) -> SessionRecord:
    """`record`, with its code at `project`. A published session keeps running its snapshot."""
    path = str(project.file) if record.version is None else record.path
    return replace(record, path=path, source_path=str(project.source) if project.source else None)


def _ensure_single_project(project: Project, records: Sequence[SessionRecord]) -> None:
    """`records` are live sessions with the project's name and wallet, newest first."""
    if project.source is None or not project.source.exists():
        return
    if any(_is_same_directory(record.source_path, project) for record in records):
        return
    # A directory that is gone was moved, so the newest one that exists decides.
    for record in records:
        if (source := _get_source(record)) and Path(source).exists():
            if _is_other_project(source, project):
                relation, option = (
                    f"runs as live session {record.id} from",
                    f" --session {record.id}",
                )
                raise _build_name_conflict(project, source, relation, option)
            return


def _build_name_conflict(
    project: Project, source: str, relation: str, option: str
) -> ConfigurationError:
    return ConfigurationError(
        f"An agent named {project.name!r} {relation} {Path(source).parent}, which still exists. "
        "Two projects with one name would share idempotency keys, and skip each other's payments. "
        "If this is another agent, give it another name in circuit.toml. If it is a newer copy of "
        f"the same one, run `agent-sdk identity link {project.format_path()}{option}`.",
        code="ambiguous_agent",
    )


def _may_precede(record: SessionRecord, project: Project) -> bool:
    """Whether `project` may be the session's agent under another name or path."""
    source = _get_source(record)
    if _is_same_file(source, project) or record.session.agent.casefold() == project.name.casefold():
        return True
    if not (source and _is_nameless(record) and record.status != "ended"):
        return False
    is_copy = not project.manifest.name and Path(source).name == project.file.name
    return is_copy or not Path(source).exists()


def _is_other_project(source: str, project: Project) -> bool:
    """Whether the file `source` is in another directory, and still has the project's name."""
    if _is_same_directory(source, project) or not Path(source).is_file():
        return False
    try:
        return Project.at(source).name.casefold() == project.name.casefold()
    except ConfigurationError:
        # Its manifest is unreadable, so it may still have the name.
        return True


def _is_same_directory(source: str | None, project: Project) -> bool:
    if not (source and project.source):
        return False
    return _is_same_path(Path(source).resolve().parent, project.source.resolve().parent)


def _is_same_file(source: str | None, project: Project) -> bool:
    return bool(source and project.source and _is_same_path(Path(source), project.source))


def _is_same_path(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:
        return False


def _is_nameless(record: SessionRecord) -> bool:
    return Path(record.session.agent).is_absolute()


def _get_source(record: SessionRecord) -> str | None:
    # Sessions from before format 0003 have only `path`, which for a version is its snapshot.
    return record.source_path or (record.path if record.version is None else None)


def _get_wallets(record: SessionRecord) -> set[str]:
    return set(record.session.addresses.values())
