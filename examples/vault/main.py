"""An agent that saves 100 USDC a day. Install this folder, then: agent-sdk run ."""

from agent_sdk import AgentContext
from agent_sdk_vault import PAPER_VAULT


def run(agent: AgentContext) -> None:
    request = {"network": "ethereum:8453", "vault": PAPER_VAULT, "amountFormatted": 100}
    today = agent.scheduledAt[:10]
    saved = agent.platforms.vault.deposit(request, idempotency_key=f"save-{today}").unwrap()
    agent.log(f"Today's deposit: {saved.status}, for {saved.received} base units of shares.")
