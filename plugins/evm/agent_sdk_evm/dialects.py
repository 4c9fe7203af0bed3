"""What a node's error means. Codes differ too much between nodes, so we match their words."""

import re
from enum import Enum, auto
from http import HTTPStatus
from types import MappingProxyType

from agent_sdk_core import (
    AgentError,
    RpcError,
    ServiceError,
    TransactionFailedError,
    printable,
    redact,
)
from agent_sdk_evm.calldata import WORD, selector, text_in, word_at

MAX_REASON_CHARACTERS = 500


class Verdict(Enum):
    """A node's answer to signed bytes."""

    POOLED = auto()
    NONCE_USED = auto()
    # The pool holds other bytes with this nonce.
    OUTBID = auto()
    FEE_TOO_LOW = auto()
    NO_FUNDS = auto()
    BAD_BYTES = auto()
    # The node's policy forbids the sender, the recipient or the call.
    FORBIDDEN = auto()
    # A gap before this nonce, a full pool, or an account's limit of pending transactions.
    LATER = auto()
    UNFAMILIAR = auto()


# Resending the same bytes does not fix these.
REFUSALS = frozenset({Verdict.NO_FUNDS, Verdict.BAD_BYTES, Verdict.FORBIDDEN})
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602


def _words(*phrases: str) -> re.Pattern[str]:
    """Match any phrase, in any case, and also as `FeeTooLow` or `FEE_TOO_LOW`."""
    return re.compile("|".join(phrase.replace(" ", "[ _]?") for phrase in phrases), re.IGNORECASE)


# The first match counts.
_VERDICTS = (
    (Verdict.POOLED, _words("already known", r"\bknown transaction", "already imported")),
    (Verdict.NONCE_USED, _words("nonce too low", "old nonce")),
    (
        Verdict.LATER,
        _words(
            *("nonce too high", "nonce gap", "gapped-nonce", "in-flight transaction limit"),
            *("txpool is full", "queue full", "temporarily not available"),
        ),
    ),
    (Verdict.OUTBID, _words("replacement", "fee too low to compete")),
    (
        Verdict.FEE_TOO_LOW,
        _words(
            *("underpriced", "fee too low", "gas price below", "below configured minimum"),
            "less than block base fee",
        ),
    ),
    (Verdict.NO_FUNDS, _words("insufficient funds", "upfront cost exceeds")),
    (
        Verdict.BAD_BYTES,
        _words(
            *("exceeds the configured cap", "fee cap exceeded", "intrinsic gas", "floor data gas"),
            *("gas limit too high", "exceeds block gas limit", "oversized data"),
            *("invalid sender", "invalid chain id"),
            *("exceeds maximum per-transaction gas", "exceeds max transaction gas"),
            *("insufficient gas limit for tx size", "insufficient gas per serialized byte"),
        ),
    ),
    (Verdict.FORBIDDEN, _words("sender or to in black list", "^transaction rejected$")),
)
_PASSING = _words(
    *("header not found", "unknown block", "block not found", "block out of range"),
    *("indexing is in progress", "rate limit", "too many requests", "request limit"),
)
_EXECUTION = _words(
    *("revert", "out of gas", "gas required exceeds", "invalid opcode", "invalid jump"),
    *("stack underflow", "evm error", "vm exception", "vm execution error"),
    *("invalid instruction", "stack limit", "write protection", "return data out of bounds"),
)
_EXTRA_PARAMETER = _words("too many arguments", "too many param", "invalid param")
_MINIMUM_TIP = re.compile(r"minimum needed:? (\d{1,30})")
_REVERT_DATA = re.compile(r"0x(?:[0-9a-fA-F]{2})*")
# EIP-7966: the transaction was pooled, but the wait for its receipt ran out.
_SYNC_TIMED_OUT = 4

_PANICS = MappingProxyType(
    {
        0x01: "an assertion failed",
        0x11: "arithmetic overflowed",
        0x12: "division by zero",
        0x32: "an index is out of bounds",
    }
)
_CUSTOM_ERRORS = MappingProxyType(
    {
        selector(signature): signature.partition("(")[0]
        for signature in (
            "ERC20InsufficientBalance(address,uint256,uint256)",
            "ERC20InsufficientAllowance(address,uint256,uint256)",
            "ERC20InvalidReceiver(address)",
            "ERC721InsufficientApproval(address,uint256)",
            "ERC721NonexistentToken(uint256)",
            "OwnableUnauthorizedAccount(address)",
            "EnforcedPause()",
        )
    }
)


def verdict_of(answer: object) -> Verdict:
    """Read the answer to `eth_sendRawTransaction` or its sync form."""
    if not isinstance(answer, RpcError):
        return Verdict.POOLED if answer and isinstance(answer, str | dict) else Verdict.UNFAMILIAR
    if answer.code == _SYNC_TIMED_OUT:
        return Verdict.POOLED
    found = (verdict for verdict, words in _VERDICTS if words.search(answer.message))
    return next(found, Verdict.UNFAMILIAR)


def minimum_tip(error: RpcError) -> int:
    """The tip that a node's refusal asks for, or 0."""
    return int(match[1]) if (match := _MINIMUM_TIP.search(error.message)) else 0


def is_passing(answer: object) -> bool:
    """Whether a node is lagging or busy, so that asking again may work."""
    if not isinstance(answer, RpcError) or failed_in_execution(answer):
        return False
    return bool(_PASSING.search(answer.message)) or is_internal_error(answer)


def is_internal_error(error: RpcError) -> bool:
    """Whether the endpoint answered HTTP 500, with no cause that we recognize."""
    is_recognized = error.is_unsupported_method or verdict_of(error) is not Verdict.UNFAMILIAR
    return error.http_status == HTTPStatus.INTERNAL_SERVER_ERROR and not is_recognized


def is_transient(error: RpcError) -> bool:
    """Whether the node was lagging, busy or unreachable, so the error says nothing of the call."""
    return is_passing(error) or isinstance(error.data, ServiceError)


def is_invalid_parameter(response: object) -> bool:
    """Whether the node rejected the form of a call's parameters."""
    if (
        not isinstance(response, RpcError)
        or is_transient(response)
        or failed_in_execution(response)
    ):
        return False
    return response.code == INVALID_PARAMS or bool(_EXTRA_PARAMETER.search(response.message))


def failed_in_execution(error: RpcError) -> bool:
    """Whether the contract failed, as opposed to the node."""
    return error.code == 3 or bool(_EXECUTION.search(error.message))


def quoted(error: RpcError) -> str:
    return printable(redact(error.message))[:MAX_REASON_CHARACTERS].rstrip(".")


def refusal_error(error: RpcError) -> AgentError:
    """The error for bytes that a node plainly refused."""
    if verdict_of(error) is Verdict.NO_FUNDS:
        return TransactionFailedError(
            f"The wallet cannot pay for the amount and its gas. The node said: {quoted(error)}. "
            "Add funds, or send less.",
            code="insufficient_funds",
        )
    remedy = "Correct the request's gas or fees."
    if verdict_of(error) is Verdict.FORBIDDEN:
        remedy = "Its policy forbids the sender, the recipient or the call."
    return TransactionFailedError(
        f"The node refused it: {quoted(error)}. {remedy}", code="node_refused"
    )


def call_error(error: RpcError) -> AgentError:
    """The error for a call or an estimate that failed."""
    if isinstance(error.data, AgentError):
        return error.data
    if failed_in_execution(error):
        data = revert_data(error)
        reason = reason_of(error)
        return TransactionFailedError(
            f"The call reverts: {reason}. Nothing was sent.",
            code="reverted",
            reason=reason,
            revert_data="0x" + data[:1024].hex(),
        )
    if verdict_of(error) in REFUSALS:
        return refusal_error(error)
    message = f"The node answered: {quoted(error)}."
    if is_transient(error):
        return ServiceError(f"{message} Try again.", code="node_error")
    if error.is_unsupported_method or is_invalid_parameter(error):
        return ServiceError(f"{message} Use another endpoint.", code="node_error", retryable=False)
    return ServiceError(message, code="node_error")


def reason_of(error: RpcError) -> str:
    return revert_reason(revert_data(error)) or quoted(error)


def revert_data(error: RpcError) -> bytes:
    data = error.data.get("data") if isinstance(error.data, dict) else error.data
    match = _REVERT_DATA.search(data) if isinstance(data, str) else None
    return bytes.fromhex(match[0][2:]) if match else b""


def revert_reason(data: bytes) -> str:
    """Put a revert's data in words. Empty if there is none."""
    name, body = "0x" + data[:4].hex(), data[4:]
    if name == selector("Error(string)"):
        return printable(text_in(body, MAX_REASON_CHARACTERS)).rstrip(".")
    if name == selector("Panic(uint256)") and len(body) == WORD:
        code = word_at(body, 0)
        return f"panic {code:#x}" + (f", {_PANICS[code]}" if code in _PANICS else "")
    return f"custom error {_CUSTOM_ERRORS.get(name, name)}" if data else ""
