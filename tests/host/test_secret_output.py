"""Secrets stay out of a job's output and a command's errors, and `--json` stays valid."""

import json
import logging
import random
import secrets
import sys
from urllib.parse import quote

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mnemonic import Mnemonic
from solders.keypair import Keypair

from agent_sdk.cli.main import cli
from agent_sdk.config import load_config
from agent_sdk.home import Home
from agent_sdk_core import conceal, conceal_url, print_json, redact, redaction

KEY_BYTES = random.Random(14).randbytes(32)
HEX_KEY = f"0x{KEY_BYTES.hex()}"
SOLANA_KEYPAIR = Keypair.from_seed(KEY_BYTES)
PHRASE = Mnemonic("english").to_mnemonic(KEY_BYTES)
SECRET_MANIFEST = 'settings.api.type = "secret"'


@pytest.fixture(autouse=True)
def reset_secrets(monkeypatch):
    """Registered secrets are process-wide, and these tests register words such as `true`."""

    def reset():
        monkeypatch.setattr(redaction, "_spellings", {})

    reset()
    return reset


def assert_no_fragment(secret, text):
    fragments = {secret[index : index + 12].lower() for index in range(len(secret) - 11)}
    assert not [fragment for fragment in fragments if fragment in text.lower()], text


@pytest.mark.parametrize("separator", [",", ", ", " ", "\n"])
@pytest.mark.parametrize(
    "template",
    [
        "tgram://123456789:{}/12345",
        "slack://xoxb-1-{}/ops",
        "slack://T1H9RESGL/B1H9RESGM/{}",
        "pover://user@{}",
        "pover://{}@application",
        "pbul://o.{}",
        "ntfy://{}",
        "discord://4174216298/{}",
        "gotify://push.example/{}",
        "mailto://ops:{}@mail.example?to=a@mail.example,b@mail.example",
        "json://hooks.example?+Authorization={}",
    ],
)
def test_notification_token_is_redacted_in_any_url_component(tmp_path, template, separator):
    token = "Ab1-cD2_eF3-gH4"
    urls = f"json://localhost{separator}{template.format(token)}"
    load_config({"AGENT_SDK_HOME": str(tmp_path), "AGENT_SDK_NOTIFY_URLS": urls})
    assert token not in redact(urls)
    assert token not in redact(f"Rejected: {template.format(token).partition('://')[2]}")


def test_key_in_subdomain_or_user_name_is_redacted_and_host_name_is_not():
    key = secrets.token_hex(12)
    conceal_url(f"https://{key}.ethereum-sepolia-rpc.example")
    conceal_url(f"https://{key[::-1]}@node.example")
    text = f"{key}.ethereum-sepolia-rpc.example {key[::-1]}"
    assert redact(text) == "[redacted].ethereum-sepolia-rpc.example [redacted]"


def test_secret_is_redacted_when_percent_encoded_or_split_into_lines():
    conceal(password := 'pä/ss+"wörd\\')
    conceal("first-line-of-a-pem\nsecond-line-of-a-pem")
    conceal_url("https://user:p%40ssword@node.example")
    spellings = quote(password, safe=""), json.dumps(password, ensure_ascii=False)[1:-1]
    for text in (*spellings, "second-line-of-a-pem", "p@ssword"):
        assert redact(text) == "[redacted]"


def test_job_output_is_redacted_on_every_python_channel(command, make_project, monkeypatch):
    monkeypatch.setenv("API", secrets.token_hex(8))
    code = """
        import logging, sys, threading
        def run(agent):
            secret = agent.settings["api"]
            print("print:", secret)
            sys.stdout.writelines(["writelines: ", secret])
            logging.getLogger("created_before_job").warning("logging: %s", secret)
            threading.excepthook = threading.__excepthook__
            thread = threading.Thread(target=int, args=[secret + "z"])
            thread.start()
            thread.join()
    """
    monkeypatch.setattr("threading.excepthook", None)
    handlers = [logging.StreamHandler(sys.stderr)]
    monkeypatch.setattr(logging.getLogger("created_before_job"), "handlers", handlers)
    printed = command("run", make_project(code, SECRET_MANIFEST), "--setting", "api=env:API")
    assert printed.stdout == "print: [redacted]\nwritelines: [redacted]"
    assert "logging: [redacted]" in printed.stderr
    assert "base 10: '[redacted]z'" in printed.stderr
    assert "write" not in vars(sys.stdout)


@pytest.mark.parametrize("secret", ["null", "session", "status", '","status":"', "mode"])
def test_secret_that_equals_json_syntax_leaves_json_intact(
    command, make_project, monkeypatch, secret
):
    monkeypatch.setenv("API", secret)
    project = make_project(manifest=SECRET_MANIFEST)
    job = command("run", project, "--setting", "api=env:API", "--json").json
    assert (job["status"], job["sessionId"], job["mode"]) == ("succeeded", 1, "paper")
    assert job["error"] is None


def test_print_json_redacts_strings_and_preserves_structure(capsys):
    for secret in ("true", "1234", "a-secret-used-as-a-key"):
        conceal(secret)
    print_json({"a-secret-used-as-a-key": [True, 12345, "pin 1234"], "url": "x://y", "to": "a@b"})
    assert json.loads(capsys.readouterr().out) == {
        "[redacted]": [True, 12345, "pin [redacted]"],
        "url": "x://y",
        "to": "a@b",
    }


@given(st.lists(st.text(alphabet='ab/:@",\\', max_size=8)))
def test_url_credential_pattern_never_merges_json_strings(strings):
    document = [f"x://{text}" for text in strings]
    assert len(json.loads(redact(json.dumps(document, separators=(",", ":"))))) == len(document)


def list_argument_positions(group, context, path=()):
    """For each parameter of each command, the arguments that precede the parameter's value."""
    for name in group.list_commands(context):
        command, arguments = group.get_command(context, name), (*path, name)
        if isinstance(command, click.Group):
            yield from list_argument_positions(command, context, arguments)
        options = [each for each in command.params if isinstance(each, click.Option)]
        yield arguments
        yield (*arguments, "first")
        yield from ((*arguments, each.opts[0]) for each in options if not each.is_flag)


def test_key_is_not_echoed_or_stored_from_any_argument_position(
    command, make_project, monkeypatch, home_folder, reset_secrets
):
    monkeypatch.chdir(make_project(manifest='name = "agent"'))
    command("run")
    # These start a server, contact a service, or accept any text as a file name or memory key.
    skipped_commands = {"serve", "worker", "mcp", "polymarket", "init", "backup", "set", "delete"}
    positions = list_argument_positions(cli, click.Context(cli, obj=Home()))
    # `operations cancel` runs a job, which stores its error.
    for arguments in [(), ("operations", "cancel"), *positions]:
        if skipped_commands.isdisjoint(arguments):
            reset_secrets()
            printed = command(*arguments, HEX_KEY, status=None)
            assert_no_fragment(HEX_KEY, f"{arguments}: {printed.stdout}{printed.stderr}")
    stored = b"".join(path.read_bytes() for path in home_folder.rglob("*") if path.is_file())
    assert b"[redacted]" in stored
    assert KEY_BYTES.hex()[:12].encode() not in stored


@pytest.mark.parametrize(
    "key",
    [HEX_KEY[2:].upper(), str(SOLANA_KEYPAIR), json.dumps(list(bytes(SOLANA_KEYPAIR))), PHRASE],
    ids=["hex", "base58", "byte list", "phrase"],
)
def test_each_key_format_is_masked_when_truncated_or_unquoted(
    command, make_project, reset_secrets, key
):
    project = make_project()
    for arguments in (
        ("wallet", "list", *key.split()),
        ("run", project, f"--mode={key}", "--json"),
        ("run", project, "--limit", key),
        ("run", project, "--setting", f"{key}=1"),
    ):
        reset_secrets()
        printed = command(*arguments, status=2)
        assert_no_fragment(key, printed.stdout + printed.stderr)
        assert "shell history" in printed.stderr


def test_hash_argument_stays_readable_when_the_command_succeeds(command, make_project):
    project = make_project(
        "def run(agent): agent.log(agent.settings['market'])", 'settings.market.type = "text"'
    )
    assert HEX_KEY in command("run", project, "--setting", f"market={HEX_KEY}").stdout
