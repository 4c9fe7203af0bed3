"""How nodes word their answers to signed bytes, and what each means. The last is made up."""

from agent_sdk_evm.dialects import Verdict

_WORDS = {
    Verdict.POOLED: [
        "already known",
        "Known transaction",
        "AlreadyKnown",
        "transaction already imported",
    ],
    Verdict.NONCE_USED: ["nonce too low: next nonce 5, tx nonce 4", "OldNonce"],
    Verdict.LATER: [
        "nonce too high",
        "NonceGap",
        "txpool is full",
        "in-flight transaction limit reached for delegated accounts",
        "gapped-nonce tx from delegated accounts",
        "queue full",
        "sequencer temporarily not available",
    ],
    Verdict.OUTBID: [
        "replacement transaction underpriced",
        "ReplacementNotAllowed",
        "FeeTooLowToCompete",
    ],
    Verdict.FEE_TOO_LOW: [
        "transaction underpriced",
        "transaction gas price below minimum",
        "FeeTooLow",
        "Gas price below configured minimum gas price",
        "max fee per gas less than block base fee",
    ],
    Verdict.NO_FUNDS: [
        "insufficient funds for gas * price + value: balance 0",
        "InsufficientFunds",
        "Upfront cost exceeds account balance",
    ],
    Verdict.BAD_BYTES: [
        "tx fee (2.00 ether) exceeds the configured cap (1.00 ether)",
        "Transaction fee cap exceeded",
        "intrinsic gas too low",
        "insufficient gas for floor data gas cost",
        "transaction gas limit too high",
        "exceeds block gas limit",
        "oversized data",
        "invalid sender",
        "Intrinsic gas exceeds gas limit",
        "invalid chain ID",
        "exceeds maximum per-transaction gas limit",
        "exceeds max transaction gas limit",
        "insufficient gas limit for tx size",
        "insufficient gas per serialized byte",
    ],
    Verdict.FORBIDDEN: ["sender or to in black list", "transaction rejected"],
    Verdict.UNFAMILIAR: [
        "transaction indexing is in progress",
        "unknown transaction type",
        "oh dear",
    ],
}
DIALECTS = {words: verdict for verdict, some in _WORDS.items() for words in some}
