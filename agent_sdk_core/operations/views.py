"""An operation as agents, commands and pages see it: no signed bytes."""

from typing import TYPE_CHECKING, Any

from agent_sdk_core.models import Result, iso_time
from agent_sdk_core.operations.model import Operation

if TYPE_CHECKING:
    from agent_sdk_core.operations.road import Road


class OperationInfo(Result):
    """`result` is the data that the call which made the operation would return now."""

    id: str
    kind: str
    status: str
    final: bool
    summary: str
    network: str
    idempotencyKey: str | None
    message: str | None
    tx_hash: str | None
    createdAt: str
    error: str | None
    result: Any = None


def describe(road: Road, operation: Operation) -> OperationInfo:
    try:
        result = road.result(operation)
    except Exception:
        # A missing or faulty plugin must not hide the journal.
        result = None
    failure, rejection = operation.failure, operation.rejection
    rejection_message = rejection.message if rejection else None
    return OperationInfo(
        id=operation.id,
        kind=operation.kind,
        status=operation.status,
        final=not operation.is_watched,
        summary=operation.summary,
        network=operation.network,
        idempotencyKey=operation.key,
        message=operation.message,
        tx_hash=operation.reference,
        createdAt=iso_time(operation.created_at),
        error=f"{failure.phrase}: {failure.message}" if failure else rejection_message,
        result=result,
    )
