from contextlib import ExitStack

import pytest

from agent_sdk.home import Home
from agent_sdk_memory.stores import Store
from agent_sdk_memory.testing import MemoryBackendContract


class TestBundledBackends(MemoryBackendContract):
    @pytest.fixture
    def connect(self, each_store):
        with ExitStack() as jobs:
            yield lambda: Store(jobs.enter_context(Home().detached()).services("memory")).backend

    @pytest.fixture
    def backend(self, connect):
        return connect()

    @pytest.fixture
    def other_client(self, connect):
        return connect()
