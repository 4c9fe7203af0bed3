"""A node's reason for a failure, in plain words."""

import json
import re
from collections.abc import Mapping
from typing import Any

from agent_sdk_core import AgentError, InvalidRequestError, RpcError, TransactionFailedError
from agent_sdk_solana.addresses import SYSTEM, TOKEN_PROGRAMS
from agent_sdk_solana.rpc import INVALID_PARAMS, need

_FAILED = re.compile(r"Program (\w+) failed: (.*)")
# In the System program and both token programs.
_TOO_LITTLE = "custom program error: 0x1"


def simulation_of(answer: Any) -> dict[str, Any]:
    """The value of a reply to `simulateTransaction`, which may hold an `err`."""
    if isinstance(answer, RpcError) and answer.code == INVALID_PARAMS:
        raise InvalidRequestError(
            f"The node cannot load the transaction: {answer.message}", code="bad_transaction"
        )
    value: dict[str, Any] = need(answer)["value"]
    return value


def failure(outcome: Mapping[str, Any]) -> AgentError:
    """Explain the `err` of a simulation, or of a landed transaction's `meta`."""
    err = outcome["err"]
    name = next(iter(err)) if isinstance(err, dict) else err
    if name in ("AccountNotFound", "InsufficientFundsForFee"):
        return TransactionFailedError(
            "The fee payer has too little SOL for the fee. Send it some.", code="insufficient_funds"
        )
    if name == "InsufficientFundsForRent":
        return TransactionFailedError(
            "It would leave an account with some SOL, but less than its rent minimum. Change the "
            "amount, so that each account ends empty or above the minimum.",
            code="below_rent_minimum",
        )
    if name == "BlockhashNotFound":
        return expired()
    if name == "AlreadyProcessed":
        return already_sent()
    logs = outcome.get("logs") or outcome.get("logMessages") or []
    # The innermost program fails first.
    culprit = next(filter(None, map(_FAILED.match, logs)), None)
    if culprit is None:
        text = json.dumps(err, default=str)[:300]
        return TransactionFailedError(f"The network rejects it with {text}.", code="reverted")
    program, reason = culprit.groups()
    if program in (SYSTEM, *TOKEN_PROGRAMS) and reason == _TOO_LITTLE:
        what = "SOL" if program == SYSTEM else "of a token"
        return TransactionFailedError(
            f"An account holds too little {what} for a transfer that it makes. Add funds, or "
            "lower the amount.",
            code="insufficient_funds",
        )
    said = (line for line in reversed(logs) if line.startswith("Program log:") and "Error" in line)
    words = next(said, "").removeprefix("Program log:")
    return TransactionFailedError(
        f"The program {program} failed: {reason[:200]}.{words[:300]}",
        code="reverted",
        program=program,
    )


def expired() -> AgentError:
    return TransactionFailedError(
        "Its blockhash has expired, or is not of this cluster, and a new one would void its other "
        "signatures. Nothing was paid. Have a fresh transaction signed.",
        code="blockhash_expired",
    )


def already_sent() -> AgentError:
    return InvalidRequestError(
        "This very transaction was sent before, and can land only once. For a second payment, "
        "have a fresh one signed; to ask again safely, give an idempotency_key.",
        code="already_sent",
    )
