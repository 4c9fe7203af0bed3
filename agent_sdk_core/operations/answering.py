"""One caller's requests, from their tickets to a result or an error for each."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from agent_sdk_core.errors import AgentError, OutcomeUnknownError, UnavailableError, as_agent_error
from agent_sdk_core.operations.commit import Ticket
from agent_sdk_core.operations.driver import Driver, is_answerable, is_submitted
from agent_sdk_core.operations.model import Operation
from agent_sdk_core.operations.retrying import rejoin
from agent_sdk_core.operations.signing import not_sent

if TYPE_CHECKING:
    from agent_sdk_core.runtime import Runtime

REPLAYS_LOGGED = 3


class _UnreadableError(OutcomeUnknownError):
    """A kind failed to describe its operation, so the caller has not been told the outcome."""


def result_of(runtime: Runtime, operation: Operation, *, replayed: bool) -> Any:
    update: dict[str, Any] = {"replayed": replayed, "operationId": operation.id}
    if operation.hold:
        update |= {"status": "suggested", "suggested": True, "suggestionId": operation.id}
    return runtime.kind(operation.kind).result(operation).model_copy(update=update)


class Answering:
    """The tickets of one call."""

    def __init__(
        self, runtime: Runtime, driver: Driver, tickets: Sequence[Ticket], *, wait: bool
    ) -> None:
        self._runtime = runtime
        self._driver = driver
        self._tickets = tickets
        self._wait = wait
        self._until = is_answerable if wait else is_submitted

    def carry_out(
        self, timeout: float, progress: Callable[[int], None] | None, *, whole: bool
    ) -> None:
        new = [ticket for ticket in self._tickets if not ticket.replayed]
        if whole and (failure := next(filter(None, (t.operation.failure for t in new)), None)):
            for ticket in new:
                if not ticket.operation.ended:
                    ticket.operation = ticket.operation.stop("failed", not_sent(failure.as_error()))
            return
        if joined := [ticket for ticket in self._tickets if ticket.replayed]:
            rejoin(self._runtime, self._driver, joined, timeout if self._wait else 0)
        fault = None
        try:
            self._driver.drive(self._tickets, self._until, timeout, whole=whole, progress=progress)
        except Exception as error:
            fault = as_agent_error(error)
            self._runtime.log(f"An operation was cut short. {fault}", error=True, debug=True)
        self._end_unrecorded(fault)
        if fault and fault.code == "commit_unknown":
            with suppress(AgentError):
                self._driver.drive(self._tickets, self._until, timeout)

    def _end_unrecorded(self, fault: AgentError | None) -> None:
        """Whatever went wrong, call nothing failed that may have been recorded."""
        for ticket in self._tickets:
            operation = ticket.operation
            if operation.revision or operation.ended:
                continue
            if fault is None or fault.code != "commit_unknown":
                ticket.operation = operation.stop("failed", fault or _busy_error(operation))
                continue
            # The commit's reply was lost, so it may have gone through.
            try:
                stored = self._runtime.journal.load(operation.id)
            except AgentError:
                raise OutcomeUnknownError(
                    f"{fault.message} It may be recorded. Ask again with the same request.",
                    operation_id=operation.id,
                ) from None
            ticket.operation = stored or operation.stop("failed", fault)

    def answers(self) -> list[Any]:
        self._log_replays()
        answers = {ticket: self._answer(ticket) for ticket in self._tickets}
        told = [t for t, answer in answers.items() if not isinstance(answer, _UnreadableError)]
        errors = {t: answer for t, answer in answers.items() if isinstance(answer, AgentError)}
        released_ids = self._driver.asking.partial_lists.record_call(self._tickets, errors)
        with suppress(AgentError):
            self._driver.asking.answered(told, waited=self._wait, released_ids=released_ids)
        return list(answers.values())

    def _log_replays(self) -> None:
        replayed = [t.operation for t in self._tickets if t.replayed and not t.refusal]
        for operation in replayed[:REPLAYS_LOGGED]:
            self._runtime.log(
                f"Not paid again: this request repeats operation {operation.id} "
                f"({operation.summary}), whose status is {operation.status}."
            )
        if more := len(replayed[REPLAYS_LOGGED:]):
            self._runtime.log(f"Not paid again: {more:,} more of the list's rows.")

    def _answer(self, ticket: Ticket) -> Any:
        operation = ticket.operation
        try:
            kind = self._runtime.kind(operation.kind)
            error = ticket.refusal or kind.error(operation, waited=self._wait)
            if error is None:
                return result_of(self._runtime, operation, replayed=ticket.replayed)
        except Exception as raised:
            error = _UnreadableError(
                f"{operation.summary}: its status is {operation.status}, but its result could not "
                f"be read. {as_agent_error(raised).message} Do not pay another way.",
                operation_id=operation.id,
            )
        if ticket.replayed:
            error.facts["replayed"] = True
        return error


def _busy_error(operation: Operation) -> AgentError:
    return UnavailableError(
        f"{operation.summary}: another operation of this wallet held the same approval for the "
        "whole wait. Nothing was signed. Try again.",
        code="busy",
    )
