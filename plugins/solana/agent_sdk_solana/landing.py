"""From recorded bytes to an outcome: send, send again, and prove a landing or an expiry."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched
from typing import Any

from agent_sdk_core import (
    AgentError,
    Attempt,
    Call,
    Change,
    DeadlineExceededError,
    Leg,
    RateLimitError,
    Rejection,
    Report,
    RpcError,
    Services,
    Token,
    TransactionFailedError,
    enforce_timeout,
    iterate_timed_chunks,
    printable,
    redact,
)
from agent_sdk_solana.addresses import SYSTEM
from agent_sdk_solana.failures import expired, failure
from agent_sdk_solana.movements import Movement, Movements, account_keys, changes, movements
from agent_sdk_solana.rpc import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    PREFLIGHT_FAILED,
    Rpc,
    is_unsupported,
    need,
)
from agent_sdk_solana.tokens import SOL, Mints

REBROADCAST_SECONDS = 1.5
# A blockhash lasts about this long. What a rate limit has not let through by then is signed again.
BROADCAST_TIMEOUT_SECONDS = 30
MOST_STATUSES = 256
# Up to this many transactions are asked for beside their statuses, which saves a round trip.
MOST_GUESSES = 4
BAD_SIGNATURE = -32003
MAX_REASON_CHARACTERS = 500

UNKNOWN, PENDING = Report("unknown"), Report("pending")

type Status = dict[str, Any] | None


class Landing:
    """Watches only a step's newest attempt, since each earlier one was proven to have expired."""

    def __init__(self, services: Services, rpc: Rpc, mints: Mints, first_look: float) -> None:
        self._log, self._clock, self._rpc, self._mints = services.log, services.clock, rpc, mints
        self._first_look = first_look
        self._sent_at: dict[str, float] = {}
        self._doubted: set[str] = set()

    def submit(self, legs: Sequence[Leg], wait: float) -> list[Report]:
        reports = self._broadcast(legs, preflight=True)
        accepted = [row for row, report in enumerate(reports) if report.status == "pending"]
        if accepted and wait >= self._first_look:
            # One look now saves the journal a commit for each transaction that is already final.
            self._clock.sleep(self._first_look)
            with suppress(Exception):
                looked = self.check([legs[row] for row in accepted])
                for row, report in zip(accepted, looked, strict=True):
                    reports[row] = reports[row] if report.status == "unknown" else report
        return reports

    def check(self, legs: Sequence[Leg]) -> list[Report]:
        rpc, by_signature = self._rpc, {_attempt(leg).reference: leg for leg in legs}
        guesses = [signature for signature, leg in by_signature.items() if not _is_plain(leg)]
        guesses = guesses if len(guesses) <= MOST_GUESSES else []
        statuses, _, (epoch, *guessed) = self._statuses(
            list(by_signature),
            [("getEpochInfo", [{"commitment": "finalized"}]), *map(rpc.transaction, guesses)],
            history=False,
        )
        height = 0 if isinstance(epoch, RpcError) else epoch["blockHeight"]
        absent = {s: leg for s, leg in by_signature.items() if statuses[s] is None}
        late = {s: leg for s, leg in absent.items() if height > _attempt(leg).notes["last_valid"]}
        reports = self._look_last(late, epoch["absoluteSlot"], statuses) if late else {}
        seen = {signature: leg for signature, leg in by_signature.items() if statuses[signature]}
        reports |= self._read_outcomes(seen, statuses, dict(zip(guesses, guessed, strict=True)))
        for signature in [*late, *(s for s, report in reports.items() if report.final)]:
            self._sent_at.pop(signature, None)
        reports |= self._rebroadcast([leg for s, leg in absent.items() if s not in late])
        return [reports.get(_attempt(leg).reference, UNKNOWN) for leg in legs]

    def _statuses(
        self, signatures: Sequence[str], others: Sequence[Call], *, history: bool
    ) -> tuple[dict[str, Status], int, list[Any]]:
        """Each signature's status, the lowest slot that answered, and the others' answers.

        A search of the history gives no statuses on a node that keeps none.
        """
        parts = list(batched(signatures, MOST_STATUSES, strict=False))
        options = {"searchTransactionHistory": history}
        asked = [("getSignatureStatuses", [list(part), options]) for part in parts]
        answers = self._rpc.batch([*others, *asked])
        if history and any(map(is_unsupported, answers[len(others) :])):
            return {}, 0, answers[: len(others)]
        pages = [need(answer) for answer in answers[len(others) :]]
        statuses = {
            signature: status
            for part, page in zip(parts, pages, strict=True)
            for signature, status in zip(part, page["value"], strict=True)
        }
        return statuses, min(page["context"]["slot"] for page in pages), answers[: len(others)]

    def _broadcast(self, legs: Sequence[Leg], *, preflight: bool) -> list[Report]:
        options = self._rpc.options(encoding="base64", skipPreflight=not preflight)
        options["preflightCommitment"] = options.pop("commitment")
        attempts = [_attempt(leg) for leg in legs]
        now = self._clock.monotonic()
        self._sent_at.update((attempt.reference, now) for attempt in attempts)
        calls = [("sendTransaction", [attempt.payload, options]) for attempt in attempts]
        with enforce_timeout(self._clock, BROADCAST_TIMEOUT_SECONDS):
            answers = self._rpc.batch(calls, writes=True)
        is_proof, now = preflight and not answers.repeated, self._clock.now()
        return [
            _add_rejection(_verdict(attempt, answer, is_proof=is_proof), attempt, answer, now)
            for attempt, answer in zip(attempts, answers, strict=True)
        ]

    def _rebroadcast(self, legs: Sequence[Leg]) -> dict[str, Report]:
        recently = self._clock.monotonic() - REBROADCAST_SECONDS
        due = [
            leg
            for leg in legs
            if leg.step.status != "refused" and leg.step.wanted != "cancel"
            if self._sent_at.get(_attempt(leg).reference, -math.inf) <= recently
        ]
        with suppress(AgentError):
            reports = self._broadcast(due, preflight=False) if due else []
            return {_attempt(leg).reference: each for leg, each in zip(due, reports, strict=True)}
        return {}

    def _look_last(
        self, late: Mapping[str, Leg], final_slot: int, statuses: dict[str, Status]
    ) -> dict[str, Report]:
        """Search the history for what can no longer land, and update `statuses`.

        Absence proves expiry only at a node that has reached `final_slot`, where the limit was
        seen to be past, and whose history holds the block that we signed on.
        """
        slots = list({_attempt(leg).notes["slot"] for leg in late.values()})
        header = {"transactionDetails": "none", "rewards": False, "commitment": "finalized"}
        header["maxSupportedTransactionVersion"] = 1
        found, reached, (oldest, *headers) = self._statuses(
            list(late),
            [("getFirstAvailableBlock", []), *(("getBlock", [slot, header]) for slot in slots)],
            history=True,
        )
        statuses |= found
        blocks = dict(zip(slots, headers, strict=True))
        reports = {}
        for signature, leg in late.items():
            notes = _attempt(leg).notes
            if found and (found[signature] is not None or reached < final_slot):
                continue
            if not (found and _has_signing_block(oldest, blocks[notes["slot"]], notes)):
                self._doubt(
                    leg, "lacks the block that it was signed on, so cannot show whether it landed"
                )
            elif notes["cosigned"] and leg.step.wanted != "cancel":
                reports[signature] = Report("failed", final=True, error=expired())
            else:
                # Otherwise it would be shown in place of a later attempt that has a rejection.
                rejection = Rejection(
                    "blockhash_expired", "Its blockhash expired.", self._clock.now()
                )
                reports[signature] = Report("expired", rejections={signature: rejection})
        return reports

    def _doubt(self, leg: Leg, cause: str) -> None:
        if leg.operation.id not in self._doubted:
            self._doubted.add(leg.operation.id)
            self._log(
                f"Operation {leg.operation.id} stays open: this node {cause}. Set "
                "AGENT_SDK_RPC_SOLANA to an endpoint of the same cluster with full history.",
                error=True,
            )

    def _read_outcomes(
        self, seen: Mapping[str, Leg], statuses: Mapping[str, Status], guessed: Mapping[str, Any]
    ) -> dict[str, Report]:
        reports, unread = dict.fromkeys(seen, PENDING), []
        for signature, leg in seen.items():
            status = statuses[signature]
            if not status or status["confirmationStatus"] != "finalized":
                continue
            self._rpc.saw(status["slot"])
            if status["err"] is None and _is_plain(leg):
                reports[signature] = self._ended(leg, _plain_movements(leg))
            else:
                unread.append(signature)
        landed = {s: guessed[s] for s in unread if isinstance(guessed.get(s), dict)}
        missing = [signature for signature in unread if signature not in landed]
        # Those read in time are recorded, and the next check continues from there.
        with suppress(RateLimitError, DeadlineExceededError):
            for chunk in iterate_timed_chunks(self._clock, missing):
                answers = self._rpc.batch([self._rpc.transaction(each) for each in chunk])
                landed |= zip(chunk, answers, strict=True)
        for signature, reply in landed.items():
            # Just after it is final, a node may still answer null.
            if isinstance(reply, dict) and (meta := reply["meta"]):
                leg = seen[signature]
                rented = _attempt(leg).notes.get("rented", ())
                moved = movements(account_keys(reply), meta, leg.operation.wallet, rented)
                error = None if meta["err"] is None else failure(meta)
                reports[signature] = self._ended(leg, moved, reply.get("blockTime"), error)
            elif is_unsupported(reply):
                reports[signature] = self._end_from_status(seen[signature], statuses[signature])
        return reports

    def _end_from_status(self, leg: Leg, status: Status) -> Report:
        """Without `getTransaction`, only a transfer that we built shows what it moved."""
        call, notes = leg.step.call, _attempt(leg).notes
        if status and status["err"] is not None and "fee" in notes:
            return self._ended(leg, Movements(notes["fee"]), error=failure(status))
        if "rent" in notes:
            token = self._mints.find([call["mint"]])[call["mint"]].token
            return self._ended(leg, _plain_movements(leg, token))
        self._doubt(leg, "does not serve getTransaction, so cannot show what it moved")
        return PENDING

    def _ended(
        self, leg: Leg, moved: Movements, time: int | None = None, error: AgentError | None = None
    ) -> Report:
        attempt, wallet, call = _attempt(leg), leg.operation.wallet, leg.step.call
        # A block's time is in whole seconds, and must not put it before an earlier payment.
        timestamp = max(time or 0, attempt.signed_at)
        found = changes(moved, wallet, self._mints, attempt.reference, timestamp)
        if call.get("to") == wallet and not error:
            found.insert(0, self._paid_to_self(call, found[-1]))
        return Report(
            "failed" if error else "succeeded",
            landed=attempt.reference,
            final=True,
            changes=found,
            error=error,
        )

    def _paid_to_self(self, call: Mapping[str, Any], fee: Change) -> Change:
        mint = self._mints.find([call["mint"]]).get(call["mint"])
        return replace(
            fee,
            token=mint.token if mint else SOL,
            amount=int(call["amount"]),
            direction="self",
            recipient=fee.sender,
            is_gas=False,
        )


def _attempt(leg: Leg) -> Attempt:
    return leg.step.attempts[-1]


def _is_plain(leg: Leg) -> bool:
    """Whether it is our own transfer of SOL, whose success says all that it moved."""
    return leg.step.call.get("mint") == SYSTEM


def _plain_movements(leg: Leg, token: Token = SOL) -> Movements:
    to, amount = leg.step.call["to"], int(leg.step.call["amount"])
    paid = [Movement(token.asset.address, token.decimals, -amount, [(to, amount)])]
    is_paid = amount and to != leg.operation.wallet
    notes = _attempt(leg).notes
    return Movements(notes["fee"], notes.get("rent", 0), paid if is_paid else [])


def _has_signing_block(oldest_slot: Any, block: Any, notes: Mapping[str, Any]) -> bool:
    """Whether the node's history holds the block that an attempt was signed on.

    `getFirstAvailableBlock` and `getBlock` must both show it, unless the endpoint serves only one.
    The block has another hash after a rehearsal on a fork.
    """
    reaches_back = isinstance(oldest_slot, int) and oldest_slot <= notes["slot"]
    if _is_missing_method(block):
        return reaches_back
    is_same_block = isinstance(block, dict) and block["blockhash"] == notes["blockhash"]
    return is_same_block and (reaches_back or _is_missing_method(oldest_slot))


def _is_missing_method(result: object) -> bool:
    return isinstance(result, RpcError) and result.code == METHOD_NOT_FOUND


def _verdict(attempt: Attempt, answer: Any, *, is_proof: bool) -> Report:
    """Read the answer to a send. Only the first and only delivery can be plainly refused."""
    if not isinstance(answer, RpcError):
        return PENDING if answer == attempt.reference else UNKNOWN
    is_preflight = answer.code == PREFLIGHT_FAILED and isinstance(answer.data, dict)
    err = answer.data.get("err") if is_preflight else None
    if err == "AlreadyProcessed":
        return PENDING
    # An unknown blockhash may only mean that this node lags.
    if is_proof and err not in (None, "BlockhashNotFound"):
        return Report("refused", error=failure(answer.data))
    if is_proof and answer.code in (INVALID_PARAMS, BAD_SIGNATURE):
        error = TransactionFailedError(
            f"The node refused it: {answer.message}", code="node_refused"
        )
        return Report("refused", error=error)
    return UNKNOWN


def _add_rejection(report: Report, attempt: Attempt, response: Any, now: float) -> Report:
    """Keep the node's first error for an attempt, to show while its outcome is unknown."""
    if report.status == "pending" and attempt.rejection:
        return replace(report, rejections={attempt.reference: None})
    if report.status == "unknown" and isinstance(response, RpcError) and not attempt.rejection:
        text = printable(redact(response.message))[:MAX_REASON_CHARACTERS].rstrip(".")
        rejection = Rejection("node_error", f"The node rejected it: {text}.", now)
        return replace(report, rejections={attempt.reference: rejection})
    return report
