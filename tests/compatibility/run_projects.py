"""Runs pytest in each project directory given as an argument, and writes `pytest.log` there.

Projects share module names such as `test_main`, so each needs its own process. Forking after one
paper transfer imports the SDK and its EVM once for all of them.
"""

import os
import sys
from contextlib import redirect_stdout
from multiprocessing import get_context
from pathlib import Path

import pytest

from agent_sdk.testing import Sandbox


def run_pytest(project_directory):
    os.chdir(project_directory)
    with Path("pytest.log").open("w", encoding="utf-8") as log, redirect_stdout(log):
        pytest.main(["-q", "--tb=short", "--disable-plugin-autoload"])


if __name__ == "__main__":
    with Sandbox() as sandbox:
        request = {"network": "ethereum:8453", "to": "0x" + "11" * 20, "amount": 1}
        sandbox.agent.transfer(request).unwrap()
    for project_directory in sys.argv[1:]:
        process = get_context("fork").Process(target=run_pytest, args=[project_directory])
        process.start()
        process.join()
