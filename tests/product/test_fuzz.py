from tests.support.fuzz import TARGETS
from tests.support.paths import ROOT


def test_damaged_input_ends_in_a_value_or_a_clear_refusal(cli):
    lines = cli(300, program=("-m", "tests.support.fuzz"), cwd=ROOT).stdout.splitlines()
    assert [line.split()[0] for line in lines] == list(TARGETS)
