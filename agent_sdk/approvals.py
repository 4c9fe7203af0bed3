"""Operations that wait for a person: what they would do, in plain words, and the decision."""

from collections.abc import Sequence
from contextlib import suppress

from agent_sdk.home import Home
from agent_sdk.input_files import ensure_inputs_unchanged
from agent_sdk.jobs import SessionBusyError, settling
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.sessions import release_policy
from agent_sdk_core import (
    AgentError,
    Asset,
    Flow,
    InvalidRequestError,
    Operation,
    OperationInfo,
    RefusedError,
    Result,
    Runtime,
    describe,
    iso_time,
    printable,
)

# How long an approval waits for a running job to end, before it leaves the work to the next.
LEASE_WAIT_SECONDS = 30
# Token contracts spell "unlimited" in several ways, all above this.
UNLIMITED = 2**128


class HeldOperation(Result):
    """One operation of a suggestion. Its text may come from strangers: escape it in a page."""

    id: str
    summary: str
    message: str | None
    leaves: list[str]
    comesBack: list[str]
    fees: list[str]
    # Why `leaves` may be incomplete.
    unknown: str | None
    expiresAt: str | None


class Suggestion(Result):
    """What one decision covers: one operation, or all the rows of a list."""

    id: str
    sessionId: int
    agent: str
    mode: str
    createdAt: str
    operations: list[HeldOperation]


def suggestions(home: Home, record: SessionRecord) -> list[Suggestion]:
    """What waits for a decision in a session, oldest first."""
    with home.view(record) as runtime:
        now = runtime.clock.now()
        held = [
            each
            for each in runtime.road.open()
            if each.hold == "suggested" and (each.expires_at is None or now <= each.expires_at)
        ]
        lists: dict[str, list[Operation]] = {}
        for each in held:
            lists.setdefault(each.batch, []).append(each)
        return [_suggestion(runtime, rows) for rows in lists.values()]


def session_of(home: Home, suggestion_id: str) -> SessionRecord:
    """The session that made an operation."""
    sql = "SELECT session_id FROM operations WHERE id = ?"
    for (session_id,) in home.records.database.query(sql, suggestion_id):
        return home.records.sessions.get(session_id)
    raise InvalidRequestError(
        f"There is no suggestion {suggestion_id[:100]!r}. `agent-sdk approvals` lists them.",
        code="unknown_operation",
    )


def sessions_with_open_operations(home: Home) -> list[SessionRecord]:
    sql = "SELECT DISTINCT session_id FROM operations WHERE phase = 'open' ORDER BY session_id"
    return [home.records.sessions.get(number) for (number,) in home.records.database.query(sql)]


def decide(
    home: Home, record: SessionRecord, suggestion_id: str, *, approve: bool
) -> list[OperationInfo]:
    """Record a decision, which needs no key. The session's next job carries out an approval."""
    if approve:
        _ensure_not_paused(record)
    with home.view(record) as runtime:
        decided = _decide(home, runtime, suggestion_id, approve)
        release_policy(home, runtime)
        return [describe(runtime.road, each) for each in decided]


def approve_and_send(
    home: Home, record: SessionRecord, suggestion_id: str, *, wait: float = LEASE_WAIT_SECONDS
) -> list[OperationInfo]:
    """Approve, and carry it out in this process. It stays "approved" if the session stays busy."""
    _ensure_not_paused(record)
    try:
        with settling(home, record, wait=wait) as runtime:
            held = runtime.road.find(suggestion_id)
            # A wrong password must leave the suggestion as it is.
            if held.hold == "suggested":
                runtime.signer(held.network)
            approved = _decide(home, runtime, suggestion_id, True)
            runtime.road.resume()
            return [describe(runtime.road, runtime.road.find(each.id)) for each in approved]
    except SessionBusyError:
        return decide(home, record, suggestion_id, approve=True)


def reopen_suggestion(home: Home, record: SessionRecord, suggestion_id: str) -> list[OperationInfo]:
    """Let the agent request a rejected operation, or list, again under its idempotency keys."""
    with home.view(record) as runtime:
        reopened = runtime.road.reopen_suggestion(suggestion_id)
        _log_decision(runtime, "reopened", reopened)
        return [describe(runtime.road, each) for each in reopened]


def _decide(home: Home, runtime: Runtime, suggestion_id: str, approve: bool) -> list[Operation]:
    if approve and runtime.road.find(suggestion_id).hold == "suggested":
        ensure_inputs_unchanged(home, home.records.sessions.get(runtime.session.id))
    decided = runtime.road.decide(suggestion_id, approve=approve)
    _log_decision(runtime, "approved" if approve else "rejected", decided)
    return decided


def _log_decision(runtime: Runtime, decision: str, rows: Sequence[Operation]) -> None:
    rest = f", and {len(rows) - 1} more of its list" if len(rows) > 1 else ""
    runtime.log(f"A person {decision} {rows[0].id} ({rows[0].summary}){rest}.")


def _ensure_not_paused(record: SessionRecord) -> None:
    if record.status == "paused":
        raise RefusedError(
            f"Session {record.id} is paused. Run `agent-sdk resume --session {record.id}` first.",
            code="paused",
        )


def _suggestion(runtime: Runtime, rows: Sequence[Operation]) -> Suggestion:
    return Suggestion(
        id=rows[0].id,
        sessionId=runtime.session.id,
        agent=runtime.session.agent,
        mode=runtime.session.mode,
        createdAt=iso_time(rows[0].created_at),
        operations=[_in_plain_words(runtime, each) for each in rows],
    )


def _in_plain_words(runtime: Runtime, operation: Operation) -> HeldOperation:
    effects = operation.effects

    def amount(flow: Flow) -> str:
        return _amount(runtime, flow.asset, flow.amount)

    def way_out(flow: Flow) -> str:
        party = flow.party or "an unknown party"
        party += " (the venue's known contract)" if flow.trusted else ""
        if flow.how == "transfer":
            return f"{amount(flow)} to {party}"
        if flow.how == "authority" or flow.amount >= UNLIMITED:
            return (
                f"{party} may take ANY AMOUNT of {_amount(runtime, flow.asset, None)}, at any time"
            )
        return f"{party} may take up to {amount(flow)}, at any time"

    return HeldOperation(
        id=operation.id,
        summary=_one_line(operation.summary),
        message=operation.message and _one_line(operation.message),
        leaves=[way_out(flow) for flow in effects.outflows if flow.how != "fee"],
        comesBack=[f"at least {amount(flow)}" for flow in effects.inflows],
        fees=[f"up to {amount(flow)} at today's rate" for flow in effects.fees],
        unknown=effects.unknown and _one_line(effects.unknown),
        expiresAt=None if operation.expires_at is None else iso_time(operation.expires_at),
    )


def _amount(runtime: Runtime, asset: Asset, units: int | None) -> str:
    """Any token can call itself USDC, so only a built-in one is named without its address."""
    name, number = asset.address, f"{units} base units of "
    if asset.token_id is not None:
        name = f"item {asset.token_id} of {asset.address}"
    else:
        with suppress(AgentError):
            chain = runtime.chain(asset.network)
            token = chain.token(asset)
            is_built_in = any(each.asset == asset for each in chain.tokens)
            name = token.symbol if is_built_in else f"{_one_line(token.symbol)!r} ({name})"
            number = f"{token.format_amount(units or 0)} "
    return f"{'' if units is None else number}{name} on {asset.network}"


def _one_line(text: str) -> str:
    """A line end in a message could pass for another line of the description."""
    return " ".join(printable(text).split())
