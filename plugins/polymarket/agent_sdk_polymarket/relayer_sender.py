"""Carries a deposit wallet's batches to the relayer, and finds out whether they landed."""

import json
import re

from agent_sdk_core import (
    AgentError,
    Attempt,
    Draft,
    Leg,
    Reply,
    Report,
    Services,
    TransactionFailedError,
    UnavailableError,
    sleep_before_retry,
)
from agent_sdk_polymarket.accounts import DEPOSIT_FACTORY
from agent_sdk_polymarket.api import error_text
from agent_sdk_polymarket.assets import CTF, NETWORK, POSITION_MANAGER, PUSD
from agent_sdk_polymarket.carrier import Errand, OneByOne
from agent_sdk_polymarket.contracts import WalletCall
from agent_sdk_polymarket.errors import sent_elsewhere
from agent_sdk_polymarket.relayer import Relayer, no_key
from agent_sdk_polymarket.signing import compact, sign_batch
from agent_sdk_polymarket.venue import Venue, may_send_again

BATCH_SECONDS = 600
BUSY_TRIES = 10
BUSY_PAUSE_SECONDS = 2
LONGEST_PAUSE_SECONDS = 60
# The relayer takes 25 submissions a minute.
RESEND_SECONDS = 5
MOST_SIGNINGS = 3
BLOCKS_PER_SEARCH = 1000

_STALE_NONCE = re.compile(r"batch nonce\s+\d+\s+does not match on-chain nonce\s+(\d+)")


class RelayerSender(OneByOne):
    """A step's call is {"calls": [...]}, or {} to deploy the wallet.

    A batch can land once: it is bound to the wallet's nonce. Where the relayer's reply was lost,
    the evidence is the batch's own signature in a transaction on the chain.
    """

    def __init__(self, services: Services, venue: Venue, errand: Errand) -> None:
        super().__init__(services, venue, errand)
        self._relayer = Relayer(services, venue.live.clob)
        self._lowest_nonce = 0
        self._sent_at: dict[str, float] = {}

    def _draft(self, leg: Leg) -> Draft:
        polygon = self._venue.polygon
        if not leg.step.call and polygon.is_deployed():
            return Draft(skip=True)
        # A missing key must show now, before anything is recorded.
        self._relayer.ensure_key()
        nonce = max(self._relayer.nonce(), self._lowest_nonce) if leg.step.call else 0
        [block] = polygon.ask(("eth_getBlockByNumber", ["latest", False]))
        return Draft(unsigned=(nonce, int(block["number"], 16), int(block["timestamp"], 16)))

    @property
    def _route(self) -> str:
        """Under another relayer or wallet, a batch that landed would be sought in vain."""
        return f"{self._relayer.service.identity}/{self._venue.polygon.account.wallet}"

    def sign(self, leg: Leg, draft: Draft, sequence: int | None) -> Attempt:
        account, now = self._venue.polygon.account, self._services.clock.now()
        nonce, block, chain_time = draft.unsigned
        deadline = max(int(now), chain_time) + BATCH_SECONDS
        if leg.step.call:
            calls = [WalletCall(*each) for each in leg.step.call["calls"]]
            signer = self._services.signer(NETWORK)
            reference, body = sign_batch(signer, account, calls, nonce, deadline)
        else:
            reference = account.wallet
            body = {"type": "WALLET-CREATE", "from": account.key, "to": DEPOSIT_FACTORY}
            body["metadata"] = ""
        notes = {"route": self._route, "block": block, "deadline": deadline}
        return Attempt(reference=reference, payload=compact(body), signed_at=now, notes=notes)

    def _post(self, attempt: Attempt) -> Reply:
        self._sent_at[attempt.reference] = self._services.clock.now()
        return self._relayer.submit(attempt.payload)

    def _accepted(self, reply: Reply, *, resent: bool = False) -> Report:
        id_ = self._relayer.service.read(reply, lambda row: str(row["transactionID"]))
        return Report("pending", notes={"id": id_, "resent": resent})

    def _submit(self, leg: Leg) -> Report:
        attempt = leg.step.attempts[-1]
        for tries_left in reversed(range(BUSY_TRIES)):
            reply = self._post(attempt)
            why = error_text(reply)
            is_busy = (
                reply.status == 429 or "wallet busy" in why.lower() or "in-flight" in why.lower()
            )
            delay = reply.retry_after or BUSY_PAUSE_SECONDS
            should_retry = is_busy and tries_left and delay <= LONGEST_PAUSE_SECONDS
            if not (should_retry and sleep_before_retry(self._services.clock, delay)):
                break
        if not 400 <= reply.status < 500 or reply.status == 408:
            return self._accepted(reply)
        if (stale := _STALE_NONCE.search(why.lower())) and len(leg.step.attempts) < MOST_SIGNINGS:
            self._lowest_nonce = int(stale[1])
            return Report("expired")
        error: AgentError = TransactionFailedError(
            f"Polymarket's relayer refused it: {why[:300] or reply.status}. Nothing moved.",
            code="relayer_refused",
            retryable=is_busy or bool(stale),
        )
        if reply.status == 401:
            error = no_key()
        return Report("failed", final=True, error=error)

    def _check(self, leg: Leg) -> Report:
        attempt = leg.step.attempts[-1]
        if attempt.notes["route"] != self._route:
            raise sent_elsewhere("AGENT_SDK_POLYMARKET_RELAYER_URL or AGENT_SDK_POLYMARKET_WALLET")
        if not leg.step.call and self._venue.polygon.is_deployed():
            return Report("succeeded", final=True)
        if (id_ := leg.step.notes.get("id")) is None:
            return self._recover(leg, attempt)
        is_overdue = self._services.clock.now() > attempt.notes["deadline"]
        try:
            row = self._relayer.transaction(id_)
        except AgentError:
            if not is_overdue:
                raise
            row = {}
        if row.get("state") in ("STATE_FAILED", "STATE_INVALID"):
            if leg.step.notes["resent"]:
                # The second copy fails if the first has landed, or is about to.
                return self._recover(leg, attempt)
            why = str(row.get("error_msg") or row["state"])[:300]
            failure = TransactionFailedError(
                f"Polymarket's relayer could not carry it out: {why}. Nothing moved.",
                code="relayer_failed",
            )
            return Report("failed", row.get("transaction_hash") or None, final=True, error=failure)
        if row.get("state") == "STATE_CONFIRMED" and row.get("transaction_hash") and leg.step.call:
            return self._errand.landed(
                leg, Report("succeeded", row["transaction_hash"], final=True)
            )
        return self._recover(leg, attempt) if is_overdue else Report("pending")

    def _recover(self, leg: Leg, attempt: Attempt) -> Report:
        """Seek the batch on the chain, and send the same bytes again while they are valid."""
        polygon, now = self._venue.polygon, self._services.clock.now()
        notes, deadline = leg.step.notes, attempt.notes["deadline"]
        first = notes.get("from_block", attempt.notes["block"])
        [newest] = polygon.ask(("eth_blockNumber", []))
        last = min(first + BLOCKS_PER_SEARCH - 1, int(newest, 16))
        if last < first:
            return Report("unknown")
        signature = json.loads(attempt.payload).get("signature")
        found, last, reached = self._search(signature, first, last)
        if found:
            # With no word from the relayer, it is watched for a reorganisation until its deadline.
            return self._errand.landed(leg, Report("succeeded", found, final=now > deadline))
        if reached > deadline + RESEND_SECONDS:
            return Report("expired")
        if last < int(newest, 16):
            return Report("unknown", notes=notes | {"from_block": last + 1})
        is_due = now - self._sent_at.get(attempt.reference, 0) >= RESEND_SECONDS and now < deadline
        is_wanted = "id" not in notes and leg.step.wanted != "cancel"
        may_send = is_due and is_wanted and may_send_again(self._services, leg)
        # A refusal now may be caused by the first copy, so it proves nothing.
        if may_send and (reply := self._post(attempt)).status == 200:
            return self._accepted(reply, resent=True)
        return Report("pending" if leg.step.status == "succeeded" else "unknown")

    def _search(self, signature: str | None, first: int, last: int) -> tuple[str | None, int, int]:
        """Search blocks `first` to at most `last` for the transaction that ran the batch.

        Returns its hash or None, and the number and timestamp of the last block searched.
        """
        polygon = self._venue.polygon
        wallet = "0x" + polygon.account.wallet[2:].lower().rjust(64, "0")
        filters = [
            {"address": [PUSD.address, CTF, POSITION_MANAGER], "topics": topics}
            for topics in ([None, wallet], [None, None, wallet])
        ]
        last, logs = polygon.get_log_page(filters, first, last)
        hashes = {log["transactionHash"] for log in logs} if signature else set()
        block, *sent = polygon.ask(
            ("eth_getBlockByNumber", [hex(last), False]),
            *(("eth_getTransactionByHash", [each]) for each in hashes),
        )
        if block is None or None in sent:
            raise UnavailableError("The Polygon node is behind. Try again.")
        ours = (each["hash"] for each in sent if signature and signature[2:130] in each["input"])
        return next(ours, None), last, int(block["timestamp"], 16)

    def pause(self, checks: int) -> float:
        return min(0.1 * (1 + checks**2), 2.0)
