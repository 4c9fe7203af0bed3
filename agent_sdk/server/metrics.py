"""What `/metrics` tells Prometheus. No label holds an agent's text."""

from collections.abc import Iterator
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from agent_sdk.home import Home
from agent_sdk.records.jobs import JobRecord
from agent_sdk.records.sessions import SessionRecord

BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 900)


class Metrics(Collector):
    def __init__(self, home: Home) -> None:
        self._home = home
        self._registry = registry = CollectorRegistry()
        registry.register(self)
        self._jobs = Counter(
            "agent_sdk_jobs", "Jobs that ended.", ["mode", "command", "status"], registry=registry
        )
        self._delay = Histogram(
            "agent_sdk_job_delay_seconds",
            "From a run's slot to its start.",
            buckets=BUCKETS,
            registry=registry,
        )
        self._duration = Histogram(
            "agent_sdk_job_seconds", "How long runs took.", buckets=BUCKETS, registry=registry
        )

    def observe(self, record: SessionRecord, job: JobRecord) -> None:
        self._jobs.labels(record.session.mode, job.command, job.status).inc()
        if job.command == "run":
            slot = datetime.fromisoformat(job.scheduled_at).timestamp()
            self._delay.observe(max(job.started_at - slot, 0))
            self._duration.observe((job.ended_at or job.started_at) - job.started_at)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        overview = self._home.overview
        sessions = GaugeMetricFamily("agent_sdk_sessions", "Sessions.", labels=["mode", "status"])
        for labels, number in overview.session_counts().items():
            sessions.add_metric(labels, number)
        yield sessions
        running = len(self._home.schedules.held_by_jobs())
        yield GaugeMetricFamily("agent_sdk_running_jobs", "Jobs under way.", running)
        for name, text, waiting in [
            ("agent_sdk_waiting_approvals", "Operations that wait for a person.", True),
            ("agent_sdk_open_operations", "Other operations that have not ended.", False),
        ]:
            yield GaugeMetricFamily(name, text, sum(overview.open_counts(waiting=waiting).values()))

    def text(self) -> bytes:
        return generate_latest(self._registry)
