"""The memory plugin of agent-sdk."""
