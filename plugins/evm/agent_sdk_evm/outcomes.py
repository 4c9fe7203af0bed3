"""From a receipt to what it means: the changes, the fee, and the reason for a failure."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from agent_sdk_core import (
    AgentError,
    Attempt,
    Change,
    Leg,
    Report,
    RpcError,
    ServiceError,
    TransactionFailedError,
)
from agent_sdk_evm.addresses import NATIVE
from agent_sdk_evm.calldata import APPROVE, TRANSFER, party_and_amount
from agent_sdk_evm.calls import make_call, message_of
from agent_sdk_evm.crypto import checksum
from agent_sdk_evm.dialects import failed_in_execution, reason_of
from agent_sdk_evm.logs import Move, has_contract_logs, logs_native, moves_in
from agent_sdk_evm.node import Batch
from agent_sdk_evm.offers import Offer
from agent_sdk_evm.payouts import ask_payouts
from agent_sdk_evm.replies import Block, Receipt, quantity

if TYPE_CHECKING:
    from agent_sdk_evm.chain import EvmChain

# A transaction signed this recently was mined about now, so its block is not worth a request.
FRESH_SECONDS = 15
FALSE = "0x" + "00" * 32


class Landing(NamedTuple):
    """One of a step's attempts, found in a block."""

    leg: Leg
    attempt: Attempt
    receipt: Receipt


class Outcomes:
    """Decodes receipts. A plain transfer's needs no further request."""

    def __init__(self, chain: EvmChain) -> None:
        self._chain = chain
        self._clock = chain.services.clock

    def reports(self, landings: Sequence[Landing]) -> list[Report]:
        """A report for each. It is "pending" where the node cannot yet give the details."""
        batch = Batch(self._chain.node)
        readers = [self._ask_report(batch, *landing) for landing in landings]
        try:
            batch.run(pinned=True)
        except ServiceError:
            return [Report("pending")] * len(landings)
        return [_or_pending(read) for read in readers]

    def _ask_report(
        self, batch: Batch, leg: Leg, attempt: Attempt, receipt: Receipt
    ) -> Callable[[], Report]:
        chain, owner, offer = self._chain, leg.operation.wallet, Offer.of(attempt)
        chain.node.saw(receipt.block)
        chain.nonces.record_mined_count(owner, (leg.step.sequence or 0) + 1)
        call = make_call(owner) if attempt.cancels else leg.step.call
        # Only a legacy receipt can lack its price, which is then the one that we signed.
        price = offer.fees.max_fee if receipt.gas_price is None else receipt.gas_price
        fee = receipt.gas_used * price + receipt.surcharge
        changes = self._ask_changes(batch, receipt, owner, call, owner, fee, attempt.signed_at)
        error = self._ask_error(batch, receipt, message_of(call, owner), offer.gas)

        def read() -> Report:
            status: Literal["succeeded", "failed", "cancelled"] = "succeeded"
            failure = error()
            if why := attempt.notes.get("why"):
                status, failure = "failed", TransactionFailedError(why[1], code=why[0])
            elif attempt.cancels:
                status, failure = "cancelled", None
            elif failure:
                status = "failed"
            return Report(
                status,
                landed=receipt.hash,
                final=chain.node.simulated,
                changes=changes(),
                error=failure,
                notes=block_notes(receipt.block, receipt.block_hash, self._clock.now()),
            )

        return read

    def _ask_error(
        self, batch: Batch, receipt: Receipt, message: dict[str, str], gas: int
    ) -> Callable[[], AgentError | None]:
        transfer = party_and_amount(message["data"], TRANSFER)
        is_silent = transfer and transfer[1] and not has_contract_logs(receipt.logs)
        if receipt.succeeded and not is_silent:
            return lambda: None
        replay = batch.ask("eth_call", message, hex(receipt.block))

        def read() -> AgentError | None:
            if receipt.succeeded:
                # Missing logs alone may be the node's fault, and a false failure is paid again.
                return _returned_false() if replay.answer == FALSE else None
            reason = (
                "it ran out of gas" if receipt.gas_used >= gas * 63 // 64 else "no reason given"
            )
            if isinstance(replay.answer, RpcError) and failed_in_execution(replay.answer):
                reason = reason_of(replay.answer)
            return TransactionFailedError(
                f"It was mined and reverted: {reason}. Only its gas was paid.",
                code="reverted",
                reason=reason,
            )

        return read

    def foreign_changes(self, tx_hash: str, owner: str) -> list[Change] | None:
        """What someone else's transaction moved to or from `owner`; None until it has landed."""
        node, tx_hash = self._chain.node, tx_hash.strip().lower()
        found, sent = node.batch(
            [("eth_getTransactionReceipt", [tx_hash]), ("eth_getTransactionByHash", [tx_hash])]
        )
        if not (receipt := Receipt.if_mined(found, tx_hash)) or not isinstance(sent, dict):
            return None
        node.saw(receipt.block)
        if not receipt.succeeded:
            raise TransactionFailedError(f"The transaction {tx_hash} reverted.", code="reverted")
        to, sender = checksum(sent.get("to") or NATIVE), checksum(sent["from"])
        call = make_call(to, sent.get("input") or "0x", quantity(sent["value"]))
        fee = receipt.gas_used * (receipt.gas_price or 0) + receipt.surcharge
        batch = Batch(node)
        changes = self._ask_changes(batch, receipt, owner, call, sender, fee, 0)
        batch.run(pinned=True)
        return [change for change in changes() if not change.is_gas]

    def _ask_changes(
        self,
        batch: Batch,
        receipt: Receipt,
        owner: str,
        call: Mapping[str, Any],
        sender: str,
        fee: int,
        signed_at: float,
    ) -> Callable[[], list[Change]]:
        chain, native = self._chain, self._chain.native.asset
        to, value = call["to"], int(call["value"])
        moves = moves_in(receipt.logs, chain.spec, owner) if receipt.succeeded else []
        is_unlogged = receipt.succeeded and not logs_native(receipt.logs)
        if is_unlogged and value and owner in (sender, to):
            moves.insert(0, Move(native, "native", sender, to, value))
        may_pay_out = is_unlogged and not _is_plain(call, receipt)
        payouts = (
            ask_payouts(chain.node, batch, receipt, chain.spec, owner) if may_pay_out else None
        )
        learners = [chain.book.ask(batch, move.asset.address) for move in moves]
        is_dated = receipt.timestamp or abs(self._clock.now() - signed_at) < FRESH_SECONDS
        # The block also shows that the node which answers has the state that we ask about.
        asks_state = payouts or any(not chain.book.is_erc20(move.asset.address) for move in moves)
        header = batch.block(receipt.block) if asks_state or not is_dated else None
        paid_fee = Move(native, "native", owner, NATIVE, fee if sender == owner else 0)

        def read() -> list[Change]:
            timestamp: float = receipt.timestamp or self._clock.now()
            if header:
                block = Block.of(header.answer)
                if block.hash != receipt.block_hash and not chain.node.simulated:
                    raise ServiceError("The receipt is of a block that the chain has dropped.")
                timestamp = block.timestamp
            for learn in learners:
                learn()
            found = moves
            if payouts:
                known = value * ((to == owner) - (sender == owner)) - paid_fee.amount
                paid = payouts(to, known, int(sender == owner))
                if paid is None:
                    self._warn_incomplete(receipt)
                found = [*moves, *(paid or ())]
            return [
                Change(
                    token=chain.book.known(move.asset, move.standard),
                    amount=move.amount,
                    direction=_direction(move, owner),
                    sender=move.sender,
                    recipient=move.recipient,
                    reference=receipt.hash,
                    timestamp=timestamp,
                    is_gas=move is paid_fee,
                )
                for move in (*found, paid_fee)
                if move.amount
            ]

        return read

    def _warn_incomplete(self, receipt: Receipt) -> None:
        chain = self._chain
        chain.services.log(
            f"The history of {receipt.hash} may be incomplete: this node cannot show whether a "
            f"contract paid {chain.native.symbol} to the wallet. An endpoint with "
            f"debug_traceTransaction in AGENT_SDK_RPC_{chain.spec.chain_id} can.",
            error=True,
        )


def block_notes(number: int, block_hash: str, now: float) -> dict[str, Any]:
    """A step's record of the block that ended it, which is checked again until it is final."""
    return {"block": number, "block_hash": block_hash, "seen_at": now}


def _returned_false() -> AgentError:
    return TransactionFailedError(
        "It was mined, but the token's transfer returned false and moved nothing. Only its gas "
        "was paid.",
        code="reverted",
        reason="the transfer returned false",
    )


def _is_plain(call: Mapping[str, Any], receipt: Receipt) -> bool:
    """Whether it is a transfer or an approval, which pay out no native token."""
    if call["data"] == "0x":
        return not receipt.logs
    return any(party_and_amount(call["data"], function) for function in (TRANSFER, APPROVE))


def _direction(move: Move, owner: str) -> Literal["in", "out", "self"]:
    return "self" if move.sender == move.recipient else "out" if move.sender == owner else "in"


def _or_pending(read: Callable[[], Report]) -> Report:
    try:
        return read()
    except ServiceError:
        return Report("pending")
