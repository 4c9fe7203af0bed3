"""An agent to copy for production: it keeps a wallet in gas by selling a little USDC.

    agent-sdk run examples/example_agent.py

Copy it into a folder as main.py, with a circuit.toml that gives it a `name`. Settings there
replace the DEFAULTS below. Live, give it only what it needs:

    agent-sdk run --mode live --wallet main --limit per-day=30 \\
        --allocate ethereum:8453/USDC=200 --allocate ethereum:8453/ETH=0.002
"""

from decimal import Decimal

from agent_sdk import Agent, AgentContext
from agent_sdk.agent_context import CurrentPosition

DEFAULTS = {"network": "ethereum:8453", "least_gas": "0.005", "top_up_usdc": "20"}


def run(agent: AgentContext) -> None:
    settings = DEFAULTS | agent.settings
    network = settings["network"]

    # An earlier job may have left a payment open, or waiting for a person.
    if under_way := agent.operations().unwrap():
        agent.log(f"Waiting for: {under_way[0].summary}")
        return

    # unwrap() fails the job with the cause. A failed read must never pass for a balance of zero.
    gas = Decimal(agent.balance(network).unwrap().amountFormatted)
    if gas >= Decimal(str(settings["least_gas"])):
        agent.log(f"{gas:f} is enough gas on {network}.", debug=True)
        return

    quote = agent.swidge.quote(
        {
            "from": {"network": network},
            "to": {"network": network},
            "fromToken": "USDC",
            "amountFormatted": settings["top_up_usdc"],
            "slippage": "0.5",
            "priceImpact": "2",
        }
    )
    if quote.error_details and quote.error_details["retryable"]:
        agent.log(f"The next run will try again. {quote.error_message}", error=True)
        return

    # The key allows one top-up a day, through any number of retries and crashes.
    day = agent.scheduledAt[:10]
    response = agent.swidge.execute(quote.unwrap(), idempotency_key=f"top-up/{network}/{day}")
    if response.error == "Outcome unknown":
        agent.log("The top-up is recorded, and the next run will follow it.")
        return

    swap = response.unwrap()
    if swap.replayed:
        agent.log("Gas is low again, after today's top-up.", error=True)
    elif swap.status == "success":
        agent.memory.set("last_top_up", day).unwrap()
        agent.log(f"Bought {swap.received.amountFormatted} {swap.received.symbol}.")
    else:
        agent.log(f"The top-up is {swap.status}.", error=swap.status in ("failure", "refund"))


def stop(agent: AgentContext, positions: list[CurrentPosition]) -> None:
    """There is nothing to sell, so say what is left."""
    for each in positions:
        amount = each.format_quantity()
        agent.log(f"{amount} {each.symbol} stays on {each.network}.")


agent = Agent(run=run, stop=stop)
handler = agent.get_handler()

if __name__ == "__main__":
    agent.run()
