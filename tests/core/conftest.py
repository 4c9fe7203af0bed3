import pytest

from tests.support.toy_venue import SkippingClock, ToyPlugin


class ToyJobs:
    """One session on the toy venue, job after job."""

    def __init__(self, make_agent, **options):
        self.plugin = ToyPlugin()
        self.network = self.plugin.network
        self.clock = SkippingClock()
        self._make_agent = make_agent
        self._plugins = {"toy": self.plugin} | options.pop("plugins", {})
        self.agent = self._start(**options)

    def _start(self, **options):
        config = {"DISABLE_PLUGINS": "all"}
        return self._make_agent(plugins=self._plugins, clock=self.clock, config=config, **options)

    def next_job(self, previous="succeeded"):
        self.agent = self._start(session_id=self.agent.sessionId, previous=previous)

    def pay(self, *arguments, **options):
        return self.agent.toy.pay(*arguments, **options)

    @property
    def road(self):
        return self.agent.job.runtime.road


@pytest.fixture
def make_toy(make_agent):
    return lambda **options: ToyJobs(make_agent, **options)


@pytest.fixture
def toy(make_toy):
    return make_toy()
