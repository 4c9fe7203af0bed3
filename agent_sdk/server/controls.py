"""What a person can ask of a running host. The API and the dashboard both go through here."""

import threading
import time
from typing import Annotated, Any

from fastapi import Depends, Path, Request

from agent_sdk import approvals
from agent_sdk.home import Home
from agent_sdk.hosting.housekeeping import Housekeeping
from agent_sdk.hosting.orders import Dispatcher, Order
from agent_sdk.hosting.portfolio import Portfolio
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.sessions import ensure_open, set_paused
from agent_sdk_core import InvalidRequestError, OperationInfo, RefusedError, describe, iso_time

# How old a valuation may be before a person who looks at it gets a new one.
FRESH_SECONDS = 60
CHART_POINTS = 200


class Controls:
    def __init__(self, home: Home, dispatcher: Dispatcher, housekeeping: Housekeeping) -> None:
        self.home = home
        self._dispatcher = dispatcher
        self._housekeeping = housekeeping
        # By session, the last run that a person asked for.
        self._asked: dict[int, Order] = {}
        self._asking = threading.Lock()

    def run(self, record: SessionRecord, retry: str | None = None) -> Order:
        """Queue a run: for now, or for the slot of the job `retry`."""
        ensure_open(record)
        if record.status == "paused":
            raise RefusedError(f"Session {record.id} is paused. Resume it first.", code="paused")
        if retry is None:
            return self._submit(self._run_now(record.id))
        earlier = self.home.records.jobs.find(retry, record.id)
        if earlier is None or earlier.command != "run":
            raise InvalidRequestError(
                f"Session {record.id} has no run {retry[:100]!r}.", code="unknown_job"
            )
        # A retry of a job has one id, so a second press of the button starts no second one.
        stem, _, tries = earlier.id.partition("_retry")
        job_id = f"{stem}_retry{int(tries) + 1 if tries.isdecimal() else 1}"
        return self._submit(Order(record.id, "run", job_id, earlier.scheduled_at))

    def _run_now(self, session_id: int) -> Order:
        """A second press, while the first waits or runs, is the same job."""
        with self._asking:
            order = self._asked.get(session_id)
            job = order and self.home.records.jobs.find(order.job_id, session_id)
            if order is None or (job and job.status != "running"):
                order = self._asked[session_id] = Order(session_id)
            return order

    def stop(self, record: SessionRecord, *, unwind: bool) -> Order:
        """Pause at once, so that nothing more is signed if the stop job has to wait."""
        if record.status != "paused":
            set_paused(self.home, record, paused=True)
        return self._submit(Order(record.id, "stop", unwind=unwind))

    def decide(self, record: SessionRecord, held_id: str, *, approve: bool) -> list[OperationInfo]:
        decided = approvals.decide(self.home, record, held_id, approve=approve)
        if approve:
            self._submit(Order(record.id, "settle"))
        return decided

    def _submit(self, order: Order) -> Order:
        self._dispatcher.submit(order)
        return order

    def operations(self, record: SessionRecord) -> list[OperationInfo]:
        """The open operations, as the journal has them."""
        with self.home.view(record) as runtime:
            return [describe(runtime.road, each) for each in runtime.road.open()]

    def portfolio(self, record: SessionRecord) -> dict[str, Any]:
        """The last valuation. If it is old, a new one is taken in the background."""
        portfolios = self.home.portfolios
        valued_at, document = portfolios.load(record.id) or (0, "{}")
        if abs(time.time() - valued_at) > FRESH_SECONDS:
            self._housekeeping.revalue(record.id)
        values = portfolios.values(record.id, CHART_POINTS)
        return Portfolio.model_validate_json(document).model_dump(mode="json") | {
            "valuedAt": iso_time(valued_at) if valued_at else None,
            "values": [{"time": iso_time(at), "usd": f"{usd:f}"} for at, usd in values],
        }


async def _controls(request: Request) -> Controls:
    controls: Controls = request.app.state.controls
    return controls


Host = Annotated[Controls, Depends(_controls)]


def _record(host: Host, session_id: Annotated[int, Path()]) -> SessionRecord:
    return host.home.records.sessions.get(session_id)


Record = Annotated[SessionRecord, Depends(_record)]
