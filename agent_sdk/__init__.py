"""What an agent's author imports."""

from agent_sdk.agent import Agent
from agent_sdk.agent_context import AgentContext
from agent_sdk_core import AgentError, CurrentPosition, Response

__all__ = ["Agent", "AgentContext", "AgentError", "CurrentPosition", "Response"]
