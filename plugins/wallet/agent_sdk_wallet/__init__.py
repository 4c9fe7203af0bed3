"""The wallet plugin of agent-sdk."""
