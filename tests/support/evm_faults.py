"""Faults of an EVM node, for `tests.support.proxy`."""

from tests.support.proxy import Error, answer

SEND = "eth_sendRawTransaction"
REJECTIONS = (
    "nonce too low",
    "txpool is full",
    "transaction underpriced",
    "insufficient funds",
    "?!",
)
STALE_NONCE = answer(
    "eth_getTransactionCount", lambda _, count: hex(max(int(count, 16) - 3, 0)), forward=True
)
EVM_FAULTS = (
    *(answer(SEND, Error(text), forward=sent) for text in REJECTIONS for sent in (False, True)),
    answer(SEND, "0x" + "11" * 32),
    answer("eth_getTransactionReceipt", None),
    STALE_NONCE,
)
