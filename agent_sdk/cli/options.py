"""Flags that several commands share, and how a command finds its session."""

import io
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import click

from agent_sdk.home import Home
from agent_sdk.project import Project
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.sessions import SessionOptions, follow_rename, listing
from agent_sdk.toml_files import read_text
from agent_sdk_core import AgentError, ConfigurationError, Policy

type Decorator = Callable[[Any], Any]

MAX_ALLOW_FILE_ADDRESSES = 100_000
# Enough for that many addresses, each with a comment of 100 characters.
MAX_ALLOW_FILE_MEBIBYTES = 16

json_flag = click.option("--json", "as_json", is_flag=True, help="End with one line of JSON.")
session_flag = click.option("--session", "session_id", type=int, metavar="ID", help="The session.")


def _together(*decorators: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


changeable_flags = _together(
    click.option("--setting", multiple=True, metavar="KEY=VALUE", help="Override a setting."),
    click.option(
        "--allocate",
        multiple=True,
        metavar="NETWORK/TOKEN=AMOUNT",
        help="What the session may spend, in whole tokens, once for each asset; or `all`.",
    ),
    click.option("--limit", multiple=True, metavar="NAME=USD", help="per-operation or per-day."),
    click.option(
        "--allow", multiple=True, metavar="ADDRESS", help="An allowed recipient, or @FILE of them."
    ),
    click.option(
        "--execution-mode",
        type=_choice("auto", "manual"),
        help="With manual, each payment waits for a person.",
    ),
)

session_flags = _together(
    click.option("--mode", type=_choice("paper", "shadow", "live"), help="Default: paper."),
    click.option(
        "--wallet",
        multiple=True,
        metavar="NAME",
        help="A wallet's name, or env:VARIABLE holding a key; once for each chain family.",
    ),
    changeable_flags,
    click.option("--fork", multiple=True, metavar="NETWORK", help="In shadow mode, fork it."),
    click.option("--new", is_flag=True, help="Start another session."),
)


def session_options(
    *,
    setting: Sequence[str],
    allocate: Sequence[str],
    limit: Sequence[str],
    allow: Sequence[str],
    execution_mode: Any,
    mode: Any = None,
    wallet: Sequence[str] = (),
    fork: Sequence[str] = (),
) -> SessionOptions:
    """Gather the flags above."""
    if not all("=" in each for each in setting):
        raise ConfigurationError("--setting takes KEY=VALUE.")
    return SessionOptions(
        mode=mode,
        wallets=wallet,
        settings=dict(each.split("=", 1) for each in setting),
        policy=Policy(tuple(allocate), tuple(limit), tuple(_addresses(allow))),
        execution_mode=execution_mode,
        forks=fork,
    )


def _addresses(values: Sequence[str]) -> Iterator[str]:
    for value in values:
        if value.startswith("@"):
            yield from _read_allow_file(Path(value[1:]).expanduser())
        else:
            yield value.strip()


def _read_allow_file(path: Path) -> Iterator[str]:
    lines = enumerate(io.StringIO(read_text(path, MAX_ALLOW_FILE_MEBIBYTES)), 1)
    entries = ((number, text) for number, line in lines if (text := line.partition("#")[0].strip()))
    numbered_addresses = list(islice(entries, MAX_ALLOW_FILE_ADDRESSES + 1))
    # An empty list would allow every address.
    if not numbered_addresses:
        raise ConfigurationError(f"{path} holds no address.")
    if len(numbered_addresses) > MAX_ALLOW_FILE_ADDRESSES:
        raise ConfigurationError(
            f"{path} is over the limit of {MAX_ALLOW_FILE_ADDRESSES:,} addresses.",
            code="bad_allow_list",
        )
    home = Home()
    for line_number, address in numbered_addresses:
        try:
            yield home.parse_address(address)
        except AgentError as error:
            raise ConfigurationError(f"{path}, line {line_number}: {error.message}") from None


def chosen_session(
    home: Home, session_id: int | None, path: Path | None = None, *, to_change: bool = False
) -> SessionRecord:
    """The session named by --session; else that of the agent here; else the only one.

    For a look, the newest will do. A command that changes something takes no guess.
    """
    if session_id is not None:
        return home.records.sessions.get(session_id)
    here = path or Path()
    agent = None
    if path or (here / "main.py").is_file():
        project = Project.at(here)
        follow_rename(home, project)
        agent = project.name
    found = home.records.sessions.all(agent)
    still_open = [record for record in found if record.status != "ended"]
    found = still_open if to_change else still_open or found
    if not found:
        which = "open session" if to_change else "session"
        whose = f" of the agent {agent!r}" if agent else ""
        raise ConfigurationError(
            f"There is no {which}{whose}. `agent-sdk run` starts one.",
            code="unknown_session",
        )
    if len(found) > 1 and to_change:
        raise ConfigurationError(f"Several sessions are open: {listing(found)}. Add --session ID.")
    return found[-1]


def announce(record: SessionRecord) -> None:
    """Say which session this is, and in which mode, away from any data on stdout."""
    session = record.session
    funds = "REAL FUNDS" if session.mode == "live" else "simulated funds"
    facts = [f"{session.mode.upper()} session {session.id} of {session.agent}", funds]
    facts += [*session.addresses.values(), *{record.status} - {"open"}]
    if session.execution_mode == "manual":
        facts.append("payments wait for approval")
    click.secho(", ".join(facts), err=True, bold=True, fg="red" if session.mode == "live" else None)
