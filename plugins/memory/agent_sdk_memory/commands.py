"""The command `memory`."""

import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import click

from agent_sdk_core import (
    ConfigurationError,
    Host,
    Response,
    conceal_url,
    print_json,
    print_table,
    printable,
    redact,
)
from agent_sdk_memory.copying import copy_memory
from agent_sdk_memory.memory import Memory
from agent_sdk_memory.stores import BINDINGS, RECORDS, Store, scope_of

_json_flag = click.option("--json", "as_json", is_flag=True, help="End with one line of JSON.")


def _of_a_session(function: Callable[..., None]) -> Callable[..., None]:
    session = click.option("--session", "session_id", type=int, metavar="ID", help="The session.")
    shared = click.option("--shared", is_flag=True, help="What the agent's sessions share.")
    return session(shared(_json_flag(click.pass_obj(function))))


def _show(response: Response[Any], as_json: bool, text: Callable[[Any], str]) -> None:
    data = response.unwrap()
    if as_json:
        print_json(data)
    else:
        click.echo(printable(redact(text(data))))


@click.group()
def memory() -> None:
    """Look at or change a session's memory, or copy all memory to another store."""


@memory.command("list")
@click.argument("prefix", required=False)
@_of_a_session
def list_keys(
    host: Host, prefix: str | None, session_id: int | None, shared: bool, as_json: bool
) -> None:
    """List the keys, or those that start with PREFIX."""
    with host.view(session_id) as services:
        found = Memory(services).list(prefix, shared=shared).unwrap()
    if as_json:
        print_json(found)
    else:
        print_table(["KEY"], [[key] for key in found.keys], "There is no such key.")


@memory.command()
@click.argument("key")
@_of_a_session
def get(host: Host, key: str, session_id: int | None, shared: bool, as_json: bool) -> None:
    """Show a key's value."""
    with host.view(session_id) as services:
        _show(Memory(services).get(key, shared=shared), as_json, lambda stored: stored.value)


@memory.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("key")
@click.argument("value")
@_of_a_session
def set_key(
    host: Host, key: str, value: str, session_id: int | None, shared: bool, as_json: bool
) -> None:
    """Store VALUE, or standard input for `-`. It refuses while the session runs a job."""
    value = sys.stdin.read() if value == "-" else value
    with host.job(session_id) as services:
        _show(Memory(services).set(key, value, shared=shared), as_json, lambda _: f"Set {key}.")


@memory.command()
@click.argument("key")
@_of_a_session
def delete(host: Host, key: str, session_id: int | None, shared: bool, as_json: bool) -> None:
    """Forget a key. It refuses while the session runs a job."""
    with host.job(session_id) as services:
        _show(Memory(services).delete(key, shared=shared), as_json, lambda _: f"Deleted {key}.")


@memory.command()
@_of_a_session
@click.option("--yes", is_flag=True, help="Accept that the agent may do again what it has done.")
def reset(host: Host, session_id: int | None, shared: bool, as_json: bool, yes: bool) -> None:
    """Start with empty memory in the store in use, as after that store lost its data."""
    if not yes:
        raise click.UsageError("An agent that forgets what it did may do it again. Add --yes.")
    with host.job(session_id) as services, services.state.transaction():
        scope = scope_of(services, shared)
        services.state.set(BINDINGS, scope, Store(services).start_afresh(scope).encode())
    print_json({"keys": [], "count": 0}) if as_json else click.echo("The memory is now empty.")


def _config_for(store: str | None) -> dict[str, str]:
    if store is None:
        return {}
    url = store.strip()
    if url.startswith("env:") and not (url := os.environ.get(url[4:], "").strip()):
        raise ConfigurationError(f"The variable of {store} is not set.")
    conceal_url(url)
    return {"MEMORY_URL": "" if url.lower() == RECORDS else url}


@memory.command()
@click.option("--from", "old", metavar="STORE", help="Default: the store in use.")
@click.option("--to", "new", metavar="STORE", help="Default: the store in use.")
@_json_flag
@click.pass_obj
def copy(host: Host, old: str | None, new: str | None, as_json: bool) -> None:
    """Copy every session's memory to another store, which they then insist on.

    A STORE is a URL, env:VARIABLE holding one, or `records` for the default store.
    """
    with host.detached(**_config_for(old)) as before, host.detached(**_config_for(new)) as after:
        if before.config.get("MEMORY_URL", "") == after.config.get("MEMORY_URL", ""):
            raise ConfigurationError("Name another store with --to or --from.")
        source, target = Store(before), Store(after)
        if target.kind == "memory":
            raise ConfigurationError("A memory: store ends with this command. Choose another.")
        copied = copy_memory(before.state, source, target, host.running)
    click.echo(f"Copied {copied.keys} keys in {copied.scopes} scopes.", err=True)
    if copied.missing:
        click.echo(f"Warning: {copied.missing} scopes are in neither store.", err=True)
    if new is not None:
        change = "Unset" if target.is_records else "Put the new store's URL in"
        click.echo(f"{change} AGENT_SDK_MEMORY_URL wherever jobs run.", err=True)
    if as_json:
        print_json(asdict(copied))
