"""The command `wallet`. A key or password comes from a file, a prompt or a pipe, never a flag."""

import json
import secrets
import sys
from pathlib import Path

import click

from agent_sdk_core import (
    AgentError,
    ConfigurationError,
    Host,
    Services,
    conceal,
    print_json,
    print_table,
    printable,
)
from agent_sdk_wallet.keys import (
    MAX_KEY_CHARACTERS,
    Key,
    adopt,
    ask_password,
    ask_secret,
    read_key,
    read_text,
    stated_address,
    unlock,
)
from agent_sdk_wallet.keystore import Keystore
from agent_sdk_wallet.reports import json_option

family_option = click.option(
    "--family", "--type", help="The chain family, ethereum or solana, where both would do."
)


@click.group()
def wallet() -> None:
    """Make and keep encrypted keys."""


@wallet.command()
@click.argument("name")
@family_option
@json_option
@click.pass_obj
def new(host: Host, name: str, family: str | None, as_json: bool) -> None:
    """Make a random key, and store it under NAME."""
    with host.detached() as services:
        Keystore(services).ensure_free(name)
        key = adopt(services, _families(services, family)[0], secrets.token_bytes(32))
        _store(services, name, key, as_json)


@wallet.command("import")
@click.argument("name")
@click.argument("stray", nargs=-1, metavar="")
@click.option("--file", help="Read the key, phrase or key file from here, not standard input.")
@family_option
@click.option("--path", help="A phrase's derivation path, if not the usual first account's.")
@click.option("--passphrase-file", help="A file with the phrase's optional passphrase.")
@click.option("--old-password-file", help="A file with a key file's password, if it differs.")
@json_option
@click.pass_obj
def import_key(
    host: Host,
    name: str,
    stray: tuple[str, ...],
    file: str | None,
    family: str | None,
    path: str | None,
    passphrase_file: str | None,
    old_password_file: str | None,
    as_json: bool,
) -> None:
    """Store a key, a recovery phrase's key or a key file's key under NAME."""
    if stray:
        raise ConfigurationError(
            "A key is never taken from the command line, where other programs and the shell's "
            "history see it. Use --file PATH, a pipe, or the prompt.",
            code="key_in_arguments",
        )
    with host.detached() as services:
        Keystore(services).ensure_free(name)

        def old_password() -> str:
            if old_password_file:
                return _secret_line(old_password_file, "--old-password-file")
            return ask_password(services, "Password of the key file")

        key = read_key(
            services,
            _given_key(file),
            _families(services, family),
            password=old_password,
            path=path,
            passphrase=_secret_line(passphrase_file, "--passphrase-file"),
        )
        _store(services, name, key, as_json)


@wallet.command("list")
@json_option
@click.pass_obj
def list_keys(host: Host, as_json: bool) -> None:
    """Show each wallet's address. It needs no password."""
    with host.detached() as services:
        rows = [_describe(services, name) for name in Keystore(services).names()]
    if as_json:
        print_json(rows)
        return
    print_table(
        ["NAME", "FAMILY", "ADDRESS"],
        [[row["name"], row["family"], row["address"] or row["error"]] for row in rows],
        "There are no wallets. `agent-sdk wallet new NAME` makes one.",
    )


@wallet.command()
@click.argument("name")
@click.option("--unencrypted", is_flag=True, help="Print the bare key, not the encrypted file.")
@json_option
@click.pass_obj
def export(host: Host, name: str, unencrypted: bool, as_json: bool) -> None:
    """Print a wallet's encrypted key file, which other Ethereum tools open."""
    with host.detached() as services:
        keystore = Keystore(services)
        key_file = keystore.load(name)
        if not unencrypted:
            click.echo(" ".join(read_text(keystore.path(name), "The key file").split()))
            return
        key = unlock(services, key_file, ask_password(services, "Password"))
        text = services.family(key.family).format_key(key.secret)
    # Not through `print_json`, which would redact it.
    exported = {"family": key.family, "address": key.signer.address, "key": text}
    click.echo(json.dumps(exported) if as_json else text)


@wallet.command("adopt")
@click.argument("reference", metavar="WALLET")
@click.option("--network", "networks", multiple=True, help="Read only this network. Default: all.")
@json_option
@click.pass_obj
def adopt_wallet(host: Host, reference: str, networks: tuple[str, ...], as_json: bool) -> None:
    """Accept the transactions that WALLET has signed outside this store, so that it can pay.

    WALLET is a --wallet value or an address. Idempotency keys that another store paid may pay
    again.
    """
    report = host.adopt_wallet(reference, networks)
    lines = [f"Adopted {description}." for description in report.adopted]
    lines.append(report.warning or f"Found no unknown activity of {report.address}.")
    if report.previous_database:
        lines.append(
            f"This data directory used {report.previous_database} for the wallet, and now uses "
            "the current store, which lacks that journal."
        )
    lines += [f"Not read, so not adopted: {name}. {error}" for name, error in report.errors.items()]
    click.echo(printable("\n".join(lines)), err=True)
    if as_json:
        print_json(
            {
                "address": report.address,
                "adopted": report.adopted,
                "errors": report.errors,
                "previousDatabase": report.previous_database,
            }
        )


def _families(services: Services, chosen: str | None) -> list[str]:
    """The family that was chosen, else all that are installed, Ethereum first."""
    installed = sorted(services.registered("register_chains"), key=lambda name: name != "ethereum")
    if installed and not chosen:
        return installed
    name = (chosen or "ethereum").strip().lower()
    # For a family that is missing, this says how to install it.
    services.family(name := "ethereum" if name == "evm" else name)
    return [name]


def _given_key(file: str | None) -> str:
    if file and file != "-":
        return read_text(Path(file), "The file of --file")
    if sys.stdin.isatty():
        return ask_secret("Key or recovery phrase (not shown)")
    return sys.stdin.buffer.read(MAX_KEY_CHARACTERS + 1).decode("utf-8-sig", errors="replace")


def _secret_line(file: str | None, option: str) -> str:
    line = read_text(Path(file), f"The file of {option}").rstrip("\n") if file else ""
    conceal(line)
    return line


def _store(services: Services, name: str, key: Key, as_json: bool) -> None:
    password = ask_password(services, "Password for the new wallet", confirm=True)
    path = Keystore(services).save(name, key, password)
    address = key.signer.address
    if as_json:
        print_json({"name": path.stem, "family": key.family, "address": address, "file": str(path)})
        return
    click.echo(
        f"The {key.family} wallet {path.stem!r} has the address {address}.\n"
        f"Back up {path} and its password. Use it with --wallet {path.stem}."
    )


def _describe(services: Services, name: str) -> dict[str, str | None]:
    row = {"name": name, "family": None, "address": None, "error": None}
    try:
        key_file = Keystore(services).load(name)
        row["family"] = key_file.family
        row["address"] = stated_address(services, key_file)
    except AgentError as error:
        row["error"] = error.message
    return row
