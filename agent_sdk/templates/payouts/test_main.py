import pytest

pytest_plugins = ["agent_sdk.testing"]

BASE = "ethereum:8453"
ANN = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
BOB = "0x3C44CdDdB6a900fa2b585dd299e03d12FA4293BC"
HEADER = "id,address,amount"


@pytest.fixture
def sandbox(make_sandbox, tmp_path):
    return make_sandbox(settings={"file": str(tmp_path / "list.csv")})


@pytest.fixture
def save(tmp_path):
    return lambda *lines: (tmp_path / "list.csv").write_bytes("\r\n".join(lines).encode())


def received(sandbox):
    return [sandbox.balance(BASE, "USDC", each) for each in (ANN, BOB)]


def test_a_file_that_is_sorted_saved_and_extended_pays_only_its_new_rows(sandbox, save):
    save(HEADER, f"007,{ANN},1200.50", f"pay-a,{BOB},20")
    sandbox.run()
    save(
        "\ufeffJanuary;;",
        "",
        "Amount;ID;Address",
        f"5;pay-b;{BOB}",
        f"20,00;PAY-A ;{BOB.lower()}",
        ";;",
        f"1.200,5;7;{ANN}",
    )
    sandbox.run()
    assert received(sandbox) == [1200.5, 25]
    assert sandbox.logs[-1] == "1 paid now, 2 paid before"


def test_a_crash_pays_nobody_twice(sandbox, save):
    save(HEADER, f"1,{ANN},10", f"2,{BOB},20")
    sandbox.crash(at="after_submit")
    assert sandbox.run().status == "interrupted"
    sandbox.run()
    assert received(sandbox) == [10, 20]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (f'2,{BOB},"1,250"', "ambiguous"),
        (f"2,{BOB},1,250", "one amount or two cells"),
        (f"1,{BOB},5", "also on line 2"),
        (f",{BOB},5", "no id"),
        ("Total,,11", "add up to 10"),
        ("2,0x1234,5", "address"),
        (f"2,{BOB},0.0000001", "decimal places"),
    ],
)
def test_one_bad_row_stops_the_whole_file(sandbox, save, row, cause):
    save(HEADER, f"1,{ANN},10", row)
    assert sandbox.run(check=False).status == "failed"
    assert "line 3" in sandbox.errors[0]
    assert cause in sandbox.errors[0]
    assert received(sandbox) == [0, 0]


def test_a_paid_row_that_was_changed_is_refused(sandbox, save):
    save(HEADER, f"1,{ANN},10")
    sandbox.run()
    save(HEADER, f"2,{BOB},5", f"1,{ANN},15")
    assert sandbox.run(check=False).status == "failed"
    assert "'payout/1' belongs to another payment" in sandbox.errors[0]
    assert received(sandbox) == [10, 0]


def test_a_paid_row_that_was_moved_to_solana_is_refused(sandbox, save):
    save(HEADER, f"1,{ANN},10")
    sandbox.run()
    save(f"{HEADER},network", "1,9WzDXwBbmkg8ZTbNMqUxvQRAyrZzDsGYdLVL9zYtAWWM,10,solana")
    assert sandbox.run(check=False).status == "failed"
    assert "line 2: Its id belongs to another payment" in sandbox.errors[0]
    assert len(sandbox.operations) == 1


def test_a_total_over_the_balance_pays_nobody(sandbox, save):
    save(HEADER, f"1,{ANN},6000", f"2,{BOB},6000")
    assert sandbox.run(check=False).status == "failed"
    assert received(sandbox) == [0, 0]


def test_deleted_row_is_not_paid_on_approval(make_sandbox, save, tmp_path):
    sandbox = make_sandbox(settings={"file": str(tmp_path / "list.csv")}, execution_mode="manual")
    save(HEADER, f"1,{ANN},10", f"2,{BOB},20")
    sandbox.run()
    save(HEADER, f"1,{ANN},10")
    sandbox.run()
    sandbox.approve()
    assert received(sandbox) == [10, 0]
