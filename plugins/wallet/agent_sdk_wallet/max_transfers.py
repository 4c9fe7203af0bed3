"""Resolves `amount: "max"` to base units, for one transfer or a list."""

from collections import Counter
from collections.abc import Sequence

from agent_sdk_core import (
    AgentError,
    Asset,
    Holding,
    Services,
    TransactionFailedError,
    as_agent_error,
    printable,
)
from agent_sdk_wallet.balances import session_share
from agent_sdk_wallet.send_kind import SendState


def resolve_max_transfers(
    services: Services, states: Sequence[SendState]
) -> list[SendState | AgentError]:
    """Return `states`, in order, with an amount and a call for each "max" transfer."""
    # A send that has been mined, but not yet checked, would be subtracted twice.
    services.operations.open(refresh=True)
    resolved: dict[int, SendState | AgentError] = {}
    for network in dict.fromkeys(state.network for state in states if state.is_max):
        rows = {i: s for i, s in enumerate(states) if s.network == network and s.to is not None}
        try:
            resolved |= _resolve_network(services, network, rows)
        except Exception as error:
            resolved |= {i: as_agent_error(error) for i, row in rows.items() if row.is_max}
    return [resolved.get(index, state) for index, state in enumerate(states)]


def _resolve_network(
    services: Services, network: str, rows: dict[int, SendState]
) -> dict[int, SendState | AgentError]:
    chain = services.chain(network)
    max_rows = {row.asset: index for index, row in rows.items() if row.is_max}
    share = session_share(services, list(max_rows))
    holdings = chain.holdings(services.address(network), list(max_rows))
    fixed_amounts: Counter[Asset] = Counter()
    for row in rows.values():
        fixed_amounts[row.asset] += 0 if row.is_max else int(row.amount)
    errors: dict[int, AgentError] = {}
    # The native token comes last, because it pays the fees of all the other rows.
    for holding in sorted(holdings, key=lambda each: each.token == chain.native):
        asset, index = holding.token.asset, max_rows[holding.token.asset]
        row, available = rows[index], share.get_available(asset, holding.amount)
        # A suggestion is resolved again when it is approved, and must not grow.
        upper_bound = int(row.amount) or available
        amount, max_fee = min(available - fixed_amounts[asset], upper_bound), 0
        if amount > 0:
            rows[index] = _set_amount(services, row, amount)
        if amount > 0 and holding.token == chain.native:
            costs = chain.price_transfers([each.call for each in rows.values()])
            max_fee = costs.max_fee
            amount = min(available - fixed_amounts[asset] - max_fee, upper_bound)
            pending = share.reserved.get(asset, 0)
            remainder = holding.amount - pending - fixed_amounts[asset] - max_fee - amount
            # The account can be closed only if no other transaction needs it, in any order.
            if remainder or pending or len(rows) > 1:
                amount -= max(costs.min_balance - remainder, 0)
            elif costs.exact_fee_fields:
                costs = costs._replace(fee_fields=[costs.exact_fee_fields])
            rows[index] = _set_amount(services, row, max(amount, 0))
            for row_index, fee_fields in zip(rows, costs.fee_fields, strict=True):
                call = rows[row_index].call | fee_fields
                rows[row_index] = rows[row_index].model_copy(update={"call": call})
        if amount <= 0:
            errors[index] = _build_empty_error(holding, available, fixed_amounts[asset], max_fee)
    return rows | errors


def _set_amount(services: Services, state: SendState, amount: int) -> SendState:
    call = services.chain(state.network).transfer_call(state.to or "", state.asset, amount)
    return state.model_copy(update={"call": call, "amount": str(amount)})


def _build_empty_error(
    holding: Holding, available: int, other_rows: int, max_fee: int
) -> AgentError:
    token = holding.token
    costs = {"the list's other rows take": other_rows, "fees take up to": max_fee}
    return TransactionFailedError(
        f'amount "max" leaves nothing to send: the session has {token.format_amount(available)} '
        f"{printable(token.symbol) or token.asset.address} available on {token.asset.network}"
        + "".join(f", {name} {token.format_amount(cost)}" for name, cost in costs.items() if cost)
        + ".",
        code="nothing_to_send",
    )
