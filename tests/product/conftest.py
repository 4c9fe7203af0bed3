import pytest

from tests.support.installs import build_wheel
from tests.support.paths import ROOT


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return build_wheel(ROOT, tmp_path_factory.mktemp("wheel"))
