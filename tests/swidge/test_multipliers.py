"""Live swaps of a token with a display multiplier."""

from decimal import Decimal

import pytest

from tests.support.scaled_tokens import Erc8056Token
from tests.support.swidge import BASE, ask, held
from tests.support.swidge_market import Coin

pytestmark = pytest.mark.server


def test_quote_uses_the_current_multiplier_and_a_key_outlasts_it(world, live):
    agent, token = live(), Erc8056Token(world.nodes[BASE], 2)
    world.ledgers[BASE].list(Coin(BASE, token.address, "STOCK", 6, Decimal(400)))
    token.mint(agent.address(BASE), 25 * 10**6)
    assert agent.token(BASE, token.address).unwrap().multiplier == "2"
    for multiplier, expected_amount, is_replay in [(4, "2500000", False), (5, "2000000", True)]:
        token.set_multiplier(multiplier)
        quote = agent.swidge.quote(ask(BASE, token.address, BASE, "USDC", 10)).unwrap()
        assert (quote.assetSend.amount, quote.assetSend.amountFormatted) == (expected_amount, "10")
        assert agent.swidge.execute(quote, idempotency_key="sale").unwrap().replayed == is_replay
    assert held(agent, BASE, token.address) == 22_500_000
