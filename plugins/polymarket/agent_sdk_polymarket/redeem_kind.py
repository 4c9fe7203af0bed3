"""The redemption of one market, as a kind of operation."""

from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict

from agent_sdk_core import (
    AgentError,
    Change,
    Effects,
    Flow,
    InvalidRequestError,
    Leg,
    Operation,
    Outcome,
    Plan,
    RefusedError,
    Report,
    TransactionFailedError,
    printable,
)
from agent_sdk_polymarket import contracts
from agent_sdk_polymarket.amounts import text, value
from agent_sdk_polymarket.assets import PUSD, PUSD_TOKEN, is_v2, share_asset, share_token
from agent_sdk_polymarket.contracts import Grant
from agent_sdk_polymarket.errors import missing_setup
from agent_sdk_polymarket.exchange import Claim
from agent_sdk_polymarket.models import Position, Redemption
from agent_sdk_polymarket.wallet_kind import WALLET_LOCK, WalletKind
from agent_sdk_wallet.balances import session_share


class Redeeming(BaseModel):
    """The positions that one call redeems together, and what planning found them to pay."""

    model_config = ConfigDict(defer_build=True)

    positions: list[Position]
    claims: list[Claim] = []
    redeemer: str = ""


class Redeemed(Outcome):
    """A redemption's result for each of its positions."""

    positions: list[Redemption]


def group_of(position: Position) -> str:
    """An adapter takes both of a market's outcomes. The V2 router takes one."""
    return position.tokenId if is_v2(position.tokenId) else position.conditionId


class RedeemKind(WalletKind[Redeeming, Redeemed]):
    state_type = Redeeming

    def identity(self, state: Redeeming) -> Any:
        return group_of(state.positions[0])

    def plan(self, state: Redeeming) -> Plan:
        venue, first = self.venue, state.positions[0]
        found, neg_risk = venue.payouts.claims(first.tokenId, first.conditionId)
        claims = self._own_part(
            [c for c in found if c.token_id == first.tokenId or not is_v2(c.token_id)]
        )
        if not claims:
            raise not_redeemable("The chain shows no shares of it in a resolved market")
        redeemer = contracts.redeemer_for(first.tokenId, neg_risk)
        call = contracts.redeem(first.tokenId, first.conditionId, neg_risk, claims[0].held)
        steps = self.steps_for("redeem", [call])
        grant = Grant(share_asset(first.tokenId).address, redeemer)
        if venue.is_live and venue.polygon.missing([grant]):
            raise missing_setup(f"The wallet has not approved {redeemer}")
        payout = sum(value(claim.held, claim.price) for claim in claims)
        return Plan(
            summary=printable(
                f"Redeem {first.question[:200]!r} on Polymarket for {text(payout)} USD"
            ),
            steps=steps,
            effects=Effects(
                tuple(
                    Flow(share_asset(c.token_id), c.held, redeemer, trusted=True) for c in claims
                ),
                (Flow(PUSD, payout),),
            ),
            state=state.model_copy(update={"claims": claims, "redeemer": redeemer}),
            lock=WALLET_LOCK,
        )

    def _own_part(self, claims: list[Claim]) -> list[Claim]:
        share, own = session_share(self.services), []
        for claim in claims:
            part = share.part_of(share_asset(claim.token_id), claim.held)
            if part < claim.held and self.venue.is_live and not is_v2(claim.token_id):
                raise RefusedError(
                    "Polymarket redeems all of a wallet's shares in this market at once, and "
                    f"{text(claim.held - part)} of them are not this session's. Stop the sessions "
                    "that hold them, then redeem from one with --allocate all.",
                    code="shared_position",
                )
            own += [claim._replace(held=part)] if part else []
        return own

    def landed(self, leg: Leg, report: Report) -> Report:
        report = super().landed(leg, report)
        if report.status != "succeeded":
            return report
        prices = {c.token_id: text(c.price) for c in self.state_of(leg.operation).claims}
        changes = [
            replace(
                change, usd_price=prices.get(change.token.asset.token_id or "", change.usd_price)
            )
            for change in report.changes
        ]
        if any(each.direction == "out" and each.token.asset.token_id for each in changes):
            return replace(report, changes=changes)
        error = TransactionFailedError(
            "The transaction succeeded, but no shares left the wallet, so nothing was redeemed. "
            "Check positions(): they may have been redeemed elsewhere.",
            code="nothing_redeemed",
        )
        return replace(report, status="failed", error=error)

    def paper_changes(self, leg: Leg) -> list[Change]:
        state = self.state_of(leg.operation)
        changes = [
            self.paper_change(leg, share_token(token_id), held, "out", state.redeemer, text(price))
            for token_id, held, price in state.claims
        ]
        if payout := sum(value(claim.held, claim.price) for claim in state.claims):
            changes += [self.paper_change(leg, PUSD_TOKEN, payout, "in", state.redeemer, "1")]
        return changes

    def result(self, operation: Operation) -> Redeemed:
        state = self.state_of(operation)
        received = sum(each.net for each in operation.changes if each.token.asset == PUSD)
        due = {claim.token_id: value(claim.held, claim.price) for claim in state.claims}
        rows = [
            Redemption(
                status=operation.status,
                success=operation.failure is None,
                position=each,
                transactionHash=operation.step.landed if operation.steps else None,
                payoutUsd=text(received * due.get(each.tokenId, 0) // max(sum(due.values()), 1)),
            )
            for each in state.positions
        ]
        return Redeemed(status=operation.status, positions=rows)


def not_redeemable(cause: str) -> AgentError:
    return InvalidRequestError(f"{cause}. See isRedeemable in positions().", code="not_redeemable")
