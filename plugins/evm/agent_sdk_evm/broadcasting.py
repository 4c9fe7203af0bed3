"""Hands recorded bytes to the node, and reads its answer."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from agent_sdk_core import Attempt, Leg, Report, Results, RpcError, ServiceError
from agent_sdk_evm.dialects import METHOD_NOT_FOUND, REFUSALS, Verdict, refusal_error, verdict_of
from agent_sdk_evm.outcomes import Landing
from agent_sdk_evm.rejections import get_rejection_update, parse_rejection
from agent_sdk_evm.replies import Receipt

if TYPE_CHECKING:
    from agent_sdk_evm.chain import EvmChain

# On a chain that takes longer, polling is as good, and can bump and resend meanwhile.
SYNC_SECONDS = 3.0
SYNC_REST_SECONDS = 300


class Broadcasting:
    """Sends attempts, and remembers when the node accepted each."""

    def __init__(self, chain: EvmChain) -> None:
        self._chain = chain
        self._node = chain.node
        self._clock = chain.services.clock
        self._sync_from = -math.inf
        # The monotonic time at which the node last accepted each hash that has yet to land.
        self.accepted_at: dict[str, float] = {}

    def submit(self, legs: Sequence[Leg], wait: float) -> list[Report]:
        order = sorted(range(len(legs)), key=lambda index: legs[index].step.sequence or 0)
        attempts = [legs[index].step.attempts[-1] for index in order]
        # A node runs a batch's calls in turn, so a list of sync sends would wait a block for each.
        if len(legs) == 1 and wait > 0 and self._clock.monotonic() >= self._sync_from:
            responses = self._send_sync(attempts[0], wait)
            if receipt := Receipt.if_mined(responses[0], attempts[0].reference):
                return self._chain.outcomes.reports([Landing(legs[0], attempts[0], receipt)])
            self._process_responses(attempts, responses)
        else:
            responses = self.send_attempts(attempts)
        reports = {}
        for index, attempt, response in zip(order, attempts, responses, strict=True):
            verdict, error = verdict_of(response), None
            status: Literal["unknown", "pending", "refused"] = "unknown"
            # A caller who waits checks at once, which may end it: spare the journal a commit.
            if verdict is Verdict.POOLED and not wait:
                status = "pending"
            elif verdict in REFUSALS and not responses.repeated:
                status, error = "refused", refusal_error(response)
            rejections = get_rejection_update(attempt, response, self._clock.now())
            reports[index] = Report(status, error=error, rejections=rejections)
        return [reports[index] for index in range(len(legs))]

    def send_attempts(self, attempts: Sequence[Attempt]) -> Results:
        """Send `attempts`, which are in nonce order, and return the node's response to each."""
        responses = self._send_raw(attempts)
        self._process_responses(attempts, responses)
        return responses

    def _send_raw(self, attempts: Sequence[Attempt]) -> Results:
        calls = [("eth_sendRawTransaction", [attempt.payload]) for attempt in attempts]
        return self._node.batch(calls, writes=True)

    def _send_sync(self, attempt: Attempt, wait: float) -> Results:
        """Send by EIP-7966, whose answer is the receipt. Nodes disagree on its time-out's form."""
        call = "eth_sendRawTransactionSync", [attempt.payload]
        try:
            answers = self._node.batch([call], writes=True, timeout=min(max(wait, 1), SYNC_SECONDS))
        except ServiceError:
            is_missing = False
        else:
            if verdict_of(answer := answers[0]) is not Verdict.UNFAMILIAR:
                return answers
            is_missing = isinstance(answer, RpcError) and answer.code == METHOD_NOT_FOUND
            is_missing = is_missing and not answers.repeated
        self._sync_from = math.inf if is_missing else self._clock.monotonic() + SYNC_REST_SECONDS
        answers = self._send_raw([attempt])
        answers.repeated |= not is_missing
        return answers

    def _process_responses(self, attempts: Sequence[Attempt], responses: Results) -> None:
        """Record each acceptance. A rejection of a transaction that the node has becomes one."""
        now = self._clock.now()
        if any(verdict_of(response) is Verdict.UNFAMILIAR for response in responses):
            self._node.try_another()
        # A gateway may pass bytes to several nodes, and relay the one rejection.
        if indexes := [i for i, response in enumerate(responses) if parse_rejection(response, now)]:
            calls = [("eth_getTransactionByHash", [attempts[i].reference]) for i in indexes]
            for index, transaction in zip(indexes, self._node.batch(calls), strict=True):
                if isinstance(transaction, dict):
                    responses[index] = attempts[index].reference
        for attempt, response in zip(attempts, responses, strict=True):
            if verdict_of(response) is Verdict.POOLED:
                self.accepted_at[attempt.reference] = self._clock.monotonic()
