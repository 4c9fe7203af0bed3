"""Keeps a token spread over networks in set shares, with one bridge at a time."""

import re
from decimal import ROUND_DOWN, Decimal

from agent_sdk import Agent, AgentContext

LAST_MOVE = "last_move"
# Every built-in token has at least six decimal places.
STEP = Decimal("0.000001")


def parse_targets(text: str) -> dict[str, Decimal]:
    """Each network's share, as a fraction."""
    pairs = [
        re.fullmatch(r"([^=]+)=([0-9]+(?:\.[0-9]+)?)%?", part)
        for part in re.split("[,;]", "".join(text.split()).lower())
        if part
    ]
    targets = {pair[1]: Decimal(pair[2]) / 100 for pair in pairs if pair}
    if len(targets) != len(pairs) or sum(targets.values()) != 1:
        raise ValueError(
            "The setting targets must name each network once, with percentages that add up to "
            "100, such as 'ethereum:8453=60, solana=40'."
        )
    return targets


def check_last_move(agent: AgentContext) -> None:
    """Stop for a person after a bridge that went wrong: trying it again could lose more."""
    last = agent.memory.get(LAST_MOVE)
    if last.error == "Key not found":
        return
    swap = agent.swidge.status(last.unwrap().value)
    if swap.error == "Unavailable":
        swap.unwrap()
    if swap.data and swap.data.status in ("failure", "refund"):
        raise RuntimeError(
            f"The bridge {swap.data.id} ended in {swap.data.status}. Look into it, then run "
            f"`agent-sdk memory delete {LAST_MOVE} --session {agent.sessionId}` to go on."
        )


def run(agent: AgentContext) -> None:
    settings, token = agent.settings, agent.settings["token"]
    targets = parse_targets(settings["targets"])

    # Funds in flight are in neither balance, so the shares would look wrong until they arrive.
    if under_way := agent.operations().unwrap():
        agent.log(f"Waiting for: {under_way[0].summary}")
        return
    check_last_move(agent)

    held = {n: Decimal(agent.balance(n, token).unwrap().availableFormatted) for n in targets}
    total = sum(held.values())
    excess = {network: held[network] - total * share for network, share in targets.items()}
    source, target = max(excess, key=excess.get), min(excess, key=excess.get)
    drift = max(excess[source], -excess[target])
    amount = min(excess[source], -excess[target]).quantize(STEP, ROUND_DOWN)
    tolerated = total * Decimal(str(settings["tolerance"])) / 100
    if drift <= tolerated or amount < max(STEP, Decimal(str(settings["smallest_move"]))):
        agent.log(f"{total:f} {token} is in balance.")
        return

    quote = agent.swidge.quote(
        {
            "from": {"network": source},
            "to": {"network": target},
            "fromToken": token,
            "toToken": token,
            "amountFormatted": amount,
            "priceImpact": settings["max_impact"],
        }
    ).unwrap()
    key = f"rebalance/{agent.scheduledAt}/{source}/{target}"
    # Noted first, since the job may die as soon as the funds have left.
    agent.memory.set(LAST_MOVE, key).unwrap()
    swap = agent.swidge.execute(quote, timeout=60, idempotency_key=key).unwrap()
    agent.log(f"{quote.assetSend.amountFormatted} {token}, {source} to {target}: {swap.status}")
    check_last_move(agent)


agent = Agent(run=run)
handler = agent.get_handler()

if __name__ == "__main__":
    agent.run()
