"""The payouts template, on paper, as its file is edited between runs."""

import sys
import unicodedata
from unittest import mock

import pytest

from agent_sdk import AgentError, approvals
from agent_sdk.cli.init import TEMPLATES
from agent_sdk.testing import Sandbox
from agent_sdk.testing.faults import Crash

BASE = "ethereum:8453"
ADDRESSES = {
    "ANN": "0x70997970C51812dc3A010C7d01b50e0d17dc79C8",
    "BOB": "0x3C44CdDdB6a900fa2b585dd299e03d12FA4293BC",
}
HEADER = "id,address,amount,network"


class PayoutsAgent:
    def __init__(self, sandbox, path):
        self.sandbox, self.path = sandbox, path

    def write_rows(self, *rows):
        text = "\n".join([HEADER, *rows])
        for name, address in ADDRESSES.items():
            text = text.replace(name, address)
        self.path.write_text(text, encoding="utf-8")

    def run_rows(self, *rows, expected_status="succeeded"):
        self.write_rows(*rows)
        assert self.sandbox.run(check=False).status == expected_status, self.sandbox.errors

    def get_balances(self):
        return [self.sandbox.balance(BASE, "USDC", address) for address in ADDRESSES.values()]

    def list_suggestion_ids(self):
        return [each.id for each in self.sandbox.operations if each.status == "suggested"]


@pytest.fixture
def payouts(request, tmp_path, monkeypatch):
    """The template in the execution mode that the test names, by default auto."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    path, execution_mode = tmp_path / "list.csv", getattr(request, "param", "auto")
    options = {"settings": {"file": str(path)}, "execution_mode": execution_mode}
    with Sandbox(TEMPLATES / "payouts", limits=["per-operation=5000"], **options) as sandbox:
        yield PayoutsAgent(sandbox, path)


manual_mode = pytest.mark.parametrize("payouts", ["manual"], indirect=True)


@manual_mode
@pytest.mark.parametrize(
    ("edited_rows", "expected_status", "expected_balances"),
    [
        (["2,BOB,20"], "succeeded", [0, 20]),
        ([], "succeeded", [0, 0]),
        (["1,ANN,1", "2,BOB,20"], "succeeded", [1, 20]),
        (["1,BOB,10", "2,BOB,20"], "succeeded", [0, 30]),
        (["1,ANN,10,ethereum:10", f"2,BOB,20,{BASE}"], "succeeded", [0, 20]),
        ([f"1,{'9' * 43},10,solana", f"2,BOB,20,{BASE}"], "succeeded", [0, 20]),
        (["1,0x12,10", "2,BOB,20"], "failed", [0, 0]),
        (["1,ANN,10", "2,BOB,20", "Total,,3"], "failed", [0, 0]),
        (['1,ANN,"10'], "failed", [0, 0]),
    ],
    ids=str,
)
def test_approval_pays_only_the_current_version_of_each_row(
    payouts, edited_rows, expected_status, expected_balances
):
    payouts.run_rows("1,ANN,10", "2,BOB,20")
    payouts.run_rows(*edited_rows, expected_status=expected_status)
    payouts.sandbox.approve()
    assert payouts.get_balances() == expected_balances


@manual_mode
def test_unchanged_row_keeps_its_suggestion_and_a_restored_row_is_suggested_again(payouts):
    payouts.run_rows("1,ANN,10", "2,BOB,20")
    first_id, _ = payouts.list_suggestion_ids()
    payouts.run_rows("1,ANN,10")
    assert payouts.list_suggestion_ids() == [first_id]
    payouts.run_rows("2,BOB,20", "1,ANN,10")
    payouts.sandbox.approve()
    assert payouts.get_balances() == [10, 20]


@manual_mode
def test_rejected_row_is_skipped_until_it_is_corrected(payouts):
    payouts.run_rows("zoë-1,ANN,900")
    payouts.sandbox.reject()
    payouts.run_rows("zoë-1,ANN,900", "2,BOB,20")
    assert payouts.sandbox.logs[-1] == "1 waiting for approval, 1 rejected"
    payouts.sandbox.approve()
    assert payouts.get_balances() == [0, 20]
    payouts.run_rows("zoÃ«-1,ANN,900", expected_status="failed")
    payouts.run_rows("zoë-1,ANN,90", "2,BOB,20")
    payouts.sandbox.approve()
    assert payouts.get_balances() == [90, 20]


def list_reencodings(text):
    """`text` as it is saved after it was opened in, or converted to, a legacy encoding."""
    for form in ("NFC", "NFD"):
        content = unicodedata.normalize(form, text).encode()
        for encoding in ("cp1252", "latin-1", "mac_roman", "cp1251", "cp437", "cp932", "gbk"):
            once = content.decode(encoding, errors="replace")
            yield from (once, once.encode().decode(encoding, errors="replace"))
    yield text.encode("ascii", errors="replace").decode()


@pytest.mark.parametrize(
    "payout_id", ["müller-1", "Straße 7", "françois", "voilà-2", "счёт-3", "张三-4", "Łukasz-5"]
)
def test_reencoded_id_is_never_paid_again(payouts, payout_id):
    payouts.run_rows(f"{payout_id},ANN,10")
    for reencoded in sorted(set(list_reencodings(payout_id))):
        payouts.run_rows(f'"{reencoded}",ANN,10', expected_status="failed")
    payouts.run_rows(f"{payout_id},ANN,10")
    assert payouts.get_balances() == [10, 0]


@pytest.mark.parametrize(
    ("paid_id", "other_spelling"),
    [("mã¼ller-1", "müller-1"), ("m?ller-1", "müller-1"), ("łukasz-1", "Lukasz-1")],
)
def test_key_paid_by_version_0_1_0_is_not_paid_again(payouts, paid_id, other_spelling):
    request = {"network": BASE, "token": "USDC", "to": ADDRESSES["ANN"], "amountFormatted": 10}
    payouts.sandbox.run(
        lambda agent: agent.transfer([request | {"idempotencyKey": f"payout/{paid_id}"}])
    )
    payouts.run_rows(f"{other_spelling},ANN,10", expected_status="failed")
    assert f"may be {paid_id!r} in another encoding" in payouts.sandbox.errors[0]
    payouts.run_rows(f"{paid_id},ANN,10", f"{other_spelling},ANN,10", expected_status="failed")
    payouts.run_rows(f"{paid_id},ANN,10")
    assert payouts.sandbox.logs[-1] == "1 paid before"
    assert payouts.get_balances() == [10, 0]


def test_distinct_non_ascii_ids_are_paid(payouts):
    payouts.run_rows("张三-1,ANN,1", "müller-jan,ANN,2")
    payouts.run_rows("李四-1,BOB,4", "张三-2,ANN,8", "müller-feb,ANN,16")
    assert payouts.get_balances() == [27, 4]


def test_all_invalid_rows_are_reported_in_one_run(payouts):
    rows = [",ANN,1", "3,0x12,1", "4,ANN,one", "5,ANN,0.0000001", "6,BOB,1", "6,BOB,1", ",BOB,1"]
    payouts.run_rows(*(f"{row},{BASE}" for row in rows), "9,ANN,1,base", expected_status="failed")
    *row_errors, summary = payouts.sandbox.errors
    assert [error.partition(":")[0].removeprefix("list.csv, ") for error in row_errors] == [
        "lines 2, 8",
        *(f"line {line}" for line in (3, 4, 5, 7, 9)),
    ]
    assert "Did you mean 'ethereum:8453'?" in row_errors[-1]
    assert "7 invalid row(s)" in summary
    assert payouts.sandbox.operations == []


def test_all_changed_paid_rows_are_reported_in_one_run(payouts):
    payouts.run_rows("1,ANN,10", "2,BOB,20")
    payouts.run_rows("1,ANN,11", "3,ANN,1", "2,BOB,21", expected_status="failed")
    locations = [error.partition(":")[0] for error in payouts.sandbox.errors[:-1]]
    assert locations == ["list.csv, line 2", "list.csv, line 4"]
    assert payouts.get_balances() == [10, 20]


def assert_approval_is_refused(payouts):
    home = payouts.sandbox.home
    suggestion_ids = payouts.list_suggestion_ids()
    with pytest.raises(AgentError, match=r"list\.csv") as raised:
        payouts.sandbox.approve()
    assert raised.value.code == "input_changed"
    # The dashboard records a decision without starting a job.
    with pytest.raises(AgentError, match="agent-sdk run --session 1"):
        approvals.decide(home, home.records.sessions.get(1), suggestion_ids[0], approve=True)
    assert (payouts.list_suggestion_ids(), payouts.get_balances()) == (suggestion_ids, [0, 0])


@manual_mode
@pytest.mark.parametrize(
    ("edited_rows", "expected_balances"), [([], [10, 0]), (["2,BOB,2,"], [10, 2])]
)
def test_approval_after_an_edit_needs_a_run(payouts, edited_rows, expected_balances):
    payouts.run_rows("1,ANN,10,", "2,BOB,20,")
    payouts.write_rows("1,ANN,10,", *edited_rows)
    assert_approval_is_refused(payouts)
    payouts.sandbox.run()
    payouts.sandbox.approve()
    assert payouts.get_balances() == expected_balances


@manual_mode
def test_approval_is_refused_after_a_changed_setting_or_a_deleted_file(payouts):
    payouts.run_rows("1,ANN,10,")
    payouts.sandbox.set_settings(token="USDT")
    assert_approval_is_refused(payouts)
    payouts.sandbox.set_settings(token="USDC")
    payouts.path.unlink()
    assert_approval_is_refused(payouts)
    assert [each.status for each in payouts.sandbox.reject()] == ["rejected"]


@manual_mode
def test_failed_run_does_not_confirm_an_edit(payouts):
    payouts.run_rows("1,ANN,10", "2,BOB,20")
    payouts.run_rows("1,ANN,5001", "2,BOB,20", expected_status="failed")
    assert len(payouts.list_suggestion_ids()) == 1
    assert_approval_is_refused(payouts)


@manual_mode
def test_interrupted_run_confirms_only_an_unchanged_file(payouts):
    def run_until_killed():
        with mock.patch("agent_sdk.jobs._call_author", side_effect=Crash):
            assert payouts.sandbox.run(check=False).status == "interrupted"

    payouts.run_rows("1,ANN,10,", "2,BOB,20,")
    payouts.write_rows("1,ANN,10,")
    run_until_killed()
    assert_approval_is_refused(payouts)
    payouts.sandbox.run()
    run_until_killed()
    payouts.sandbox.approve()
    assert payouts.get_balances() == [10, 0]
