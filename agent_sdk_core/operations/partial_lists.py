"""Lists in which only some rows succeeded. Repeating one must not pay those rows again."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agent_sdk_core.errors import AgentError
from agent_sdk_core.operations.commit import Ticket
from agent_sdk_core.operations.model import Operation


@dataclass(slots=True)
class _PartialList:
    # The keyless rows that succeeded. They stay joinable while `failed_counts` is not empty.
    retained_ids: set[str]
    # The rows that returned an error and have not succeeded since: by fingerprint, and their ids.
    failed_counts: Counter[str]
    failed_ids: set[str]


class PartialLists:
    """One job's partial lists. The `record_` methods return the ids that are no longer retained."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lists: list[_PartialList] = []
        self._retryable_fingerprints: set[str] = set()

    def is_retained(self, operation_id: str) -> bool:
        return any(operation_id in each.retained_ids for each in self._lists)

    def filter_candidates(self, equals: Sequence[Operation], request_count: int) -> list[Operation]:
        """Return those of `equals`, which share a fingerprint, that `request_count` rows may join.

        A retry of only the failed rows must not join the equal rows that succeeded.
        """
        fingerprint = equals[0].fingerprint
        failed_count = max((each.failed_counts[fingerprint] for each in self._lists), default=0)
        retained_ids = [each.id for each in equals if self.is_retained(each.id)]
        excluded_ids = set(retained_ids[max(request_count - failed_count, 0) :])
        return [each for each in equals if each.id not in excluded_ids]

    def record_call(
        self, tickets: Sequence[Ticket], errors: Mapping[Ticket, AgentError]
    ) -> list[str]:
        """Record the results of one call, in which the tickets in `errors` failed."""
        succeeded = [ticket for ticket in tickets if ticket not in errors]
        if not (self._lists or (errors and succeeded)):
            return []
        with self._lock:
            for each in self._lists:
                retried = [t for t in succeeded if t.operation.id not in each.retained_ids]
                each.failed_counts -= Counter(ticket.request.fingerprint for ticket in retried)
                each.failed_ids -= {ticket.operation.id for ticket in retried}
                each.retained_ids -= {ticket.operation.id for ticket in succeeded}
            if errors:
                self._lists.append(
                    _PartialList(
                        {ticket.operation.id for ticket in succeeded if not ticket.request.key},
                        Counter(ticket.request.fingerprint for ticket in errors),
                        {ticket.operation.id for ticket in errors},
                    )
                )
                self._retryable_fingerprints -= {ticket.request.fingerprint for ticket in errors}
                self._retryable_fingerprints |= {
                    ticket.request.fingerprint
                    for ticket, error in errors.items()
                    if error.retryable
                }
            return self._remove_completed()

    def record_lookup(self, operation: Operation) -> list[str]:
        """Record that the caller has read the outcome of the ended `operation`."""
        with self._lock:
            for each in self._lists:
                if operation.id not in each.failed_ids:
                    continue
                each.failed_ids.remove(operation.id)
                if operation.took_effect:
                    each.failed_counts -= Counter([operation.fingerprint])
                elif each.failed_counts[operation.fingerprint] == 1:
                    self._retryable_fingerprints.discard(operation.fingerprint)
            return self._remove_completed()

    def record_job_success(self) -> list[str]:
        """Release each list unless a row's error told the caller to repeat the request."""
        with self._lock:
            for each in self._lists:
                if self._retryable_fingerprints.isdisjoint(each.failed_counts):
                    each.failed_counts.clear()
            return self._remove_completed()

    def _remove_completed(self) -> list[str]:
        completed = [each for each in self._lists if not each.failed_counts]
        self._lists = [each for each in self._lists if each.failed_counts and each.retained_ids]
        return [operation_id for each in completed for operation_id in each.retained_ids]
