"""Sequence numbers (nonces), shared through the journal by every thread and process."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agent_sdk_core.operations.model import IN_FLIGHT, Operation, Step

if TYPE_CHECKING:
    from agent_sdk_core.contracts import Journal

# A node that lacks another program's transaction for this long has dropped it, and is not lagging.
GAP_TIMEOUT_SECONDS = 60


@dataclass(slots=True)
class Lane:
    """One wallet's sequence on one network. A refused step releases its number to the next."""

    highest: int | None
    released: dict[int, str]

    def next(self, floor: int) -> int:
        """The lowest free number, given that the network has used those below `floor`."""
        fresh = floor if self.highest is None else max(floor, self.highest + 1)
        return min([fresh, *(number for number in self.released if number >= floor)])

    def untouched(self) -> int:
        """The first number that no step has ever had."""
        return max([-1 if self.highest is None else self.highest, *self.released]) + 1

    def is_gap(self, number: int, operation_id: str) -> bool:
        """Whether that operation's released number holds up a later one."""
        return self.released.get(number) == operation_id and number < (self.highest or 0)


class Lanes:
    """The lanes as one commit sees them, with its own changes not yet written."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._lanes: dict[str, Lane] = {}
        self._gaps: dict[str, Iterator[int]] = {}
        self._slots: list[tuple[str, int, str, bool]] = []

    def __getitem__(self, name: str) -> Lane:
        if name not in self._lanes:
            self._lanes[name] = Lane(*self._journal.lane(name))
        return self._lanes[name]

    def allocate_nonce(self, name: str, network_nonce: int, now: float) -> int:
        """The nonce for a new step: a gap that blocks other steps, else the next free one."""
        lane = self[name]
        if network_nonce >= (lane.highest or 0):
            return lane.next(network_nonce)
        if name not in self._gaps:
            self._gaps[name] = iter(self._find_foreign_gap(name, network_nonce, now))
        return next(self._gaps[name], lane.next(network_nonce))

    def _find_foreign_gap(self, name: str, network_nonce: int, now: float) -> range:
        """The unused nonces that the journal never had, below an overdue step.

        They belonged to another program or a lost store, so nothing may ever send them again.
        """
        if self._journal.count_slots(name, network_nonce, network_nonce + 1):
            return range(0)
        blocked_nonces = [
            step.sequence or 0
            for operation in self._journal.open_operations(whole_wallet=True)
            for step in operation.steps
            if step.lane == name and step.status in IN_FLIGHT
            if abs(now - step.attempts[0].signed_at) >= GAP_TIMEOUT_SECONDS
        ]
        end = min((each for each in blocked_nonces if each > network_nonce), default=network_nonce)
        has_slots = self._journal.count_slots(name, network_nonce, end)
        return range(0) if has_slots else range(network_nonce, end)

    def is_taken_over(self, refused: Step) -> bool:
        """Whether another operation now has that step's number."""
        if refused.lane is None or refused.wanted == "cancel":
            return False
        return refused.sequence not in self[refused.lane].released

    def move(self, old: Operation, new: Operation) -> None:
        """Take and release numbers to match the steps' new statuses."""
        for index, step in enumerate(new.steps):
            if step.lane is None or step.sequence is None:
                continue
            before = old.steps[index] if index < len(old.steps) else None
            is_new = before is None or (before.lane, before.sequence) != (step.lane, step.sequence)
            release = step.status == "refused" and step.wanted != "cancel"
            was_released = before and before.status == "refused" and before.wanted != "cancel"
            if not is_new and release == bool(was_released):
                continue
            lane = self[step.lane]
            if release:
                if before and before.status in ("unknown", "waiting"):
                    lane.released[step.sequence] = new.id
                    self._slots.append((step.lane, step.sequence, new.id, True))
            elif is_new or step.sequence in lane.released:
                lane.released.pop(step.sequence, None)
                lane.highest = max(lane.highest or 0, step.sequence)
                self._slots.append((step.lane, step.sequence, new.id, False))

    def write(self) -> None:
        self._journal.set_slots(self._slots)
