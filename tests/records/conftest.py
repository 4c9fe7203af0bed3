import subprocess
import sys
from textwrap import dedent

import pytest

from tests.support.toy_venue import SkippingClock, ToyPlugin


@pytest.fixture
def venue():
    return ToyPlugin()


@pytest.fixture
def toy_job(make_agent, venue):
    """Starts a job that can pay on the toy venue."""
    return lambda **options: make_agent(plugins={"toy": venue}, clock=SkippingClock(), **options)


@pytest.fixture
def spawn(child_environment):
    """Starts Python on a script, and returns once that has printed a line."""
    started = []

    def start(script, *arguments):
        process = subprocess.Popen(
            [sys.executable, "-c", dedent(script), *map(str, arguments)],
            env=child_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        started.append(process)
        assert process.stdout.readline()
        return process

    yield start
    for process in started:
        with process:
            process.kill()
