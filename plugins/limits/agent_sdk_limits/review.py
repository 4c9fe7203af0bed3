"""Holding one operation to its session's rules."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal

from agent_sdk_core import (
    AgentError,
    Asset,
    Effects,
    FeeIncrease,
    Flow,
    Operation,
    RefusedError,
    Reservation,
    Services,
    Step,
)
from agent_sdk_limits.allocations import (
    Snapshot,
    all_claims,
    allocation_account,
    approvals_account,
    arrivals_account,
    get_pool_fee_account,
    is_allocation_released,
    left_of,
    lingering_accounts,
    list_allocated_assets,
    others_have,
    pool_accounts,
    pool_gone,
    refresh_arrivals,
    total,
)
from agent_sdk_limits.outlay import Outlay, by_asset, outlay_of, usd_of, usd_value
from agent_sdk_limits.rules import USD_DECIMALS, Grant, Rules, dollars, is_allowed, load_rules

DAY_SECONDS = 86_400
# More than any balance, yet small enough for a store to add up unlimited approvals.
ENDLESS = 2**200
NO_CAP = 2**250


def review(
    services: Services, operation: Operation, increase: FeeIncrease | None = None
) -> list[Reservation]:
    """Refuse the operation, or only its fee `increase`, or return the reservations to check."""
    # Read first, so that whatever changes during the review is noticed.
    claims = all_claims(services)
    rules, session = load_rules(services), services.session
    # A job on a bare wallet, such as a venue's set-up, has no policy.
    if rules is None and not session.policy.allocate:
        return []
    if increase:
        found = _FeeIncreaseReview(services, operation, rules or Rules(), increase).reservations(
            claims
        )
    else:
        found = _Review(services, operation, rules or Rules()).reservations(claims)
    if found and claims:
        found[0] = replace(found[0], is_outdated=lambda: all_claims(services) != claims)
    return found


class _Review:
    def __init__(self, services: Services, operation: Operation, rules: Rules) -> None:
        self._services = services
        self._operation = operation
        self._rules = rules
        self._outlay: Outlay = outlay_of(services, operation)
        self._update = f"agent-sdk update --session {services.session.id}"

    def reservations(self, claims: Snapshot) -> list[Reservation]:
        rules, wanted = self._rules, self._outlay.amounts
        others = Counter[Asset]()
        if not rules.grants:
            refresh_arrivals(self._services, claims, wanted)
            others = others_have(self._services, claims, wanted)
        if rules.grants or rules.limits or rules.has_allow_list or others:
            self._ensure_known(others)
        if rules.has_allow_list:
            self._ensure_allowed()
        found = self._of_allocation() if rules.grants else self._of_the_rest(others, claims)
        return found + self._of_usd_limits()

    def _ensure_known(self, others: Mapping[Asset, int]) -> None:
        rules = self._rules
        if rules.grants:
            limit, remedy = "the session's allocation", f"{self._update} --allocate all"
        elif rules.limits:
            limit, remedy = "the session's USD limit", f"{self._update} --limit none"
        elif others:
            limit, remedy = "other sessions' allocations", "agent-sdk stop, on those sessions"
        else:
            limit, remedy = "the session's allowed addresses", f"{self._update} --allow any"
        if why := self._operation.effects.unknown:
            raise RefusedError(
                f"What it lets out cannot be known ({why.rstrip('.')}), so it cannot be held to "
                f"{limit}. To do without that, run: {remedy}",
                code="unknown_effects",
            )
        for flow in self._outlay.flows:
            is_capped = rules.grants or rules.limits or others
            if flow.how == "authority" and not flow.trusted and is_capped:
                raise RefusedError(
                    f"It would let {flow.party} take any amount of {flow.asset}, which cannot be "
                    f"held to {limit}. To do without that, run: {remedy}",
                    code="unlimited_authority",
                )

    def _ensure_allowed(self) -> None:
        services = self._services
        for flow in self._outlay.flows:
            party = flow.party
            if flow.trusted or party == services.address(flow.asset.network):
                continue
            if party is None:
                raise RefusedError(
                    f"Who gets its {flow.asset} cannot be known, and the session may pay only its "
                    f"allowed addresses. To do without them, run: {self._update} --allow any",
                    code="address_not_allowed",
                )
            if not is_allowed(services, party):
                raise RefusedError(
                    f"{party} is not among the session's allowed addresses. To allow it, give it "
                    f"with those to keep: {self._update} --allow {party} --allow ...",
                    code="address_not_allowed",
                    address=party,
                )

    def _of_allocation(self) -> list[Reservation]:
        services, caps = self._services, self._rules.caps()
        session_id = services.session.id
        for asset, left in left_of(services, caps, session_id).items():
            if left < 0 and self._is_real(asset):
                grant = self._grant(asset)
                raise RefusedError(
                    f"The session's allocation of {grant.name} is overdrawn by "
                    f"{grant.format_amount(-left)}, so it signs nothing. "
                    f"To raise it, run: {self._raising(asset, grant, -left)}",
                    code="overdrawn",
                )
        found = []
        for asset, amount in self._outlay.amounts.items():
            grant, cap = self._grant(asset), caps.get(str(asset), 0)
            has, asks = map(grant.format_amount, (cap, amount))
            standing = self._outlay.standing[asset]
            found.append(
                Reservation(
                    account=allocation_account(session_id, asset),
                    amount=amount,
                    cap=cap,
                    kept=standing,
                    asset=asset,
                    max_fee=min(self._outlay.fees[asset], amount),
                    refusal=f"The session's allocation of {grant.name} is {has}. Net of what came "
                    f"in, {{used}} is used, and this asks for {asks}"
                    + (", an approval counting in full" if standing else "")
                    + f". To raise it, run: {self._raising(asset, grant, amount)}",
                    decimals=grant.decimals,
                    multiplier=Decimal(grant.multiplier),
                )
            )
            if standing:
                found.append(_tally(approvals_account(session_id, asset), standing))
        return found + self._of_arrivals()

    def _of_arrivals(self) -> list[Reservation]:
        """Keep other sessions from what lands in the wallet before a job of ours has seen it."""
        session, effects = self._services.session, self._operation.effects
        if session.mode != "live":
            return []
        return [
            Reservation(
                account=arrivals_account(session.id, asset), amount=min(amount, ENDLESS), cap=NO_CAP
            )
            for asset, amount in (by_asset(effects.inflows) | by_asset(effects.max_inflows)).items()
        ]

    def _is_real(self, asset: Asset) -> bool:
        """Any contract can log that the wallet sent its token. That must not halt the session."""
        if str(asset) in self._rules.grants:
            return True
        return any(token.asset == asset for token in self._services.chain(asset.network).tokens)

    def _grant(self, asset: Asset) -> Grant:
        """The session's grant of an asset, or an empty one, at the current display multiplier."""
        grant = self._rules.grants.get(str(asset), Grant(str(asset), 0, 0))
        try:
            return Grant.of(self._services.chain(asset.network), asset, grant.amount)
        except AgentError:
            return grant

    def _raising(self, asset: Asset, grant: Grant, more: int) -> str:
        """The command that gives the whole allocation again, with more of one asset."""
        grants = self._rules.grants | {str(asset): replace(grant, amount=grant.amount + more)}
        return " ".join([self._update, *(each.flag for each in grants.values())])

    def _of_the_rest(self, others: Counter[Asset], claims: Snapshot) -> list[Reservation]:
        """Sessions with `all` share what is not allocated, and may not touch what is."""
        services = self._services
        if services.session.mode != "live":
            return []
        amounts = self._outlay.amounts - self._outlay.entrusted
        for change in self._operation.changes:
            amounts[change.token.asset] += min(change.net, 0)
        allocated = list_allocated_assets(services, claims)
        contested = [asset for asset in +amounts if others[asset] or asset in allocated]
        free, ended = self._unallocated(contested, others) if contested else ({}, {})
        found = []
        for asset, amount in (+amounts).items():
            account, ended_account = pool_accounts(services, asset)
            units, cap, refusal = min(amount, ENDLESS), NO_CAP, ""
            if asset in free:
                grant, cap = self._grant(asset), ended[asset] + free[asset]
                rest, theirs, asks = map(grant.format_amount, (free[asset], others[asset], amount))
                refusal = (
                    f"{theirs} of the wallet's {grant.name} is allocated to other sessions, or on "
                    f"its way to them. That leaves {rest}, less any sends under way, and this asks "
                    f"for {asks}. Fund the wallet, or lower an allocation with: "
                    "agent-sdk update --session ID --allocate"
                )
            found += [
                Reservation(account=account, amount=units, cap=cap, kept=units, refusal=refusal),
                _tally(ended_account, units),
                *self._of_lingering(asset, units),
            ]
            if max_fee := self._outlay.fees[asset]:
                fee_account = get_pool_fee_account(services, asset)
                found.append(
                    Reservation(
                        account=fee_account, amount=0, cap=NO_CAP, asset=asset, max_fee=max_fee
                    )
                )
        return found

    def _of_lingering(self, asset: Asset, units: int) -> list[Reservation]:
        """A bridge or an order stays open after it has paid. That must not count a second time."""
        operation = self._operation
        later = operation.steps[operation.index + 1 :]
        if not (later or operation.effects.inflows) or any(step.signs for step in later):
            return []
        # What earlier steps spent of it, such as gas, is not in `units`.
        if any(change.token.asset == asset for change in operation.changes):
            return []
        reserved, unspent = lingering_accounts(self._services, asset)
        return [
            Reservation(account=reserved, amount=units, cap=NO_CAP),
            Reservation(account=unspent, amount=units, cap=NO_CAP, asset=asset),
        ]

    def _unallocated(
        self, assets: list[Asset], others: Counter[Asset]
    ) -> tuple[dict[Asset, int], dict[Asset, int]]:
        """What is free of each asset, and the pool's ended total from before it was read.

        The commit counts all that the pool has reserved beyond that total. So a send that lands
        while the balance is being read may be counted twice, but is never missed.
        """
        from agent_sdk_wallet.balances import holdings_of

        services = self._services
        ended = {asset: pool_gone(services, asset) for asset in assets}
        held = {asset: each.amount for asset, each in holdings_of(services, assets).items()}
        networks = {asset.network for asset in assets}
        services.operations.refresh_outcomes(networks, (held, ended, others))
        ended = {asset: min(ended[asset], pool_gone(services, asset)) for asset in assets}
        others = others | others_have(services, all_claims(services), assets)
        return {asset: max(held[asset] - others[asset], 0) for asset in assets}, ended

    def _of_usd_limits(self, already_reserved: int = 0) -> list[Reservation]:
        services, limits = self._services, self._rules.limits
        if not limits:
            return []
        value = usd_value(services, self._operation, self._outlay)
        asks = f"this asks for ${dollars(value)}, fees included"
        if value and (needed := already_reserved + value) > limits.get("per-operation", needed):
            raise RefusedError(
                f"The session's limit per-operation is ${dollars(limits['per-operation'])}, and "
                f"this asks for ${dollars(needed)}, fees included. To raise it, run: "
                f"{self._raising_limit('per-operation', needed)}",
                code="over_limit",
            )
        cap = limits.get("per-day")
        return [
            Reservation(
                account=_get_usd_account(services),
                amount=value,
                cap=NO_CAP if cap is None else cap,
                kept=value,
                wasted=usd_of(services, self._outlay.fees),
                window=DAY_SECONDS,
                refusal=""
                if cap is None
                else f"The session's limit per-day is ${dollars(cap)}. In the last 24 hours "
                f"${{used}} is used, and {asks}. To raise it, run: "
                f"{self._raising_limit('per-day', cap + value)}",
                decimals=USD_DECIMALS,
            )
        ]

    def _raising_limit(self, name: str, to: int) -> str:
        whole_dollars = -(-to // 10**USD_DECIMALS) * 10**USD_DECIMALS
        limits = self._rules.limits | {name: whole_dollars}
        return self._update + "".join(f" --limit {n}={dollars(cap)}" for n, cap in limits.items())


class _FeeIncreaseReview(_Review):
    """Reviews a fee increase as an operation whose only outflow is that fee."""

    def __init__(
        self, services: Services, operation: Operation, rules: Rules, increase: FeeIncrease
    ) -> None:
        effects = Effects((Flow(increase.asset, increase.net_amount, how="fee"),))
        steps = (Step(operation.step.name, increase.asset.network),)
        super().__init__(services, replace(operation, effects=effects, steps=steps), rules)
        # A cancellation's whole fee counts toward the per-day limit, its offset too.
        self._outlay = replace(self._outlay, fees=Counter({increase.asset: increase.amount}))
        self._increase = increase
        attempts = (attempt for step in operation.steps for attempt in step.attempts)
        increases = (attempt.fee_increase for attempt in attempts if attempt.fee_increase)
        self._earlier_reservations = [
            *operation.reservations,
            *(reservation for each in increases for reservation in each.reservations),
        ]

    def reservations(self, claims: Snapshot) -> list[Reservation]:
        services, asset = self._services, self._increase.asset
        usd_account = _get_usd_account(services)
        reserved_usd = sum(r.amount for r in self._earlier_reservations if r.account == usd_account)
        reservations = self._of_usd_limits(reserved_usd)
        if not self._increase.net_amount:
            return reservations
        if self._rules.grants:
            reservations += self._of_allocation()
        # What a stopped session had left may since have been allocated to another.
        if not self._rules.grants or is_allocation_released(services, claims):
            others = others_have(services, claims, [asset])
            if others[asset]:
                others[asset] += total(services, allocation_account(services.session.id, asset))
            reservations += self._of_the_rest(others, claims)
        return reservations


def _get_usd_account(services: Services) -> str:
    return f"limits/usd/{services.session.id}"


def _tally(account: str, amount: int) -> Reservation:
    """Adds to an account if the operation takes effect, and refuses nothing."""
    return Reservation(account=account, amount=0, cap=NO_CAP, kept=amount)
