"""Follows a live swap: the engine says where to look, and the chain says what arrived."""

from collections.abc import Sequence
from dataclasses import replace

from agent_sdk_core import Chain, Change, Leg, Report, Token, TransactionFailedError
from agent_sdk_swidge.arrivals import Arrivals, ended, made_final, no_news, quote_of, waiting
from agent_sdk_swidge.engine import Deposit, Progress, SwapStatus
from agent_sdk_swidge.models import Quote, QuoteAsset
from agent_sdk_swidge.quoting import engine_named
from agent_sdk_swidge.trades import is_own

# An engine may take a failure back, so it counts only once it has stood this long.
CONFIRM_SECONDS = 3.0
# Funds that are unaccounted for may yet be refunded by hand.
WATCH_SECONDS = 24 * 3600
# A chain does not say when another's transaction is final, so a payout is watched this long.
FINAL_SECONDS = 1800
# A node may lag, so a payout counts as dropped only once it has been missing this long.
MISSING_SECONDS = 60
TIME_NOTES = ("at", "missed", "since")
UNSEEN = " The node shows the transaction but not this payout, so the amount is the engine's word."


class LiveArrivals(Arrivals):
    def look(self, leg: Leg) -> Report:
        now, notes = self.services.clock.now(), leg.step.notes
        # Times that were noted while the clock was ahead restart, so that no wait is cut short.
        future_keys = [key for key in TIME_NOTES if notes.get(key, 0) > now + MISSING_SECONDS]
        if future_keys:
            return Report("unknown", notes=notes | dict.fromkeys(future_keys, now))
        if leg.step.changes:
            return self._look_again(leg)
        quote, deposit = quote_of(leg.operation), leg.operation.steps[-2]
        send, receive = quote.assetSend, quote.assetReceive
        # A swap on one network usually pays out in its own transaction.
        paid = [c for c in deposit.changes if c.direction == "in" and _is_of(c, receive)]
        if sum(change.amount for change in paid) >= int(receive.minimumAmount):
            return ended("success", "", paid[0].timestamp, paid, final=deposit.final)
        progress = engine_named(self.services, quote.engine).status(
            Deposit(
                source=send.network,
                target=receive.network,
                tx_hash=deposit.reference or "",
                reference=quote.terms.reference,
            )
        )
        if progress.status not in ("success", "refund", "failure"):
            return no_news(leg, progress.detail, self.services.clock.now())
        return self._confirm(leg, quote, progress)

    def _look_again(self, leg: Leg) -> Report:
        """A payout that is in the history may yet be dropped by a reorg."""
        now, notes, payout = self.services.clock.now(), leg.step.notes, leg.step.changes[0]
        chain = self.services.chain(payout.token.asset.network)
        succeeded, _ = _look_up(chain, notes["txs"], payout.recipient)
        shown = [succeeded.get(each) for each in notes["txs"]]
        # A node may show a transaction, and not the native coin that it paid.
        if all(shown) or (None not in shown and payout.token.standard == "native"):
            if now - notes["at"] > FINAL_SECONDS:
                return made_final(leg)
            return Report("unknown", notes={k: v for k, v in notes.items() if k != "missed"})
        if now - (missed := notes.get("missed", now)) < MISSING_SECONDS:
            return Report("unknown", notes=notes | {"missed": missed})
        return waiting(leg, "A reorg undid its payout.", now)

    def _confirm(self, leg: Leg, quote: Quote, progress: Progress) -> Report:
        now, deposit = self.services.clock.now(), leg.operation.steps[-2]
        send, receive = quote.assetSend, quote.assetReceive
        if quote.is_bridge:
            progress = replace(progress, txs=[tx for tx in progress.txs if tx != deposit.reference])
        elif progress.status == "success" and not progress.txs:
            progress = replace(progress, txs=[deposit.reference or ""])
        places = {"success": [receive], "refund": [send, receive], "failure": [receive, send]}
        has_landed = False
        for end in places[progress.status]:
            if found := self._payout(progress, end, is_wanted=end is receive):
                return self._settled(leg, progress, found, receive)
            has_landed |= found is not None
        if progress.status == "success" or (progress.txs and not has_landed):
            return waiting(leg, f"{progress.detail} No node shows the payout yet.", now)
        return self._unaccounted(leg, progress, now)

    def _settled(
        self, leg: Leg, progress: Progress, found: list[Change], receive: QuoteAsset
    ) -> Report:
        """What arrived decides the outcome, whatever the engine calls it."""
        now, payout = self.services.clock.now(), found[0]
        deposited = leg.operation.steps[-2].changes
        caveat = "" if payout.sender else UNSEEN
        # Two chains' clocks differ, but the history must not show funds arriving before they left.
        left_at = max((change.timestamp for change in deposited), default=0)
        found = [replace(change, timestamp=max(change.timestamp, left_at)) for change in found]
        # What its own transaction brought in is in the history already.
        is_new = is_own(self.services, payout.token.asset.network, payout.recipient) and not any(
            _is_same(payout, change) for change in deposited
        )
        status: SwapStatus = "refund" if progress.status == "refund" else "failure"
        detail = progress.detail
        if status != "refund" and _is_of(payout, receive):
            total = sum(change.amount for change in found if _is_of(change, receive))
            is_short = total < int(receive.minimumAmount)
            status, detail = "success", "Less arrived than the quote's minimum." * is_short
        # Solana shows another's transaction only once it is final.
        is_final = not (is_new and payout.reference.startswith("0x"))
        return ended(status, detail + caveat, now, found, is_new, final=is_final)

    def _unaccounted(self, leg: Leg, progress: Progress, now: float) -> Report:
        """The engine reports a failure or a refund, and the chains show no payout."""
        notes = leg.step.notes
        since = notes["since"] if notes.get("reported") == progress.status else now
        marks = {"reported": progress.status, "since": since}
        if now - since < CONFIRM_SECONDS and leg.step.status == "pending":
            doubted = {"status": "delayed", "detail": "Its end is being confirmed.", "at": since}
            return Report("pending", notes=doubted | marks)
        report = ended(progress.status, progress.detail, since, final=now - since > WATCH_SECONDS)
        return replace(report, notes=(report.notes or {}) | marks)

    def _payout(
        self, progress: Progress, end: QuoteAsset, *, is_wanted: bool
    ) -> list[Change] | None:
        """What the engine's transactions paid to the wallet at one end; None if none is there."""
        if progress.network not in (None, end.network):
            return None
        chain, is_hex = self.services.chain(end.network), end.address.startswith("0x")
        # A hash of the other end's family is no hash here.
        candidates = [each for each in progress.txs if each.startswith("0x") == is_hex]
        landed, has_failed = _look_up(chain, candidates, end.address)
        if not landed:
            return [] if has_failed else None
        arrived = [c for some in landed.values() for c in some if c.direction == "in" and c.amount]
        stated = chain.asset(progress.token or end.token)
        ours = _our_share([c for c in arrived if c.token.asset == stated], progress, end)
        others = [change for change in arrived if change.token.asset != stated]
        is_delivered = is_wanted and progress.status == "success" and not others
        least = progress.amount or (int(end.minimumAmount) if is_delivered else 0)
        # With a failure, the amount of the very token that was due is what should have come.
        is_claimed = progress.status != "failure" or stated.address != end.token
        if is_hex and not ours and least and is_claimed and stated == chain.native.asset:
            ours = [self._unlogged(chain.native, least, end.address, next(iter(landed)))]
        return ours or others

    def _unlogged(self, token: Token, amount: int, owner: str, reference: str) -> Change:
        """An EVM contract pays native coin without a log, so a node may not show how much."""
        return Change(
            token=token,
            amount=amount,
            direction="in",
            sender="",
            recipient=owner,
            reference=reference,
            timestamp=self.services.clock.now(),
        )


def _look_up(
    chain: Chain, references: Sequence[str], owner: str
) -> tuple[dict[str, list[Change]], bool]:
    """What each transaction that has succeeded moved, and whether any has failed."""
    succeeded, has_failed = {}, False
    for reference in references:
        try:
            if (changes := chain.changes(reference, owner)) is not None:
                succeeded[reference] = changes
        except TransactionFailedError:
            has_failed = True
    return succeeded, has_failed


def _our_share(changes: Sequence[Change], progress: Progress, end: QuoteAsset) -> list[Change]:
    """One transaction may pay out several swaps of this wallet. Each must count its own alone."""
    expected = progress.amount or int(end.amount)
    total = sum(change.amount for change in changes)
    nearest = min(changes, key=lambda change: abs(change.amount - expected), default=None)
    if nearest is None or abs(total - expected) < abs(nearest.amount - expected):
        return list(changes)
    # Without a trace, a node shows all the native coin that the block brought as one sum.
    is_summed = nearest.token.standard == "native" and nearest.amount * 100 > expected * 105
    most = expected if progress.amount or is_summed else nearest.amount
    return [replace(nearest, amount=min(nearest.amount, most))]


def _is_of(change: Change, end: QuoteAsset) -> bool:
    asset = change.token.asset
    return (asset.network, asset.address, change.recipient) == (end.network, end.token, end.address)


def _is_same(one: Change, other: Change) -> bool:
    return (one.reference, one.token.asset, one.direction) == (
        other.reference,
        other.token.asset,
        other.direction,
    )
