"""Which events are worth a person's attention, and how often."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from agent_sdk.alerts.delivery import send
from agent_sdk_core import Event, Services, format_units, printable, redact

WINDOW_SECONDS = 3600
PER_SESSION_AND_KIND = 5
PER_MODE = 60
# Gas is low when it would not pay this many more fees like the job's dearest.
FEES_IN_HAND = 10
MAX_BODY_CHARACTERS = 1500

_OPERATION_KINDS = {
    "suggested": "A payment waits for approval",
    "refusal": "A payment was refused",
    "refused": "An operation failed",
    "failed": "An operation failed",
    "stuck": "An operation is stuck",
    "corrected": "An operation changed its outcome",
}
# These lines come with an event of their own.
_ECHOES = re.compile(
    r"The job failed: |Operation \S+ (changed its outcome\.|keeps its current fee)|"
    r"New payments are refused until "
)


class Alert(NamedTuple):
    kind: str
    text: str
    # What makes two alerts of a kind the same news.
    identity: str


def watch(services: Services, event: Event) -> None:
    session = services.session
    for alert in _alerts(services, event):
        if (footnote := _admit(services, alert)) is not None:
            title = f"{session.mode.upper()} session {session.id} of {session.agent}: {alert.kind}"
            body = printable(redact(alert.text))[:MAX_BODY_CHARACTERS] or alert.kind
            send(services.config, redact(title), body + footnote)


def _alerts(services: Services, event: Event) -> Iterator[Alert]:
    if event.topic == "log":
        if event.name == "error" and not _ECHOES.match(event.text):
            yield Alert("An error was logged", event.text, event.text)
    elif event.topic == "job":
        if event.name != "succeeded":
            text = f"Job {services.job.id} {event.name}. {event.text}"
            yield Alert("A job failed", text, event.text)
        if services.session.mode == "live":
            yield from _low_gas(services)
    elif kind := _OPERATION_KINDS.get(event.name):
        # One alert for all that a job holds, and one for each operation that is stuck or corrected.
        identity = {"suggested": services.job.id}.get(event.name, event.text)
        if event.name in ("stuck", "corrected"):
            identity = event.facts["operation_id"]
        yield Alert(kind, event.text, identity)


def _low_gas(services: Services) -> Iterator[Alert]:
    fees = [change for _, change in services.operations.history(this_job=True) if change.is_gas]
    dearest = {fee.token.asset.network: fee for fee in sorted(fees, key=lambda fee: fee.amount)}
    for network, fee in dearest.items():
        left = int(services.capability("balance")(network).unwrap().available)
        if left < FEES_IN_HAND * fee.amount:
            text = (
                f"The session has {format_units(left, fee.token.decimals)} {fee.token.symbol} left "
                f"on {network}, enough for {left // fee.amount} more fees like its last. "
                f"Fund {services.address(network)}, or raise the allocation."
            )
            yield Alert("Gas is low", text, network)


def _admit(services: Services, alert: Alert) -> str | None:
    """Count an alert and return its footnote, or None if it is one too many for the hour."""
    state, session, now = services.state, services.session, services.clock.now()
    mark = hashlib.sha256(f"{session.uid}/{alert.kind}/{alert.identity}".encode()).hexdigest()[:16]
    # Each mode has its own budget, so that paper sessions cannot drown out live ones.
    budgets = {(session.uid, alert.kind): PER_SESSION_AND_KIND, ("modes", session.mode): PER_MODE}

    def with_this_one() -> dict[tuple[str, str], dict[str, float]] | None:
        counted = {}
        for place, limit in budgets.items():
            stored = json.loads(entry.value) if (entry := state.get(*place)) else {}
            recent = {each: at for each, at in stored.items() if abs(now - at) < WINDOW_SECONDS}
            if mark in recent or len(recent) >= limit:
                return None
            counted[place] = recent | {mark: now}
        return counted

    # A flood is turned away without taking the store's write lock.
    if with_this_one() is None:
        return None
    with state.transaction():
        if (counted := with_this_one()) is None:
            return None
        for place, recent in counted.items():
            state.set(*place, json.dumps(recent).encode())
    if any(len(counted[place]) == limit for place, limit in budgets.items()):
        return "\n\nMore alerts like this are held back for up to an hour. The log has everything."
    return ""
