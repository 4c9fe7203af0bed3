"""The test kit. Put `pytest_plugins = ["agent_sdk.testing"]` in a test file or conftest.py.

PYTEST_DONT_REWRITE: so that pytest does not warn when this is imported before that line.
"""

import pytest

from agent_sdk.testing.faults import Crash
from agent_sdk.testing.fixtures import make_sandbox, sandbox
from agent_sdk.testing.sandboxes import Sandbox

pytest.register_assert_rewrite("agent_sdk.testing.operations", "agent_sdk.testing.signers")

__all__ = ["Crash", "Sandbox", "make_sandbox", "sandbox"]
