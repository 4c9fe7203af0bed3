"""The `wallet` command, and the two `--wallet` schemes."""

import json
import os
import pty
import secrets
import subprocess
import sys
import termios
import time

import pytest
from eth_account import Account
from solders.keypair import Keypair

from agent_sdk_core import AgentError
from agent_sdk_wallet import keyfile

PHRASE = "test " * 11 + "junk"
PASSWORD = "correct h\u00f6rse 7"


@pytest.fixture(autouse=True)
def quick_encryption(monkeypatch, home_folder):
    monkeypatch.setitem(keyfile.SCRYPT, "n", 1024)
    monkeypatch.setenv("AGENT_SDK_PASSWORD", PASSWORD)


@pytest.fixture
def account():
    return Account.create()


def signer_of(agent, network="ethereum"):
    return agent.job.runtime.signer(network)


def test_a_new_wallet_is_encrypted_private_and_usable(command, make_agent, home_folder):
    made = command("wallet", "new", "Main", "--json").json
    file = home_folder / "wallets/main.json"
    key = Account.decrypt(file.read_text(encoding="utf-8"), PASSWORD)
    assert Account.from_key(key).address == made["address"]
    assert file.stat().st_mode & 0o077 == 0
    assert list(file.parent.iterdir()) == [file]
    assert command("wallet", "export", "main", "--unencrypted").stdout == f"0x{key.hex()}\n"
    assert Account.decrypt(command("wallet", "export", "main").json, PASSWORD) == key
    assert signer_of(make_agent("live", wallets=["MAIN"])).address == made["address"]


def test_a_wallet_is_never_overwritten(command, account):
    command("wallet", "new", "main")
    before = command("wallet", "list", "--json").json
    assert "exists" in command("wallet", "import", "MAIN", input=account.key.hex(), status=2).stderr
    assert command("wallet", "list", "--json").json == before


def test_import_from_a_pipe_a_file_and_another_tools_key_file(command, account, tmp_path):
    (tmp_path / "key").write_bytes(f"\ufeff0x{account.key.hex().upper()}\r\n".encode())
    encrypted = Account.encrypt(account.key, "old one", kdf="pbkdf2", iterations=10)
    (tmp_path / "geth.json").write_text(json.dumps(encrypted, indent=2), encoding="utf-8-sig")
    (tmp_path / "old").write_bytes(b"old one\r\n")
    command("wallet", "import", "a", input=f" {account.key.hex()}\n")
    command("wallet", "import", "b", "--file", "key")
    wrong = command("wallet", "import", "c", "--file", "geth.json", status=2)
    assert "password is wrong" in wrong.stderr
    command("wallet", "import", "c", "--file", "geth.json", "--old-password-file", "old")
    listed = command("wallet", "list", "--json").json
    assert [(each["name"], each["address"]) for each in listed] == [
        (name, account.address) for name in "abc"
    ]


def test_import_of_a_phrase_takes_a_path_a_passphrase_and_a_family(command, tmp_path):
    Account.enable_unaudited_hdwallet_features()
    (tmp_path / "extra").write_text("25th word\n", encoding="utf-8")
    flags = "--path", "m/44h/60h/2h/0/0", "--passphrase-file", "extra", "--json"
    expected = Account.from_mnemonic(PHRASE, "25th word", "m/44'/60'/2'/0/0")
    assert (
        command("wallet", "import", "a", *flags, input=PHRASE).json["address"] == expected.address
    )
    solana = command("wallet", "import", "b", "--family", "Solana", "--json", input=PHRASE).json
    assert solana["family"] == "solana"


def test_a_solana_key_is_kept_alike_and_joins_an_evm_one(command, make_agent, home_folder):
    pair = Keypair()
    stored = command("wallet", "import", "sol", "--json", input=str(list(bytes(pair)))).json
    assert (stored["family"], stored["address"]) == ("solana", str(pair.pubkey()))
    assert str(pair) not in (home_folder / "wallets/sol.json").read_text(encoding="utf-8")
    assert command("wallet", "export", "sol", "--unencrypted", "--json").json["key"] == str(pair)
    evm = command("wallet", "new", "evm", "--json").json
    agent = make_agent("live", wallets=["sol", "evm"])
    assert signer_of(agent, "solana").address == agent.address("solana") == str(pair.pubkey())
    assert agent.address("ethereum:8453") == evm["address"]


def test_a_key_on_the_command_line_is_refused_and_not_repeated(command, home_folder):
    for arguments in (["main", "KEY"], ["KEY"], ["main", "--file", "KEY"]):
        key = secrets.token_hex(32)
        given = [key if each == "KEY" else each for each in arguments]
        assert key not in "".join(command("wallet", "import", *given, status=2))
    assert not (home_folder / "wallets").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "empty"), ("ab" * 31 + "c", "63 hex"), ("test " * 12, "checksum"), ("a" * 10**5, "KiB")],
    ids=["empty", "short", "checksum", "huge"],
)
def test_a_bad_import_stores_nothing(command, text, cause):
    assert cause in command("wallet", "import", "main", input=text, status=2).stderr
    assert command("wallet", "list", "--json").json == []


def test_the_password_comes_from_a_file_and_is_never_asked_of_a_pipe(
    command, monkeypatch, tmp_path
):
    command("wallet", "new", "main")
    monkeypatch.delenv("AGENT_SDK_PASSWORD")
    assert "AGENT_SDK_PASSWORD" in command("wallet", "new", "other", status=2).stderr
    (tmp_path / "secret").write_text(f"{PASSWORD}\n", encoding="utf-8-sig", newline="\r\n")
    monkeypatch.setenv("AGENT_SDK_PASSWORD_FILE", str(tmp_path / "secret"))
    command("wallet", "export", "main", "--unencrypted")
    (tmp_path / "secret").write_text("\n", encoding="utf-8")
    assert "empty password" in command("wallet", "new", "other", status=2).stderr


def test_a_terminal_is_prompted_and_shows_no_secret(child_environment, monkeypatch, account):
    monkeypatch.delenv("AGENT_SDK_PASSWORD")
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "agent_sdk", "wallet", "import", "main"],
        env=child_environment(),
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
    )
    os.close(theirs)
    screen = b""
    for prompt, answer in [
        (b"not shown):", account.key.hex()),
        (b"new wallet:", "typed secret"),
        (b"confirmation:", "typed secret"),
        (b"--wallet main", ""),
    ]:
        while prompt not in screen:
            screen += os.read(ours, 1000)
        while answer and termios.tcgetattr(ours)[3] & termios.ECHO:
            time.sleep(0.01)
        if answer:
            os.write(ours, f"{answer}\n".encode())
    assert process.wait() == 0
    os.close(ours)
    assert account.address.encode() in screen
    assert account.key.hex().encode() not in screen
    assert b"typed secret" not in screen


def test_damage_that_the_checksum_misses_gives_no_other_account(command, home_folder):
    command("wallet", "new", "main")
    file = home_folder / "wallets/main.json"
    document = json.loads(file.read_text(encoding="utf-8"))
    document["crypto"]["cipherparams"]["iv"] = "00" * 16
    file.write_text(json.dumps(document), encoding="utf-8")
    refused = command("wallet", "export", "main", "--unencrypted", status=2)
    assert "does not belong to its address" in refused.stderr


def test_one_damaged_file_does_not_hide_the_others(command, home_folder):
    good = command("wallet", "new", "good", "--json").json
    (home_folder / "wallets/bad.json").write_text("{", encoding="utf-8")
    table = command("wallet", "list").stdout
    assert good["address"] in table
    assert "damaged" in table


def test_an_unknown_wallet_or_variable_is_named(command, make_agent):
    command("wallet", "new", "savings")
    with pytest.raises(AgentError, match="Did you mean 'savings'"):
        make_agent("live", wallets=["saving"])
    with pytest.raises(AgentError, match="NO_SUCH_KEY is not set"):
        make_agent("live", wallets=["env:NO_SUCH_KEY"])


def test_a_key_from_the_environment_is_concealed_in_every_spelling(make_agent, account, capsys):
    pair, key = Keypair(), bytes(account.key)
    agent = make_agent("live", keys=[f" 0x{key.hex().upper()}\n", str(pair)])
    assert agent.sessionWalletAddress == account.address
    for spelling in (key.hex(), key, int.from_bytes(key), str(pair), str(list(bytes(pair)))):
        agent.log(spelling)
        assert "[redacted]" in capsys.readouterr().out


def test_a_key_that_a_server_unlocked_needs_no_password(command, make_agent, monkeypatch):
    made = command("wallet", "new", "main", "--json").json
    runtime = make_agent("live", wallets=["main"]).job.runtime
    key = runtime.provide("register_signers", "keystore", "").export_key(
        "keystore:main", "ethereum"
    )
    monkeypatch.delenv("AGENT_SDK_PASSWORD")
    agent = make_agent("live", wallets=["main"], config={"UNLOCKED_ETHEREUM_KEY": key})
    assert signer_of(agent).address == made["address"]
