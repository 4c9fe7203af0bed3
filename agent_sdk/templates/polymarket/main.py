"""Buys one outcome when it is cheap, sells it when it is dear, and redeems what has resolved."""

from decimal import Decimal

from agent_sdk import Agent, AgentContext


def redeem(agent: AgentContext) -> None:
    # With a key, a redemption that waits for a person outlasts the next run.
    key = f"redeem/{agent.sessionId}"
    # The call succeeds as a whole even if one position fails, so check each.
    for each in agent.platforms.polymarket.redeem_positions(idempotency_key=key).unwrap():
        if not each.success:
            agent.log(f"Not redeemed: {each.error_message}", error=True)
        elif not (each.suggested or each.replayed):
            agent.log(f"Redeemed {each.position.question!r} for {each.payoutUsd} USD.")


def trade(agent: AgentContext, order: dict, key: str) -> None:
    response = agent.platforms.polymarket.market_order(order, idempotency_key=key)
    # A conflict means that the key has traded already, under other settings.
    if response.error_details and response.error_details["code"] == "key_conflict":
        return
    if (result := response.unwrap()).suggested:
        agent.log(f"The {order['side']} order waits for approval.")
    elif not result.replayed:
        info = result.orderInfo
        agent.log(f"{info.side} {info.size} shares for {info.totalPriceUsd} USD: {result.status}")


def run(agent: AgentContext) -> None:
    polymarket, settings = agent.platforms.polymarket, agent.settings
    buy_at, sell_at = Decimal(str(settings["buy_at"])), Decimal(str(settings["sell_at"]))
    if sell_at <= buy_at:
        raise ValueError("The setting sell_at must be above buy_at.")
    redeem(agent)

    market = polymarket.market(settings["market"]).unwrap()
    tokens = {outcome.name.casefold(): outcome.tokenId for outcome in market.outcomes}
    if (token := tokens.get(settings["outcome"].casefold())) is None:
        raise ValueError(f"The setting outcome must be one of: {', '.join(tokens)}.")
    if not market.isTradable:
        agent.log(f"{market.question!r} is closed.")
        return
    if under_way := agent.operations().unwrap():
        agent.log(f"Waiting for: {under_way[0].summary}")
        return

    book = polymarket.book(token).unwrap()
    shares = sum(Decimal(p.size) for p in polymarket.positions().unwrap() if p.tokenId == token)
    if shares >= Decimal(book.minOrderSize):
        if book.bids and Decimal(book.bids[0].price) >= sell_at:
            # The key has the slot, so that a later run can sell what this one could not.
            order = {"tokenId": token, "side": "SELL", "size": shares, "worstPrice": sell_at}
            trade(agent, order, f"sell/{token}/{agent.scheduledAt}")
    elif book.asks and Decimal(book.asks[0].price) <= buy_at:
        # This key has no slot, so the stake is risked once.
        order = {"tokenId": token, "side": "BUY", "size": settings["stake"], "worstPrice": buy_at}
        trade(agent, order, f"buy/{token}")


def stop(agent: AgentContext) -> None:
    """Collect what has resolved. The rest is kept, since a forced sale may fetch little."""
    redeem(agent)
    for each in agent.platforms.polymarket.positions().unwrap():
        agent.log(f"Still held: {each.size} of {each.outcome!r} in {each.question!r}")


agent = Agent(run=run, stop=stop)
handler = agent.get_handler()

if __name__ == "__main__":
    agent.run()
