"""Keys, phrases and key files as people bring them. Every key here is a public test value."""

import json
import subprocess
import sys

import pytest
from eth_account import Account
from hypothesis import given
from hypothesis import strategies as st

from agent_sdk_core import AgentError
from agent_sdk_evm.keys import CURVE_ORDER, derive, parse_key
from agent_sdk_wallet import keyfile
from agent_sdk_wallet.phrases import is_phrase, seed_from_phrase

KEY = "ac0974bec39a17e36ba4a6b4d238ff944bacb478cbed5efcae784d7bf4f2ff80"
PHRASE = "test " * 11 + "junk"
ADDRESS = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266"


def vectors(shared, name):
    return json.loads((shared / "data/sending" / name).read_text(encoding="utf-8"))


@pytest.fixture
def key_file(monkeypatch):
    monkeypatch.setitem(keyfile.SCRYPT, "n", 1024)
    return keyfile.encrypt(bytes.fromhex(KEY), "pass word", family="ethereum", address=ADDRESS)


@pytest.mark.parametrize(
    "text",
    [
        KEY,
        f"0x{KEY}\n",
        f"\ufeff 0X{KEY.upper()}\r\n",
        f'"0x{KEY}"',
        f"{KEY[:32]}\n{KEY[32:]}",
        " ".join(KEY[i : i + 4] for i in range(0, 64, 4)),
        PHRASE,
        f"\ufeff  {PHRASE.title()}\r\n",
        PHRASE.replace(" ", "\r\n"),
        PHRASE.replace(" ", ",\u00a0"),
        " ".join(f"{n}. {word}" for n, word in enumerate(PHRASE.split(), 1)),
        " ".join(f"{n}{word}" for n, word in enumerate(PHRASE.split(), 1)),
    ],
)
def test_pasted_forms_give_the_same_key(text):
    assert parse_key(text).hex() == KEY


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (KEY[:-1], {}, "63 hex digits"),
        (KEY + "0", {}, "65 hex digits"),
        (ADDRESS, {}, "length of an address"),
        ("g" + KEY[1:], {}, "must be 64 hex digits"),
        ("0" * 64, {}, "outside the range"),
        (f"{CURVE_ORDER:x}", {}, "outside the range"),
        (KEY, {"path": "m/0"}, "takes no path"),
        ("test " * 12, {}, "bad checksum"),
        ("test " * 11, {}, "has 11 words"),
        (PHRASE.replace("junk", "junkk"), {}, "word 12"),
        (PHRASE, {"path": "44/60"}, "derivation path"),
        (PHRASE, {"path": "m/2147483648"}, "derivation path"),
    ],
)
def test_a_bad_key_is_refused_with_the_cause_and_never_quoted(text, options, cause):
    with pytest.raises(AgentError, match=cause) as raised:
        parse_key(text, **options)
    assert text.split()[-1] not in str(raised.value)


@given(st.integers(1, CURVE_ORDER - 1), st.integers(1, 64))
def test_no_grouping_of_a_key_passes_for_a_phrase(number, group):
    digits = f"{number:064x}"
    text = "0x" + " ".join(digits[i : i + group] for i in range(0, 64, group))
    assert parse_key(text) == number.to_bytes(32)


def test_a_base58_key_does_not_pass_for_a_phrase():
    assert not is_phrase("4Z7cXSyeFR8wNGMVXUE1TwtKn5D5Vu7FzEv69dokLv7KrQk7h6pu4LF8ZRR9yQBhc7uSM6R")


def test_a_hex_key_imports_no_library():
    code = (
        f"import sys; from agent_sdk_evm.keys import parse_key; parse_key('{KEY}');"
        "assert not {'mnemonic', 'Crypto', 'eth_account', 'btclib_secp256k1'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_bip39_vectors(shared):
    rows = vectors(shared, "derivation/bip39_english.json")
    seeds = [seed_from_phrase(row["mnemonic"], row["passphrase"]).hex() for row in rows]
    assert len(rows) == 24
    assert seeds == [row["seed"] for row in rows]


def test_bip32_vectors(shared):
    rows = [row for row in vectors(shared, "derivation/slip10.json") if row["curve"] == "secp256k1"]
    keys = [derive(bytes.fromhex(row["seed"]), row["path"]).hex() for row in rows]
    assert len(rows) == 12
    assert keys == [row["privateKey"] for row in rows]


def test_the_paths_of_common_wallets(shared):
    rows = [r for r in vectors(shared, "derivation/wallet_paths.json") if r["family"] == "evm"]
    assert rows
    for row in rows:
        key = parse_key(row["mnemonic"], path=row["path"], passphrase=row["passphrase"])
        assert Account.from_key(key).address == row["address"]


def test_keystore_vectors(shared):
    rows = vectors(shared, "keystores/index.json")
    assert len(rows) == 7
    for row in rows:
        text = (shared / "data/sending/keystores" / row["file"]).read_text(encoding="utf-8")
        key = keyfile.parse_key_file(text).decrypt(row["password"])
        assert Account.from_key(key).address == row["address"]


def test_another_tool_opens_our_key_file(key_file):
    assert Account.decrypt(key_file, "pass word").hex() == KEY
    assert KEY not in key_file


def test_a_wrong_password_is_named(key_file):
    with pytest.raises(AgentError, match="password is wrong"):
        keyfile.parse_key_file(key_file).decrypt("password")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 3', '"version": 1', "version"),
        ('"mac": "', '"mac": "zz', "mac must be hex"),
        ('"n": 1024', '"n": 1073741824', "1 GiB"),
        ('"n": 1024', '"n": 1000', "kdfparams"),
        ('"scrypt"', '"argon2"', "kdf"),
        ("}}", "", "JSON"),
        ('"id"', '"x": ' + "[" * 5000, "JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_key_file_is_named(key_file, old, new, cause):
    with pytest.raises(AgentError, match=cause) as raised:
        keyfile.parse_key_file(key_file.replace(old, new)).decrypt("pass word")
    assert raised.value.code == "damaged_keystore"
