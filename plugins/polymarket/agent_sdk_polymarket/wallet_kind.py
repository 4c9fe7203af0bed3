"""The base of the operations that are calls from the Polymarket wallet, not orders."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel

from agent_sdk_core import (
    AgentError,
    Change,
    Leg,
    Operation,
    OperationKind,
    Outcome,
    RefusedError,
    Report,
    Sender,
    Services,
    Step,
    Token,
)
from agent_sdk_polymarket.assets import NETWORK, PUSD, USDCE, share_ids, share_token
from agent_sdk_polymarket.carrier import KeySender, PaperSender
from agent_sdk_polymarket.contracts import WalletCall
from agent_sdk_polymarket.errors import too_little
from agent_sdk_polymarket.venue import venue_of

# The relayer takes one batch of a wallet at a time.
WALLET_LOCK = "polymarket/wallet"
RELAYED = "relayer"
SIMULATED = "simulation"


class WalletKind[S: BaseModel, R: Outcome](OperationKind[S, R]):
    """Its steps go by the relayer, from the key, or on paper."""

    on_paper = True

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.venue = venue_of(services)
        self._lock = threading.Lock()
        self._senders: dict[type[Sender], Sender] = {}

    def network(self, state: S) -> str:
        return NETWORK

    def is_exit(self, operation: Operation) -> bool:
        """Withdrawals and redemptions are exits, and a sale needs the set-up's approvals."""
        return True

    def sender(self, step: Step) -> Sender:
        from agent_sdk_polymarket.relayer_sender import RelayerSender

        chosen: type[KeySender | PaperSender | RelayerSender] = KeySender
        if step.name.startswith(RELAYED):
            chosen = RelayerSender
        elif step.name == SIMULATED:
            chosen = PaperSender
        with self._lock:
            if chosen not in self._senders:
                self._senders[chosen] = chosen(self.services, self.venue, self)
            return self._senders[chosen]

    def error(self, operation: Operation, *, waited: bool) -> AgentError | None:
        error = super().error(operation, waited=waited)
        if error and operation.steps and operation.step.name.startswith(RELAYED):
            # The step's reference is the batch's digest until a transaction carries it.
            error.facts["tx_hash"] = operation.step.landed
            error.facts["relayer_transaction_id"] = operation.step.notes.get("id")
        return error

    def key_step(self, name: str, call: WalletCall) -> Step:
        request = {"to_address": call.target, "data": call.data}
        return Step(name, NETWORK, self.services.chain(NETWORK).parse_call(request))

    def steps_for(self, verb: str, calls: Sequence[WalletCall]) -> list[Step]:
        """The steps that make those calls from the wallet."""
        if not self.venue.is_live:
            return [Step(SIMULATED, NETWORK)]
        account = self.venue.polygon.account
        if account.kind == "eoa":
            return [self.key_step(verb, each) for each in calls]
        if account.kind == "deposit":
            return [Step(f"{RELAYED}: {verb}", NETWORK, {"calls": [list(each) for each in calls]})]
        name = "Safe" if account.kind == "safe" else "proxy"
        raise RefusedError(
            f"A {name} account can trade here, but cannot {verb}. Do that on polymarket.com.",
            code="unsupported_account",
        )

    def check_funds(self, leg: Leg) -> None:
        venue, declared = self.venue, leg.operation.declared
        for flow in declared.outflows if declared else ():
            if flow.how != "transfer":
                continue
            if flow.asset == USDCE:
                [holding] = self.services.chain(NETWORK).holdings(leg.operation.wallet, [USDCE])
                held = holding.amount
            elif flow.asset == PUSD and not venue.is_live:
                held = venue.paper.free(PUSD)
            else:
                held = venue.custody.balance(flow.asset)
            if held < flow.amount:
                raise too_little(flow.asset, max(held, 0), flow.amount)

    def landed(self, leg: Leg, report: Report) -> Report:
        chain, account = self.services.chain(NETWORK), self.venue.polygon.account
        changes = list(report.changes)
        owners = {account.wallet, account.key}
        if not leg.step.name.startswith(RELAYED):
            owners.remove(account.key)
        for owner in sorted(owners, key=lambda each: each == account.key):
            if (found := chain.changes(report.landed or "", owner)) is None:
                return Report("pending", notes=report.notes)
            # What passes between the wallet and its key is listed once, as the wallet's.
            changes += [c for c in found if owner == account.wallet or c.sender != account.wallet]
        return replace(report, changes=[self._restated(each, leg.operation) for each in changes])

    def _restated(self, change: Change, operation: Operation) -> Change:
        """A change as the session sees it, for which the wallet and its key are one."""
        if change.is_gas:
            return change
        us = {self.venue.polygon.account.wallet: operation.wallet}
        sender, recipient = (us.get(each, each) for each in (change.sender, change.recipient))
        asset = change.token.asset
        return replace(
            change,
            token=share_token(asset.token_id or "") if share_ids([asset]) else change.token,
            direction="self" if sender == recipient else change.direction,
            sender=sender,
            recipient=recipient,
            usd_price="1" if asset == PUSD else change.usd_price,
        )

    def paper_changes(self, leg: Leg) -> list[Change]:
        raise NotImplementedError

    def paper_change(
        self,
        leg: Leg,
        token: Token,
        amount: int,
        direction: Literal["in", "out", "self"],
        party: str,
        usd_price: str | None,
    ) -> Change:
        us, attempt = leg.operation.wallet, leg.step.attempts[-1]
        return Change(
            token=token,
            amount=amount,
            direction=direction,
            sender=party if direction == "in" else us,
            recipient=party if direction == "out" else us,
            reference=attempt.reference,
            timestamp=attempt.signed_at,
            usd_price=usd_price,
        )
