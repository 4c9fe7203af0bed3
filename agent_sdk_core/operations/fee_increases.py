"""Reserves the additional fee of a replacement attempt, in the commit that records it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from agent_sdk_core.errors import AgentError, as_agent_error
from agent_sdk_core.operations.commit import Commit, operation_event
from agent_sdk_core.operations.model import Attempt, FeeIncrease, Leg, Operation

if TYPE_CHECKING:
    from agent_sdk_core.runtime import Runtime


class FeeIncreaseReviewer:
    """Charges a fee increase to the running session, the only one whose limits it can check."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._alerted_ids: set[str] = set()
        # The operations whose lock a request of this job has waited for.
        self.awaited_ids: set[str] = set()

    def review_replacements(self, proposals: Sequence[tuple[Leg, Attempt]]) -> list[Attempt | None]:
        """Each attempt with its payer and reservations, or None if it must be discarded."""
        session_id = self._runtime.session.id
        has_foreign = any(leg.operation.session_id != session_id for leg, _ in proposals)
        own_nonces = self._get_highest_own_nonces() if has_foreign else {}
        reviewed: list[Attempt | None] = []
        for leg, attempt in proposals:
            operation, step, increase = leg.operation, leg.step, attempt.fee_increase
            is_payer = (
                operation.session_id == session_id
                or operation.id in self.awaited_ids
                or own_nonces.get(step.lane, 0) > (step.sequence or 0)
            )
            if increase and is_payer:
                increase = self._review_increase(operation, increase)
                reviewed.append(replace(attempt, fee_increase=increase) if increase else None)
            else:
                reviewed.append(None if increase and increase.net_amount else attempt)
        return reviewed

    def _review_increase(self, operation: Operation, increase: FeeIncrease) -> FeeIncrease | None:
        runtime = self._runtime
        try:
            results = runtime.call_hook(
                "review_fee_increase", operation=operation, increase=increase
            )
        except Exception as error:
            self.alert_refusal(operation, as_agent_error(error))
            return None
        reservations = tuple(reservation for result in results for reservation in result)
        return replace(increase, session_id=runtime.session.id, reservations=reservations)

    def _get_highest_own_nonces(self) -> dict[str | None, int]:
        """By nonce scope, the highest nonce of this session's unconfirmed steps."""
        nonces: dict[str | None, int] = {}
        for operation in self._runtime.journal.open_operations():
            for step in operation.steps:
                if step.status in ("unknown", "pending"):
                    nonces[step.lane] = max(nonces.get(step.lane, 0), step.sequence or 0)
        return nonces

    def alert_refusal(self, operation: Operation, error: AgentError) -> None:
        """Report, once for each job, that the operation keeps its earlier attempt."""
        if operation.id not in self._alerted_ids:
            self._alerted_ids.add(operation.id)
            text = (
                f"Operation {operation.id} keeps its current fee ({operation.summary}), because "
                f"the fee of a replacement could not be reserved. {error.message}"
            )
            self._runtime.emit(operation_event("stuck", text, operation))
            self._runtime.log(text, error=True)


def reserve_fee_increase(commit: Commit, attempt: Attempt) -> bool:
    """Check the attempt's reservations in `commit`. Returns False if its review is outdated.

    Raises `RefusedError` if one exceeds its cap.
    """
    increase = attempt.fee_increase
    if increase is None or increase.session_id is None:
        return True
    if any(each.is_outdated and each.is_outdated() for each in increase.reservations):
        return False
    commit.budget.check_additional(increase.reservations, increase.session_id)
    return True
