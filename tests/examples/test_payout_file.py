"""The payouts template's reader."""

import runpy
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_sdk.cli.init import TEMPLATES

reader = runpy.run_path(str(TEMPLATES / "payouts" / "payout_file.py"))
parse_amount, parse_id = reader["parse_amount"], reader["parse_id"]
ANN = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.replace("ANN", ANN).encode(encoding))
        payouts, errors = reader["read_payouts"](tmp_path / "list.csv")
        if errors:
            raise ValueError("; ".join(f"line {line}: {message}" for line, message in errors))
        return payouts

    return read


@given(
    st.integers(1, 10**12),
    st.integers(0, 6),
    st.sampled_from([",.", ".,", " ,", " .", "'.", ("", "."), ("", ",")]),
)
def test_an_amount_is_read_exactly_or_refused(units, places, marks):
    value = Decimal(units).scaleb(-places)
    text = f"{value:,f}".translate({ord(","): marks[0], ord("."): marks[1]})
    assert parse_amount(text, "point" if marks[1] == "." else "comma") == value
    if len(text) <= 7 and text[-4:-3] in (".", ",") and text[0] != "0":
        with pytest.raises(ValueError, match="ambiguous"):
            parse_amount(text)
    else:
        assert parse_amount(text) == value


@pytest.mark.parametrize("text", ["", "0", "-5", "(5)", "$5", "1,23,4", "1.2.3", "NaN", "5%"])
def test_what_is_not_a_plain_amount_is_refused(text):
    with pytest.raises(ValueError, match="not a number above zero"):
        parse_amount(text)


@pytest.mark.parametrize(
    "text", ["2027-01-05", "1/5", "Jan-27", "5 March", "1.23E+15", "1e5", "1.10", "1,001", "1" * 12]
)
def test_an_id_that_a_spreadsheet_would_rewrite_is_refused(text):
    with pytest.raises(ValueError, match="be paid again"):
        parse_id(text)


@pytest.mark.parametrize(
    "text",
    [
        "id,address,amount\n17,ANN,1250.5",
        '\ufeffPayouts, January\r\n\r\n"ID","To","Amount"\r\n"0017","ANN","1,250.50"\r\n,,\r\n',
        "address,amount,id\nANN,1250.50,17",
        "Payment ID,Recipient,Wallet Address,Amount (USDC)\n17,Ann Lee,ANN,1250.5",
        "id,address,Amount\uff08USDC\uff09\n17,ANN,1250.5",
        "invoice_id,receiver,amount [in USDC]\n17,ANN,1250.5",
        "payoutId;walletAddress;Amount in USDC\n17;ANN;1250,5",
        "id,address,amount,token,network\n17,ANN,1250.5,,",
        "id,address,amount,hours\n17,ANN,1250.5,40",
        "sep=;\rid;wallet;amount;name\r17,0; ANN\u200b ;1\xa0250,5;Zoë\rTotal;;1 250,5\r",
        "\tAMOUNT \tid\taddress\n\t1250,50\t'17\tANN\t\n\tamount\tid\taddress\n",
    ],
)
def test_spreadsheets_forms_give_one_payout(read, text):
    assert [(p.id, p.address, p.amount) for p in read(text)] == [("17", ANN, Decimal("1250.5"))]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs a header"),
        ("1,ANN,5\nid,address,amount\n2,ANN,5", "needs a header"),
        ("id,address,to,amount\n1,ANN,ANN,5", "one address column"),
        ("id,address,amount,note\n1,ANN,1,250", "line 2: 1,250 could be one amount"),
        ('id,address,amount,note\n1,ANN,5,"open\n2,ANN,5,x', "unexpected end of data"),
        ("id,address,amount,name\n1,ANN,1,250", "line 2: 1,250 could be one amount"),
        ("address,amount,id\nANN,12,50,1", "line 2: 12,50 could be one amount"),
        ("id,address,amount\n1,ANN,1.23E+06", "may have been rounded"),
        ("id,address,amount,Coin\n1,ANN,5,DAI", "line 1: The column 'Coin' would be ignored"),
        ("id;address;amount;Chain ID\n1;ANN;5;137", "'Chain ID' would be ignored"),
        ("Name,Wallet Address,Amount\nAnn,ANN,5", "No column is titled id"),
        ("id,address,Amount $\n1,ANN,5", "No column is titled amount"),
        ("id,Invoice ID,address,amount\n1,2,ANN,5", "one id column"),
        ("id,address,Amount (USD),Amount (ETH)\n1,ANN,5,1", "one amount column"),
        ("id,address,Amount (USD),token\n1,ANN,5,ETH", "line 2: .*amounts are in 'USD'"),
        ("id,address,amount,token\n1,ANN,5,\n2,ANN,5,USDT", "^line 2: Its token is blank"),
        ("id,address,amount,chain\n1,ANN,5,solana\n2,ANN,5", "^line 3: Its network is blank"),
        ("type,token,address,amount,id\nnative,,ANN,2.5,1", "marked native"),
        ("id,address,amount\n1,ANN,5\nTotal,,6", "line 3: The total is 6, .* add up to 5"),
        ("id,address,amount\n,Grand total:,$4.00\n1,ANN,5", "line 2: The total is 4.00"),
        ("id,address,amount\n1,ANN,5\nTotal,,-5", "The total is -5"),
        ("id,address,amount\n1,ANN,5\nTotal,,#REF!", "The total is #REF!"),
        ("id,address,amount\nTotal,,5", "add up to 0"),
        ("id;address;amount;note\n1;ANN;5;\nTotal;;;5", "not in the amount column"),
        ("id,address,amount,token\n1,ANN,5,ETH\n2,ANN,1,USDC\nTotal,,6,ETH", "add up to 5"),
        ("id,address,amount\n1,ANN,5,more", "more cells"),
        ("title\nid,address,amount\n\n1,,5", "line 4: It has no address"),
        ("id,address,amount\n" + "".join(f"{n},ANN,1\n" for n in range(10_001)), "over 10,000"),
    ],
    ids=lambda value: value[:30],
)
def test_a_doubtful_file_is_refused(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "rows",
    [
        '1,ANN,1000\n2,ANN,250\nTotal,,"1,250"',
        '1,ANN,1000\n2,ANN,250\nSUM:,,"$1,250.00"',
        "1,ANN,1000\n2,ANN,250\n,Total,1250 USDC",
        "1,ANN,1000\n2,ANN,250\nTotal",
        "Total,,1250\n1,ANN,1000\n2,ANN,250",
        "1,ANN,1000\nTotal,,1000\n2,ANN,250",
        "1,ANN,1000\nSubtotal,,1000\n2,ANN,250\nSubtotal,,250\nTotal,,1250",
        "1,ANN,1000,ETH\n2,ANN,250,USDC\nTotal,,1000,eth\nTotal,,250,USDC",
    ],
)
def test_matching_total_is_accepted(read, rows):
    assert [payout.amount for payout in read(f"id,address,amount,token\n{rows}")] == [1000, 250]


def test_total_is_exact_beyond_28_digits(read):
    rows = f"id,address,amount\n1,ANN,{10**12}\n2,ANN,0.{1:018}\nTotal,,{10**12}"
    assert len(read(f"{rows}.{1:018}")) == 2
    with pytest.raises(ValueError, match="add up to"):
        read(rows)


def test_total_does_not_count_toward_the_row_limit(read):
    rows = "".join(f"{index},ANN,1\n" for index in range(10_000))
    assert len(read(f"id,address,amount\n{rows}Total,,10000")) == 10_000


def test_amount_title_selects_the_token(read):
    assert read("id,address,Amount (USDC.e)\n1,ANN,5")[0].token == "USDC.e"


@pytest.mark.parametrize(
    ("cell", "released_key"),
    [
        ("0017", "payout/17"),
        ("'INV  1041", "payout/inv 1041"),
        ("Mu\u0308ller-1", "payout/müller-1"),
        ("Straße-1", "payout/strasse-1"),
        ("mÃ¼ller-1", "payout/mã¼ller-1"),
        ("m?ller-1", "payout/m?ller-1"),
    ],
)
def test_idempotency_keys_equal_those_of_version_0_1_0(read, cell, released_key):
    assert read(f"id,address,amount\n{cell},ANN,5")[0].key == released_key


def test_another_encoding_is_named(read):
    with pytest.raises(ValueError, match="CSV UTF-8"):
        read("id,address,amount\n1,ANN,5", "utf-16")
