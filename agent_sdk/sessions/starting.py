"""Finding an agent's open session, or starting one."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path

from agent_sdk.home import Home
from agent_sdk.project import Project
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.sessions.changing import changing, update_session
from agent_sdk.sessions.identity import ensure_identity, follow_rename, relocate_record
from agent_sdk.sessions.options import SessionOptions, execution_mode_for, folded, job_settings
from agent_sdk.sessions.policies import review_policy, starting_lock
from agent_sdk.settings import chosen_values, parse_overrides
from agent_sdk.wallets import identify_wallets
from agent_sdk_core import AgentError, ConfigurationError, Policy, Runtime, Session


def open_session(
    home: Home,
    project: Project,
    options: SessionOptions,
    *,
    session_id: int | None = None,
    new: bool = False,
    version: int | None = None,
) -> SessionRecord:
    """The agent's open session of that mode and wallet, which is started if there is none."""
    if version is None:
        follow_rename(home, project, is_live=options.mode == "live" or session_id is not None)
    named = home.records.sessions.get(session_id) if session_id is not None else None
    mode = options.mode or (named.session.mode if named else "paper")
    wallets: dict[str, str] = {}
    addresses: dict[str, str] = {}
    if mode == "live" and options.wallets:
        wallets, addresses = identify_wallets(home, options.wallets, project.manifest.walletType)

    def fits(record: SessionRecord) -> bool:
        same_wallet = not addresses or record.session.addresses == addresses
        return record.session.mode == mode and same_wallet

    if named:
        ensure_runs(home, named, project)
        if not fits(named):
            raise ConfigurationError(
                f"Session {named.id} is {named.session.mode}, and its mode and wallet are fixed. "
                "Leave out --mode and --wallet, or start another with --new."
            )
        return _reuse(home, named, project, options, wallets)
    with starting_lock(home):
        if mode == "live":
            ensure_identity(home, project, addresses, new=new)
        matching = [
            record
            for record in ([] if new else home.records.sessions.all(project.name))
            if (record.version is None) == (version is None) and fits(record)
        ]
        found = [record for record in matching if record.status != "ended"]
        if mode == "live" and matching and not found:
            raise ConfigurationError(
                f"Live session {matching[-1].id} of this agent and wallet was stopped. To start "
                "another, with a new allocation, add --new once.",
                code="session_ended",
            )
        if len({tuple(sorted(record.session.addresses.items())) for record in found}) > 1:
            raise ConfigurationError(f"Say which wallet or --session: {listing(found)}.")
        if not found:
            record = new_record(home, project, replace(options, mode=mode), wallets, addresses)
            return start_session(home, replace(record, version=version), project)
    return _reuse(home, found[-1], project, options, wallets)


def ensure_runs(home: Home, record: SessionRecord, project: Project) -> None:
    """Refuse `project` for a session that a person named, unless it is that session's agent."""
    session = record.session
    # A deployment that predates a rename still has the agent's first name.
    if project.name.casefold() in (session.agent.casefold(), session.agent_id.casefold()):
        return
    if record.version is None or home.unpacked(record.version).file != project.file:
        raise ConfigurationError(
            f"Session {record.id} belongs to the agent {session.agent!r}, not {project.name!r}. "
            "If that agent was renamed or moved, run `agent-sdk identity link --session "
            f"{record.id}` in its directory.",
            code="wrong_agent",
        )


def listing(records: Sequence[SessionRecord]) -> str:
    return ", ".join(
        f"{each.id} ({' '.join([each.session.mode, *each.session.addresses.values()])})"
        for each in records
    )


def new_record(
    home: Home,
    project: Project,
    options: SessionOptions,
    wallets: Mapping[str, str],
    addresses: Mapping[str, str],
) -> SessionRecord:
    manifest, mode = project.manifest, options.mode or "paper"
    if mode == "live" and not wallets:
        raise ConfigurationError("Live mode needs --wallet NAME, or --wallet env:VARIABLE.")
    if mode == "live" and not options.policy.allocate:
        raise ConfigurationError(
            "A live session needs an allocation, such as --allocate ethereum:8453/USDC=250 "
            "with one more for gas, or --allocate all."
        )
    if options.forks and mode != "shadow":
        raise ConfigurationError("--fork needs --mode shadow.")
    overrides = parse_overrides(manifest.settings, options.settings, home.parse_address)
    chosen_values(manifest.settings, overrides, home.parse_address)
    session = Session(
        id=0,
        uid=secrets.token_hex(16),
        agent=project.name,
        mode=mode,
        execution_mode=execution_mode_for(manifest, options.execution_mode),
        wallet_type=manifest.walletType,
        wallets=wallets,
        addresses=addresses,
        policy=options.policy,
        required_assets=manifest.stakes,
        forks=tuple(network.strip().lower() for network in options.forks),
    )
    return relocate_record(SessionRecord(session=session, overrides=overrides), project)


def start_session(home: Home, record: SessionRecord, project: Project | None) -> SessionRecord:
    """Store a new session if its wallet and policy pass. Call it under `starting_lock`."""
    for abandoned in home.records.sessions.unfinished():
        _discard(home, abandoned)
    record = home.records.sessions.add(record)
    try:
        with home.view(record, project) as runtime:
            _ensure_required_assets(runtime)
            review_policy(home, runtime, record.session.policy)
        if project:
            job_settings(home, record, project)
    except BaseException:
        _discard(home, record)
        raise
    home.records.sessions.set_status(record.id, "open")
    return replace(record, status="open")


def _discard(home: Home, record: SessionRecord) -> None:
    with suppress(AgentError), home.view(replace(record, path=None, version=None)) as runtime:
        runtime.call_hook("review_session", policy=None)
    home.records.sessions.discard(record)


def _ensure_required_assets(runtime: Runtime) -> None:
    lacking = []
    for required in runtime.session.required_assets:
        chain, owner = runtime.chain(required.network), runtime.address(required.network)
        [held] = chain.holdings(owner, [chain.asset(required.token)])
        if held.amount < required.amount:
            amounts = required.amount - held.amount, held.amount, required.amount
            short, has, needs = map(held.token.format_amount, amounts)
            lacking.append(
                f"{short} {held.token.symbol} is missing on {required.network} "
                f"({owner} has {has}, and the agent requires {needs})."
            )
    if lacking:
        raise ConfigurationError(
            f"The session did not start: {' '.join(lacking)} Fund the wallet, and try again.",
            code="missing_assets",
        )


def _reuse(
    home: Home,
    record: SessionRecord,
    project: Project,
    options: SessionOptions,
    wallets: Mapping[str, str],
) -> SessionRecord:
    session = record.session
    given = [
        (getattr(options.policy, f.name), getattr(session.policy, f.name)) for f in fields(Policy)
    ]
    differs = any(asked and folded(asked) != folded(held) for asked, held in given)
    if differs or options.execution_mode not in (None, session.execution_mode):
        raise ConfigurationError(
            f"Session {record.id} has another allocation, limit or execution mode. Change it with "
            f"`agent-sdk update --session {record.id}`, or start another with --new."
        )
    if options.forks and folded(options.forks) != folded(session.forks):
        raise ConfigurationError(f"Session {record.id} has other forks. Start another with --new.")
    if _relocated(record, project, wallets) != record:
        with changing(home, record) as latest:
            record = _relocated(latest, project, wallets)
            home.records.sessions.save(record)
    if not options.settings:
        return record
    return update_session(home, record, SessionOptions(settings=options.settings))


def _relocated(
    record: SessionRecord, project: Project, wallets: Mapping[str, str]
) -> SessionRecord:
    """The record, with where its code and its keys are now."""
    session = replace(record.session, wallets=wallets or record.session.wallets)
    updated = replace(record, session=session)
    # A session that runs its own recorded path or snapshot has not moved.
    is_own_code = record.version is not None or project.source == Path(record.path or "")
    return updated if is_own_code else relocate_record(updated, project)
