"""Swaps and bridges: `agent.swidge`. An engine's author starts at `agent_sdk_swidge.engine`."""
