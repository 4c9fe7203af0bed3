"""What a plugin implements to report a wallet's activity where no account nonce shows it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass

type ReferenceFilter = Callable[[Collection[str]], set[str]]


@dataclass(frozen=True, slots=True)
class WalletActivity:
    """The result of reading a wallet's activity at a chain or venue."""

    # Passed to a later `get_activity`, which then ignores all activity that exists now.
    cursor: str
    # What the wallet signed and the journal lacks, such as "2 open orders". None if nothing.
    unknown: str | None = None


class ActivitySource(ABC):
    """Read before a job's first payment whose `Draft.activity_source` names it."""

    # The network whose wallet signs.
    network: str
    # Identifies the cluster or server. Cursors of different scopes are stored apart.
    scope: str

    @abstractmethod
    def get_activity(self, cursor: str | None, filter_unknown: ReferenceFilter) -> WalletActivity:
        """Read the session's wallet's activity after `cursor`, or all of it for None.

        `filter_unknown` returns the hashes or ids that are no journaled attempt's `reference`.
        Count only what the wallet signed. Raise a retryable error if the service cannot tell yet.
        """
