"""Short forms for Polymarket's tests."""

from collections import Counter
from decimal import Decimal


def buy(agent, token, size=10, *, worst=None, **options):
    request = {"tokenId": token, "size": size, "side": "BUY", "worstPrice": worst}
    return agent.platforms.polymarket.market_order(request, **options)


def sell(agent, token, size, *, worst=None, **options):
    request = {"tokenId": token, "size": size, "side": "SELL", "worstPrice": worst}
    return agent.platforms.polymarket.market_order(request, **options)


def limit(agent, token, price="0.4", shares=10, side="BUY", key=None, **more):
    request = {"tokenId": token, "side": side, "shares": shares, "price": price, **more}
    return agent.platforms.polymarket.limit_order(request, idempotency_key=key)


def code(response):
    assert not response.success, response
    return response.error_details["code"]


def held(agent):
    """The session's shares, by token id."""
    return {each.tokenId: each.size for each in agent.platforms.polymarket.positions().unwrap()}


def cash(agent, token="pUSD"):
    return Decimal(agent.balance("ethereum:137", token).unwrap().amountFormatted)


def history(agent):
    """What `transactions()` adds up to, by symbol or token id, read as the reference does."""
    totals = Counter()
    for each in agent.transactions().unwrap():
        sign = (each.to == agent.sessionWalletAddress) - (each.from_ == agent.sessionWalletAddress)
        totals[each.tokenId or each.symbol] += sign * Decimal(each.amount)
    return {name: total for name, total in totals.items() if total}
