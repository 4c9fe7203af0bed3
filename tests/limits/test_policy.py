"""`--allocate`, `--limit` and `--allow`, as people type them."""

import pytest

from tests.support.limits import BASE, BOB, EVE, HUNDRED_USDC, available, refusal, usdc

GAS = "--allocate", f"{BASE}/ETH=1"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--allocate", "USDC=5"], "NETWORK/TOKEN=AMOUNT"),
        (["--allocate", f"{BASE}/USDC"], "NETWORK/TOKEN=AMOUNT"),
        (["--allocate", f"{BASE}/USDC=5"], f"Add --allocate {BASE}/ETH="),
        (["--allocate", f"{BASE}/USDC=5", "--allocate", f"{BASE}/ETH=0"], "no gas"),
        (["--allocate", "solana/USDC=5", *GAS], "solana/SOL="),
        (["--allocate", f"{BASE}/USDX=5", *GAS], "USDX"),
        (["--allocate", "etherium:1/ETH=5"], "etherium"),
        (["--allocate", f"{BASE}/USDC=1,000", *GAS], "thousands or decimals"),
        (["--allocate", f"{BASE}/USDC=-5", *GAS], "negative"),
        (["--allocate", f"{BASE}/USDC=", *GAS], "must be a number"),
        (["--allocate", f"{BASE}/USDC=0.0000001", *GAS], "6 decimal places"),
        (["--allocate", f"{BASE}/USDC=10000.5", *GAS], "0.5 too much"),
        (["--allocate", f"{BASE}/ETH=2", *GAS], "twice"),
        (["--allocate", "all", *GAS], "cannot be combined"),
        (["--limit", "per-day=-5"], "negative"),
        (["--limit", "per-day=1,000"], "thousands or decimals"),
        (["--limit", "per-day=NaN"], "must be a number"),
        (["--limit", "daily=5"], "Did you mean 'per-day'"),
        (["--limit", "5"], "per-operation=USD"),
        (["--limit", "per-day=5", "--limit", "per-day=6"], "twice"),
        (["--allow", BOB[:-1]], BOB[:-1]),
        (["--allow", BOB.replace("C5", "c5")], "checksum"),
        (["--allow", ""], "--allow"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_flag_exits_2_and_starts_nothing(command, make_project, flags, cause):
    assert cause in command("run", make_project(), *flags, status=2).stderr
    assert command("sessions", "--json").json == []


def test_spaces_capitals_and_a_dollar_sign_do_no_harm(make_agent):
    agent = make_agent(
        allocate=[" Ethereum:8453 / usdc = 12.50 ", f"{BASE}/eth=.1"],
        limits=["PER_OPERATION = $10"],
        allow=[f" {BOB.lower()} "],
    )
    assert available(agent) == "12.5"
    assert refusal(agent.transfer(usdc(11))) == "over_limit"
    agent.transfer(usdc(9)).unwrap()


def test_an_address_file_as_people_save_it(command, make_agent, tmp_path):
    agent, file = make_agent(), tmp_path / "payees.txt"
    file.write_bytes(f"\ufeff# Staff\r\n\r\n  {BOB.lower()}  # Bob\r\n".encode())
    command("update", "--allow", f"@{file}")
    agent.transfer(usdc(1)).unwrap()
    file.write_text(f"{EVE}\n\n{BOB[:-2]}\n", encoding="utf-8")
    assert "line 3" in command("update", "--allow", f"@{file}", status=2).stderr
    file.write_text("# Nobody yet\n", encoding="utf-8")
    command("update", "--allow", f"@{file}", status=2)
    assert refusal(agent.transfer(usdc(1, EVE))) == "address_not_allowed"


def test_allow_file_is_limited_by_address_count_not_by_one_mebibyte(command, make_agent, tmp_path):
    agent, file = make_agent(), tmp_path / "payees.txt"
    addresses = [f"0x{index:040x}" for index in range(1, 100_001)]
    file.write_text(f"  # {'x' * 100}\n".join([*addresses[:10_000], BOB]), encoding="utf-8")
    command("update", "--allow", f"@{file}")
    agent.transfer(usdc(1)).unwrap()
    assert refusal(agent.transfer(usdc(1, EVE))) == "address_not_allowed"
    file.write_text("\n".join([*addresses, BOB]), encoding="utf-8")
    assert "100,000 addresses" in command("update", "--allow", f"@{file}", status=2).stderr
    assert "16 MiB" in command("update", "--allow", "@/dev/zero", status=2).stderr


def test_an_allocation_must_cover_what_the_manifest_requires(command, make_project):
    required = (
        f'[[requiredAssets]]\nnetwork = "{BASE}"\naddress = "USDC"\nminimumAmount = "5000000"'
    )
    refused = command("run", make_project(manifest=required), *GAS, status=2)
    assert "USDC=5" in refused.stderr


def test_pusd_needs_no_gas(make_agent):
    assert available(make_agent(allocate=["ethereum:137/pUSD=20"]), "pUSD", "ethereum:137") == "20"


def test_limits_cannot_be_dropped_by_disabling_their_plugin(command, make_project, monkeypatch):
    project = make_project()
    command("run", project, *(f"--allocate={each}" for each in HUNDRED_USDC))
    monkeypatch.setenv("AGENT_SDK_DISABLE_PLUGINS", "limits")
    assert "no active plugin enforces" in command("run", project, status=2).stderr
