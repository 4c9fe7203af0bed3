"""Trades USDC on Base for SOL on Solana. On paper it needs no key, account or network."""

from agent_sdk import AgentContext


def run(agent: AgentContext) -> None:
    quote = agent.swidge.quote(
        {
            "from": {"network": "ethereum:8453"},
            "to": {"network": "solana"},
            "fromToken": "USDC",
            "toToken": "SOL",
            "amountFormatted": "250",
        }
    ).unwrap()
    agent.log(f"250 USDC buys {quote.assetReceive.amountFormatted} SOL")

    swap = agent.swidge.execute(quote).unwrap()
    agent.log(f"Bridge: {swap.status}")
    agent.log(f"SOL held: {agent.balance('solana').unwrap().amountFormatted}")
