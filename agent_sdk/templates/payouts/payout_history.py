"""Finds the rows that repeat an earlier payment in a way that their idempotency keys miss."""

import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase

from payout_file import KEY_PREFIX, Payout, RowError

from agent_sdk import AgentContext
from agent_sdk_core import OperationInfo

# Saving a file in another encoding changes non-ASCII characters, or replaces them with "?".
_ENCODING_DEPENDENT = re.compile(r"[^ -~]|\?")
# The letter before such characters is included, as it may be the base of a decomposed accent.
_WILDCARD_PART = re.compile(r"[a-z]?(?: ?[^ -~])+ ?|[][*?]")


def get_family(network: str) -> str:
    return network.partition(":")[0].strip().lower()


def find_repeated_payouts(agent: AgentContext, payouts: list[Payout]) -> Iterator[RowError]:
    used_keys = set(agent.list_idempotency_keys(KEY_PREFIX).unwrap())
    new_payouts = []
    for payout in payouts:
        earlier = agent.operation(payout.key).unwrap() if payout.key in used_keys else None
        if earlier is None or _has_paid_nothing(earlier):
            new_payouts.append(payout)
        # A key is checked within one wallet, and Solana and the EVM chains have one each.
        elif get_family(earlier.network) != get_family(payout.network):
            yield RowError(payout.line, f"Its id belongs to another payment ({earlier.summary}).")
    removed_ids = [key.removeprefix(KEY_PREFIX) for key in used_keys - {p.key for p in payouts}]
    ids_by_group = _group_ids(agent, payouts, removed_ids) if new_payouts else {}
    for payout in new_payouts:
        others = ids_by_group.get((_get_digits(payout.id), payout.address.lower()), ())
        if other := next((each for each in others if _may_be_same_id(payout.id, each)), None):
            yield RowError(
                payout.line,
                f"The id {payout.id!r} may be {other!r} in another encoding, and has the same "
                "recipient. If it is the same payment, restore its id or remove the row. If it is "
                "a new payment, add a number to its id.",
            )
        elif re.search("[?\ufffd]", payout.id):
            yield RowError(
                payout.line,
                f"The id {payout.id!r} has a replacement character, so an encoding has damaged "
                "it. Restore the original id.",
            )


def _has_paid_nothing(operation: OperationInfo) -> bool:
    return bool(operation.error) and operation.final


def _group_ids(
    agent: AgentContext, payouts: list[Payout], removed_ids: list[str]
) -> dict[tuple[str, str], list[str]]:
    """Ids by their digits and recipient, for the digits of any encoding-dependent id."""
    all_ids = [*removed_ids, *(payout.id for payout in payouts)]
    relevant_digits = {_get_digits(each) for each in all_ids if _ENCODING_DEPENDENT.search(each)}
    groups = defaultdict(list)
    for payout in payouts:
        if (digits := _get_digits(payout.id)) in relevant_digits:
            groups[digits, payout.address.lower()].append(payout.id)
    for removed_id in sorted(removed_ids):
        if (digits := _get_digits(removed_id)) not in relevant_digits:
            continue
        operation = agent.operation(KEY_PREFIX + removed_id).unwrap()
        if operation.status == "rejected" or not _has_paid_nothing(operation):
            # One word of the summary is the recipient.
            for word in operation.summary.lower().split():
                groups[digits, word].append(removed_id)
    return groups


def _get_digits(payout_id: str) -> str:
    return re.sub("[^0-9]", "", payout_id)


def _may_be_same_id(first: str, second: str) -> bool:
    """Whether two ids match, with a wildcard for each encoding-dependent part of one of them."""
    return first != second and any(
        fnmatchcase(other, _WILDCARD_PART.sub("*", one))
        for one, other in ((first, second), (second, first))
        if _ENCODING_DEPENDENT.search(one)
    )
