"""Putting a session's allocation and limits in force, and giving them back when it has ended."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from agent_sdk.home import Home
from agent_sdk.sessions.options import folded
from agent_sdk_core import (
    AgentError,
    ConfigurationError,
    Operation,
    Policy,
    Runtime,
    UnavailableError,
)

START_WAIT_SECONDS = 120


@contextmanager
def starting_lock(home: Home) -> Iterator[None]:
    """Sessions start, change and end one at a time, so that no command undoes another."""
    if (lock := home.records.database.lock("starting", wait=START_WAIT_SECONDS)) is None:
        raise UnavailableError(
            "Another session is taking long to start or change. Try again.", code="busy"
        )
    try:
        yield
    finally:
        lock.release()


def ensure_policy_is_enforced(runtime: Runtime, policy: Policy) -> None:
    unrestricted = not (policy.limits or policy.allow or folded(policy.allocate) - {"all"})
    if not unrestricted and not runtime.plugins.implementations("review_session"):
        raise ConfigurationError(
            "This session has an allocation or limits, but no active plugin enforces them. "
            "See `agent-sdk plugins`.",
            code="missing_plugin",
        )


def review_policy(home: Home, runtime: Runtime, policy: Policy) -> None:
    ensure_policy_is_enforced(runtime, policy)
    release_stopped(home, runtime)
    runtime.call_hook("review_session", policy=policy)


def end_session(home: Home, runtime: Runtime) -> None:
    # Otherwise an update that is under way would claim the funds again after their release.
    with starting_lock(home):
        home.records.sessions.end(runtime.session)


def release_policy(home: Home, runtime: Runtime) -> None:
    """An ended session keeps its limits while something of it may still be signed."""
    if home.records.sessions.get(runtime.session.id).status != "ended":
        return
    if not any(_may_be_signed(each, runtime.clock.now()) for each in runtime.road.open()):
        runtime.call_hook("review_session", policy=None)
        home.records.sessions.mark_released(runtime.session)


def release_stopped(home: Home, runtime: Runtime) -> None:
    """Release the live sessions that ended before they could be. They may have no further job."""
    if runtime.session.mode != "live":
        return
    for record in home.records.sessions.unreleased():
        # It stays listed, so the next job tries again.
        with suppress(AgentError), home.view(record) as stopped:
            release_policy(home, stopped)


def _may_be_signed(operation: Operation, now: float) -> bool:
    limits = operation.deadline, operation.expires_at
    return (
        not operation.abandoned
        and all(limit is None or now <= limit for limit in limits)
        and any(step.signs and step.status == "waiting" for step in operation.steps)
    )
