"""The limits plugin of agent-sdk."""
