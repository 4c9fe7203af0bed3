"""Each template, made by `init` as a user makes it, runs and passes its own tests."""

import pytest


@pytest.mark.parametrize(
    ("template", "first_run", "second_run"),
    [
        ("recurring", "Bought 0.0083", "has its purchase"),
        ("rebalancer", "3000 USDC, ethereum:42161 to ethereum:8453: success", "is in balance"),
        ("polymarket", "BUY 50 shares for 20 USD", ""),
        ("payouts", "3 paid now", "3 paid before"),
    ],
)
def test_a_template_runs_and_passes_its_tests(cli, tmp_path, template, first_run, second_run):
    cli("init", "mine", "--template", template)
    first, second = cli("run", "mine"), cli("run", "mine")
    assert first_run in first.stdout
    assert second_run in second.stdout
    assert first_run not in second.stdout
    assert "Warning" not in first.stderr
    assert " passed" in cli("-q", program=("-m", "pytest"), cwd=tmp_path / "mine").stdout


def test_the_sample_payouts_are_never_paid_live(cli):
    cli("init", "mine", "--template", "payouts")
    live = "--mode", "live", "--wallet", "env:KEY", "--allocate", "all"
    refused = cli("run", "mine", *live, env={"KEY": "5a17" * 16}, status=1)
    assert "still has sample rows" in refused.stderr
