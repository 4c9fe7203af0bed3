"""What `doctor` looks at. Each finding that is not good says how to mend it."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from agent_sdk.config import get_endpoint_network
from agent_sdk.home import Home
from agent_sdk.project import Project
from agent_sdk_core import Job, Session, as_agent_error, iso_time, redact

# A made-up key, for an address whose balance an endpoint can be asked for.
_PROBE_KEY = bytes(range(1, 33))


class Finding(NamedTuple):
    subject: str
    verdict: Literal["ok", "note", "problem"]
    text: str


def check_everything(home: Home, path: Path | None) -> Iterator[Finding]:
    if path or Path("main.py").is_file():
        yield from _guarded("manifest", lambda: _check_project(home, Project.at(path or Path())))
    yield from _check_plugins(home)
    yield from _guarded("store", lambda: _check_store(home))
    endpoints = [name for name in sorted(home.config) if name.startswith("RPC_")]
    for name in endpoints:
        urls = [url for url in home.config[name].split(",") if url.strip()]
        for number, url in enumerate(urls, 1):
            subject = f"AGENT_SDK_{name}" + (f", URL {number}" if len(urls) > 1 else "")
            yield from _guarded(subject, partial(_check_endpoint, home, subject, name, url))
    if not endpoints:
        advice = "None is set, so live mode uses public ones. Set AGENT_SDK_RPC_<chain id>."
        yield Finding("endpoints", "note", advice)


def _guarded(subject: str, check: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    try:
        yield from check()
    except Exception as error:
        yield Finding(subject, "problem", redact(as_agent_error(error).message))


def _check_project(home: Home, project: Project) -> Iterator[Finding]:
    for warning in project.warnings:
        yield Finding("manifest", "note", warning)
    project.paper([info.name for info in home.plugins.infos])
    with home.detached() as runtime:
        for required in project.manifest.stakes:
            runtime.family(required.network)
    yield Finding("manifest", "ok", f"The agent {project.name!r} can be read.")


def _check_plugins(home: Home) -> Iterator[Finding]:
    for fault in home.plugins.faults():
        yield Finding("plugins", "problem", fault)
    for info in home.plugins.infos:
        if info.status == "needs extra":
            yield Finding("plugins", "note", f"{info.name} is not active. {info.detail}")
    active = [info.name for info in home.plugins.infos if info.status == "active"]
    yield Finding("plugins", "ok", f"Active: {', '.join(active) or 'none'}.")


def _check_store(home: Home) -> Iterator[Finding]:
    with home.detached() as runtime:
        runtime.open_state("doctor").set("probe", "written", b"")
    sessions = [each for each in home.records.sessions.all() if each.status != "ended"]
    yield Finding("store", "ok", f"{home.records.database.name} takes writes.")
    for record in sessions:
        for reference in record.session.wallets.values():
            if reference.startswith("env:") and not os.environ.get(variable := reference[4:]):
                text = f"Its key is read from {variable}, which is not set here."
                yield Finding(f"session {record.id}", "note", text)
        with home.view(record) as runtime:
            if stuck := sum(each.is_sending for each in runtime.road.open()):
                command = f"agent-sdk operations settle --session {record.id}"
                text = f"{stuck} of its operations have not landed. Run `{command}`."
                yield Finding(f"session {record.id}", "note", text)


def _check_endpoint(home: Home, subject: str, setting: str, url: str) -> Iterator[Finding]:
    network = get_endpoint_network(setting)
    with home.detached() as runtime:
        address = runtime.family(network).signer(_PROBE_KEY).address
    family = network.partition(":")[0]
    session = Session(
        id=0, uid="doctor", agent="", mode="live", wallet_type=family, addresses={family: address}
    )
    runtime = home.runtime(session, Job(id="doctor", command="view", scheduled_at=iso_time(0)))
    runtime.config = {**home.config, setting: url}
    with runtime.cleanup:
        chain = runtime.chain(network)
        chain.holdings(address, [chain.native.asset])
        yield Finding(subject, "ok", f"It answers for {network}.")
        for diagnostics in runtime.call_hook("diagnose_endpoint", network=network):
            yield from (Finding(subject, level, redact(text)) for level, text in diagnostics)
