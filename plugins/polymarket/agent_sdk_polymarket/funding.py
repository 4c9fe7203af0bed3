"""Deposits, withdrawals and first-time set-up."""

from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict

from agent_sdk_core import (
    Change,
    Effects,
    Flow,
    InvalidRequestError,
    Leg,
    Operation,
    Outcome,
    Plan,
    Report,
    Step,
    TransactionFailedError,
)
from agent_sdk_polymarket import contracts
from agent_sdk_polymarket.amounts import text
from agent_sdk_polymarket.assets import NETWORK, PUSD, PUSD_TOKEN, USDCE, USDCE_TOKEN
from agent_sdk_polymarket.contracts import OFFRAMP, ONRAMP, Grant
from agent_sdk_polymarket.models import Movement
from agent_sdk_polymarket.wallet_kind import RELAYED, WALLET_LOCK, WalletKind


class Sum(BaseModel):
    model_config = ConfigDict(defer_build=True)

    amount: int
    # For a withdrawal: whether pUSD itself goes to the key, not USDC.e.
    as_pusd: bool = False


class MovementKind(WalletKind[Sum, Movement]):
    state_type = Sum

    def identity(self, state: Sum) -> Any:
        return [state.amount, state.as_pusd]

    def landed(self, leg: Leg, report: Report) -> Report:
        report = super().landed(leg, report)
        if report.status != "succeeded" or any(c.token.asset == PUSD for c in report.changes):
            return report
        error = TransactionFailedError(
            f"The transaction {report.landed} moved no pUSD. Check account() before asking again.",
            code="nothing_moved",
        )
        return replace(report, status="failed", error=error)

    def result(self, operation: Operation) -> Movement:
        amount = self.state_of(operation).amount
        return Movement(
            status=operation.status,
            amount=str(amount),
            amountFormatted=text(amount),
            tx_hash=operation.step.landed if operation.steps else None,
        )


class DepositKind(MovementKind):
    """The key's USDC.e becomes the wallet's pUSD."""

    def is_exit(self, operation: Operation) -> bool:
        return False

    def plan(self, state: Sum) -> Plan:
        venue, amount = self.venue, state.amount
        if venue.is_live:
            venue.live.geoblock.check()
            venue.polygon.ensure_deployed()
            steps = self.services.chain(NETWORK).approval_steps(USDCE, ONRAMP, amount)
            steps += [
                self.key_step("deposit", contracts.wrap(venue.polygon.account.wallet, amount))
            ]
        else:
            steps = self.steps_for("deposit", [])
        return Plan(
            summary=f"Deposit {text(amount)} USDC.e at Polymarket",
            steps=steps,
            effects=Effects((Flow(USDCE, amount, ONRAMP, trusted=True),), (Flow(PUSD, amount),)),
            lock="polymarket/onramp",
        )

    def landed(self, leg: Leg, report: Report) -> Report:
        self.venue.live.refresh_balance()
        return super().landed(leg, report)

    def paper_changes(self, leg: Leg) -> list[Change]:
        amount = self.state_of(leg.operation).amount
        return [
            self.paper_change(leg, USDCE_TOKEN, amount, "out", ONRAMP, None),
            self.paper_change(leg, PUSD_TOKEN, amount, "in", ONRAMP, "1"),
        ]


class WithdrawKind(MovementKind):
    """The wallet's pUSD goes to the key: unwrapped to USDC.e, or as it is."""

    def plan(self, state: Sum) -> Plan:
        venue, amount, key = self.venue, state.amount, self.services.address(NETWORK)
        if venue.is_live:
            venue.polygon.ensure_deployed()
            if state.as_pusd and venue.polygon.account.kind == "eoa":
                raise InvalidRequestError(
                    "A plain key's pUSD is at its own address already. Leave out token.",
                    code="nothing_to_withdraw",
                )
        if state.as_pusd:
            calls = [contracts.call(PUSD.address, "transfer(address,uint256)", key, amount)]
        else:
            calls = [
                contracts.approve(PUSD.address, OFFRAMP, amount),
                contracts.unwrap(key, amount),
            ]
        token = PUSD_TOKEN if state.as_pusd else USDCE_TOKEN
        return Plan(
            summary=f"Withdraw {text(amount)} from Polymarket to {key}, as {token.symbol}",
            steps=self.steps_for("withdraw", calls),
            effects=Effects(
                (Flow(PUSD, amount, key if state.as_pusd else OFFRAMP, trusted=True),),
                (Flow(token.asset, amount),),
            ),
            lock=WALLET_LOCK,
        )

    def paper_changes(self, leg: Leg) -> list[Change]:
        state = self.state_of(leg.operation)
        if state.as_pusd:
            return [self.paper_change(leg, PUSD_TOKEN, state.amount, "self", "", "1")]
        return [
            self.paper_change(leg, PUSD_TOKEN, state.amount, "out", OFFRAMP, "1"),
            self.paper_change(leg, USDCE_TOKEN, state.amount, "in", OFFRAMP, None),
        ]


class Lacking(BaseModel):
    model_config = ConfigDict(defer_build=True)

    deploy: bool
    grants: list[Grant]


class SetupKind(WalletKind[Lacking, Outcome]):
    """Deploys the deposit wallet, and approves the contracts that trade and redeem."""

    state_type = Lacking
    on_paper = False

    def identity(self, state: Lacking) -> Any:
        return state.model_dump(mode="json")

    def plan(self, state: Lacking) -> Plan:
        calls = [grant.giving() for grant in state.grants]
        steps = self.steps_for("be set up", calls) if calls else []
        if state.deploy:
            steps.insert(0, Step(f"{RELAYED}: deploy", NETWORK))
        # A key's own calls are simulated, and so declare their effects themselves.
        is_relayed = self.venue.polygon.account.kind != "eoa"
        return Plan(
            summary=f"Set up {self.venue.polygon.account.wallet} for Polymarket",
            steps=steps,
            effects=Effects(tuple(grant.flow for grant in state.grants)) if is_relayed else None,
            lock=WALLET_LOCK,
        )

    def result(self, operation: Operation) -> Outcome:
        return Outcome(status=operation.status)
