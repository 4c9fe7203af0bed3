"""A tour of every capability, on paper. It needs the extras evm, solana and polymarket.

agent-sdk run examples/demo-agent.py
"""

from agent_sdk import Agent, AgentContext

BASE = "ethereum:8453"
FRIEND = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"


def show_logging(agent: AgentContext) -> None:
    agent.log(f"Session {agent.sessionId} runs as {agent.sessionWalletAddress}")
    agent.log({"job": agent.jobId, "slot": agent.scheduledAt, "settings": agent.settings})
    agent.log("Only the terminal gets a debug line", debug=True)
    # No action raises. In a real agent, log such a failure with error=True.
    agent.log(f"A failure names its cause. {agent.balance(BASE, 'USCD').error_message}")


def show_memory(agent: AgentContext) -> None:
    last = agent.memory.get_json("runs")
    runs = 1 if last.error == "Key not found" else last.unwrap().value + 1
    agent.memory.set_json("runs", runs).unwrap()
    agent.memory.set("scratch", "soon gone").unwrap()
    agent.log(f"Run {runs} remembers {agent.memory.list().unwrap().keys}")
    agent.memory.delete("scratch").unwrap()


def show_wallet(agent: AgentContext) -> None:
    usdc = agent.balance(BASE, "USDC").unwrap().amountFormatted
    agent.log(f"{usdc} USDC on Base, and ETH costs {agent.price(BASE).unwrap().usd} USD")
    agent.log(f"The job began with {len(agent.currentPositions)} positions")


def show_sending(agent: AgentContext) -> None:
    to_self = {"to_address": agent.sessionWalletAddress, "value": "100"}
    sent = agent.sign_and_send({"network": BASE, "request": to_self, "message": "To myself"})
    agent.log(f"Sent 100 wei to myself in {sent.unwrap().tx_hash}")

    gift = {"network": BASE, "to": FRIEND, "token": "USDC", "amountFormatted": "5"}
    for _ in range(2):
        paid = agent.transfer(gift, idempotency_key=f"gift/{agent.jobId}").unwrap()
    agent.log(f"Asked twice with one key, and paid once: replayed is {paid.replayed}")

    on_solana = {"network": "solana", "to": agent.address("solana"), "amountFormatted": "0.1"}
    agent.log(f"On Solana: {agent.transfer(on_solana).unwrap().status}")


def show_contracts(agent: AgentContext) -> None:
    weth = agent.token(BASE, "WETH").unwrap().address
    wrap = {"to_address": weth, "data": agent.evm.encode("deposit()"), "value": 10**16}
    agent.sign_and_send({"network": BASE, "request": wrap}).unwrap()
    held = agent.evm.read(BASE, weth, "balanceOf(address)(uint256)", agent.address(BASE)).unwrap()
    agent.log(f"{held} wei is wrapped, as of block {agent.evm.web3(BASE).eth.block_number}")

    message = {"messageType": "eip191", "chainId": 8453, "data": {"message": "Hello"}}
    agent.log(f"Signed: {agent.sign_message(message).unwrap().formattedSignature[:18]}…")


def show_swidge(agent: AgentContext) -> None:
    quote = agent.swidge.quote(
        {
            "from": {"network": BASE},
            "to": {"network": "ethereum:137"},
            "fromToken": "USDC",
            "toToken": "USDC.e",
            "amountFormatted": "50",
            "priceImpact": "1",
        }
    ).unwrap()
    swap = agent.swidge.execute(quote, idempotency_key=f"bridge/{agent.jobId}").unwrap()
    agent.log(f"Bridged, losing {quote.priceImpact.percentage}%: {swap.status}")


def show_polymarket(agent: AgentContext) -> None:
    polymarket = agent.platforms.polymarket
    polymarket.deposit({"amountFormatted": "40"}).unwrap()
    market = polymarket.search("rain").unwrap()[0]
    yes = market.outcomes[0].tokenId
    agent.log(f"{market.question} Yes costs {polymarket.book(yes).unwrap().asks[0].price}")

    bought = polymarket.market_order({"tokenId": yes, "side": "BUY", "size": 20}).unwrap()
    sold = polymarket.market_order({"tokenId": yes, "side": "SELL", "size": 10}).unwrap()
    agent.log(f"Bought {bought.orderInfo.size} shares, and sold {sold.orderInfo.size}")

    bid = {"tokenId": yes, "side": "BUY", "shares": 50, "price": "0.10"}
    resting = polymarket.limit_order(bid).unwrap().orderInfo
    agent.log(f"A low bid: {polymarket.cancel(resting.orderId).unwrap().orderInfo.status}")
    agent.log(f"{len(polymarket.redeem_positions().unwrap())} positions had resolved")


def show_history(agent: AgentContext) -> None:
    for change in agent.transactions().unwrap()[-3:]:
        agent.log(f"{change.direction}: {change.amount} {change.symbol} on {change.network}")
    now = agent.get_current_positions().unwrap()
    agent.log(f"{len(now.positions)} positions, {len(agent.operations().unwrap())} operations open")


def run(agent: AgentContext) -> None:
    if agent.mode != "paper":
        raise RuntimeError("This tour gives money away, so it runs only on paper.")
    show_logging(agent)
    show_memory(agent)
    show_wallet(agent)
    show_sending(agent)
    show_contracts(agent)
    show_swidge(agent)
    show_polymarket(agent)
    show_history(agent)


def stop(agent: AgentContext) -> None:
    polymarket = agent.platforms.polymarket
    for position in polymarket.positions().unwrap():
        order = {"tokenId": position.tokenId, "side": "SELL", "size": position.size}
        agent.log(f"Sold for {polymarket.market_order(order).unwrap().orderInfo.totalPriceUsd} USD")


agent = Agent(run=run, stop=stop)
handler = agent.get_handler()

if __name__ == "__main__":
    agent.run()
