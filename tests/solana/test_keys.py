import json

import pytest
from solders.keypair import Keypair

from agent_sdk_core import InvalidRequestError
from agent_sdk_solana.keys import KEYGEN_PATH, KeySigner, derive, format_key, parse_key

KEYPAIR = Keypair.from_seed(bytes(range(32)))
PHRASE = "abandon " * 11 + "about"


def vectors(shared, name, **wanted):
    rows = json.loads((shared / "data/sending/derivation" / name).read_text(encoding="utf-8"))
    return [row for row in rows if wanted.items() <= row.items()]


def test_wallet_paths(shared):
    rows = vectors(shared, "wallet_paths.json", family="solana")
    assert len(rows) == 12
    for row in rows:
        key = parse_key(row["mnemonic"], row["path"] or KEYGEN_PATH, row["passphrase"])
        assert KeySigner(key).address == row["address"]


def test_slip10(shared):
    rows = vectors(shared, "slip10.json", curve="ed25519")
    assert len(rows) == 12
    for row in rows:
        assert derive(bytes.fromhex(row["seed"]), row["path"]).hex() == row["privateKey"]


def test_a_phrase_gives_the_first_account_of_the_common_wallets():
    address = KeySigner(parse_key(f"  {PHRASE.upper()}\r\n", None, "")).address
    assert address == "HAgk14JpMQLgt6rVgv7cBQFJWFto5Dqxi472uT3DKpqk"


@pytest.mark.parametrize(
    "text",
    [
        str(KEYPAIR),
        f'\ufeff "{KEYPAIR}"\r\n',
        f"{str(KEYPAIR)[:40]}\n{str(KEYPAIR)[40:]}",
        KEYPAIR.to_json(),
        json.dumps(list(bytes(KEYPAIR)), indent=2),
    ],
    ids=["base58", "quoted", "wrapped", "file", "indented"],
)
def test_keys_as_people_paste_them(text):
    assert format_key(parse_key(text, None, "")) == str(KEYPAIR)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (str(KEYPAIR.pubkey()), "probably an address"),
        (str(KEYPAIR)[:-1], "not whole"),
        (str(KEYPAIR)[:-1] + "2", "halves"),
        ("0x" + "11" * 32, "not whole"),
        (json.dumps(list(KEYPAIR.secret())), "64 numbers from"),
        (json.dumps([*KEYPAIR.secret(), *[7] * 32]), "halves"),
        (json.dumps([300] * 64), "0 to 255"),
        ("[" * 60_000, "plain JSON"),
        ("abandon " * 12, "checksum"),
    ],
    ids=range(9),
)
def test_a_bad_key_is_refused_and_not_quoted(text, cause):
    with pytest.raises(InvalidRequestError, match=cause) as raised:
        parse_key(text, None, "")
    assert text[:12] not in str(raised.value)


def test_an_evm_path_is_refused():
    with pytest.raises(InvalidRequestError, match="hardened"):
        parse_key(PHRASE, "m/44'/60'/0'/0/0", "")
