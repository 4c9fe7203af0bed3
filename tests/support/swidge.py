"""Small helpers for tests of swaps."""

import time

from agent_sdk_core import Clock

ETHEREUM, BASE, POLYGON, SOLANA = "ethereum:1", "ethereum:8453", "ethereum:137", "solana"


class SkippingClock(Clock):
    """A sleep moves the time on at once."""

    def __init__(self):
        self.skipped = 0

    def now(self):
        return time.time() + self.skipped

    def monotonic(self):
        return time.monotonic() + self.skipped

    def sleep(self, seconds):
        self.skipped += seconds
        time.sleep(min(seconds, 0.01))


def ask(source, source_token, target, target_token, whole_tokens, **more):
    """A request for `quote`, between the session's own wallets."""
    return {
        "from": {"network": source},
        "to": {"network": target},
        "fromToken": source_token,
        "toToken": target_token,
        "amountFormatted": whole_tokens,
        **more,
    }


def held(agent, network, token=None):
    return int(agent.balance(network, token).unwrap().amount)


def refusal(response, phrase, code=None):
    """Check that a response failed in that way, and return its message."""
    assert response.error == phrase, response
    assert code in (None, response.error_details["code"]), response
    return response.error_message


def swap(agent, *route, engine=None, **options):
    """Quote and execute, and return the data."""
    quote = agent.swidge.quote(ask(*route, engines=engine and [engine])).unwrap()
    return agent.swidge.execute(quote, **options).unwrap()
