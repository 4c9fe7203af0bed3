"""Buys a fixed amount of a token once in each day, week or month."""

from datetime import datetime

from agent_sdk import Agent, AgentContext

PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}


def run(agent: AgentContext) -> None:
    settings = agent.settings
    # From the job's slot, not the clock: a job that is late or retried keeps its period.
    period = datetime.fromisoformat(agent.scheduledAt).strftime(PERIODS[settings["every"]])
    key = f"buy/{period}"
    # Asked first, so that a bad market later in the period fails no run.
    if (earlier := agent.operation(key).data) and earlier.status == "succeeded":
        agent.log(f"{period} has its purchase.")
        return

    quote = agent.swidge.quote(
        {
            "from": {"network": settings["network"]},
            "to": {"network": settings["network"]},
            "fromToken": settings["spend"],
            "toToken": settings["buy"],
            "amountFormatted": settings["amount"],
            "priceImpact": settings["max_impact"],
        }
    ).unwrap()

    # However often this runs or dies, the key buys once.
    response = agent.swidge.execute(quote, idempotency_key=key)
    if response.error_details and response.error_details["code"] == "key_conflict":
        agent.log(f"{period} has a purchase under other settings. These apply from the next.")
        return
    swap = response.unwrap()
    if swap.status in ("failure", "refund"):
        agent.log(f"The purchase for {period} ended in {swap.status}: {swap.message}", error=True)
    elif swap.received is None:
        agent.log(f"The purchase for {period} is {swap.status}.")
    elif not swap.replayed:
        agent.log(f"Bought {swap.received.amountFormatted} {swap.received.symbol} for {period}.")


agent = Agent(run=run)
handler = agent.get_handler()

if __name__ == "__main__":
    agent.run()
