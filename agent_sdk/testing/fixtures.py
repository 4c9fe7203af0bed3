"""The fixtures. No entry point names them, so they cost other test suites nothing."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest

from agent_sdk.testing.sandboxes import Sandbox


@pytest.fixture
def make_sandbox(request: pytest.FixtureRequest) -> Iterator[Callable[..., Sandbox]]:
    """Takes the arguments of `Sandbox`. The default agent is the nearest main.py above the test."""
    folders = [
        each for each in request.path.parents if each.is_relative_to(request.config.rootpath)
    ]
    nearest = next((each for each in folders if (each / "main.py").is_file()), None)
    with ExitStack() as made:
        yield lambda path=nearest, **options: made.enter_context(Sandbox(path, **options))


@pytest.fixture
def sandbox(make_sandbox: Callable[..., Sandbox]) -> Sandbox:
    """The agent on paper, with its default settings."""
    return make_sandbox()
