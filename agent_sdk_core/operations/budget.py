"""Running totals of what operations hold and have moved, so a check never reads the history."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from agent_sdk_core.amounts import format_units
from agent_sdk_core.assets import Asset
from agent_sdk_core.errors import RefusedError
from agent_sdk_core.operations.model import Operation, Reservation, Step

if TYPE_CHECKING:
    from agent_sdk_core.contracts import Journal

# Amounts that age out of a window are kept by the minute; the rest in a bucket after all others.
BUCKET_SECONDS = 60
FOR_GOOD = 2**31 - 1


def moved_account(session_id: int, asset: Asset | str = "") -> str:
    """The account of a session's net change in an asset."""
    return f"moved/{session_id}/{asset}"


def bookings(operation: Operation) -> Counter[tuple[str, int]]:
    """What the operation, as it stands, adds to each bucket of each account."""
    booked: Counter[tuple[str, int]] = Counter()
    spent: Counter[Asset | None] = Counter()
    for change in operation.changes:
        booked[moved_account(operation.session_id, change.token.asset), FOR_GOOD] += change.net
        spent[change.token.asset] += max(-change.net, 0)
    all_paid_increases: Counter[Asset] = Counter()
    for step in operation.steps:
        paid_increases = _add_fee_increase_postings(booked, step, operation.session_id)
        all_paid_increases.update(paid_increases)
        if step.status != "succeeded":
            # After a reorg the step can still spend all of the operation's own reservations.
            spent.subtract(paid_increases)
    # A failure that is not final could yet be reorganised into a payment.
    may_land = operation.status != "succeeded" and (
        not operation.ended
        or any(s.is_watched and s.status != "succeeded" for s in operation.steps)
    )
    for each in operation.reservations:
        if may_land:
            booked[each.account, FOR_GOOD] += max(each.amount - spent[each.asset], 0)
        elif operation.took_effect or operation.changes:
            signed = (a.signed_at for step in operation.steps for a in step.attempts)
            minute = int(max(signed, default=operation.created_at) // BUCKET_SECONDS)
            stays = each.kept if operation.took_effect else each.wasted
            booked[each.account, minute if each.window else FOR_GOOD] += stays
            if each.asset and operation.is_watched:
                paid_fee = sum(step.get_paid_fee(each.asset) for step in operation.steps)
                unpaid_fee = each.max_fee - paid_fee + all_paid_increases[each.asset]
                booked[each.account, FOR_GOOD] += max(unpaid_fee, 0)
    return booked


def _add_fee_increase_postings(
    postings: Counter[tuple[str, int]], step: Step, owner_id: int
) -> Counter[Asset]:
    """Post the step's fee increases to their payers. Returns how much of them was paid."""
    paid_amounts: Counter[Asset] = Counter()
    is_open = step.status != "succeeded" and (step.is_watched or step.status == "waiting")
    for attempt in step.attempts:
        increase = attempt.fee_increase
        if increase is None or increase.session_id is None:
            continue
        paid_amount = increase.get_paid_amount(step)
        paid_amounts[increase.asset] += paid_amount
        postings[moved_account(owner_id, increase.asset), FOR_GOOD] += paid_amount
        postings[moved_account(increase.session_id, increase.asset), FOR_GOOD] -= paid_amount
        for each in increase.reservations:
            if is_open:
                postings[each.account, FOR_GOOD] += each.amount - (paid_amount if each.asset else 0)
            elif step.changes:
                bucket = int(attempt.signed_at // BUCKET_SECONDS) if each.window else FOR_GOOD
                is_success = step.status == "succeeded"
                postings[each.account, bucket] += each.kept if is_success else each.wasted
                if step.is_watched:
                    postings[each.account, FOR_GOOD] += max(each.max_fee - paid_amount, 0)
    return paid_amounts


class Budget:
    """The accounts as one commit sees them, with its own changes not yet written."""

    def __init__(self, journal: Journal, now: float) -> None:
        self._journal = journal
        self._now = now
        self._bucket = int(now // BUCKET_SECONDS)
        self._stored: dict[tuple[str, int], int] = {}
        self._deltas: dict[str, Counter[int]] = {}

    def used(self, reservation: Reservation, session_id: int) -> int:
        """What is in use of a reservation's account."""
        window = reservation.window
        since = int((self._now - window) // BUCKET_SECONDS) if window else 0
        used = self._total(reservation.account, since)
        if reservation.asset:
            used -= self._total(moved_account(session_id, reservation.asset), 0)
        return used

    def rewind_buckets(self) -> None:
        """Let what was booked while the clock was ahead leave its window as if booked now.

        The buckets stay, so they count again if it is the current time that is wrong.
        """
        self._journal.rewind_buckets(self._bucket)

    def _total(self, account: str, since: int) -> int:
        if (account, since) not in self._stored:
            self._stored[account, since] = self._journal.total(account, since, self._bucket)
        unwritten = self._deltas.get(account, {}).items()
        return self._stored[account, since] + sum(n for bucket, n in unwritten if bucket >= since)

    def check(self, old: Operation, new: Operation) -> None:
        """Refuse `new` if its reservations, in place of those of `old`, pass a cap."""
        if not new.reservations:
            return
        before, after = bookings(old), bookings(new)
        for each in new.reservations:
            held = each.account, FOR_GOOD
            others = self.used(each, new.session_id) - before[held]
            if others + after[held] > each.cap:
                raise _build_refusal(each, others)

    def check_additional(self, reservations: Iterable[Reservation], session_id: int) -> None:
        """Refuse reservations of `session_id` that exceed a cap when added to all existing ones."""
        for each in reservations:
            if each.amount and (used := self.used(each, session_id)) + each.amount > each.cap:
                raise _build_refusal(each, used)

    def move(self, old: Operation, new: Operation) -> None:
        change = bookings(new)
        change.subtract(bookings(old))
        for (account, bucket), amount in change.items():
            self._deltas.setdefault(account, Counter())[bucket] += amount

    def write(self) -> None:
        for account, buckets in self._deltas.items():
            for bucket, amount in buckets.items():
                if amount:
                    self._journal.book(account, bucket, amount)


def _build_refusal(reservation: Reservation, used: int) -> RefusedError:
    used_text = format_units(used, reservation.decimals, reservation.multiplier)
    return RefusedError(reservation.refusal.replace("{used}", used_text), code="over_limit")
